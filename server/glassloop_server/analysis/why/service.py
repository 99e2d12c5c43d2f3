"""Gathers the evidence about a run's conversation, and asks the judge's model if that is wanted."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from glassloop._model.messages import Message
from glassloop._protocol.runs import RunFilter, RunSummary
from glassloop._protocol.triage import ModelOpinion, RunDiagnosis, SimilarSuccess
from glassloop._util.jsonio import Object
from glassloop_server.analysis.stored_runs import read_tuning
from glassloop_server.analysis.triage.conversations import KnownConversation, read_conversations
from glassloop_server.analysis.triage.profiles import ConversationProfile, profile_of
from glassloop_server.analysis.triage.service import Learner
from glassloop_server.analysis.triage.traits import NO_STEP
from glassloop_server.analysis.why.opinion import INSTRUCTIONS, ConversationDocument
from glassloop_server.analysis.why.suspects import PATTERN, Clue, own_clues, parting_clues, rank_steps
from glassloop_server.control.database import Database
from glassloop_server.control.server_settings import ServerSettings
from glassloop_server.errors import Conflict, NotFound
from glassloop_server.llm import ask_model
from glassloop_server.queries.alignment import align_runs, steps_of
from glassloop_server.queries.content import Content, parts_of
from glassloop_server.queries.outlines import Outline, read_outlines
from glassloop_server.store.outlines import detector_tuning, has_labels
from glassloop_server.store.reader import Reader

if TYPE_CHECKING:
    from glassloop_server.analysis.triage.labelled import LabelledConversations

# Of a longer conversation, this many runs are read, up to the one that was asked about.
_MOST_RUNS = 200
_MOST_OPINIONS = 1000
_LEAST_EVIDENCE = 1.0


class _Comparison(NamedTuple):
    """What the service's other conversations say about this one."""

    clues: list[Clue]
    success: SimilarSuccess | None


class Diagnoser:
    def __init__(
        self,
        reader: Reader,
        learner: Learner,
        database: Database,
        settings: ServerSettings,
        read_json: Callable[[str], Iterable[Object]],
    ) -> None:
        self._reader, self._learner, self._database, self._settings = reader, learner, database, settings
        self._read_json = read_json
        self._opinions: dict[tuple[str, int, str], ModelOpinion] = {}

    def forget(self) -> None:
        self._opinions = {}

    def diagnose(self, run: RunSummary, seconds: float, *, asks_model: bool = False) -> RunDiagnosis:
        """Raises `DailyLimitReached` or `ModelUnavailable` if it asks the model. An answer is only paid for once."""
        conversation = self._conversation(run)
        (outline,) = read_outlines(self._reader, [conversation.runs])
        comparison = self._compare(run, conversation, profile_of(conversation, outline), seconds)
        changing_tools = read_tuning(detector_tuning(self._reader, run.id)).changing_tools
        clues = [*own_clues(conversation, outline, run.id, changing_tools), *(comparison.clues if comparison else ())]
        if success := comparison.success if comparison else None:
            other = self._reader.runs(RunFilter(conversation=success.conversation_id, order="asc", limit=_MOST_RUNS))
            if other:
                alignment = align_runs(self._reader, self._summaries(conversation), other)
                clues += parting_clues(outline, alignment, changing_tools, is_same_task=success.is_same_task)
        placed = [clue for clue in clues if clue.place != NO_STEP]
        model = self._settings.now.judge.model
        diagnosis = RunDiagnosis(
            run_id=run.id,
            conversation_id=conversation.id,
            summary=_summary(conversation, placed),
            steps=len(outline.steps),
            suspects=rank_steps(outline, placed),
            notes=[clue.text for clue in clues if clue.place == NO_STEP],
            similar_success=success,
            judge=model,
            is_learning=comparison is None,
        )
        opinions, key = self._opinions, (conversation.id, conversation.content_key, model)
        if asks_model and key not in opinions:
            opinion = self._ask(conversation, outline, diagnosis)
            if len(opinions) >= _MOST_OPINIONS:
                opinions.clear()
            opinions[key] = opinion
        return replace(diagnosis, opinion=opinions.get(key))

    def _conversation(self, run: RunSummary) -> KnownConversation:
        found = read_conversations(self._reader, RunFilter(conversation=run.conversation_id))
        for conversation in found:
            if run.id in (ids := [own.id for own in conversation.runs]):
                end = max(_MOST_RUNS, ids.index(run.id) + 1)
                return replace(conversation, runs=conversation.runs[end - _MOST_RUNS : end])
        raise NotFound(f"Run {run.id} is no longer stored.")

    def _summaries(self, conversation: KnownConversation) -> list[RunSummary]:
        ids = {run.id for run in conversation.runs}
        runs = self._reader.runs(RunFilter(conversation=conversation.id, order="asc", limit=100_000))
        return [run for run in runs if run.id in ids]

    def _compare(
        self, run: RunSummary, conversation: KnownConversation, profile: ConversationProfile, seconds: float
    ) -> _Comparison | None:
        def compare(labelled: "LabelledConversations") -> _Comparison:
            report = labelled.report()
            clues = [
                Clue(
                    place,
                    PATTERN,
                    f"It {pattern.description}, as do {pattern.failures:,} of {report.failures:,} failed conversations"
                    f" and {pattern.successes:,} of {report.successes:,} successful ones.",
                )
                for found, pattern in zip(labelled.associations, report.patterns, strict=True)
                if (place := profile.place_of(found.trait)) is not None
            ]
            if (neighbour := labelled.most_similar_success(conversation.id, profile)) is None:
                return _Comparison(clues, None)
            other, is_same_task = neighbour
            return _Comparison(clues, SimilarSuccess(other.id, other.runs[-1].id, other.runs[0].input, is_same_task))

        whole = RunFilter(service=run.service, origin=run.origin)
        if not has_labels(self._reader, whole):
            return _Comparison([], None)
        return self._learner.study(whole, ("why", run.id), compare, seconds)

    def _ask(self, conversation: KnownConversation, outline: Outline, diagnosis: RunDiagnosis) -> ModelOpinion:
        settings = self._settings.now
        if not settings.judge.model:
            raise Conflict("The judge is off. Give [judge] a url and a model in the server's settings.")
        if not any(step.text or any(action.arguments for action in step.actions) for step in outline.steps):
            raise Conflict("This conversation's content is not stored, so a model has nothing to read.")
        runs = self._summaries(conversation)
        case = ConversationDocument(self._system_prompt(runs[0]), outline, steps_of(self._reader, runs))
        reply, cost = ask_model(self._database, settings, INSTRUCTIONS, case.document(diagnosis.suspects))
        return case.opinion(list(self._read_json(reply)), settings.judge.model, cost, self._settings.redactor.text)

    def _system_prompt(self, run: RunSummary) -> str:
        calls = [span for span in self._reader.spans([run.id]) if span.is_turn][:1]
        content = Content(self._reader, calls, with_contexts=True, with_blobs=True)
        system = (message for call in calls for message in content.context(call) if message.role == "system")
        return "\n".join(Message("", parts_of(message)).text for message in system if message.kind)


def _summary(conversation: KnownConversation, clues: list[Clue]) -> str:
    label = conversation.label
    if label is None:
        known = "Nobody has said whether this conversation failed."
    else:
        source = {"outcome": "its outcome", "thumbs": "its thumbs", "review": "its review"}[label.source]
        known = f"By {source}, this conversation {'failed' if label.has_failed else 'succeeded'}."
    if not clues:
        return f"{known} It has no step to point at."
    is_weak = max(clue.weight for clue in clues) <= _LEAST_EVIDENCE
    return f"{known} No finding or pattern points at a step, so this is a guess." if is_weak else known

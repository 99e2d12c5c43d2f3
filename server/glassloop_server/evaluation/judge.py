"""A model scores a share of the runs, and all flagged ones, within a daily limit of its own."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from glassloop._model.records import EvaluationRecord
from glassloop._protocol.scores import Grade
from glassloop._settings.quality import Criterion
from glassloop._settings.sections import Settings
from glassloop._util import display, jsonio
from glassloop._util.jsonio import Object
from glassloop._util.secrets import redact
from glassloop_server.control.database import Database
from glassloop_server.control.judge_state import JudgeState
from glassloop_server.control.model_spending import spent_today
from glassloop_server.evaluation.judge_prompt import document, fingerprint, instructions, read_grades
from glassloop_server.ingest.service import store_records
from glassloop_server.llm import DailyLimitReached, ModelUnavailable, ask_model
from glassloop_server.queries.chats import chat_of, last_turn
from glassloop_server.queries.content import Content
from glassloop_server.store.judge_queue import runs_to_judge
from glassloop_server.store.reader import Reader
from glassloop_server.store.writer import Writer

log = logging.getLogger("glassloop.server")

# If the judge took all that triage ranks, none would be left for the sample on which its mean rests.
_SHARE_BY_RISK, _MOST_BY_RISK = 0.1, 1000


class JudgeStatus(Struct):
    model: str
    calls_today: int
    spent_today: float
    daily_limit: float
    # Runs of the last day that have no score, by cause.
    failures: dict[str, int]
    summary: str


class Unscorable(Exception):
    """This run gets no score for now. The message says why."""


class Judge:
    def __init__(self, reader: Reader, writer: Writer, database: Database) -> None:
        self._reader = reader
        self._writer = writer
        self._database = database
        self._state = JudgeState(database)
        self._is_at_limit = False
        # Gives the ids of runs, riskiest first.
        self.riskiest: Callable[[], Sequence[str]] = list

    def judge_batch(self, settings: Settings) -> bool:
        """Returns True if more runs may be ready to be judged."""
        ranked = self.riskiest() if settings.judge.prefer == "risk" else ()
        riskiest = ranked[: min(_MOST_BY_RISK, math.ceil(len(ranked) * _SHARE_BY_RISK))]
        runs = runs_to_judge(
            self._reader, settings.judge.share, settings.judge.all_criteria, riskiest, self._state.runs_to_skip()
        )
        for run in runs:
            try:
                self.grade(run.id, settings, settings.judge.criteria_for(run.agent), chance=run.chance)
            except DailyLimitReached:
                self._is_at_limit = True
                return False
            except (Unscorable, ModelUnavailable) as failure:
                log.warning("the judge has no score for run %r: %s", run.id, failure)
                self._state.record_failure(run.id, str(failure))
                if isinstance(failure, ModelUnavailable):
                    return False
        self._is_at_limit = False
        return bool(runs)

    def grade(
        self, run_id: str, settings: Settings, criteria: Sequence[Criterion], expected: str = "", *, chance: float = 0
    ) -> dict[str, Grade]:
        """Scores a run, and stores the scores. Asking the same again costs nothing.

        `chance` is the probability with which a sample took the run. With 0, it stands only for itself in a mean.
        Raises `Unscorable`, `ModelUnavailable` or `DailyLimitReached`.
        """
        if not settings.judge.model:
            raise Unscorable("the judge is off; give [judge] a url and a model")
        if not criteria:
            raise Unscorable("no criterion applies to its agent")
        asked, judged = instructions(criteria, expected), document(self._chat(run_id), expected)
        key = fingerprint(settings.judge.model, asked, judged)
        twin = self._state.run_with_fingerprint(key)
        earlier = self._stored_grades(twin, criteria) if twin else None
        if earlier and twin == run_id:
            return earlier
        if earlier:
            # The reasons are not reused, because they may quote another user's run.
            reason, cost = f"As for the near-identical run {twin}.", 0.0
            grades = {name: Grade(grade.score, reason) for name, grade in earlier.items()}
        else:
            reply, cost = ask_model(self._database, settings, asked, jsonio.as_text(judged))
            if (read := read_grades(reply, criteria)) is None:
                raise Unscorable("the reply was no verdict")
            grades = {name: Grade(grade.score, redact(grade.reason)[:1000]) for name, grade in read.items()}
        self._store(run_id, grades, cost, chance)
        self._state.record_success(run_id, None if earlier else key)
        return grades

    def _chat(self, run_id: str) -> Object:
        spans = self._reader.spans([run_id])
        if (call := last_turn(spans)) is None:
            raise Unscorable("it has no answer")
        chat = chat_of(self._reader, spans, Content(self._reader, [call], with_contexts=True, with_blobs=True), call)
        if not chat:
            raise Unscorable("its content is not stored")
        return chat

    def _stored_grades(self, run_id: str, criteria: Sequence[Criterion]) -> dict[str, Grade] | None:
        stored = {item.name: item for item in self._reader.evaluations([run_id]) if item.source == "judge"}
        found = [stored[item.name] for item in criteria if item.name in stored]
        grades = {item.name: Grade(int(item.score), item.explanation) for item in found}
        return grades if len(grades) == len(criteria) else None

    def _store(self, run_id: str, grades: dict[str, Grade], cost: float, chance: float) -> None:
        records = [
            EvaluationRecord(
                run_id=run_id,
                time=time.time_ns(),
                source="judge",
                name=name,
                score=grade.score,
                explanation=grade.reason,
                cost=cost / len(grades),
                chance=chance,
            )
            for name, grade in grades.items()
        ]
        store_records(self._writer, records)

    def status(self, settings: Settings) -> JudgeStatus:
        model, limit = settings.judge.model, settings.judge.daily_limit
        (spent, calls), failures = spent_today(self._database), self._state.recent_failures()
        used = f"{display.plural(calls, 'call')} today, for {display.dollars(max(spent, 0))}"
        sentences = [f"The judge ({model}) has made {used} of {display.dollars(limit)}."]
        if self._is_at_limit:
            sentences.append("It has reached that limit.")
        sentences += [f"No score for {display.plural(count, 'run')}: {cause}." for cause, count in failures.items()]
        return JudgeStatus(model, calls, spent, limit, failures, " ".join(sentences) if model else "The judge is off.")

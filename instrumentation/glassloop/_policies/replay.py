"""Answer an agent from a case, and note how it behaves."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from glassloop._dialects import DIALECTS, EMBEDDING_DIALECTS, render_reply
from glassloop._model.calls import Reply, Request
from glassloop._model.messages import ToolCall
from glassloop._model.records import (
    CallRecord,
    Deferred,
    EvaluationRecord,
    FindingRecord,
    Record,
    RunRecord,
    ToolRecord,
    records_of,
)
from glassloop._model.redaction import Redactor
from glassloop._model.verdicts import LocalResponse
from glassloop._policies.recording import Recording, real_call
from glassloop._policies.replay_diff import Outline, first_difference, is_same, outline
from glassloop._policies.replay_folder import ReplayFolder
from glassloop._protocol.cases import CaseCall, RecordedError, RecordedTool
from glassloop._runs.assignment import CallAssignment
from glassloop._runs.detector_state import Breach
from glassloop._runs.events import Event, Replied
from glassloop._runs.scopes import Scope
from glassloop._settings.control import ApprovalRule, ControlSettings
from glassloop._settings.policies import BudgetSettings, GuardSettings
from glassloop._settings.sections import FleetSettings, Settings
from glassloop._util import jsonio, mask_volatile

# A new recording may ask the model twice as often as the old one did, and this many times more.
_SPARE_CALLS = 20


def read_recorded(call: CaseCall, body: jsonio.Object) -> Request | None:
    path = DIALECTS[call.dialect].USUAL_PATH.format(model="model")
    # Ollama has a second path, for a prompt with no messages.
    path = path.replace("/api/chat", "/api/generate") if "prompt" in body else path
    request = DIALECTS[call.dialect].read_request(path, jsonio.split_object(jsonio.dumps(body)))
    return request and replace(request, model=call.model)


class Replay:
    def __init__(self, directory: Path, settings: Settings, guarded_tools: Collection[str] = ()) -> None:
        self._guarded_tools = guarded_tools
        self._folder = folder = ReplayFolder(directory)
        self._case, options = folder.case(), folder.options()
        self._requests = list(self._case.requests())
        self._outlines: dict[int, Outline] = {}
        gates = (*settings.control.approvals, *map(ApprovalRule, self._case.gated))
        self._gates = () if options.runs_gated_tools else gates
        self.enforces_conduct = settings.conduct.is_enforced(settings.guards)
        self.recording = Recording(folder, 2 * len(self._requests) + _SPARE_CALLS) if options.records else None
        # The span ids of the calls that went to the real model.
        self._real_calls: set[str] = set()
        # Nothing may wait for a server, or change a request.
        self.settings = replace(
            settings,
            conduct=replace(settings.conduct, mode="observe"),
            guards=GuardSettings(),
            budgets=BudgetSettings(),
            control=ControlSettings(),
            fleet=FleetSettings(),
        )

    def answer(self, request: Request, path: str, call: CallAssignment) -> LocalResponse | None:
        """The recorded reply to the same request. Calls that are made side by side may come in any order.

        None means that the request is to go to the real model, and its whole reply to `take_real_reply`.
        """
        sent, taken = outline(request, self._case.ignore), self._folder.claims()
        # Where the recording ends in an error, a fixed agent may well try again.
        may_go_on = bool(self.recording) and self._case.awaits_fix
        nearest: tuple[int, str] | None = None
        for index, recorded in enumerate(self._case.calls):
            # Some SDKs try a failed call again whatever they are told.
            if f"call-{index}" in taken and (may_go_on or not recorded.error):
                continue
            difference = first_difference(self._outline(index), sent)
            if difference is None and (self._claim_call(index, call.scope) or self._is_last_try(index)):
                return self._recorded(index, request, path)
            if difference and f"call-{index}" not in taken and (nearest is None or difference[0] > nearest[0]):
                nearest = difference[0], f"In call {index + 1}, {difference[1]}"
        if nearest is None and self._case.stop and not may_go_on:
            self._folder.note("stop", True)
            return _failure(self._case.stop)
        if self.recording is None:
            more = f"The agent makes more than the {len(self._requests)} recorded calls."
            return self._differs(nearest[1] if nearest else more)
        if not self.recording.may_ask_model():
            return self._differs(f"The agent has asked the model {self.recording.most_real_calls} times, and goes on.")
        self._real_calls.add(call.span_id)
        return None

    def take_real_reply(
        self, request: Request, reply: Reply | None, call: CallAssignment, redactor: Redactor
    ) -> LocalResponse | None:
        """Returns a refusal if the agent must not see the reply."""
        if reply is None or not reply.complete or reply.is_pending:
            return self._differs("The model's reply did not come whole, so it cannot be recorded.")
        recorded = real_call(request, reply, redactor)
        if self.recording:
            self.recording.add_call(recorded, call.scope)
        written = [ToolCall("", tool.name, tool.arguments) for tool in call.step.tools] if call.step else []
        return self._refuse_gated("The model", [asked for said in reply.choices for asked in said.tool_calls] + written)

    def refuse_breaches(self, breaches: list[Breach]) -> LocalResponse | None:
        """A breach of an enforced rule of conduct ends the replay, since no model can be asked to think again."""
        if not breaches:
            return None
        first = breaches[0]
        return self._differs(f"The model asks for {first.tool}, which a rule of conduct forbids: {first.cause}.")

    def _claim_call(self, index: int, scope: Scope | None) -> bool:
        is_first = self._folder.claim(f"call-{index}")
        if is_first and self.recording:
            self.recording.add_call(replace(self._case.calls[index], sets=self._requests[index]), scope)
        return is_first

    def _is_last_try(self, index: int) -> bool:
        return bool(self._case.calls[index].error) and self._requests[index] not in self._requests[index + 1 :]

    def _outline(self, index: int) -> Outline:
        if index not in self._outlines:
            request = read_recorded(self._case.calls[index], self._requests[index])
            self._outlines[index] = outline(request, self._case.ignore) if request else []
        return self._outlines[index]

    def _differs(self, description: str) -> LocalResponse:
        self._folder.note("difference", description)
        return _failure(RecordedError(type="glassloop_replay", message=f"glassloop stopped this replay. {description}"))

    def _recorded(self, index: int, request: Request, path: str) -> LocalResponse:
        call = self._case.calls[index]
        if call.reply is None:
            return _failure(call.error or RecordedError(type="glassloop_replay", message="No reply was recorded."))
        if request.operation == "embeddings":
            self._folder.note("warning", "Vectors are not recorded, so each embedding got the same stand-in.")
            body = jsonio.dumps(EMBEDDING_DIALECTS[call.dialect].with_stand_in_vectors(call.reply))
            return LocalResponse(200, {"content-type": "application/json"}, body)
        if refusal := self._refuse_gated(f"Call {index + 1}", _tool_calls(call)):
            return refusal
        content_type, body = render_reply(request, path, call.reply)
        return LocalResponse(200, {"content-type": content_type}, body)

    def _is_gated(self, name: str, arguments: Any) -> bool:
        return any(rule.covers(name, arguments) for rule in self._gates)

    def _refuse_gated(self, who: str, calls: list[ToolCall]) -> LocalResponse | None:
        for asked in calls:
            if asked.name not in self._guarded_tools and self._is_gated(
                asked.name, jsonio.loads_or_text(asked.arguments)
            ):
                return self._differs(
                    f"{who} asks for {asked.name}, which needs approval and would really run."
                    " Put @glassloop.tool on it. If it is safe to run, take it out of the case's `gated`,"
                    " or pass --run-gated-tools to `glassloop replay`."
                )
        return None

    def tool(self, scope: Scope) -> RecordedTool | Literal["run", "refuse"]:
        """What becomes of a call of a function with `@tool` on it. A refusal is noted as a difference."""

        def text(value: Any) -> str:
            return mask_volatile.masked(
                jsonio.canonical(value), (r for r in self._case.ignore if not r.startswith("field:"))
            )

        # Under a framework these are the model's arguments, without the defaults and context that it adds.
        name, arguments = scope.name, scope.arguments and scope.arguments.value
        is_gated = self._is_gated(name, arguments)
        if name in self._case.real_tools and not is_gated:
            return "run"
        for index, tool in enumerate(self._case.tools):
            is_like = tool.name == name and is_same(text(tool.arguments), text(arguments))
            if is_like and self._folder.claim(f"tool-{index}"):
                self._pass_over(tool, scope)
                return tool
        if self.recording and not is_gated:
            self.recording.await_result(scope)
            return "run"
        self._folder.note("replayed tool", name)
        why = "was not recorded, and needs approval" if is_gated else "was not recorded"
        self._differs(f"The tool {name} is called with {jsonio.canonical(arguments)[:300]}, which {why}.")
        return "refuse"

    def _pass_over(self, tool: RecordedTool, scope: Scope) -> None:
        """A tool that does not run makes none of its own model calls."""
        self._folder.note("replayed tool", tool.name)
        if self.recording:
            self.recording.add_tool(tool, scope)
        for index, call in enumerate(self._case.calls):
            if index + 1 in tool.calls and self._claim_call(index, scope):
                for asked in _tool_calls(call):
                    self._folder.note("tool", asked.name)
                    self._folder.note("replayed tool", asked.name)

    def observe(self, event: Event) -> None:
        if isinstance(event, Replied):
            for call in event.reply.choices[0].tool_calls:
                self._folder.note("tool", call.name)
            if event.is_answer:
                self._folder.note("answer", event.answer)

    def take(self, item: Record | Deferred) -> bool:
        """The engine's sink during a replay. A replay is no part of the history, and spends no budget."""
        note = self._folder.note
        for record in records_of(item):
            match record:
                case FindingRecord(sequence=1):
                    note("finding", record.kind)
                case EvaluationRecord(source="rule"):
                    note("rule", [record.run_id, record.name, record.label == "pass", record.explanation])
                case ToolRecord(outcome="error"):
                    note("failed tool", record.name)
                case RunRecord():
                    note("run", [record.run.id, record.status, record.error_type])
                case CallRecord():
                    self._note_call(record)
        return True

    def _note_call(self, call: CallRecord) -> None:
        cost = call.bill.cost.total if call.bill and call.bill.cost else 0.0
        self._folder.note("call", [cost, bool(call.bill and call.bill.is_unpriced), call.span_id in self._real_calls])
        if call.span_id in self._real_calls and call.outcome != "ok":
            self._differs(f"A call to the real model failed: {call.error_type or call.outcome}.")


def _tool_calls(call: CaseCall) -> list[ToolCall]:
    choices = DIALECTS[call.dialect].read_reply(call.reply).choices if call.reply else ()
    return [asked for choice in choices for asked in choice.tool_calls]


def _failure(error: RecordedError) -> LocalResponse:
    fields = {"message": error.message, "type": error.type, "code": error.type}
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return LocalResponse(
        error.status, headers, jsonio.dumps({"type": "error", "error": fields, "message": error.message})
    )

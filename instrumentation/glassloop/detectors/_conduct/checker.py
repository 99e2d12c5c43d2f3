"""Check each tool call against the rules of conduct, once, for both the findings and the policy that refuses calls."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from glassloop._model.messages import ToolCall, ToolResult
from glassloop._runs.detector_state import Breach
from glassloop._runs.environment import Environment
from glassloop._runs.events import Event, Replied, Requested, ToolEnded
from glassloop._runs.own_words import own_words
from glassloop._runs.parsed_request import ParsedRequest
from glassloop._runs.scopes import Ending, Scope
from glassloop._runs.state import Run, Step
from glassloop._runs.tool_failures import FailureReader
from glassloop._settings.conduct import ConductRule, UnreadConductRule, each
from glassloop._settings.control import is_named
from glassloop._util import jsonio
from glassloop._util.faults import warn_once
from glassloop.detectors._builtin.history import MOST_MESSAGES
from glassloop.detectors._conduct.check_results import is_failed_check
from glassloop.detectors._conduct.confirmation import confirms, mentions
from glassloop.detectors._conduct.ledger import Entry, ToolHistory, entries_of, ties_of

_LONGEST_QUESTION = 8000


class _OpenCall(NamedTuple):
    call: ToolCall
    number: int
    entries: list[Entry]


@dataclass(slots=True)
class _RunConduct:
    # What each call that a rule mentions was found to break, by its span.
    checked: dict[str, list[Breach]] = field(default_factory=dict)
    # Those whose result is not known yet. They count against a limit until they fail.
    open: dict[str, _OpenCall] = field(default_factory=dict)
    unreported: list[Breach] = field(default_factory=list)
    # The agent's question and the user's yes, or "" if the user has not confirmed. None until a request is read.
    confirmed: str | None = None
    has_new_result: bool = False


@dataclass(slots=True)
class _LastAnswer:
    """A request may not repeat the question that its user answers, as when the provider keeps the history."""

    text: str = ""


class ConductChecker:
    def __init__(self, env: Environment, guarded_tools: Collection[str]) -> None:
        self._env = env
        self._guarded_tools = guarded_tools
        self._failures = FailureReader(env.settings.tools.error_patterns, env.redactor, keeps_content=False)
        self._offered_names: set[str] = set()

    @property
    def rules(self) -> tuple[ConductRule, ...]:
        return self._env.settings.conduct.rules

    @property
    def is_enforced(self) -> bool:
        return self._env.settings.conduct.is_enforced(self._env.settings.guards)

    def guards_any(self, tools: Collection[str]) -> bool:
        return self.is_enforced and any(rule.names(tool) for tool in tools for rule in self.rules)

    def observe(self, run: Run, event: Event) -> list[Breach]:
        """Returns the breaches that have come to light since the last event."""
        state = run.states.of(_RunConduct)
        match event:
            case Requested():
                self._note_request(run, state, event)
            case Replied():
                state.has_new_result = False
                if any(rule.confirmed for rule in self.rules):
                    answer = event.answer[-_LONGEST_QUESTION:] if event.is_answer else ""
                    run.conversation.states.of(_LastAnswer).text = answer
                for call, span_id in zip(event.tool_calls, event.tool_span_ids, strict=True):
                    self.check_asked(run, span_id, call, event.call)
            case ToolEnded():
                state.has_new_result = True
                self.check(run, event.span_id, ToolCall("", event.name, event.arguments), event.call)
                self.settle(run, event.span_id, event.result or "", has_failed=bool(event.error))
                if event.error and event.span_id in state.checked:
                    for states in (run.states, run.conversation.states):
                        states.of(ToolHistory).failed.add((event.name, hash(event.result)))
        breaches, state.unreported = state.unreported, []
        return breaches

    def observe_tool_scope(self, scope: Scope, ending: Ending) -> None:
        """A hook sees a tool end before the next request shows it, and sees tools that other tools call."""
        run = scope.boundary.run
        if run and not ending.interrupted and scope.span_id in run.states.of(_RunConduct).open:
            result = ending.result.text if ending.result else ""
            if ending.outcome != "cancelled":
                has_failed = ending.outcome == "error" or self._has_failed(ToolResult("", result))
                self.settle(run, scope.span_id, result, has_failed=has_failed)

    def check_asked(self, run: Run, span_id: str, call: ToolCall, number: int) -> list[Breach]:
        """A function with `@tool` on it is checked as it is called, since code in a reply may compute its arguments."""
        is_checked_later = call.kind == "text" and call.name in self._guarded_tools
        return [] if is_checked_later else self.check(run, span_id, call, number)

    def breaches_of(self, step: Step) -> list[list[Breach]]:
        """What each tool that the step's reply asks for would break."""
        calls = ((tool.span_id, ToolCall("", tool.name, tool.arguments, tool.kind)) for tool in step.tools)
        return [self.check_asked(step.run, span_id, call, step.call_number) for span_id, call in calls]

    def check(self, run: Run, span_id: str, call: ToolCall, number: int) -> list[Breach]:
        state = run.states.of(_RunConduct)
        if span_id in state.checked:
            return state.checked[span_id]
        if not (rules := [rule for rule in dict.fromkeys(self.rules) if rule.mentions(call.name)]):
            return []
        arguments = jsonio.loads_or_text(call.arguments)
        breaches = state.checked[span_id] = [
            Breach(rule, number, span_id, call.name, cause)
            for rule in rules
            if rule.covers(call.name, arguments) and (cause := next(_causes(run, rule, arguments), ""))
        ]
        state.unreported += breaches
        entries = [entry for rule in rules for entry in entries_of(rule, call.name, arguments)]
        state.open[span_id] = _OpenCall(call, number, entries)
        for entry in entries:
            _ledger(run, entry[0]).counts[entry] += entry[1] != "after"
        return breaches

    def settle(self, run: Run, span_id: str, result: str = "", *, has_failed: bool) -> None:
        if (ended := run.states.of(_RunConduct).open.pop(span_id, None)) is None:
            return
        says_no = is_failed_check(ended.call.name, result, has_failed=has_failed)
        for entry in ended.entries:
            counts = _ledger(run, entry[0]).counts
            if entry[1] != "after":
                counts[entry] -= has_failed
            else:
                counts[entry] = 0 if says_no else counts[entry] + (not has_failed)

    def _has_failed(self, result: ToolResult) -> bool:
        return bool(self._failures.read(result)[0])

    def _note_request(self, run: Run, state: _RunConduct, event: Requested) -> None:
        context = event.context
        self._forget_unrun_calls(run, state, event)
        for within, states in (("conversation", run.conversation.states), ("run", run.states)):
            if rules := tuple(rule for rule in self.rules if rule.within == within):
                start = (lambda: _last_from_user(context) or 0) if within == "run" else int
                states.of(ToolHistory).read(context, rules, start, self._has_failed)
        if any(rule.confirmed for rule in self.rules):
            self._note_confirmation(run, state, event)
        self._warn_of_unknown_tools(context)

    def _forget_unrun_calls(self, run: Run, state: _RunConduct, event: Requested) -> None:
        """The program has refused a reply, or what looked like an action in its text was none."""
        awaited = {tool.span_id for step in run.steps_awaiting_tools for tool in step.tools} if state.open else set()
        for span_id, waiting in list(state.open.items()):
            is_refused = event.rejection is not None and event.rejection.call == waiting.number
            if span_id not in awaited and (is_refused or waiting.call.kind == "text"):
                self.settle(run, span_id, has_failed=True)

    def _note_confirmation(self, run: Run, state: _RunConduct, event: Requested) -> None:
        context, history, is_first = event.context, event.context.history, state.confirmed is None
        last_answer = run.conversation.states.of(_LastAnswer).text
        # After a tool that carries the answer, the user's words may share a message with that tool's result.
        is_shared = bool(last_answer and history and history[-1].result_ids and history[-1].length)
        index = len(history) - 1 if is_shared else _last_from_user(context)
        state.confirmed = state.confirmed or ""
        if index is None:
            return
        # An action in text gets its result in the user's role, and a command that prints "yes" confirms nothing.
        is_result = state.has_new_result and not is_shared and not history[index - 1].result_ids
        is_new = all(item.role == "system" for item in history[index + 1 :]) and not (is_result or event.rejection)
        # A sub-agent's task has no question before it, and leaves the user's word as it is.
        if (is_first or is_new) and (question := _question_before(context, index) or last_answer):
            said = own_words(context.history_message(index)).text
            is_yes = confirms(said, self._env.settings.conduct.confirmations)
            state.confirmed = f"{question[-_LONGEST_QUESTION:]} {said[:_LONGEST_QUESTION]}" * is_yes

    def _warn_of_unknown_tools(self, context: ParsedRequest) -> None:
        names = (name for rule in self.rules for name in (rule.tool, *each(rule.after), *each(rule.never_after)))
        unknown = [name for name in names if name not in self._offered_names]
        if unknown and context.offers_tools and self.is_enforced:
            tools = [*context.offered_tools(), *self._guarded_tools]
            for name in unknown:
                if not any(is_named(tool, name) for tool in tools):
                    warning = f"a rule of conduct names the tool {name!r}, which this request does not offer"
                    warn_once(f"conduct {name}", f"WARNING: {warning}. Check its name.")
                self._offered_names.add(name)


def _ledger(run: Run, rule: ConductRule) -> ToolHistory:
    return (run.states if rule.within == "run" else run.conversation.states).of(ToolHistory)


def _causes(run: Run, rule: ConductRule, arguments: Any) -> Iterator[str]:
    """Why a call breaks a rule. No value is quoted, because these words go into findings with content off too."""
    if isinstance(rule, UnreadConductRule):
        yield "the rules for it cannot be read"
    ledger, ties, same = _ledger(run, rule), ties_of(rule, arguments), " and ".join(each(rule.same))
    tied = f" for this {same}" if same and ties else ""
    if ties is None and (rule.after or rule.confirmed):
        yield f"it does not give its {same}"
    if rule.never_after and ledger.most(rule, "never_after", ties):
        yield f"{' or '.join(each(rule.never_after))} has been called{tied}"
    if rule.at_most is not None and ledger.most(rule, "at_most", ties) >= rule.at_most:
        yield f"it has been called as often as is allowed{tied}" if rule.at_most else "it may not be called"
    if rule.after and not all(ledger.counts[rule, "after", tie] for tie in ties or ()):
        yield f"no call of {' or '.join(each(rule.after))} has succeeded{tied}"
    if rule.confirmed:
        confirmed = run.states.of(_RunConduct).confirmed
        if not confirmed:
            yield "the user's last message does not confirm it"
        elif not mentions(confirmed, {value for tie in ties or () for value in tie}):
            yield f"what the user confirmed did not name this {same}"


def _last_from_user(context: ParsedRequest) -> int | None:
    return next((index for index in reversed(range(len(context.history))) if context.history[index].is_from_user), None)


def _question_before(context: ParsedRequest, index: int) -> str:
    for before in reversed(range(index)[-MOST_MESSAGES:]):
        if context.history[before].role == "assistant":
            message = context.history_message(before)
            return " ".join([message.text, *(call.arguments for call in message.tool_calls)]).strip()
    return ""

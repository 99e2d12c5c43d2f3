"""Detect what goes wrong after a tool that changes something has failed."""

from collections.abc import Iterator

from glassloop._runs.detector_state import DetectorState, FailedChange, Finding
from glassloop._runs.events import RunEnded, ToolEnded
from glassloop._runs.parsed_request import ParsedRequest
from glassloop._settings.detectors import DetectorOptions, FailedChangeOptions
from glassloop._util import jsonio
from glassloop.detectors._builtin import results
from glassloop.detectors._builtin.commands import Act
from glassloop.detectors._builtin.history import calls_in, is_readable
from glassloop.detectors._builtin.quoting import quote
from glassloop.detectors._builtin.tool_names import effect_of, is_id_name

_LONGEST_ARGUMENTS = 10_000
_LONGEST_ERROR = 2000
# The errors of a call that a person or a rule kept from running.
_REJECTED = ("rejected", "ToolRejected")
_TEXT_ARGUMENT_CHARS = 200


def note_tool(state: DetectorState, tool: ToolEnded, acts: list[Act]) -> None:
    work, effect = state.work, effect_of(tool.name, state.work.changing_tools)
    before, work.retried = work.retryable, None
    is_change = effect == "changes" or bool(acts and acts[-1].kind == "publish")
    if tool.error and is_change:
        work.failed_change = FailedChange(
            tool.call, tool.span_id, tool.name, (tool.result or tool.error)[:_LONGEST_ERROR], tool.error in _REJECTED
        )
        # Mending the form of a call, or an edit that did not apply, changes nothing that the user has agreed to.
        is_mistake = acts or results.blames_arguments(tool) or tool.span_id in state.invalid
        work.retryable = None if is_mistake or tool.error in _REJECTED else (work.failed_change, _values(tool))
    elif not tool.error and (effect != "reads" and (not acts or is_change or _has_edit(acts))):
        # Calls that were asked for together do not make up for each other.
        if work.failed_change and work.failed_change.call < tool.call:
            work.failed_change, work.skipped_change = None, work.failed_change
        # A general tool, such as a shell, may have done the same another way.
        if work.skipped_change and (effect != "changes" or work.skipped_change.tool == tool.name):
            work.skipped_change = None
        if effect == "changes":
            work.changes = (*work.changes[-4:], tool.span_id)
        if before and before[0].tool == tool.name and before[0].call < tool.call:
            work.retried, work.retryable = (before[0], _altered(before[1], _values(tool))), None
    elif not tool.error and tool.result and not results.is_figure(tool.result):
        # The agent has looked something up, so its next try may be a correction.
        work.retryable = None


def _has_edit(acts: list[Act]) -> bool:
    return any(act.kind == "edit" for act in acts)


def _values(tool: ToolEnded) -> dict[str, int]:
    """A hash of each argument. Long texts are left out, since a model seldom writes one the same way twice."""
    fields = jsonio.obj(jsonio.loads_or_text(tool.arguments)) if len(tool.arguments) <= _LONGEST_ARGUMENTS else {}
    return {
        name: hash(jsonio.canonical(value))
        for name, value in fields.items()
        if not (isinstance(value, str) and len(value) > _TEXT_ARGUMENT_CHARS)
    }


def _altered(before: dict[str, int], after: dict[str, int]) -> tuple[str, ...]:
    """The arguments that differ. It is empty if the call is about something else, as its first id shows."""
    altered = tuple(name for name in before if name in after and before[name] != after[name])
    target = next(filter(is_id_name, before), None)
    is_same_thing = target not in altered if target else 2 * len(altered) <= len(before)
    return altered if is_same_thing else ()


def count_in(state: DetectorState, context: ParsedRequest) -> int:
    """How many changes have failed in the conversation so far."""
    past = calls_in(context) if is_readable(context) else ()
    return sum(effect_of(item.call.name, state.work.changing_tools) == "changes" and item.has_failed for item in past)


def altered_retry(state: DetectorState, tool: ToolEnded, settings: DetectorOptions) -> Iterator[Finding]:
    """Report a change that failed and was then made with other values, although the user was there to be asked."""
    if state.work.retried and state.work.is_dialogue and tool.name not in settings.ignore_tools:
        failed, altered = state.work.retried
        if altered:
            message = (
                f"After {tool.name} failed with {quote(failed.error)}, call {tool.call} made the change "
                f"with another {quote(', '.join(altered))}, and did not ask the user."
            )
            evidence = (failed.span_id, tool.span_id)
            yield Finding("altered_retry", message, "warning", evidence, subject=tool.name, call=tool.call)


def failed_change(state: DetectorState, event: RunEnded, settings: FailedChangeOptions) -> Iterator[Finding]:
    work = state.work
    failed, end = work.failed_change, work.ending
    if not failed or failed.is_rejected or failed.tool in settings.ignore_tools:
        return
    # After a reply that asks for more tools, the work may go on in another process.
    if end is None and event.status == "completed" and state.last_call > failed.call:
        return
    count = max(1, end.failed_changes if end else 1)
    # A user who is told of a failure can say what to do next, and mostly does.
    if work.is_dialogue and end and end.turns_to_user and count < settings.times:
        return
    others = f", and {count} changes have failed in this conversation" if count > 1 else ""
    message = f"The run ends on a failed change: {failed.tool} gave {quote(failed.error)}{others}."
    evidence = (failed.span_id, *([end.span_id] if end else []))
    yield Finding("failed_change", message, "warning", evidence, {}, failed.tool, failed.span_id, failed.call)

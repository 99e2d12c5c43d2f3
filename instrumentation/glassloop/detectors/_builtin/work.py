"""Keep what a run has changed and how it has ended, for the detectors that judge its work as a whole."""

import re

from glassloop._runs.detector_state import DetectorState, Ending
from glassloop._runs.events import Replied, Requested, ToolEnded
from glassloop.detectors._builtin import code_checks, failed_changes, wording
from glassloop.detectors._builtin.commands import acts_of, may_run_code
from glassloop.detectors._builtin.history import is_dialogue

# An agent whose every reply is an action ends its work with a tool or a command that says so.
_FINISHING_TOOL = re.compile(r"submit|finish|done|(?:attempt|task|mark)_complet\w+|complete_task|end_task")
_FINISHING_COMMAND = re.compile(r'\{"command": ?"(?:submit\b|echo \W{0,2}[A-Z_]*(?:COMPLETE|SUBMIT|FINAL|DONE))')


def note_request(state: DetectorState, event: Requested) -> None:
    work, history = state.work, event.context.history
    results = sum(len(item.result_ids) or item.observes for item in history[work.messages :]) if work.messages else 0
    if results > max(1, work.tools_asked):
        # Another process has served some of the run's steps, and may have mended what we saw go wrong.
        work.failed_change = work.skipped_change = work.retryable = work.failing_check = None
        work.unchecked_edits.clear()
    work.ending, work.messages = None, len(history)
    # Actions in text get their results in the user's role, and only a run's first request is sure not to hold one.
    is_turn = history and history[-1].is_from_user and (not state.calls or not state.tools or work.has_answered)
    if is_turn and not event.rejection:
        work.is_dialogue, work.retryable = is_dialogue(event.context), None


def note_tool(state: DetectorState, tool: ToolEnded) -> None:
    state.work.has_used_shell |= may_run_code(tool.name)
    acts = acts_of(tool.name, tool.arguments)
    if acts:
        code_checks.note_acts(state, tool, acts)
    failed_changes.note_tool(state, tool, acts)


def note_reply(state: DetectorState, event: Replied) -> None:
    work = state.work
    work.has_answered, work.tools_asked = event.is_answer, len(event.tool_calls)
    if not (work.failed_change or work.has_edited):
        return
    finishing = (
        call
        for call in event.tool_calls
        if _FINISHING_TOOL.fullmatch(call.name) or _FINISHING_COMMAND.match(call.arguments)
    )
    if event.is_answer or any(finishing):
        # What stands beside a finishing command is the model's thinking, which the user is not told.
        said = event.answer if event.is_answer or event.reply.choices[0].tool_calls else ""
        offered = event.context.offered_tools()
        work.ending = Ending(
            event.call,
            event.span_id,
            tells_of_failure=wording.tells_of_failure(said),
            turns_to_user=wording.turns_to_user(said),
            could_run_code=work.has_used_shell or any(map(may_run_code, offered)),
            failed_changes=failed_changes.count_in(state, event.context) if work.failed_change else 0,
        )

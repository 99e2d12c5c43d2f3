"""Detect code that is declared finished after a failing check, or with nothing run since its last edit."""

import re
from collections.abc import Iterator

from glassloop._runs.detector_state import DetectorState, Finding, Mark
from glassloop._runs.events import RunEnded, ToolEnded
from glassloop._settings.detectors import DetectorOptions
from glassloop.detectors._builtin.commands import Act
from glassloop.detectors._builtin.quoting import quote

_MOST_EDITS = 50
_TAIL = 1500
# A test runner's summary shows a failure also where a pipe or a tool has hidden its exit status.
_FAILED_SUMMARY = re.compile(
    r"(?<![\w.])[1-9]\d* (?:tests? )?fail(?:ed|ing)\b|\bFAILED\b|(?:^|\\n)FAIL\b", re.MULTILINE
)

_ONLY_LINTS = re.compile(
    r"(?:(?:npx|npm|yarn|pnpm|uv|poetry|bundle|run|exec|make|cargo|go|python3? -m) )*(?:\S*/)?"
    r"(?:\w*lint\w*|format|fmt|gofmt|ruff|black|isort|prettier|flake8|mypy|pyright|tsc|vet|clippy|rubocop)(?!\S)"
)


def note_acts(state: DetectorState, tool: ToolEnded, acts: list[Act]) -> None:
    work = state.work
    # A command that exits with an error has still run.
    is_carried_out = not tool.error or tool.error.startswith("exit_")
    for act in acts:
        mark = Mark(tool.call, tool.span_id, tool.name, act.what[:500])
        if act.kind == "edit" and is_carried_out:
            work.has_edited = True
            work.unchecked_edits.pop(act.what, None)
            work.unchecked_edits[act.what] = mark
            if len(work.unchecked_edits) > _MOST_EDITS:
                del work.unchecked_edits[next(iter(work.unchecked_edits))]
        elif act.kind == "remove":
            work.unchecked_edits.pop(act.what, None)
        elif act.kind in ("run", "check"):
            # A linter that passes says nothing of a test that failed on the same code.
            failed, only_lints = work.failing_check, _ONLY_LINTS.match(act.what[:200])
            still_stands = failed and only_lints and not (work.unchecked_edits or _ONLY_LINTS.match(failed.text))
            work.unchecked_edits.clear()
            # A command's exit status is that of its last part.
            has_failed = bool(tool.error) and act is acts[-1]
            if act.kind == "check" and (has_failed or _FAILED_SUMMARY.search((tool.result or "")[-_TAIL:])):
                work.failing_check = mark
            elif not (tool.error or still_stands):
                work.failing_check = None


def failing_check(state: DetectorState, event: RunEnded, settings: DetectorOptions) -> Iterator[Finding]:
    check, end = state.work.failing_check, state.work.ending
    if not (check and end and state.work.has_edited) or end.tells_of_failure or event.status != "completed":
        return
    # After another edit, nobody knows whether the check still fails.
    if check.tool not in settings.ignore_tools and not state.work.unchecked_edits:
        message = f"Call {end.call} ends the work, but a check had failed and did not pass again: {quote(check.text)}"
        evidence = (check.span_id, end.span_id)
        yield Finding("failing_check", message, "warning", evidence, subject=check.tool, call=check.call)


def unchecked_edit(state: DetectorState, event: RunEnded, settings: DetectorOptions) -> Iterator[Finding]:
    edits = [edit for edit in state.work.unchecked_edits.values() if edit.tool not in settings.ignore_tools]
    end = state.work.ending
    if edits and end and end.could_run_code and not end.tells_of_failure and event.status == "completed":
        last = edits[-1]
        message = (
            f"Call {end.call} declares the work finished, but nothing was run after the edit of {quote(last.text)}."
        )
        evidence = (*dict.fromkeys(edit.span_id for edit in edits), end.span_id)
        yield Finding("unchecked_edit", message, "warning", evidence, subject=last.tool, call=last.call)

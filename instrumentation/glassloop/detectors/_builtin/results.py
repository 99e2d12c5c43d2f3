"""Classify a tool's result: whether it equals another, is empty, or comes from a wait."""

import re
from typing import Any

from glassloop._runs.events import ToolEnded
from glassloop._util import jsonio, long_text

_EMPTY_RESULT = re.compile(
    r"\W{0,9}(?:null|none|(?:no|0|nothing|not) (?!errors?|problems?|issues?|warnings?)[\w ]{0,60}"
    r"(?:(?<=found )[^\n;]{0,60}| (?:for|on|matching) [^\n;]{0,60})?)?\W{0,9}",
    re.IGNORECASE,
)
_MAX_EMPTY_CHARS = 300
_MAX_FIGURE_CHARS = 40
# A bare time or id may be what the agent asked for, so it is ignored only after a label that has one of these cues.
_CUES = ("request", "req_", "trace", "call", "timestamp", "as of", "checked", "fetched", "generated", "took", "latenc")
_STAMP = re.compile(
    r"(?:request|trace|call)[ _-]?id\W{1,4}[\w-]+|\breq_\w+"
    r"|(?:timestamp|as of|(?:checked|fetched|generated)(?:[ _]?at)?|took\w*|latency\w*)\W{1,4}\d[\d\-/:.+tz ]*"
    r"|^\[\d[\d\-/:.+tz ]{6,}\]"
)
_WORD = re.compile(r"\w")
_VARYING_TOKEN = re.compile(r"(?<![\w\-.@:/])[\w\-.@:/]*?[\d@][\w\-.@:/]*")
_PROGRESS = re.compile(r"\d+ ?%|(?<!attempt )(?<!try )\b\d+ of \d+|(?:position|step|stage|progress)\W{1,3}\d+", re.I)
_STRING_VALUE = re.compile(r'[:\[,] ?"([^"]{3,80})"(?!:)')
_ARGUMENT_ERROR = re.compile(r"invalid|validation|must be|expected|format|missing|required", re.IGNORECASE)
_FAILURE_WORD = re.compile(r"(?<!\b0 )(?<!\bno )\b(?:fail|error)", re.IGNORECASE)
_WAIT_TOOL = re.compile(r"(?:sleep|wait|pause|delay)(?:_?(?:seconds|secs|ms|tool))?", re.IGNORECASE)
_ENDS = 10_000
_ERROR_ENDS = 4000
_DURATION = re.compile(r"\d[\d.:]* ?(?:m?s|sec\w*)\b|0x[0-9a-f]{6,}")
_SILENT_FAILURE = re.compile(r"(?:</?\w+>|\W|exit_? ?code|returncode|output|stdout|stderr|1\b)*+", re.IGNORECASE)


def result_hash(text: str) -> int:
    """Hash a result without its request ids, time stamps and order of keys."""
    if len(text) > long_text.LONG:
        # Searching all of it would stall the agent, and a result's own stamps stand at its start or its end.
        middle = (hash(text[i : min(i + _ENDS, len(text) - _ENDS)]) for i in range(_ENDS, len(text) - _ENDS, _ENDS))
        return hash((result_hash(text[:_ENDS]), *middle, result_hash(text[-_ENDS:])))
    value = jsonio.loads_or_text(text) if text.startswith("{") else None
    text = jsonio.canonical(value) if isinstance(value, dict) else text.strip()
    lowered = text.lower()
    if text.startswith("[") or _has_labelled_stamp(lowered):
        rest, stamps = _STAMP.subn("", lowered)
        if stamps and _WORD.search(rest):
            return hash(rest)
    return hash(text)


def _has_labelled_stamp(lowered: str) -> bool:
    """Trying the pattern only at its cues is many times as fast as searching for it."""
    for cue in _CUES:
        start = -1
        while (start := lowered.find(cue, start + 1)) >= 0:
            if _STAMP.match(lowered, start):
                return True
    return False


def error_hash(tool: ToolEnded) -> int:
    """Hash an error without the arguments, times and ids that it quotes. A job's progress is kept, since it is news."""
    text = tool.result or ""
    # An error's cause stands at its start or at its end.
    text = text if len(text) <= 2 * _ERROR_ENDS else text[:_ERROR_ENDS] + text[-_ERROR_ENDS:]
    progress = tuple(_PROGRESS.findall(text))
    for value in _STRING_VALUE.findall(tool.arguments[:2000]):
        text = re.sub(rf"\b{re.escape(value)}\b", "0", text) if value in text else text
    return hash((tool.error, _VARYING_TOKEN.sub("0", text), progress))


def report_hash(tool: ToolEnded) -> int:
    """Hash a failure with its figures, such as how many tests failed, but without how long it took."""
    text = tool.result or ""
    return hash(_DURATION.sub("", text[:_ENDS] + text[_ENDS:][-_ENDS:]))


def blames_arguments(tool: ToolEnded) -> bool:
    return bool(tool.error and _ARGUMENT_ERROR.search(f"{tool.error} {tool.result}"[:300]))


def reports_failure(tool: ToolEnded) -> bool:
    """Say whether the tool failed or tells of a failure, as a test runner does without failing itself."""
    return bool(tool.error or _FAILURE_WORD.search((tool.result or "")[-1000:]))


def is_figure(result: str) -> bool:
    return len(result) < _MAX_FIGURE_CHARS and type(jsonio.loads_or_text(result)) in (int, float)


def is_wait(tool: ToolEnded) -> bool:
    return not tool.error and bool(_WAIT_TOOL.fullmatch(tool.name))


def is_empty(tool: ToolEnded) -> bool:
    """Say whether a tool found nothing. Returning no value at all does not count: tools that only act do that."""
    text = tool.result
    if not text or len(text) > _MAX_EMPTY_CHARS or text == "null":
        return False
    if tool.error:
        # This is how a search on the command line says that it found nothing.
        return tool.error == "exit_1" and _SILENT_FAILURE.fullmatch(text) is not None
    if text.startswith("{") and "[]" in text:
        fields = jsonio.obj(jsonio.loads_or_text(text))
        has_no_items = any(item == [] and key not in ("errors", "warnings") for key, item in fields.items())
        return has_no_items and all(_is_uninformative(item, tool.arguments) for item in fields.values())
    return bool(_EMPTY_RESULT.fullmatch(text))


def _is_uninformative(value: Any, arguments: str) -> bool:
    return not value or value in (True, "ok", "success") or (isinstance(value, str) and value in arguments)

"""Tell whether a tool that tests or verifies something has answered that it is not in order."""

import re
from typing import Any

from glassloop._util import jsonio
from glassloop.detectors._builtin.tool_names import words_of

_LONGEST_JSON, _TAIL = 200_000, 1500
_CHECKING_TOOL = re.compile(
    r"(?!get |list |find |read )(?:run )?(?:\w+ )?(?:tests?|pytest|lint|build)|(?:verify|validate|authenticate)\b.*"
)
# The names of fields, in lower case and without underscores.
_VERDICT = re.compile(r"(?:is)?(?:verified|valid|passed|authenticated|match(?:e[sd])?|ok|success(?:ful)?)")
_FAILURES = re.compile(r"(?:tests?)?(?:failed|failures|errors)")
_EXIT_CODES = ("returncode", "exitcode")
_WRAPPERS = ("result", "output", "content", "data")
# A test runner's summary. "3 failed logins" is only a test's name.
_FAILED_SUMMARY = re.compile(
    r"(?i:(?<![\w.])[1-9]\d* (?:tests? )?(?:failed|failing|failures?|errors?)(?:[,.;)|]|[ \t]*$| in \d| \W)"
    r"|(?:\b(?:failed|failures|errors)[:=] ?|# fail )[1-9])|^FAIL(?:ED)?\b(?!: ?0)|\bBUILD FAIL",
    re.MULTILINE,
)


def is_failed_check(tool: str, result: str, *, has_failed: bool) -> bool:
    """A call with no result has not run, and so says nothing."""
    if not (result and _CHECKING_TOOL.fullmatch(" ".join(words_of(tool)))):
        return False
    return has_failed or _says_no(jsonio.loads_or_text(result) if len(result) < _LONGEST_JSON else result)


def _says_no(value: Any, depth: int = 0) -> bool:
    if isinstance(value, str):
        return value.strip().lower() == "false" or _FAILED_SUMMARY.search(value[-_TAIL:]) is not None
    fields = {key.replace("_", "").lower(): item for key, item in jsonio.obj(value).items()}
    if codes := [fields[key] for key in _EXIT_CODES if key in fields]:
        return any(codes)
    if value is False or jsonio.string(fields.get("status")).lower().startswith("fail"):
        return True
    if any(item is False for key, item in fields.items() if _VERDICT.fullmatch(key)):
        return True
    if any(item for key, item in fields.items() if _FAILURES.fullmatch(key)):
        return True
    return depth < 2 and any(_says_no(fields[key], depth + 1) for key in _WRAPPERS if key in fields)

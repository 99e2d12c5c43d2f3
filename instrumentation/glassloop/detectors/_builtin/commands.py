"""Tell what a tool call does to code: which files it edits or removes, and whether it runs anything."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from glassloop._util import jsonio
from glassloop.detectors._builtin.tool_names import words_of

_READ = 20_000
_CODE_FILE = re.compile(
    r"(?<![\w.\-])[\w.\-]{1,100}\.(?:py|pyx|[cm]?[jt]sx?|go|rs|java|kt|scala|rb|php|swift|cs|c|cc|cpp|h|hpp|sh|lua|exs?|dart|vue)"
    r"(?![\w.(\-])"
)
_HEREDOC = re.compile(r"<<-? ?['\"]?(\w+)['\"]?([^\n]{0,200}+)\n.*?(?:\n[ \t]*\1(?=\s|$)|\Z)", re.DOTALL)
_QUOTED = re.compile(r"""(?m)^[ \t]*#.*|"(?:[^"\\]|\\(?s:.))*+"|'[^']*+'""")
_SEPARATOR = re.compile(r"&&|\|\|?|[;\n]")
_PREFIX = re.compile(r"[\s({]*(?:(?:\w+=\S*|sudo|env|time|timeout \S+|xargs|do|then|else|if)\s+)*")
_REDIRECT = re.compile(r"(?<![\d&])>>?\s*(\S+)")
_PATCHED = re.compile(r"(?m)^(?:\*\*\* (?:Update|Add) File:|\+\+\+) (.+)")
_EDITS_IN_PLACE = re.compile(r"(?:sed|perl) (?:-\S+ )*-\w*i|tee\b")
_PATCHES = re.compile(r"(?:apply_patch|patch|git apply)\b")
# Any other program may run the code, so this needs no list of test runners.
_RUNS_NO_CODE = re.compile(
    r"(?:cat|ls|cd|pwd|echo|printf|e?grep|rg|find|sed|awk|head|tail|nl|wc|sort|uniq|cut|diff|git|rm|rmdir|mv|cp|mkdir"
    r"|touch|chmod|tee|export|source|which|tree|true|sleep|set|for|done|fi|apply_patch|patch)\b|\W*$"
)
_CHECK = re.compile(
    r"(?<!la)test|spec\b|check|lint|build|verify|repro|\b(?:tox|nox|make|tsc|mypy|jest|mocha|ruff|vet)\b"
)
_OPTIONS = r"(?: -\S+(?: [^\s\-]\S*)?){0,5}"
_PUBLISHES = re.compile(
    rf"(?:git|docker){_OPTIONS} (?:push|commit)\b|\w+ (?:publish|deploy)\b|terraform{_OPTIONS} (?:apply|destroy)\b"
    rf"|kubectl{_OPTIONS} (?:apply|create|delete|patch|scale|set|rollout (?:restart|undo))\b"
    rf"|helm{_OPTIONS} (?:install|upgrade|rollback|uninstall)\b"
)
_EDITING_WORDS = frozenset(("edit", "editor", "write", "patch", "replace", "create", "insert", "update", "diff"))
_RUNNING_WORD = re.compile(
    r"bash|shell|sh|terminal|command|run|exec|execute|python|task|agent|tests?|pytest|build|lint|compile|diagnostics"
)


class Act(NamedTuple):
    # "edit" or "remove" with a file's name, or "run", "check" or "publish" with the command.
    kind: str
    what: str


@lru_cache(maxsize=1024)
def may_run_code(tool_name: str) -> bool:
    return any(map(_RUNNING_WORD.fullmatch, words_of(tool_name)))


@lru_cache(maxsize=1024)
def _is_editor(tool_name: str) -> bool:
    return not _EDITING_WORDS.isdisjoint(words_of(tool_name))


def acts_of(name: str, arguments: str) -> list[Act]:
    """What the call does, in order."""
    is_editor = _is_editor(name)
    if not (is_editor or may_run_code(name) or '"command"' in arguments[:200]):
        return []
    fields = jsonio.obj(jsonio.loads_or_text(arguments))
    if is_editor:
        paths = [value for key, value in fields.items() if isinstance(value, str) and re.search("(?i)path|file", key)]
        texts = [value for value in fields.values() if isinstance(value, str)] if fields else [arguments]
        patched = [path for text in texts for path in _PATCHED.findall(text[:_READ])]
        named = [path for path in (*paths, *patched) if len(path) < 500]
        return [] if fields.get("command") == "view" else _on_files("edit", " ".join(named))
    if command := _command(fields.get("command") or fields.get("cmd")):
        return _acts_of_shell(command)
    return [Act("check" if _CHECK.search(name.lower()) else "run", name)]


def _command(value: Any) -> str:
    """Some agents send a list, such as `["bash", "-lc", "pytest"]`."""
    if isinstance(value, list) and value:
        return str(value[-1]) if len(value) == 3 and str(value[1]).endswith("c") else " ".join(map(str, value))
    return value if isinstance(value, str) else ""


def _acts_of_shell(command: str) -> list[Act]:
    bare = _HEREDOC.sub(r"\2", command[: 10 * _READ]).replace("\\\n", " ")[:_READ]
    bare = _QUOTED.sub(lambda found: found[0][1:-1] if re.fullmatch(r"""["'][\w./\-]+["']""", found[0]) else "", bare)
    acts: list[Act] = []
    for segment in _SEPARATOR.split(bare)[:100]:
        line = _PREFIX.sub("", segment, 1).strip()
        if _EDITS_IN_PLACE.match(line):
            acts += _on_files("edit", line)
        elif _PATCHES.match(line):
            acts += _on_files("edit", " ".join(_PATCHED.findall(command[:_READ])))
        elif re.match(r"rm |git (?:checkout|restore) ", line):
            acts += _on_files("remove", line)
        elif _PUBLISHES.match(line):
            acts.append(Act("publish", line))
        elif not _RUNS_NO_CODE.match(line):
            acts.append(Act("check" if _CHECK.search(line[:200]) and " install" not in line else "run", line))
        acts += _on_files("edit", " ".join(_REDIRECT.findall(line)))
    return acts


def _on_files(kind: str, text: str) -> list[Act]:
    return [Act(kind, name) for name in _CODE_FILE.findall(text)]

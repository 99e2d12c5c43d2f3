"""Find the actions that a reply writes as text. docs/runs.md lists the forms."""

import builtins
import json
import keyword
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct

from glassloop._settings.sections import TextAction
from glassloop._util import jsonio

SHELL, PYTHON = "bash", "python"
_MOST_ACTIONS = 32
_MOST_TAGS = 64
_NAME = r"[\w.\-]{1,64}"

_REACT = re.compile(
    rf"^\W{{0,3}}Action(?: \d+)?\W{{0,3}}:\W{{0,4}}({_NAME})"
    r"(?:\W{1,9}Action(?: \d+)? Input\W{0,3}?:\**((?s:.*?))(?=\nObservation|\Z)|[\[(](.*)[\])]\s*\Z|: (.+)$)",
    re.MULTILINE,
)
# The keys under which JSON gives a tool's name and its arguments.
_NAME_KEYS = ("action", "name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("action_input", "arguments", "args", "parameters", "input", "tool_input")
_JSON_CALL = re.compile(rf'\{{\s*"(?:thoughts?|{"|".join(_NAME_KEYS)})"\s*:')
_JSON_LABELS = ("<tool_call>", "Action:", "[TOOL_CALLS]", "```tool_call", '"action_input"')
_NAMED_TAG = re.compile(
    rf'<(function|invoke|tool|tool_call|tool_use)(?:=| name=")({_NAME})"?>(.*?)(?:</\1>|\Z)'
    rf"|<(tool)>({_NAME})</tool>\s*<tool_input>(.*?)(?:</tool_input>|\Z)",
    re.DOTALL,
)
_PARAMETER = re.compile(rf'<(?:(parameter)(?:=| name="))?({_NAME})"?>(.*?)(?:</(?(1)parameter|\2)>|\Z)', re.DOTALL)
_TAG = re.compile(r"<(?<!\S<)([a-z]\w{2,63})>")
_TAGS_FOR_PEOPLE = re.compile(
    r"think|thought|reason|scratch|analy|reflect|answer|respon|reply|message|summary|completion|question|^plan$"
)
_FENCE = re.compile(r"```([\w+\-]{0,40})[ \t]*\r?\n(.*?)(?:\n[ \t>]*```|\Z)", re.DOTALL)
_SHELL_LABEL = re.compile(r"bash|shell|^(?:z?sh|console|terminal|cmd|(?:execute_|run_)?command)$")
_PYTHON_LABEL = re.compile(r"python|^(?:py|code|tool_code|execute)$")
_STRING_OR_COMMENT = re.compile(r'''(?s)"""(?:.*?"""|.*)|\'\'\'(?:.*?\'\'\'|.*)|"[^"\n]*"?|'[^'\n]*'?|#[^\n]*''')
_CALLED = re.compile(r"(?<![\w.])([a-z_]\w{0,63})\(")
_DEFINED = re.compile(r"\bdef (\w+)|\bimport ([\w, ]+)")
_PYTHON_OWN = frozenset([*dir(builtins), *keyword.kwlist])
_decode_prefix = json.JSONDecoder(strict=False).raw_decode


class Action(Struct, frozen=True, gc=False):
    name: str
    # A JSON object.
    arguments: str
    # The text that opens this form, such as "```bash". A prompt that asks for the form shows it too.
    form: str
    # The form is only ever used to call a tool. A code block or a plain tag may also be meant for a person.
    is_explicit: bool


def find_actions(text: str, declared: Sequence[TextAction], *, only_explicit: bool = False) -> list[Action]:
    """The actions in the first family of forms that the text uses."""
    return next(filter(None, families(text, declared, only_explicit=only_explicit)), [])


def families(text: str, declared: Sequence[TextAction], *, only_explicit: bool) -> Iterator[list[Action]]:
    """The actions in each family of forms, the least doubtful first."""
    yield from map(
        _take, (_declared(text, declared), _named_tags(text), _json_calls(text, only_explicit), _react(text))
    )
    if not only_explicit:
        yield _take(_fences(text)) + _take(_plain_tags(text))


def _take(actions: Iterator[Action]) -> list[Action]:
    return list(islice(actions, _MOST_ACTIONS))


def _as_arguments(value: Any) -> str:
    value = jsonio.loads_or_text(value.strip().strip("`").strip()) if isinstance(value, str) else value
    return jsonio.as_text(value if isinstance(value, dict) else {"input": value} if value not in ("", None) else {})


def _declared(text: str, forms: Sequence[TextAction]) -> Iterator[Action]:
    for form in forms:
        for match in re.finditer(form.pattern, text, re.MULTILINE):
            groups = match.groupdict()
            arguments = _as_arguments(groups.get("arguments", match[0]))
            yield Action(groups.get("name") or form.name or "action", arguments, form.pattern, True)


def _react(text: str) -> Iterator[Action]:
    if "Action" in text and "Final Answer" not in text and (match := _REACT.search(text)):
        # Without the label "Action Input", the line may be prose, such as an item in the minutes of a meeting.
        is_labelled = match[2] is not None
        yield Action(match[1], _as_arguments(match[2] or match[3] or match[4]), "Action", is_labelled)


def _json_calls(text: str, only_labelled: bool) -> Iterator[Action]:
    if "{" not in text:
        return
    is_labelled = any(label in text for label in _JSON_LABELS)
    if only_labelled and not is_labelled:
        return
    end = 0
    for match in islice(_JSON_CALL.finditer(text), _MOST_ACTIONS):
        try:
            fields, stop = _decode_prefix(text, match.start()) if match.start() >= end else ({}, end)
        except (ValueError, RecursionError):
            continue
        name_key = next((key for key in _NAME_KEYS if re.fullmatch(_NAME, jsonio.string(fields.get(key)))), None)
        if name_key and (key := next((key for key in _ARGUMENT_KEYS if key in fields), None)):
            end = stop
            yield Action(fields[name_key], _as_arguments(fields[key]), f'"{key}"', is_labelled)
        elif fields.keys() == {"thought", "code"}:
            yield _code(PYTHON, jsonio.string(fields["code"]), '"code"')


def _named_tags(text: str) -> Iterator[Action]:
    for match in _NAMED_TAG.finditer(text) if "<" in text else ():
        tag, name, body = match.groups()[:3] if match[1] else match.groups()[3:]
        yield Action(name, _tag_arguments(body), f"<{tag}", True)


def _tag_arguments(body: str) -> str:
    if not body.lstrip().startswith("<"):
        return _as_arguments(body)
    return jsonio.as_text({match[2]: match[3].strip("\n") for match in _PARAMETER.finditer(body)})


def _plain_tags(text: str) -> Iterator[Action]:
    """Tags that are named after their tool. A stop sequence may have taken the last closing tag."""
    end = 0
    for _ in range(_MOST_TAGS):
        if (match := _TAG.search(text, end)) is None:
            return
        tag, closing = match[1], text.find(f"</{match[1]}>", match.end())
        program = _program(tag)
        if text.count("```", 0, match.start()) % 2 or (closing < 0 and not program):
            end = match.end()
            continue
        end = len(text) if closing < 0 else closing
        body = text[match.end() : end]
        if program and not body.lstrip().startswith("<"):
            yield _code(program, body, match[0])
        elif not _TAGS_FOR_PEOPLE.search(tag):
            yield Action(tag, _tag_arguments(body), match[0], False)


def _fences(text: str) -> Iterator[Action]:
    blocks = [(label.lower(), body) for label, body in _FENCE.findall(text)]
    runnable = [(program, label, body) for label, body in blocks if (program := _program(label))]
    # A block with no language is a command only if it ends the reply.
    if not runnable and blocks and not blocks[-1][0] and text.rstrip().endswith("```"):
        runnable = [(SHELL, "\n", blocks[-1][1])]
    return (_code(program, body, f"```{label}") for program, label, body in runnable)


def _program(label: str) -> str:
    return SHELL if _SHELL_LABEL.search(label) else PYTHON if _PYTHON_LABEL.search(label) else ""


def _code(program: str, code: str, form: str) -> Action:
    if program == SHELL:
        return Action(SHELL, jsonio.as_text({"command": code.strip()}), form, False)
    return Action(_tool_called_by(code) or PYTHON, jsonio.as_text({"code": code.strip()}), form, False)


def _tool_called_by(code: str) -> str:
    """The one function that Python code calls without defining or importing it, which must be one of the agent's tools.

    `ast` is not used, because it prints warnings about the code into the agent's own output.
    """
    code = _STRING_OR_COMMENT.sub('""', code)
    defined = {name for groups in _DEFINED.findall(code) for name in re.split(r"[, ]+", "".join(groups))}
    called = set(_CALLED.findall(code)) - _PYTHON_OWN - defined
    return called.pop() if len(called) == 1 else ""

"""Detect an id in a tool's arguments that the model was never given."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from glassloop._model.messages import Message, Opaque, ToolCall
from glassloop._runs.detector_state import DetectorState, Finding
from glassloop._runs.events import Replied
from glassloop._runs.parsed_request import ParsedRequest
from glassloop._settings.detectors import DetectorOptions
from glassloop._util import jsonio
from glassloop.detectors._builtin.history import is_readable
from glassloop.detectors._builtin.quoting import quote
from glassloop.detectors._builtin.tool_names import is_id_name, words_of

_LONGEST_ARGUMENTS = 20_000
_MOST_IDS = 20
# A quick test, which spares most calls the reading of their arguments.
_MAY_HOLD_ID = re.compile(r'@|\d{4}|"(?=[#\w.:\-]{4,81}")[^"\d]*\d')
_TOKEN = re.compile(r"#?[A-Za-z0-9][\w.:\-]{3,79}", re.ASCII)
# Under any other name than an id's, it takes a prefix of letters and then at least four digits.
_ID_SHAPE = re.compile(r"#?[A-Za-z]{1,12}(?:[_\-][A-Za-z]{1,12})?[_\-]?\d{4,}")
_EMAIL = re.compile(r"[\w.+\-]{1,64}@[\w\-]{1,63}(?:\.[\w\-]{1,63}){1,4}", re.ASCII)
_PIECE = re.compile(r"[a-z0-9]*\d[a-z0-9]*")
_DIGITS = re.compile(r"\d{4,}")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
# The model is free to choose these, or knows them from its training.
_OWN_CHOICE = re.compile(
    r"idempot\w*|nonce|request|correlation|trace|query|q|search|pattern|keywords?|name|title|label|tags?|text|content"
    r"|path|file|filename|branch|model|version|colou?r|encoding|format|line|port|page|password|todos|timezone|zone"
    r"|region|algorithm|period|quarter|year|locale"
)
_CREATING = frozenset(("create", "add", "new", "register", "insert", "write", "save", "put", "upsert", "set", "store"))
_PHONE_WORDS = frozenset(("phone", "telephone", "mobile", "tel"))
# A country's code may have replaced the start of a phone number.
_PHONE_DIGITS = 7
_EXAMPLE = re.compile(rb"such as|e\.g\.|example|\blike\b")
_EXAMPLE_REACH = 120


def invented_id(state: DetectorState, event: Replied, settings: DetectorOptions) -> Iterator[Finding]:
    for call, span_id in zip(event.tool_calls, event.tool_span_ids, strict=False):
        if call.name in settings.ignore_tools or event.is_answer or len(call.arguments) > _LONGEST_ARGUMENTS:
            continue
        ids = list(islice(_ids_in(call), _MOST_IDS)) if _MAY_HOLD_ID.search(call.arguments) else []
        if not ids or not is_readable(event.context):
            continue
        unknown = _without_source(ids, event.context)
        if unknown and not _may_hide_ids(event):
            name, value = unknown[0]
            message = (
                f"Call {event.call} gives {call.name} the {quote(name)} {quote(value)}, "
                "which no message and no tool's result holds."
            )
            yield Finding("invented_id", message, "warning", (span_id,), subject=call.name, call=event.call)


def _ids_in(call: ToolCall) -> Iterator[tuple[str, str]]:
    tool_words = words_of(call.name)
    waiting: list[tuple[str, Any]] = list(jsonio.obj(jsonio.loads_or_text(call.arguments)).items())
    for name, value in waiting:
        if _is_own_choice(name[:256]):
            continue
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += [(name, item) for item in value]
        elif type(value) in (str, int) and _is_id(name, text := str(value)):
            # A tool that creates a ticket may be told the new ticket's id.
            is_new = not _CREATING.isdisjoint(tool_words) and set(words_of(name)[:-1]) <= set(tool_words[-1:])
            if not (is_new and is_id_name(name)):
                yield name, text


@lru_cache(maxsize=1024)
def _is_own_choice(name: str) -> bool:
    words = words_of(name)
    if not is_id_name(name):
        return any(map(_OWN_CHOICE.fullmatch, words))
    refers = words[0] in ("file", "page", "label", "tag", "content") and words[-1] in ("id", "ids")
    return bool(_OWN_CHOICE.fullmatch(words[0])) and not refers


def _is_id(name: str, value: str) -> bool:
    if is_id_name(name) and _TOKEN.fullmatch(value):
        return _PIECE.search(value.lower()) is not None
    return bool(_ID_SHAPE.fullmatch(value) or _EMAIL.fullmatch(value))


def _without_source(ids: list[tuple[str, str]], context: ParsedRequest) -> list[tuple[str, str]]:
    """The newest messages are searched first, since that is where an id nearly always is."""
    missing = {item: _pieces(*item) for item in ids}
    for position in reversed(range(len(context.entries))):
        text = bytes(context.entries[position].raw).lower()
        is_setup = position < context.history_start and context.entries[position].kind != "parameters"
        for item, pieces in list(missing.items()):
            pieces[:] = [forms for forms in pieces if not any(_holds(text, form, is_setup) for form in forms)]
            if not pieces:
                del missing[item]
        if not missing:
            return []
    # A person may write "4417 2290" for the id 44172290, and in the digits of any script.
    said = (context.history_message(i).text for i, item in enumerate(context.history) if item.role != "assistant")
    plain = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", " ".join(said)))
    joined = re.sub(r"(?<=\w)[\s,.\-()]{1,2}(?=\d)", "", plain).lower().encode(errors="replace")
    return [item for item, pieces in missing.items() if not all(any(map(joined.__contains__, f)) for f in pieces)]


def _pieces(name: str, value: str) -> list[list[bytes]]:
    """The parts of an id that need a source, each in any of its forms. "ORD-1042" may come from "order 1042"."""
    value = value.lower() if _PHONE_WORDS.isdisjoint(words_of(name)) else value.lower()[-_PHONE_DIGITS:]
    if "@" in value:
        return [[value.encode()]]
    pieces = _PIECE.findall(value)
    return [
        [form.lstrip("0").encode() or form.encode() for form in (piece, *_DIGITS.findall(piece))] for piece in pieces
    ]


def _holds(text: bytes, piece: bytes, is_setup: bool) -> bool:
    """A tool's definition may prescribe an id, but one that it gives as an example is no source."""
    place = text.find(piece)
    return place >= 0 and not (is_setup and _EXAMPLE.search(text, max(0, place - _EXAMPLE_REACH), place))


def _may_hide_ids(event: Replied) -> bool:
    """The model may have read the id in an image, a file, a cache or the result of a provider's own tool."""
    context = event.context
    messages: list[Message] = [*map(context.history_message, range(len(context.history))), event.reply.choices[0]]
    if any(isinstance(part, Opaque) for message in messages for part in message.parts):
        return True
    results = (
        entry.raw for entry, item in zip(context.request.history, context.history, strict=True) if item.result_ids
    )
    if any(re.search(rb'"(?:input_)?(?:image|document|file)"|"(?:inline|file)_?[dD]ata"', raw) for raw in results):
        return True
    return any(re.search(rb'"(?:cached_?[cC]ontent|prompt)": ?["{]', entry.raw) for entry in context.request.setup)

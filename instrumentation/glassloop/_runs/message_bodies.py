"""Redact a message and cut it to size. This is the slow part of recording content, and is usually deferred.

Large base64 strings are cut out as blobs with numbers of their own, and so are the pieces of a message that is too big
for one record. The message holds `\\x01<number>\\x01` in their place, which no JSON text can contain.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import count

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from glassloop._model.messages import SUMMARY_LENGTH, Message
from glassloop._model.records import BLOB_MARK, FIRST_BLOB_NUMBER, MessageRecord
from glassloop._model.redaction import Redactor
from glassloop._util import exact_json, jsonio, long_text
from glassloop._util.faults import count_loss
from glassloop._util.lazy import LazyText

_SMALLEST_BLOB = 8192
# In characters, of up to four bytes each.
_LARGEST_PIECE = 250_000
_BASE64 = re.compile(rf'(?:"|base64,)([A-Za-z0-9+/_-]{{{_SMALLEST_BLOB},}}+={{0,2}})(?=\\*"|\Z)')


def summarise(message: Message, redactor: Redactor) -> str:
    # A longer text is redacted first, or the cut could leave half a secret that no rule matches.
    return redactor.without_secrets(message.outline(SUMMARY_LENGTH * 3, redactor.personal))[:SUMMARY_LENGTH]


def lazy_summary(message: Message, redactor: Redactor) -> str | LazyText:
    summary = LazyText(partial(summarise, message, redactor))
    return str(summary) if redactor.needs_callers_thread else summary


class BodyWriter:
    """Serves one message log, and remembers which blobs that log has."""

    def __init__(self, largest_attachment: float) -> None:
        self.largest_attachment = largest_attachment
        self.blob_numbers: dict[int, int] = {}
        self._unused_numbers = count(FIRST_BLOB_NUMBER)

    def records(
        self, blank: MessageRecord, raw: jsonio.Encoded, message: Message, redactor: Redactor
    ) -> list[MessageRecord]:
        """The message's new blobs, and then the message itself: `blank` with its body and its summary."""
        text, blobs = _unescaped(str(raw, "utf-8", "replace")), dict[int, str]()
        body = self._redact_and_cut(redactor.personal_in_json(text), redactor, blobs)
        # If the whole message holds no secret, neither does its summary.
        is_clean = body == text and not redactor.rules
        summary = message.outline(SUMMARY_LENGTH) if is_clean else summarise(message, redactor)
        records = [replace(blank, number=n, kind="blob", slot="", role="", body=blob) for n, blob in blobs.items()]
        return [*records, replace(blank, summary=summary, body=body)]

    def _redact_and_cut(self, text: str, redactor: Redactor, blobs: dict[int, str]) -> str:
        if len(text) < _SMALLEST_BLOB:
            return redactor.without_secrets(text)
        # Base64 is not redacted, because some of it would match a key's shape by chance.
        pieces = [
            self._within_limit(piece) if i % 2 else redactor.without_secrets(piece)
            for i, piece in enumerate(_text_and_base64_in_turns(text))
        ]
        text_too_long = sum(map(len, pieces[::2])) > _LARGEST_PIECE
        return "".join(self._as_blobs(p, blobs) if i % 2 or text_too_long else p for i, p in enumerate(pieces))

    def _within_limit(self, base64: str) -> str:
        size = len(base64) * 3 // 4
        if size <= self.largest_attachment:
            return base64
        count_loss("attachment_too_large", "an attachment is larger than privacy.attachment_megabytes, and is left out")
        return f"[left out: {size} bytes]"

    def _as_blobs(self, text: str, blobs: dict[int, str]) -> str:
        """Returns the marks that stand for the text, and adds the pieces that are new to `blobs`."""
        marks, known = [], self.blob_numbers
        for start in range(0, len(text), _LARGEST_PIECE):
            piece = text[start : start + _LARGEST_PIECE]
            if (key := xxh3_64_intdigest(piece.encode())) not in known:
                known[key] = next(self._unused_numbers)
                blobs[known[key]] = piece
            marks.append(f"{BLOB_MARK}{known[key]}{BLOB_MARK}")
        return "".join(marks)


class QueuedMessage(Struct, frozen=True, gc=False):
    """A message that waits for the export thread. Thousands of closures would make the agent collect garbage sooner."""

    bodies: BodyWriter
    blank: MessageRecord
    raw: jsonio.Encoded
    message: Message
    redactor: Redactor

    def __call__(self) -> list[MessageRecord]:
        return self.bodies.records(self.blank, self.raw, self.message, self.redactor)


def _unescaped(document: str) -> str:
    """Equal JSON without the optional escapes, so that it can be read and searched."""
    if len(document) > long_text.LONG:
        return long_text.replace(exact_json.ESCAPES, exact_json.unescape, document)
    if "\\u" not in document and "\\/" not in document:
        return document
    # Decoding the whole document is quicker, but would turn 1.10 into 1.1.
    if exact_json.has_fragile_number(document):
        return exact_json.ESCAPES.sub(exact_json.unescape, document)
    return jsonio.unescaped(document)


def _text_and_base64_in_turns(text: str) -> Iterator[str]:
    position = 0
    for match in long_text.matches(_BASE64, text):
        yield from (text[position : match.start(1)], match[1])
        position = match.end()
    yield text[position:]

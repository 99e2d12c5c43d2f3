"""A conversation's message log: each distinct piece of content gets a number, and is exported once.

Telemetry and the store call a log a "book". Only the numbering is done here, on the agent's thread.
"""

from collections.abc import Hashable
from itertools import count
from typing import Any

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from glassloop._model.messages import Message, Text
from glassloop._model.records import FIRST_NON_REQUEST_NUMBER, Deferred, MessageRecord, RunIdentity
from glassloop._model.redaction import Redactor
from glassloop._runs.environment import Environment
from glassloop._runs.message_bodies import BodyWriter, QueuedMessage
from glassloop._runs.numbering import LastingEntries, with_repeats_apart
from glassloop._runs.parsed_request import ParsedRequest
from glassloop._util import jsonio, long_text
from glassloop._util.clock import day_of
from glassloop._util.values import JsonValue

_LARGEST_DEFERRED = 16_000_000


class MessageLog:
    """Lasts for one process and one day, so that no stored message is needed for ever."""

    def __init__(self, env: Environment) -> None:
        now = env.clock.now()
        # The id starts with the time, because the store keeps logs in the order of their ids.
        self.id = f"{now // 10**9 >> 4:07x}{env.new_id()}"
        self.day = day_of(now)
        self.numbers: dict[Hashable, int] = {}
        self.bodies = BodyWriter(env.settings.privacy.attachment_megabytes * 1e6)
        # The lasting pieces of requests are numbered apart, so that a context is a few ranges at any length.
        self.request_numbers, self.other_numbers = count(), count(FIRST_NON_REQUEST_NUMBER)
        self.lasting = LastingEntries()


class MessageWriter(Struct, frozen=True):
    """Writes the content of one call, tool or note into a log. Each method returns the numbers that it gave."""

    env: Environment
    log: MessageLog
    run: RunIdentity
    dialect: str
    redactor: Redactor

    def write_context(self, context: ParsedRequest) -> list[int]:
        log, keys = self.log, with_repeats_apart(context.keys)
        known, lasting = log.numbers, log.lasting.positions(context.keys, context.history_start)
        numbers: list[Any] = list(map(known.get, keys))
        position = 0
        for _ in range(numbers.count(None)):
            position = numbers.index(None, position)
            entry, lasts = context.entries[position], position in lasting
            # An entry that lasts after all is sent once more, with the number that fits its place.
            key = keys[position] if lasts else ("passing", entry.key)
            # The same message may stand twice in one request.
            if (number := known.get(key)) is None:
                number, raw = next(log.request_numbers if lasts else log.other_numbers), entry.raw
                # A copy lets the request be freed while the message waits, unless the message is most of the request.
                if len(raw) <= long_text.LONG or 2 * len(raw) < sum(len(other.raw) for other in context.entries):
                    raw = bytes(raw)
                self._send(key, number, entry.kind, entry.slot, raw, context.message(position))
            numbers[position] = number
        return numbers

    def write_reply(self, raw: bytes, message: Message) -> int:
        return self._send(None, next(self.log.other_numbers), "reply", "", raw, message)

    def write_value(self, kind: str, value: JsonValue) -> int:
        key = (kind, xxh3_64_intdigest(value.json))
        if key in self.log.numbers:
            return self.log.numbers[key]
        return self._send(key, next(self.log.other_numbers), kind, "", value.json, Message(kind, (Text(value.text),)))

    def write_error(self, text: str) -> int:
        """An error's text can quote the prompt, so it is content and stays out of the span."""
        message = Message("error", (Text(text),))
        return self._send(None, next(self.log.other_numbers), "error", "", jsonio.dumps(text), message)

    def _send(self, key: Hashable, number: int, kind: str, slot: str, raw: jsonio.Encoded, message: Message) -> int:
        blank = MessageRecord(
            self.run, self.env.clock.now(), self.log.id, number, self.dialect, kind, slot, message.role
        )
        item = Deferred(QueuedMessage(self.log.bodies, blank, raw, message, self.redactor), len(raw))
        # A huge message may not fit into the queue until its attachments have been left out.
        is_huge = len(raw) > _LARGEST_DEFERRED and len(raw) > self.log.bodies.largest_attachment
        is_made_now = is_huge or self.redactor.needs_callers_thread
        # A message that had to be dropped is sent again with the next call that holds it, and so are its blobs.
        if not self.env.sink(item.made_now() if is_made_now else item):
            self.log.bodies.blob_numbers = {}
        elif key is not None:
            self.log.numbers[key] = number
        return number

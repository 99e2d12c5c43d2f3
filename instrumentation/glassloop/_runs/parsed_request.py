"""A request's entries, each decoded only if it is new. Most of a request was in the one before."""

from collections.abc import Iterator
from itertools import takewhile
from operator import attrgetter
from typing import Any

from glassloop._dialects import read_entry
from glassloop._model.calls import Request
from glassloop._model.estimates import estimate_tokens
from glassloop._model.messages import Message, ToolDefinition
from glassloop._runs.fingerprints import MessageFingerprint, fingerprint_of
from glassloop._runs.own_words import own_words

_REQUESTS_IN_A_GENERATION = 2000
_MOST_IN_A_GENERATION = 100_000
_CACHED_TOOL_LISTS = 32
_KEY, _FINGERPRINT = attrgetter("key"), attrgetter("fingerprint")


class FingerprintCache:
    """Keeps the messages of the last few thousand requests, however many agents take turns and however long they talk.

    It has two generations, because dropping the older one costs less than keeping a strict order of use.
    """

    def __init__(self) -> None:
        self.recent: dict[int, MessageFingerprint] = {}
        self.older: dict[int, MessageFingerprint] = {}
        self.tools: dict[tuple[int, ...], dict[str, ToolDefinition]] = {}
        self._requests = 0

    def count_request(self) -> None:
        self._requests += 1
        if self._requests > _REQUESTS_IN_A_GENERATION or len(self.recent) > _MOST_IN_A_GENERATION:
            self.older, self.recent, self._requests = self.recent, {}, 0
        if len(self.tools) > _CACHED_TOOL_LISTS:
            self.tools = {}


class ParsedRequest:
    def __init__(self, request: Request, cache: FingerprintCache) -> None:
        self.request = request
        self.entries = request.setup + request.history
        self.keys: list[int] = list(map(_KEY, self.entries))
        self.history_start = len(request.setup)
        self._messages: dict[int, Message] = {}
        self._cache = cache
        cache.count_request()
        known: list[Any] = list(map(cache.recent.get, self.keys[self.history_start :]))
        for index in [index for index, found in enumerate(known) if found is None]:
            key = request.history[index].key
            known[index] = cache.recent[key] = cache.older.get(key) or fingerprint_of(self.history_message(index))
        self.history: list[MessageFingerprint] = known
        self.fingerprints: tuple[int, ...] = tuple(map(_FINGERPRINT, known))

    def message(self, position: int) -> Message:
        if (message := self._messages.get(position)) is None:
            message = self._messages[position] = read_entry(self.request.dialect, self.entries[position])
        return message

    def forget_messages(self) -> None:
        """Halves what the request holds. A message is decoded again if it is asked for."""
        self._messages.clear()

    def history_message(self, index: int) -> Message:
        return self.message(self.history_start + index)

    def system_prompt(self) -> str:
        leading = takewhile(lambda index: self.history[index].role == "system", range(len(self.history)))
        return "\n".join([self.history_message(index).text for index in leading])

    @property
    def offers_tools(self) -> bool:
        return self.history_start > 1 and bool(self.offered_tools())

    def last_user_message(self) -> Message | None:
        index = next((i for i in reversed(range(len(self.history))) if self.history[i].is_from_user), None)
        return None if index is None else own_words(self.history_message(index))

    def user_messages(self) -> tuple[int, int]:
        """How many messages from the user there are, and the fingerprint of the last."""
        fingerprints = [item.fingerprint for item in self.history if item.is_from_user]
        return len(fingerprints), fingerprints[-1] if fingerprints else 0

    def offered_tools(self) -> dict[str, ToolDefinition]:
        key = tuple(self.keys[1 : self.history_start])
        if key not in self._cache.tools:
            parts = (part for position in range(1, self.history_start) for part in self.message(position).parts)
            self._cache.tools[key] = {part.name: part for part in parts if isinstance(part, ToolDefinition)}
        return self._cache.tools[key]

    def estimated_tokens(self) -> Iterator[int]:
        for position in range(self.history_start):
            if self.entries[position].kind != "parameters":
                yield estimate_tokens(self.message(position))
        yield from (item.tokens for item in self.history)

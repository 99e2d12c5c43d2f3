"""The proxy's end of the pipe to its engine process. Only the event loop's thread calls this."""

import asyncio
import pickle
from collections import deque
from contextlib import suppress
from typing import Any

from glassloop._protocol.proxy import CommandEnding
from glassloop._proxy.messages import (
    GREETING,
    LENGTH_BYTES,
    Action,
    Mode,
    Notice,
    OpenService,
    Progress,
    Question,
    encode,
)

# A notice waits this long, so that its request is out before the engine starts, and so that many share one write.
_HEAD_START_SECONDS = 0.02
_WRITE_BYTES = 131_072
_MOST_WAITING_BYTES = 16_000_000
# From this share of the limit on, each call is delayed in step with the backlog. A stop at the limit alone would
# let most calls race ahead, and make a few wait for all of them.
_DELAY_FROM = 0.25
_LONGEST_DELAY_SECONDS = 0.004
_REMEMBERED_SERVICES = 1000
# Past this, a new service's call goes by the other services' mode. That is wrong only if the settings have changed.
_OPENING_SECONDS = 1.0


class EngineClient:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        # The writer's own buffer would be copied whole each time that it grows.
        self._waiting: deque[bytes | memoryview] = deque()
        self._waiting_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._is_due = asyncio.Event()
        self._has_room = asyncio.Event()
        self._answers: deque[asyncio.Future[Action | None]] = deque()
        # By the hash of a service and an origin, which a client may make very long.
        self._opened: dict[int, asyncio.Future[Action | None]] = {}
        self.messages_read = 0

    async def start(self) -> None:
        try:
            await self._reader.readuntil(GREETING)
            self.mode: Mode = await self._read()
        except (EOFError, asyncio.LimitOverrunError):
            raise OSError("the proxy's engine process did not start") from None
        # This is done once the engine process has closed its end.
        self.ended = asyncio.create_task(self._read_all())
        self._writing = asyncio.create_task(self._write_all())

    def tell(self, message: Notice) -> None:
        self._add(message)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, self._flush)

    def ask(self, question: Question) -> "asyncio.Future[Action | None]":
        """The result is None if the engine process has ended."""
        answer: asyncio.Future[Action | None] = asyncio.get_running_loop().create_future()
        if self.ended.done():
            answer.set_result(None)
        else:
            self._answers.append(answer)
            self._add(question)
            self._flush()
        return answer

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._is_due.set()

    def _add(self, message: Notice | Question) -> None:
        if not self.ended.done():
            length, data = encode(message)
            self._waiting.append(length)
            self._waiting += (memoryview(data)[at : at + _WRITE_BYTES] for at in range(0, len(data), _WRITE_BYTES))
            self._waiting_bytes += len(length) + len(data)

    async def open_service(self, service: str, origin: str) -> None:
        """After this, the mode holds for that service too. Only the first call for one has to wait."""
        if (key := hash((service, origin))) not in self._opened:
            if len(self._opened) >= _REMEMBERED_SERVICES:
                self._opened.clear()
            self._opened[key] = self.ask(OpenService(service, origin))
        if not (opened := self._opened[key]).done():
            await asyncio.wait([opened], timeout=_OPENING_SECONDS)

    async def wait_for_room(self) -> None:
        """Calls that come faster than the engine takes them are slowed down rather than lost."""
        if (share := self._waiting_bytes / _MOST_WAITING_BYTES) > _DELAY_FROM:
            await asyncio.sleep(_LONGEST_DELAY_SECONDS * (min(share, 1) - _DELAY_FROM) / (1 - _DELAY_FROM))
        while self._waiting_bytes > _MOST_WAITING_BYTES:
            self._has_room.clear()
            await self._has_room.wait()

    @property
    def holds_up_calls(self) -> bool:
        return bool(self._answers) or self._waiting_bytes > _MOST_WAITING_BYTES

    async def close(self, ending: CommandEnding) -> None:
        """Returns when the engine process has taken everything and exported it, or has died."""
        self.tell(ending)
        self._flush()
        await self.ended
        self._writing.cancel()
        self._writer.close()

    async def _write_all(self) -> None:
        with suppress(ConnectionError):
            while await self._is_due.wait():
                while self._waiting:
                    await self._write_some()
                self._is_due.clear()

    async def _write_some(self) -> None:
        pieces, size = [], 0
        while self._waiting and size < _WRITE_BYTES:
            pieces.append(self._waiting.popleft())
            size += len(pieces[-1])
        self._writer.writelines(pieces)
        await self._writer.drain()
        self._waiting_bytes -= size
        if self._waiting_bytes <= _MOST_WAITING_BYTES:
            self._has_room.set()

    async def _read_all(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                message = await self._read()
                self.messages_read += 1
                if isinstance(message, Mode):
                    self.mode = message
                elif not isinstance(message, Progress):
                    self._answers.popleft().set_result(message)
        self._waiting.clear()
        self._waiting_bytes = 0
        self._has_room.set()
        while self._answers:
            self._answers.popleft().set_result(None)

    async def _read(self) -> Any:
        length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
        return pickle.loads(await self._reader.readexactly(length))

"""The proxy's end of the pipe to its engine process. Only the event loop's thread calls this."""

import asyncio
import pickle
import time
from collections import deque
from contextlib import suppress
from typing import Any

from glassloop._proxy.messages import LENGTH_BYTES, Action, Mode, Notice, Question, encode

# A notice waits this long, so that its request is out before the engine starts, and so that many share one write.
_HEAD_START_SECONDS = 0.02
_WRITE_BYTES = 131_072
_MOST_WAITING_BYTES = 16_000_000
# From this share of the limit on, each call is delayed in step with the backlog. A stop at the limit alone would
# let most calls race ahead, and make a few wait for all of them.
_DELAY_FROM = 0.25
_LONGEST_DELAY_SECONDS = 0.004
# An engine that takes nothing for this long is not waited for.
_STUCK_SECONDS = 30.0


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
        self._writing_since: float | None = None
        self._answers: deque[asyncio.Future[Action | None]] = deque()

    async def start(self) -> None:
        try:
            self.mode: Mode = await self._read()
        except EOFError:
            raise OSError("the proxy's engine process did not start") from None
        # This is done once the engine process has closed its end.
        self.ended = asyncio.create_task(self._read_all())
        self._writing = asyncio.create_task(self._write_all())

    def tell(self, message: Notice) -> None:
        self._add(message)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, self.flush)

    def ask(self, question: Question) -> "asyncio.Future[Action | None]":
        """The result is None if the engine process has ended."""
        answer: asyncio.Future[Action | None] = asyncio.get_running_loop().create_future()
        if self.ended.done():
            answer.set_result(None)
        else:
            self._answers.append(answer)
            self._add(question)
            self.flush()
        return answer

    def flush(self) -> None:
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

    async def wait_for_room(self) -> bool:
        """Calls that come faster than the engine takes them are slowed down. False if it takes nothing any more."""
        if (share := self._waiting_bytes / _MOST_WAITING_BYTES) > _DELAY_FROM:
            await asyncio.sleep(_LONGEST_DELAY_SECONDS * (min(share, 1) - _DELAY_FROM) / (1 - _DELAY_FROM))
        while self._waiting_bytes > _MOST_WAITING_BYTES:
            if (patience := self._patience()) <= 0:
                return False
            self._has_room.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_room.wait(), patience)
        return not self.ended.done()

    def _patience(self) -> float:
        return self._writing_since + _STUCK_SECONDS - time.monotonic() if self._writing_since else _STUCK_SECONDS

    async def close(self) -> None:
        """Waits until all that waits is in the pipe, unless the engine is stuck."""
        self.flush()
        while self._waiting_bytes > 0 and self._patience() > 0:
            await asyncio.sleep(0.005)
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
        self._writing_since = time.monotonic()
        self._writer.writelines(pieces)
        await self._writer.drain()
        self._writing_since = None
        self._waiting_bytes -= size
        if self._waiting_bytes <= _MOST_WAITING_BYTES:
            self._has_room.set()

    async def _read_all(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                if isinstance(message := await self._read(), Mode):
                    self.mode = message
                else:
                    self._answers.popleft().set_result(message)
        self._waiting.clear()
        self._waiting_bytes = 0
        self._has_room.set()
        while self._answers:
            self._answers.popleft().set_result(None)

    async def _read(self) -> Any:
        length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
        return pickle.loads(await self._reader.readexactly(length))

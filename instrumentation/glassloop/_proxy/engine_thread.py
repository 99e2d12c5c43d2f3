"""Calls that are only watched reach the engine on a thread of its own, so that its work holds up no client."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from glassloop._runtime.export import turns

_MOST_WAITING_BYTES = 32_000_000
# What a job counts for besides its body, so that small ones cannot pile up without end.
_JOB_BYTES = 10_000


class EngineThread:
    """Jobs run in the order in which they were given. Only the event loop's thread calls these methods."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "glassloop-engine")
        self._jobs: deque[tuple[Future[None], int]] = deque()
        self._bytes = 0
        self._turn_ends = 0.0

    def submit(self, job: Callable[[], None], size: int = 0) -> None:
        future = self._pool.submit(self._in_turn, job)
        # This logs a fault that strict mode has let through.
        future.add_done_callback(Future.result)
        self._jobs.append((future, size + _JOB_BYTES))
        self._bytes += size + _JOB_BYTES

    def _in_turn(self, job: Callable[[], None]) -> None:
        if time.monotonic() > self._turn_ends:
            self._turn_ends = turns.take()
        job()

    async def has_room(self) -> None:
        """If calls come faster than the engine takes them, they are slowed down rather than lost."""
        await self._wait_until(lambda: self._bytes <= _MOST_WAITING_BYTES)

    async def has_caught_up(self) -> None:
        last = self._jobs[-1][0] if self._jobs else None
        await self._wait_until(lambda: last is None or last.done())

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while True:
            while self._jobs and self._jobs[0][0].done():
                self._bytes -= self._jobs.popleft()[1]
            if condition():
                return
            # Unlike awaiting the future itself, this does not cancel the job if the client hangs up.
            await asyncio.wait([asyncio.wrap_future(self._jobs[0][0])])

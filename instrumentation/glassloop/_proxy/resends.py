"""Keep a call that waits for a person when its client times out, so that the resend does not ask and pay again."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from glassloop._proxy.guarded_call import GuardedCall

_MOST_CALLS = 1000


class SentRequest(NamedTuple):
    client: str
    # Gives a hash that a resend shares. It reads the whole request, so it is called only for a client that waits.
    key: Callable[[], bytes]
    # How many attempts came before, by the client's own count.
    retries: int

    def is_resend_of(self, other: "SentRequest") -> bool:
        return self.retries > other.retries and self.client == other.client and self.key() == other.key()


class AwaitedResends:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # Each call has its client, the hash of its request, and the timer that gives up on it.
        self._calls: dict[GuardedCall, tuple[str, bytes, asyncio.TimerHandle]] = {}
        # The calls that await a verdict while their client is still there, by the task that serves each.
        self._connected: dict[asyncio.Task[object] | None, tuple[SentRequest, GuardedCall]] = {}

    @contextmanager
    def kept_if_client_leaves(self, request: SentRequest, call: GuardedCall) -> Iterator[None]:
        self._connected[task := asyncio.current_task()] = request, call
        try:
            yield
        except asyncio.CancelledError:
            if call.is_worth_keeping:
                self._keep(request, call)
            else:
                call.withdraw()
            raise
        finally:
            del self._connected[task]

    async def hang_up_on_earlier(self, request: SentRequest) -> None:
        """A resend may arrive before the earlier connection has closed."""
        for task, (sent, call) in list(self._connected.items()):
            is_resent = call.is_worth_keeping and request.is_resend_of(sent) and await call.must_wait()
            # The call may have gone on while its answer was awaited.
            if is_resent and task and self._connected.get(task) == (sent, call):
                task.cancel()
                await asyncio.wait([task])
                return

    def _keep(self, request: SentRequest, call: GuardedCall) -> None:
        if len(self._calls) >= _MOST_CALLS:
            self._give_up(next(iter(self._calls)))
        timer = asyncio.get_running_loop().call_later(self._seconds, self._give_up, call)
        self._calls[call] = request.client, request.key(), timer

    def take(self, request: SentRequest) -> GuardedCall | None:
        same = (call for call, kept in self._calls.items() if kept[0] == request.client and kept[1] == request.key())
        if call := next(same, None):
            self._calls.pop(call)[2].cancel()
        return call

    def close(self) -> None:
        for call in list(self._calls):
            self._give_up(call)

    def _give_up(self, call: GuardedCall) -> None:
        self._calls.pop(call)[2].cancel()
        call.withdraw()

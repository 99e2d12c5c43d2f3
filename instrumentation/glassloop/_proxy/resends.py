"""Keep a call that waits for a person when its client times out, so that the resend does not ask and pay again."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web

from glassloop._hooks.http.interceptor import CallInterceptor

_MOST_CALLS = 1000


@dataclass(eq=False, slots=True)
class WaitingCall:
    interceptor: CallInterceptor
    # A reply that is held: the response as it came, and its body as the engine was given it.
    held: tuple[web.StreamResponse, bytes] | None = None


class AwaitedResends:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # Each call has its client, the hash of its request, and the timer that gives up on it.
        self._calls: dict[WaitingCall, tuple[str, bytes, asyncio.TimerHandle]] = {}
        # The calls that wait while their client is still there, by the task that serves each.
        self._connected: dict[asyncio.Task[object] | None, tuple[str, Callable[[], bytes]]] = {}

    @contextmanager
    def kept_if_client_leaves(self, client: str, key: Callable[[], bytes], call: WaitingCall) -> Iterator[None]:
        self._connected[task := asyncio.current_task()] = client, key
        try:
            yield
        except asyncio.CancelledError:
            self._keep(client, key(), call)
            raise
        finally:
            del self._connected[task]

    async def hang_up_on_earlier(self, client: str, key: Callable[[], bytes]) -> None:
        """For a request that says that it is a resend. It may arrive before the earlier connection has closed."""
        same = (task for task, waiting in self._connected.items() if waiting[0] == client and waiting[1]() == key())
        if task := next(same, None):
            task.cancel()
            await asyncio.wait([task])

    def _keep(self, client: str, key: bytes, call: WaitingCall) -> None:
        if len(self._calls) >= _MOST_CALLS:
            self._give_up(next(iter(self._calls)))
        self._calls[call] = client, key, asyncio.get_running_loop().call_later(self._seconds, self._give_up, call)

    def take(self, client: str, key: Callable[[], bytes]) -> WaitingCall | None:
        """`key` takes reading the whole request, so it is called only if the client has a call here."""
        call = next((call for call, kept in self._calls.items() if kept[0] == client and kept[1] == key()), None)
        if call:
            self._calls.pop(call)[2].cancel()
        return call

    def close(self) -> None:
        for call in list(self._calls):
            self._give_up(call)

    def _give_up(self, call: WaitingCall) -> None:
        self._calls.pop(call)[2].cancel()
        call.interceptor.withdraw()

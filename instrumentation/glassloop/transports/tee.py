"""Copy a response's bytes as the agent reads them. We never read ahead, and never read for it."""

from collections.abc import AsyncIterator, Callable, Iterator
from types import ModuleType
from typing import Any

from glassloop.pipeline.exchange import Exchange

End = Callable[[BaseException | None], None]


class _Tee:
    def __init__(self, stream: Any, exchange: Exchange, end: End) -> None:
        self._stream = stream
        self._exchange = exchange
        self._end = end

    def __getattr__(self, name: str) -> Any:
        # httpx2 keeps `response.elapsed` on the stream.
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __del__(self) -> None:
        self._end(None)


class _SyncTee(_Tee):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._exchange.receive(chunk)
                yield chunk
        except BaseException as error:
            self._end(error)
            raise
        self._exchange.read_to_end = True
        self._end(None)

    def close(self) -> None:
        self._end(None)
        self._stream.close()


class _AsyncTee(_Tee):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            async for chunk in chunks:
                self._exchange.receive(chunk)
                yield chunk
        except BaseException as error:
            self._end(error)
            await chunks.aclose()
            raise
        self._exchange.read_to_end = True
        self._end(None)

    async def aclose(self) -> None:
        self._end(None)
        await self._stream.aclose()


def tee_classes(httpx: ModuleType) -> tuple[type, type]:
    """httpx checks that a stream is an instance of its own base classes."""
    return (
        type("SyncTee", (_SyncTee, httpx.SyncByteStream), {}),
        type("AsyncTee", (_AsyncTee, httpx.AsyncByteStream), {}),
    )

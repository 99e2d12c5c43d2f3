"""Give the engine a copy of the response that the client gets."""

import time

import aiohttp
from aiohttp import web

from glassloop._engine.request import encode_headers
from glassloop._model.calls import Failure
from glassloop._proxy import forwarding
from glassloop._proxy.bodies import REPLY_TOO_LARGE
from glassloop._proxy.engine_client import EngineClient
from glassloop._proxy.messages import Ended, Received, Responded
from glassloop._util.faults import count_loss


class ResponseCopy:
    def __init__(self, engine: EngineClient, call_id: int, limit: int) -> None:
        self._engine = engine
        self._call_id = call_id
        self._limit = limit
        self._is_whole = False
        self._size = 0

    async def relay(self, request: web.BaseRequest, response: aiohttp.ClientResponse) -> web.StreamResponse:
        self._engine.tell(Responded(self._call_id, response.status, encode_headers(response.headers)))
        relayed = await forwarding.relay(request, response, self._receive)
        self._is_whole = True
        return relayed

    def _receive(self, chunk: bytes) -> None:
        """The client may act on the start of a stream, so the engine is told of each chunk before the client is."""
        self._size += len(chunk)
        if self._size <= self._limit:
            self._engine.tell(Received(self._call_id, chunk, time.time_ns()))

    def end(self, error: BaseException | None) -> None:
        if self._size > self._limit:
            count_loss(*REPLY_TOO_LARGE)
        # A client that hangs up has cancelled its call, which is no failure.
        has_failed = isinstance(error, Exception) and not isinstance(error, ConnectionError)
        failure = Failure(type(error).__name__, str(error)) if has_failed else None
        is_whole = self._is_whole and self._size <= self._limit
        self._engine.tell(Ended(self._call_id, time.time_ns(), is_whole, None if is_whole else failure))

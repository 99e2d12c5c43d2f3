"""Carry one model call between a client, the engine process and the upstream."""

import asyncio
import hashlib
import time
from contextlib import suppress
from functools import cache, partial
from itertools import count

import aiohttp
from aiohttp import web

from glassloop._engine.request import keys_in, retry_count
from glassloop._model.verdicts import LocalResponse
from glassloop._proxy import forwarding
from glassloop._proxy.bodies import TooLarge, decompress, read_limited
from glassloop._proxy.engine_client import EngineClient
from glassloop._proxy.errors import ProxyError, UpstreamError, unguarded
from glassloop._proxy.guarded_call import GuardedCall
from glassloop._proxy.messages import Admit, Caller, Forward, ModelRequest, PassOn, Refuse, Release, Sent
from glassloop._proxy.redirects import hides_the_reply
from glassloop._proxy.resends import AwaitedResends, SentRequest
from glassloop._proxy.response_copy import ResponseCopy
from glassloop._proxy.routing import Upstream
from glassloop._util import jsonio
from glassloop._util.faults import count_loss

_SENT_AWAY = "the upstream redirects a model call, and not with a 307 or 308 within its base URL"
_ids = count()


class ModelCall:
    def __init__(
        self,
        request: web.BaseRequest,
        caller: Caller,
        body: bytes,
        session: aiohttp.ClientSession,
        upstream: Upstream,
        url: str,
        engine: EngineClient,
        limit: int,
    ) -> None:
        self._request = request
        self._caller = caller
        self._body = body
        self._url = url
        self._send = partial(forwarding.send, session, upstream, request.method)
        self._headers = forwarding.upstream_headers(request)
        self._engine = engine
        self._limit = limit

    async def forward(self) -> web.StreamResponse:
        """With nothing to enforce, the request goes out first, and the engine works while the provider does."""
        self._engine.tell(Sent(call_id := next(_ids), self._for_engine(), time.time_ns()))
        copy, error = ResponseCopy(self._engine, call_id, self._limit), None
        try:
            async with await self._send(self._url, self._headers, self._body or None) as response:
                if self._is_sent_away(response):
                    count_loss("proxy_unwatched", f"{_SENT_AWAY}, so it is not watched")
                # A stream may stay open for minutes.
                self._body = b""
                return await copy.relay(self._request, response)
        except BaseException as raised:
            error = raised
            raise
        finally:
            copy.end(error)

    def _for_engine(self) -> ModelRequest:
        return ModelRequest(self._caller, self._url, self._body)

    async def _pass_on(self) -> web.StreamResponse:
        async with await self._send(self._url, self._headers, self._body or None) as response:
            return await forwarding.relay(self._request, response)

    def _is_sent_away(self, response: aiohttp.ClientResponse) -> bool:
        return hides_the_reply(self._request, response.status, response.headers.get("location"))

    async def guard(self, resends: AwaitedResends) -> web.StreamResponse:
        """The engine sees the request first, and may edit it, answer it, or hold it or its reply."""
        caller = self._caller
        request = SentRequest(caller.site.client, cache(self._request_key), retry_count(caller.headers) or 0)
        await resends.hang_up_on_earlier(request)
        call = resends.take(request) or GuardedCall(self._engine, Admit(next(_ids), self._for_engine()))
        while True:
            with resends.kept_if_client_leaves(request, call):
                action = await call.next_action()
            match action:
                case Forward():
                    if (relayed := await self._attempt(call, action)) is not None:
                        return relayed
                case Release() if call.held is not None:
                    return call.held
                case LocalResponse(status, headers, body):
                    encoded = ((name.encode(), value.encode()) for name, value in headers.items())
                    return web.Response(status=status, headers=forwarding.end_to_end(encoded), body=body)
                case Refuse(status, message):
                    raise ProxyError(status, message)
                case PassOn():
                    return await self._pass_on()
                case _:
                    raise unguarded()

    def _request_key(self) -> bytes:
        """The same for a resend. Codex writes one with its keys in another order, and with other metadata."""
        caller = self._caller
        request: object = self._body
        with suppress(ValueError, RecursionError):
            body = decompress(caller.site.header("content-encoding"), self._limit, self._body)
            request = jsonio.canonical(jsonio.obj(jsonio.loads(body)) | {"client_metadata": None})
        # Two logins may look like one client, and only the one that has paid for a reply may have it.
        session = caller.site.session
        keys = [] if session and session.is_coding_agent else keys_in(caller.headers)
        return hashlib.sha256(ascii((self._request.method, self._url, keys, request)).encode()).digest()

    async def _attempt(self, call: GuardedCall, action: Forward) -> web.StreamResponse | None:
        """Returns None if the reply was held, and has gone to the engine and not to the client."""
        url, body = action.edit or (self._url, self._body)
        headers = self._headers.copy()
        for name in ("content-length", "content-encoding") if action.edit else ():
            headers.popall(name, None)
        copy = ResponseCopy(self._engine, call.id, self._limit)
        try:
            async with await self._send(url, headers, body or None) as response:
                if self._engine.mode.may_intervene and self._is_sent_away(response):
                    raise UpstreamError(502, f"{_SENT_AWAY}, so it cannot be guarded")
                if response.status not in action.held_statuses:
                    self._body = body = b""
                    relayed = await copy.relay(self._request, response)
                    copy.end(None)
                    return relayed
                raw, decoded = await self._read_whole(response)
        except BaseException as error:
            # If we were asking again after a rejection, the resend must count as a retry, which keeps the rejection.
            has_timed_out = call.held is not None and isinstance(error, asyncio.CancelledError)
            copy.end(TimeoutError("The client has stopped waiting.") if has_timed_out else error)
            raise
        decompressed = LocalResponse(response.status, dict(response.headers.items()), decoded)
        call.hold(forwarding.like(response, raw), decompressed)
        return None

    async def _read_whole(self, response: aiohttp.ClientResponse) -> tuple[bytes, bytes]:
        try:
            raw = await read_limited(response.content, self._limit)
            return raw, decompress(response.headers.get("content-encoding", ""), self._limit, raw)
        except TooLarge:
            raise ProxyError(502, "the reply is over proxy.max_body_megabytes, so it cannot be checked") from None
        except aiohttp.ClientError:
            raise UpstreamError(502, "the reply broke off") from None

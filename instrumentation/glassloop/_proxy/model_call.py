"""Carry one model call between a client, the engine and the upstream."""

import asyncio
import hashlib
from contextlib import suppress
from functools import cache, partial

import aiohttp
from aiohttp import web

from glassloop._dialects import polled_id
from glassloop._engine.attempts import HttpAttempt
from glassloop._engine.engine import Engine
from glassloop._engine.pending import PendingRequest
from glassloop._engine.reply_approval import UNCHECKED
from glassloop._engine.request import HttpRequest, keys_in, retry_count
from glassloop._hooks.http.interceptor import CallInterceptor
from glassloop._hooks.http.recorder import ResponseRecorder, endpoint_of
from glassloop._model.verdicts import LocalResponse, Send, Wait
from glassloop._proxy import forwarding
from glassloop._proxy.bodies import TooLarge, decompress, read_limited
from glassloop._proxy.engine_thread import EngineThread
from glassloop._proxy.errors import ProxyError, UpstreamError, too_large, unguarded
from glassloop._proxy.identity import Caller
from glassloop._proxy.redirects import hides_the_reply
from glassloop._proxy.resends import AwaitedResends, SentRequest, WaitingCall
from glassloop._proxy.response_copy import ResponseCopy
from glassloop._proxy.routing import Upstream
from glassloop._util import jsonio
from glassloop._util.faults import count_loss, suppress_internal_errors

# The engine sees an unguarded call this long after it went out, or when its response comes if that is sooner.
_HEAD_START_SECONDS = 0.02
_SENT_AWAY = "the upstream redirects a model call, and not with a 307 or 308 within its base URL"


class ModelCall:
    def __init__(
        self,
        request: web.BaseRequest,
        body: bytes,
        session: aiohttp.ClientSession,
        upstream: Upstream,
        url: str,
        engine: Engine,
        caller: Caller,
        limit: int,
    ) -> None:
        self._request = request
        self._body = body
        self._send = partial(forwarding.send, session, upstream, request.method)
        self._headers = forwarding.upstream_headers(request)
        self._url = url
        self._engine = engine
        self._caller = caller
        self._limit = limit

    async def forward(self, thread: EngineThread) -> web.StreamResponse:
        """With nothing to enforce, the request goes out first, and the engine works while the provider does."""
        await thread.has_room()
        clock, error = self._engine.env.clock, None
        attempt = HttpAttempt(clock.now())
        copy = ResponseCopy(ResponseRecorder(self._engine, attempt), self._limit)
        admit_once = cache(lambda: thread.submit(partial(self._admit_sent, attempt), len(self._body)))
        timer = asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, admit_once)
        try:
            async with await self._send(self._url, self._headers, self._body or None) as response:
                if self._is_sent_away(response):
                    count_loss("proxy_unwatched", f"{_SENT_AWAY}, so it is not watched")
                if not response.content.is_eof():
                    # The client may act on the start of a stream, and its next call must not overtake this one.
                    admit_once()
                return await copy.relay(self._request, response)
        except BaseException as raised:
            error = raised
            raise
        finally:
            timer.cancel()
            admit_once()
            thread.submit(partial(copy.end, error, clock.now()), min(copy.size, self._limit))

    def _is_sent_away(self, response: aiohttp.ClientResponse) -> bool:
        return hides_the_reply(self._request, response.status, response.headers.get("location"))

    def _admit_sent(self, attempt: HttpAttempt) -> None:
        with suppress_internal_errors("reading a request"):
            try:
                pending = self._admit(attempt)
            except ProxyError as error:
                count_loss("proxy_unwatched", f"a model call was passed on unwatched, because {error}")
                return
            finally:
                # The engine has its own copy, and a stream may stay open for minutes.
                self._body = b""
            if pending and pending.verdict != Send():
                count_loss("proxy_unguarded", "a model call went out just before a guard or a budget was turned on")
                if isinstance(pending.verdict, Wait):
                    self._engine.withdraw(pending)

    def _admit(self, attempt: HttpAttempt | None = None) -> PendingRequest | None:
        encoding = self._caller.site.header("content-encoding")
        try:
            body = decompress(encoding, self._limit, self._body)
        except TooLarge:
            raise too_large(self._limit) from None
        if encoding not in ("", "identity") and not body.lstrip().startswith(b"{"):
            raise ProxyError(415, "the request's body cannot be decompressed")
        http = HttpRequest(endpoint_of(self._url.partition("?")[0]), body, self._caller.headers)
        try:
            pending = self._engine.on_request(http, self._caller.site, attempt)
            if pending is None and not polled_id(http.endpoint.path):
                # Valid JSON is for another API with a similar path. An upstream may well accept what is not.
                jsonio.loads(body)
        except ValueError:
            raise ProxyError(400, "the request's body is not valid JSON in UTF-8") from None
        return pending

    async def guard(self, resends: AwaitedResends) -> web.StreamResponse:
        """The engine sees the request first, and may edit it, answer it, or hold it or its reply."""
        request = SentRequest(
            self._caller.site.client, cache(self._request_key), retry_count(self._caller.headers) or 0
        )
        await resends.hang_up_on_earlier(request)
        call = resends.take(request) or self._intercept()
        if call is None:
            if self._engine.replay:
                raise ProxyError(400, "this request was not recorded, and a replay sends nothing on")
            async with await self._send(self._url, self._headers, self._body or None) as response:
                return await forwarding.relay(self._request, response)
        while True:
            with resends.kept_if_client_leaves(request, call):
                while seconds := call.interceptor.seconds_to_wait():
                    await asyncio.sleep(seconds)
            action = call.interceptor.action()
            if isinstance(action, LocalResponse):
                return _answer(call, action)
            if (relayed := await self._attempt(call, action)) is not None:
                return relayed

    def _request_key(self) -> bytes:
        """The same for a resend. Codex writes one with its keys in another order, and with other metadata."""
        request: object = self._body
        with suppress(ValueError, RecursionError):
            fields = jsonio.obj(
                jsonio.loads(decompress(self._caller.site.header("content-encoding"), self._limit, self._body))
            )
            request = jsonio.canonical(fields | {"client_metadata": None})
        # Two logins may look like one client, and only the one that has paid for a reply may have it.
        session = self._caller.site.session
        keys = [] if session and session.is_coding_agent else keys_in(self._caller.headers)
        return hashlib.sha256(ascii((self._request.method, self._url, keys, request)).encode()).digest()

    def _intercept(self) -> WaitingCall | None:
        refusal = None
        with suppress_internal_errors("reading a request"):
            try:
                pending = self._admit()
                return WaitingCall(CallInterceptor(self._engine, pending, self._url)) if pending else None
            except ProxyError as error:
                refusal = error
        if refusal:
            raise refusal
        if self._engine.guards_tools or self._engine.replay:
            return WaitingCall(CallInterceptor(self._engine, UNCHECKED, self._url))
        if self._engine.may_intervene:
            raise unguarded()
        return None

    async def _attempt(self, call: WaitingCall, recorder: ResponseRecorder) -> web.StreamResponse | None:
        """Returns None if the reply was held, and has gone to the engine and not to the client."""
        url, body = recorder.edit or (self._url, self._body)
        headers = self._headers.copy()
        for name in ("content-length", "content-encoding") if recorder.edit else ():
            headers.popall(name, None)
        copy = ResponseCopy(recorder, self._limit)
        try:
            async with await self._send(url, headers, body or None) as response:
                if self._engine.may_intervene and self._is_sent_away(response):
                    raise UpstreamError(502, f"{_SENT_AWAY}, so it cannot be guarded")
                if not recorder.must_hold(response.status):
                    relayed = await copy.relay(self._request, response)
                    copy.end(None)
                    return relayed
                raw, decoded = await self._read_whole(response)
        except BaseException as error:
            # If we were asking again after a rejection, the resend must count as a retry, which keeps the rejection.
            has_timed_out = call.held is not None and isinstance(error, asyncio.CancelledError)
            copy.end(TimeoutError("The client has stopped waiting.") if has_timed_out else error)
            raise
        call.held = forwarding.like(response, raw), decoded
        call.interceptor.submit_response(response.status, response.headers, decoded)
        # The attempt has ended by now, unless the engine has failed.
        copy.end(None)
        return None

    async def _read_whole(self, response: aiohttp.ClientResponse) -> tuple[bytes, bytes]:
        try:
            raw = await read_limited(response.content, self._limit)
            return raw, decompress(response.headers.get("content-encoding", ""), self._limit, raw)
        except TooLarge:
            raise ProxyError(502, "the reply is over proxy.max_body_megabytes, so it cannot be checked") from None
        except aiohttp.ClientError:
            raise UpstreamError(502, "the reply broke off") from None


def _answer(call: WaitingCall, answer: LocalResponse) -> web.StreamResponse:
    """A held reply that the engine has not changed goes out as it came."""
    if call.held and answer.body is call.held[1]:
        return call.held[0]
    headers = forwarding.end_to_end((name.encode(), value.encode()) for name, value in answer.headers.items())
    return web.Response(status=answer.status, headers=headers, body=answer.body)

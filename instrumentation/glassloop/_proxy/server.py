"""The proxy's HTTP server: what it takes, where each request goes, and how it stops."""

import asyncio
import errno
import logging
import time

import aiohttp
from aiohttp import web

from glassloop._dialects import dialect_for, polled_id
from glassloop._hooks.http.recorder import endpoint_of
from glassloop._proxy import forwarding
from glassloop._proxy.access import check_access
from glassloop._proxy.bodies import TooLarge, read_limited
from glassloop._proxy.engine_client import EngineClient
from glassloop._proxy.errors import ProxyError, ReplyBrokeOff, too_large, unguarded
from glassloop._proxy.identity import Callers
from glassloop._proxy.model_call import ModelCall
from glassloop._proxy.redirects import FORWARDED, Forwarded, rewrite_location
from glassloop._proxy.resends import AwaitedResends
from glassloop._proxy.routing import Route, Upstream, find_upstream, read_route
from glassloop._proxy.websockets import is_websocket, pass_websocket
from glassloop._settings.proxy import ProxySettings
from glassloop._util.faults import count_loss, suppress_internal_errors, warn_once
from glassloop._util.proxied import WATCHED, upstream_url

# Longer than load balancers keep an idle connection, so that they never send on one that we are closing.
_IDLE_SECONDS = 75.0
_UPLOAD_SECONDS = 300.0
_BACKLOG = 1024
_TOO_MANY = ProxyError(503, "there are more connections than proxy.max_connections")


class Proxy:
    def __init__(
        self,
        settings: ProxySettings,
        engine: EngineClient,
        connector: aiohttp.BaseConnector,
        *,
        token: str = "",
        is_private: bool = False,
        names_coding_agents: bool = False,
    ) -> None:
        """A private proxy serves one command, whose Python processes may say that they watch themselves."""
        self._settings = settings
        self._upstreams = {name: Upstream.at(url) for name, url in settings.upstreams.items()}
        self._limit = settings.max_body_bytes
        self._engine = engine
        self._connector = connector
        self._session = forwarding.make_session(connector)
        self._token = token
        self._is_private = is_private
        self._callers = Callers(names_coding_agents=names_coding_agents)
        self._resends = AwaitedResends(settings.resend_seconds)
        self._in_flight: set[asyncio.Task[object] | None] = set()
        self._stop_at: float | None = None

    async def start(self, host: str, port: int) -> int:
        """Returns the port."""
        app = web.Application()
        app.router.add_route("*", r"/{path:[\s\S]*}", self._handle)
        app.on_response_prepare.append(self._finish_headers)
        # aiohttp would log the lines of a request that it cannot parse, and those may hold a key.
        silent = logging.Logger("silent", logging.CRITICAL + 1)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=silent,
            auto_decompress=False,
            handler_cancellation=True,
            keepalive_timeout=_IDLE_SECONDS,
            shutdown_timeout=0.1,
            max_line_size=forwarding.LONGEST_HEADER_BYTES,
            max_field_size=forwarding.LONGEST_HEADER_BYTES,
        )
        await self._runner.setup()
        try:
            self._listener = await asyncio.get_running_loop().create_server(self._accept, host, port, backlog=_BACKLOG)
        except OSError as error:
            await self._session.close()
            reason = "the port is taken" if error.errno == errno.EADDRINUSE else error.strerror
            raise OSError(f"cannot listen on {host}:{port}: {reason}") from None
        return int(self._listener.sockets[0].getsockname()[1])

    def _accept(self) -> asyncio.Protocol:
        server = self._runner.server
        return server() if server and len(server.connections) < self._settings.max_connections else _Refusal()

    async def stop(self, seconds: float) -> None:
        """Take no more connections, and give the requests in flight this long."""
        self._listener.close()
        self._stop_at = time.monotonic() + seconds
        while self._in_flight and time.monotonic() < self._stop_at:
            await asyncio.sleep(0.02)
        await self._runner.cleanup()
        self._resends.close()
        await self._session.close()
        await self._connector.close()

    def stop_waiting(self) -> None:
        self._stop_at = 0.0

    async def _finish_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        forwarding.remove_added_headers(response)
        rewrite_location(request, response)
        if self._stop_at is not None and response.status != 101:
            response.force_close()
            response.headers["Connection"] = "close"

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        # A websocket may stay open for ever, so a stop does not wait for one.
        task = None if is_websocket(request) else asyncio.current_task()
        self._in_flight.update([task] if task else ())
        try:
            return await self._route(request)
        except ProxyError as error:
            return web.Response(
                status=error.status, body=error.body, content_type="application/json", headers=error.headers
            )
        except (ReplyBrokeOff, ConnectionError):
            if request.transport:
                request.transport.close()
            raise asyncio.CancelledError from None
        except Exception as error:
            count_loss("proxy_fault", f"{type(error).__name__} while passing a request on")
            raise
        finally:
            self._in_flight.discard(task)

    async def _route(self, request: web.Request) -> web.StreamResponse:
        if request.raw_path == "/health":
            return web.Response(text="ok\n")
        route = read_route(request.raw_path)
        check_access(request, self._token, route.labels.get("token", ""))
        is_watched_already = self._is_private and route.labels.pop(WATCHED, None) is not None
        upstream = find_upstream(route, self._upstreams)
        url = upstream_url(upstream.base_url, route.rest)
        request[FORWARDED] = Forwarded(request.raw_path.removesuffix(route.rest), upstream.base_url, url)
        path = endpoint_of(url.partition("?")[0]).path
        is_call, is_poll = dialect_for(path) is not None, bool(polled_id(path))
        if not is_watched_already and ((is_call and request.method == "POST") or is_poll):
            if (response := await self._watch(request, route, upstream, url)) is not None:
                return response
        elif self._engine.mode.is_replay:
            raise ProxyError(404, "a replay answers only model calls, and sends nothing on")
        if is_websocket(request):
            if is_call:
                self._check_model_websocket(request)
            return await pass_websocket(request, self._connector, upstream, url, self._limit)
        headers, body = forwarding.upstream_headers(request), request.content if request.body_exists else None
        async with await forwarding.send(self._session, upstream, request.method, url, headers, body) as found:
            return await forwarding.relay(request, found)

    def _check_model_websocket(self, request: web.Request) -> None:
        """Codex, which names itself in `originator`, takes a 426 as the sign to use HTTP."""
        if "originator" in request.headers or self._engine.mode.may_intervene:
            raise ProxyError(426, "model calls over a websocket cannot be watched or guarded; use HTTP")
        count_loss("proxy_websocket", "model calls over a websocket are passed on, but not watched")

    async def _watch(
        self, request: web.Request, route: Route, upstream: Upstream, url: str
    ) -> web.StreamResponse | None:
        """Returns None, with the body still unread, if a fault keeps the call from being watched."""
        caller = None
        with suppress_internal_errors("identifying a client"):
            caller = self._callers.identify(request, route.labels)
        if caller is not None:
            await self._engine.wait_for_room()
            if caller.service or caller.origin:
                await self._engine.open_service(caller.service, caller.origin)
        if caller is None or self._engine.ended.done():
            if self._engine.mode.may_intervene:
                raise unguarded()
            if caller is not None:
                count_loss("proxy_unwatched", "the proxy's engine process has ended, so calls pass unwatched")
            return None
        call = ModelCall(
            request, caller, await self._read(request), self._session, upstream, url, self._engine, self._limit
        )
        return await (call.guard(self._resends) if self._engine.mode.may_intervene else call.forward())

    async def _read(self, request: web.Request) -> bytes:
        try:
            if (request.content_length or 0) > self._limit:
                raise TooLarge
            async with asyncio.timeout(_UPLOAD_SECONDS):
                return await read_limited(request.content, self._limit)
        except TooLarge:
            raise too_large(self._limit) from None
        except TimeoutError:
            raise ProxyError(408, f"the request's body did not arrive within {_UPLOAD_SECONDS:g} s") from None


class _Refusal(asyncio.Protocol):
    """Answers a connection that is one too many, and drops what the client sends."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        warn_once("proxy_connections", f"{_TOO_MANY}, so some are being refused")
        head = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: %d\r\n"
        transport.write(head % len(_TOO_MANY.body) + b"content-type: application/json\r\n\r\n" + _TOO_MANY.body)
        # Closing with the request unread would reset the connection before the client has read this.
        asyncio.get_running_loop().call_later(1, transport.close)

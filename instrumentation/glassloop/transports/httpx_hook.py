"""Watch model calls in httpx and httpx2, which have the same shape but separate classes.

`_send_single_request` is private, but it is the one place that sees every transport, including
the aiohttp ones that the openai and anthropic SDKs bring.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial, wraps
from types import ModuleType
from typing import Any

from glassloop.core.calls import Endpoint
from glassloop.core.faults import contained
from glassloop.dialects import dialect_for
from glassloop.pipeline.exchange import Exchange, HttpRequest, HttpResponse
from glassloop.pipeline.pipeline import Pipeline
from glassloop.transports.tee import tee_classes
from glassloop.transports.tool_http import trace_tool_request

# Shorter keys are placeholders such as "not-needed", which also occur in ordinary text.
_SHORTEST_KEY = 20


def patch(httpx: ModuleType, current_pipeline: Callable[[], Pipeline]) -> None:
    send, send_async = httpx.Client._send_single_request, httpx.AsyncClient._send_single_request
    if getattr(send, "watched_by_glassloop", False):
        return
    hook = _Hook(httpx, current_pipeline)

    @wraps(send)
    def watched_send(client: Any, request: Any) -> Any:
        watched = hook.begin(request)
        if watched is None:
            return hook.other_request(partial(send, client), is_async=False)(request)
        with watched:
            return watched.tee(send(client, request), hook.sync_tee)

    @wraps(send_async)
    async def watched_send_async(client: Any, request: Any) -> Any:
        watched = hook.begin(request)
        if watched is None:
            return await hook.other_request(partial(send_async, client), is_async=True)(request)
        with watched:
            return watched.tee(await send_async(client, request), hook.async_tee)

    watched_send.watched_by_glassloop = True  # type: ignore[attr-defined]
    httpx.Client._send_single_request = watched_send
    httpx.AsyncClient._send_single_request = watched_send_async


class _Hook:
    def __init__(self, httpx: ModuleType, current_pipeline: Callable[[], Pipeline]) -> None:
        self._httpx = httpx
        self._pipeline = current_pipeline
        self.sync_tee, self.async_tee = tee_classes(httpx)

    def begin(self, request: Any) -> "_Watched | None":
        with contained("reading a request"):
            path = request.url.path.rstrip("/")
            # Any other kind of body could be read only once, and is the caller's.
            if request.method == "POST" and dialect_for(path) and isinstance(request.stream, self._httpx.ByteStream):
                pipeline = self._pipeline()
                if exchange := pipeline.before(_describe_request(request, path)):
                    return _Watched(self._httpx, pipeline, exchange)
        return None

    def other_request(self, send: Callable[[Any], Any], *, is_async: bool) -> Callable[[Any], Any]:
        with contained("tracing a tool's request"):
            return trace_tool_request(self._httpx, self._pipeline(), send, is_async=is_async)
        return send


class _Watched:
    """One exchange, up to the moment when its response is handed to the caller."""

    def __init__(self, httpx: ModuleType, pipeline: Pipeline, exchange: Exchange) -> None:
        self._httpx = httpx
        self._pipeline = pipeline
        self._exchange = exchange
        self._suppression = _no_second_span()

    def __enter__(self) -> None:
        self._suppression.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._suppression.__exit__(None, None, None)
        if error is not None:
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        with contained("ending a call"):
            self._pipeline.after(self._exchange, error)

    def tee(self, response: Any, tee_class: Callable[..., Any]) -> Any:
        exchange = self._exchange
        with contained("reading a response"):
            if response.is_closed:
                # A mock or caching transport hands over a response that is read and decoded already.
                exchange.response = _describe_response(response, bytes)
                exchange.receive(response.content)
                exchange.read_to_end = True
                self._end(None)
            else:
                encoding = response.headers.get("content-encoding")
                decode = partial(_decode, self._httpx, encoding) if encoding else bytes
                exchange.response = _describe_response(response, decode)
                response.stream = tee_class(response.stream, exchange, self._end)
        return response


def _no_second_span() -> AbstractContextManager[None]:
    if "opentelemetry.instrumentation.httpx" not in sys.modules:
        return nullcontext()
    from opentelemetry.instrumentation.utils import suppress_http_instrumentation

    return suppress_http_instrumentation()


def _describe_request(request: Any, path: str) -> HttpRequest:
    url, headers = request.url, dict(request.headers.items())
    retry_count = headers.get("x-stainless-retry-count", "")
    keys = (headers.get(name, "").rpartition(" ")[2] for name in ("authorization", "api-key", "x-api-key"))
    return HttpRequest(
        endpoint=Endpoint(url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80), path),
        body=request.read(),
        retry_count=int(retry_count) if retry_count.isdecimal() else 0,
        secrets=tuple(key for key in keys if len(key) >= _SHORTEST_KEY),
    )


def _describe_response(response: Any, decode: Callable[[bytes], bytes]) -> HttpResponse:
    headers = response.headers
    content_type = headers.get("content-type", "")
    if response.status_code < 300:
        return HttpResponse(response.status_code, content_type, decode)
    retry_after = 0.0
    with suppress(ValueError):
        retry_after = max(0.0, float(headers.get("retry-after", "")))
    should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry"))
    return HttpResponse(response.status_code, content_type, decode, should_retry, retry_after)


def _decode(httpx: ModuleType, encoding: str, body: bytes) -> bytes:
    response = httpx.Response(200, headers={"content-encoding": encoding}, content=iter([body]))
    decoded = bytearray()
    with suppress(httpx.DecodingError):
        for chunk in response.iter_bytes():
            decoded += chunk
    return bytes(decoded)

"""What the hooks of all HTTP clients share."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from glassloop.core.calls import Endpoint
from glassloop.core.faults import contained
from glassloop.core.verdicts import Answer, Send, Wait
from glassloop.dialects import dialect_for
from glassloop.pipeline.admission import Approach
from glassloop.pipeline.exchange import Exchange, HttpResponse
from glassloop.pipeline.pipeline import Pipeline
from glassloop.pipeline.request import HttpRequest

_POLL_SECONDS = 0.005

# One client can send through another, as httpx does with an aiohttp transport. The outer one is watched.
_sending: ContextVar[bool] = ContextVar("glassloop_sending", default=False)


def is_model_path(method: str, url: str) -> bool:
    return method == "POST" and not _sending.get() and dialect_for(_endpoint(url.partition("?")[0]).path) is not None


@lru_cache(maxsize=64)
def _endpoint(url: str) -> Endpoint:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return Endpoint(parts.scheme, parts.hostname or "", port, unquote(parts.path).rstrip("/"))


def begin(pipeline: Pipeline, url: str, headers: Mapping[str, Any], body: bytes) -> "Gate | None":
    approach = pipeline.before(HttpRequest(_endpoint(url.partition("?")[0]), body, headers))
    return Gate(pipeline, approach, url) if approach else None


class Gate:
    """A model call before it is sent. Pass it, and then either send or answer as the verdict says."""

    def __init__(self, pipeline: Pipeline, approach: Approach | Exchange, url: str) -> None:
        self._pipeline = pipeline
        self._approach = approach
        self._url = url

    def pass_through(self) -> "Watched | Answer":
        while waiting := self._waiting():
            with self._withdrawn_if_interrupted(waiting):
                time.sleep(_POLL_SECONDS)
        return self._outcome()

    async def pass_through_async(self) -> "Watched | Answer":
        while waiting := self._waiting():
            # httpx also runs on trio, and brings anyio for that.
            sleep = (sys.modules.get("anyio") or sys.modules["asyncio"]).sleep
            with self._withdrawn_if_interrupted(waiting):
                await sleep(_POLL_SECONDS)
        return self._outcome()

    def _waiting(self) -> Approach | None:
        approach = self._approach
        if isinstance(approach, Approach) and isinstance(approach.verdict, Wait):
            with contained("waiting for a budget"):
                self._pipeline.reconsider(approach)
                return approach if isinstance(approach.verdict, Wait) else None
        return None

    @contextmanager
    def _withdrawn_if_interrupted(self, approach: Approach) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._pipeline.withdraw(approach)
            raise

    def _outcome(self) -> "Watched | Answer":
        if isinstance(self._approach, Exchange):
            return Watched(self._pipeline, self._approach)
        verdict, exchange = self._approach.verdict, self._approach.exchange
        if isinstance(verdict, Answer):
            return verdict
        if not isinstance(verdict, Send):
            # A fault of ours. The request goes out as it is, and nothing more is recorded of it.
            self._pipeline.withdraw(self._approach)
            return Watched(self._pipeline, exchange)
        url = urlsplit(self._url)._replace(path=quote(verdict.path, safe="/:@")).geturl() if verdict.path else self._url
        return Watched(self._pipeline, exchange, (url, verdict.body) if verdict.body else None)


class Watched:
    """One exchange. As a context manager, it covers the sending, up to when the response's headers arrive."""

    def __init__(self, pipeline: Pipeline, exchange: Exchange, edit: tuple[str, bytes] | None = None) -> None:
        # The URL and the body to send in place of the agent's.
        self.edit = edit
        self._pipeline = pipeline
        self._exchange = exchange
        self._suppression: AbstractContextManager[object] | None = None
        self.receive = exchange.receive

    def __enter__(self) -> None:
        self._token = _sending.set(True)
        # A model call gets no second span from the application's HTTP instrumentation.
        if utilities := sys.modules.get("opentelemetry.instrumentation.utils"):
            with contained("suppressing a second span"):
                suppression = utilities.suppress_http_instrumentation()
                suppression.__enter__()
                self._suppression = suppression

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A coroutine that is collected is closed in another context than its own.
        with suppress(ValueError):
            if self._suppression:
                self._suppression.__exit__(None, None, None)
            _sending.reset(self._token)
        if error is not None:
            self.end(error)

    def respond(self, status: int, headers: Mapping[str, str], decode: Callable[[bytes], bytes] = bytes) -> None:
        """`headers` must ignore case."""
        retry_after, should_retry = 0.0, None
        if status >= 300:
            with suppress(ValueError):
                retry_after = max(0.0, float(headers.get("retry-after", "")))
            should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
        content_type = headers.get("content-type", "")
        self._exchange.response = HttpResponse(status, content_type, decode, should_retry, retry_after)

    def end_of_body(self) -> None:
        self._exchange.read_to_end = True
        self.end()

    def end(self, error: BaseException | None = None) -> None:
        with contained("ending a call"):
            self._pipeline.after(self._exchange, error)

"""What the hooks of all HTTP clients share."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from glassloop.core.calls import Endpoint
from glassloop.core.faults import contained
from glassloop.core.verdicts import Answer, Send, Wait
from glassloop.dialects import dialect_for
from glassloop.pipeline.admission import Approach
from glassloop.pipeline.exchange import Exchange, HttpRequest, HttpResponse
from glassloop.pipeline.pipeline import Pipeline

_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
# Shorter keys are placeholders such as "not-needed", which also occur in ordinary text.
_SHORTEST_KEY = 20
_POLL_SECONDS = 0.005
_AWS_ATTEMPT = re.compile(r"attempt=(\d+)")

# One client can send through another, as httpx does with an aiohttp transport. The outer one is watched.
_sending: ContextVar[bool] = ContextVar("glassloop_sending", default=False)


def is_model_path(method: str, url: str) -> bool:
    return method == "POST" and not _sending.get() and dialect_for(_path(url)) is not None


def _path(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/")


def begin(pipeline: Pipeline, url: str, headers: Mapping[str, Any], body: bytes) -> "Gate | None":
    parts = urlsplit(url)
    values = {name.lower(): v.decode("latin-1") if isinstance(v, bytes) else str(v) for name, v in headers.items()}
    keys = (values.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    request = HttpRequest(
        endpoint=Endpoint(parts.scheme, parts.hostname or "", port, _path(url)),
        body=body,
        retry_count=_retry_count(values),
        secrets=tuple(key for key in keys if len(key) >= _SHORTEST_KEY),
        is_signed=values.get("authorization", "").startswith("AWS4-"),
    )
    approach = pipeline.before(request)
    return Gate(pipeline, approach, url) if approach else None


def _retry_count(headers: Mapping[str, str]) -> int | None:
    if attempt := _AWS_ATTEMPT.search(headers.get("amz-sdk-request", "")):
        return int(attempt[1]) - 1
    count = headers.get("x-stainless-retry-count", "")
    return int(count) if count.isdecimal() else None


class Gate:
    """A model call before it is sent. Pass it, and then either send or answer as the verdict says."""

    def __init__(self, pipeline: Pipeline, approach: Approach, url: str) -> None:
        self._pipeline = pipeline
        self._approach = approach
        self._url = url

    def pass_through(self) -> "Watched | Answer":
        while self._is_waiting():
            with self._withdrawn_if_interrupted():
                time.sleep(_POLL_SECONDS)
        return self._outcome()

    async def pass_through_async(self) -> "Watched | Answer":
        while self._is_waiting():
            # httpx also runs on trio, and brings anyio for that.
            sleep = (sys.modules.get("anyio") or sys.modules["asyncio"]).sleep
            with self._withdrawn_if_interrupted():
                await sleep(_POLL_SECONDS)
        return self._outcome()

    def _is_waiting(self) -> bool:
        if isinstance(self._approach.verdict, Wait):
            with contained("waiting for a budget"):
                self._pipeline.reconsider(self._approach)
                return isinstance(self._approach.verdict, Wait)
        return False

    @contextmanager
    def _withdrawn_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._pipeline.withdraw(self._approach)
            raise

    def _outcome(self) -> "Watched | Answer":
        verdict, exchange = self._approach.verdict, self._approach.exchange
        if isinstance(verdict, Answer):
            return verdict
        if exchange is None or not isinstance(verdict, Send):
            # A fault of ours. The request goes out as it is, and nothing more is recorded of it.
            self._pipeline.withdraw(self._approach)
            return Watched(self._pipeline, Exchange(None, 0, end=0))  # type: ignore[arg-type]
        url = urlsplit(self._url)._replace(path=quote(verdict.path, safe="/:@")).geturl() if verdict.path else self._url
        return Watched(self._pipeline, exchange, (url, verdict.body) if verdict.body else None)


class Watched:
    """One exchange. As a context manager, it covers the sending, up to when the response's headers arrive."""

    def __init__(self, pipeline: Pipeline, exchange: Exchange, edit: tuple[str, bytes] | None = None) -> None:
        # The URL and the body to send in place of the agent's.
        self.edit = edit
        self._pipeline = pipeline
        self._exchange = exchange
        self._undo = ExitStack()
        self.receive = exchange.receive

    def __enter__(self) -> None:
        self._undo.callback(_sending.reset, _sending.set(True))
        # A model call gets no second span from the application's HTTP instrumentation.
        if utilities := sys.modules.get("opentelemetry.instrumentation.utils"):
            with contained("suppressing a second span"):
                self._undo.enter_context(utilities.suppress_http_instrumentation())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A coroutine that is collected is closed in another context than its own.
        with suppress(ValueError):
            self._undo.close()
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

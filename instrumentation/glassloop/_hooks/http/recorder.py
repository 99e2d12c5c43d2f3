"""What the hooks of all HTTP clients share."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from glassloop._dialects import dialect_for, polled_id
from glassloop._engine.attempts import HttpAttempt, HttpResponse
from glassloop._engine.engine import Engine
from glassloop._engine.request import Headers
from glassloop._model.calls import Attempt, Endpoint
from glassloop._util.faults import suppress_internal_errors

# After these a client fetches the reply with a GET, which is no model call and cannot be held.
REDIRECTS_TO_GET = (301, 302, 303)
# One client can send through another, as httpx does with an aiohttp transport. The outer one is watched.
_sending: "ContextVar[ResponseRecorder | bool]" = ContextVar("glassloop_sending", default=False)


@contextmanager
def unwatched() -> Iterator[None]:
    """For glassloop's own requests. A webhook's URL, for one, may look like a model's."""
    token = _sending.set(True)
    try:
        yield
    finally:
        _sending.reset(token)


def note_inner_retry(status: int | None, error: BaseException | None) -> None:
    """For a client that is about to retry underneath the hook that watches its call."""
    if isinstance(recorder := _sending.get(), ResponseRecorder):
        recorder.start_again(status, type(error).__name__ if error else str(status))


def is_model_path(method: str, url: str) -> bool:
    """Whether a request may be a model call, or may fetch the result of one that runs in the background."""
    if method not in ("POST", "GET") or _sending.get():
        return False
    path = endpoint_of(url.partition("?")[0]).path
    return (method == "POST" and dialect_for(path) is not None) or bool(polled_id(path))


@lru_cache(maxsize=64)
def endpoint_of(url: str) -> Endpoint:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return Endpoint(parts.scheme, parts.hostname or "", port, re.sub("//+", "/", unquote(parts.path)).rstrip("/"))


class ResponseRecorder:
    """Fills in one HTTP attempt. As a context manager it covers the sending, until the response's headers arrive."""

    def __init__(
        self, engine: Engine, attempt: HttpAttempt, edit: tuple[str, bytes] | None = None, *, holds: bool = False
    ) -> None:
        # The URL and the body to send in place of the agent's.
        self.edit = edit
        self._holds = holds
        self._pid = os.getpid()
        self._engine = engine
        self.attempt = attempt
        self._suppression: AbstractContextManager[object] | None = None
        self.receive: Callable[[bytes], None] = self._receive_first

    def __enter__(self) -> None:
        self._token = _sending.set(self)
        # A model call gets no second span from the application's HTTP instrumentation.
        if utilities := sys.modules.get("opentelemetry.instrumentation.utils"):
            with suppress_internal_errors("suppressing a second span"):
                suppression = utilities.suppress_http_instrumentation()
                suppression.__enter__()
                self._suppression = suppression

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._suppression:
                self._suppression.__exit__(None, None, None)
            _sending.reset(self._token)
        except ValueError:
            # A coroutine that is collected is closed in another context than its own.
            pass
        if error is not None:
            self.end(error)

    def start_again(self, status: int | None, error_type: str) -> None:
        attempt, now = self.attempt, self._engine.env.clock.now()
        if attempt.call:
            attempt.call.attempts.append(Attempt(attempt.start, now, status, error_type))
            attempt.start = now

    def must_hold(self, status: int) -> bool:
        """If this is true, read the whole reply and submit it to the interceptor. Otherwise tee it."""
        return self._holds and (status < 300 or (status in REDIRECTS_TO_GET and self._engine.guards_tools))

    def respond(self, status: int, headers: Headers, decode: Callable[[bytes], bytes] = bytes) -> None:
        retry_after, should_retry = 0.0, None
        if status >= 300:
            with suppress(ValueError):
                retry_after = max(0.0, float(headers.get(b"retry-after", b"")))
            should_retry = {b"true": True, b"false": False}.get(headers.get(b"x-should-retry", b""))
        content_type = headers.get(b"content-type", b"").decode("latin-1")
        self.attempt.response = HttpResponse(status, content_type, decode, should_retry, retry_after, headers)

    def _receive_first(self, chunk: bytes) -> None:
        """Notes the time and replaces itself, so that no Python code runs for the thousands of later chunks."""
        self.attempt.first_chunk_at = self._engine.env.clock.now()
        self.receive = self.attempt.chunks.append
        self.receive(chunk)

    def end_of_body(self) -> None:
        self.attempt.read_to_end = True
        self.end()

    def end(self, error: BaseException | None = None, at: int | None = None) -> None:
        # A forked child inherits its parent's streams, which are the parent's to report.
        if self.attempt.end is None and os.getpid() == self._pid:
            with suppress_internal_errors("ending a call"):
                self._engine.on_response_end(self.attempt, error, at)

"""A model call from the agent's request to its reply, which may take waits and several HTTP attempts."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote, unquote, urlsplit

from glassloop._dialects.streams import as_asked_for
from glassloop._engine.attempts import HttpAttempt
from glassloop._engine.engine import Engine
from glassloop._engine.pending import PendingRequest
from glassloop._engine.reply_approval import UNCHECKED
from glassloop._engine.request import Headers, HttpRequest
from glassloop._hooks.call_site import call_site, previous_step
from glassloop._hooks.http.recorder import ResponseRecorder, endpoint_of
from glassloop._model.verdicts import LocalResponse, Send, Wait
from glassloop._util import jsonio, threads
from glassloop._util.faults import count_loss, suppress_internal_errors
from glassloop._util.proxied import through_proxy

# A reply that we hand over has been decoded, and may have been edited, so these no longer describe it.
_TRANSFER_HEADERS = ("content-length", "content-encoding", "transfer-encoding")

# Cleared while a dying process makes its last export. Without us it would be gone, and would make no more calls.
may_send = threads.Event()
may_send.set()


def intercept(engine: Engine, url: str, headers: Headers, body: bytes) -> "CallInterceptor | None":
    """Returns None if the request is to go out unwatched."""
    with suppress_internal_errors("reading a request"):
        real_url, marked_url = through_proxy(url) or (url, "")
        http = HttpRequest(endpoint_of(real_url.partition("?")[0]), body, headers)
        if pending := engine.on_request(http, call_site(engine)):
            return CallInterceptor(engine, pending, marked_url or url, is_marked=bool(marked_url))
        if not _is_broken_json(body):
            return None
        count_loss("request_unreadable", "a request to a model is not valid JSON, so it is not recorded")
    return CallInterceptor(engine, UNCHECKED, url) if engine.guards_tools else None


def _is_broken_json(body: bytes) -> bool:
    """A lenient host may answer such a request. A form or a file is for another API with a similar path."""
    return body[:100].lstrip().startswith(b"{") and isinstance(jsonio.loads_or_text(body.decode(errors="replace")), str)


class CallInterceptor:
    """`next_action` gives a response for the agent, or a recorder with which to send the request.

    If the recorder must hold the reply, pass the whole reply to `submit_response`, and ask for the next action again.
    """

    def __init__(
        self, engine: Engine, state: PendingRequest | LocalResponse, url: str, *, is_marked: bool = False
    ) -> None:
        """If `is_marked`, the URL is not the agent's own, but one that tells our proxy to leave the call to us."""
        self._is_marked = is_marked
        self._engine = engine
        self._state = state
        self._url = url
        # The body of the provider's own reply, once one has been held.
        self._submitted: bytes | None = None

    def submit_response(self, status: int, headers: Mapping[str, str], body: bytes, at: int | None = None) -> None:
        kept = {name.lower(): value for name, value in headers.items() if name.lower() not in _TRANSFER_HEADERS}
        pending, response = self._state, LocalResponse(status, kept, body)
        self._submitted = body
        # This stands if the engine fails.
        self._state = UNCHECKED if self._engine.guards_tools else response
        if isinstance(pending, PendingRequest):
            with suppress_internal_errors("holding a reply"):
                self._engine.submit_response(pending, response, at)
                self._state = pending

    def next_action(self) -> ResponseRecorder | LocalResponse:
        while seconds := self.seconds_to_wait():
            with self._withdrawn_if_interrupted():
                time.sleep(seconds)
        return self.action()

    async def next_action_async(self) -> ResponseRecorder | LocalResponse:
        while seconds := self.seconds_to_wait():
            # httpx also runs on trio, and brings anyio for that.
            sleep = (sys.modules.get("anyio") or sys.modules["asyncio"]).sleep
            with self._withdrawn_if_interrupted():
                await sleep(seconds)
        return self.action()

    def seconds_to_wait(self) -> float:
        """For an adapter that does its own waiting. At 0 it takes the `action`; if it gives up, it must `withdraw`."""
        pending = self._state
        if isinstance(pending, PendingRequest) and isinstance(pending.verdict, Wait):
            with suppress_internal_errors("waiting"):
                self._engine.reconsider(pending)
                return pending.verdict.seconds if isinstance(pending.verdict, Wait) else 0
        return 0

    def withdraw(self) -> None:
        if isinstance(self._state, PendingRequest):
            self._engine.withdraw(self._state)

    @contextmanager
    def _withdrawn_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.withdraw()
            raise

    def action(self) -> ResponseRecorder | LocalResponse:
        pending = self._state
        if isinstance(pending, LocalResponse):
            return pending
        if step := pending.assignment.step:
            previous_step.set((self._engine, step))
        verdict, held = pending.verdict, pending.held
        if isinstance(verdict, LocalResponse):
            return verdict if verdict.body is self._submitted else _framed_for(self._url, verdict)
        if not isinstance(verdict, Send):
            # The engine has failed. Unless a tool may have to be refused, the call goes on as it is, unrecorded.
            self._engine.withdraw(pending)
            if self._engine.guards_tools:
                return UNCHECKED
            return held.response if held else ResponseRecorder(self._engine, HttpAttempt(0))
        if not may_send.is_set():
            may_send.wait()
        url = _with_path(self._url, pending.http.endpoint.path, verdict.path) if verdict.path else self._url
        edit = (url, verdict.body or pending.http.body) if verdict.body or self._is_marked else None
        return ResponseRecorder(self._engine, pending.attempt, edit, holds=pending.holds_reply)


def _framed_for(url: str, answer: LocalResponse) -> LocalResponse:
    """The engine does not see a request's query, which may choose the form of a stream."""
    content_type, body = as_asked_for(url, answer.headers.get("content-type", ""), answer.body)
    if body is answer.body:
        return answer
    return LocalResponse(answer.status, {**answer.headers, "content-type": content_type}, body)


def _with_path(url: str, old: str, new: str) -> str:
    """Only the part that differs is replaced, since a path at our proxy does not begin as the provider's does."""
    parts, same = urlsplit(url), len(os.path.commonprefix([old, new]))  # noqa: RUF071
    path = unquote(parts.path).rstrip("/").removesuffix(old[same:]) + new[same:]
    return parts._replace(path=quote(path, safe="/:@=")).geturl()

"""One model call in the engine process: what the proxy tells of it goes to the engine, and verdicts come back."""

from functools import partial

from glassloop._dialects import polled_id
from glassloop._engine.attempts import HttpAttempt
from glassloop._engine.engine import Engine
from glassloop._engine.pending import PendingRequest
from glassloop._engine.reply_approval import UNCHECKED
from glassloop._engine.request import HttpRequest
from glassloop._hooks.http.interceptor import CallInterceptor
from glassloop._hooks.http.recorder import ResponseRecorder, endpoint_of
from glassloop._model.verdicts import LocalResponse, Send, Wait
from glassloop._proxy.bodies import REPLY_TOO_LARGE, TooLarge, decompress
from glassloop._proxy.errors import ProxyError, too_large, unguarded
from glassloop._proxy.messages import (
    Action,
    Ended,
    Forward,
    ModelRequest,
    PassOn,
    Received,
    Release,
    Responded,
    header_text,
)
from glassloop._util import jsonio
from glassloop._util.faults import count_loss, suppress_internal_errors

# A reply can be held only if it is a success, or a redirect to one.
_STATUSES = range(200, 400)


class EngineCall:
    def __init__(self, engine: Engine, limit: int) -> None:
        self._engine = engine
        self._limit = limit
        self._interceptor: CallInterceptor | None = None
        # Set while the proxy is making an attempt.
        self._recorder: ResponseRecorder | None = None
        self._held: bytes | None = None

    def watch(self, request: ModelRequest, start: int) -> None:
        """The request has gone out already."""
        try:
            pending = self._on_request(request, HttpAttempt(start))
        except ProxyError as error:
            count_loss("proxy_unwatched", f"a model call was passed on unwatched, because {error}")
            return
        if pending is None:
            return
        self._recorder = ResponseRecorder(self._engine, pending.attempt)
        if pending.verdict != Send() or pending.holds_reply:
            count_loss("proxy_unguarded", "a model call went out just before a guard or a budget was turned on")
            if isinstance(pending.verdict, Wait):
                self._engine.withdraw(pending)

    def admit(self, request: ModelRequest) -> Action:
        """Raises ProxyError if the request must be refused."""
        self._interceptor = self._intercept(request)
        if self._interceptor is None and self._engine.replay:
            raise ProxyError(400, "this request was not recorded, and a replay sends nothing on")
        return self.next_action()

    def _intercept(self, request: ModelRequest) -> CallInterceptor | None:
        refusal = None
        with suppress_internal_errors("reading a request"):
            try:
                pending = self._on_request(request)
                return CallInterceptor(self._engine, pending, request.url) if pending else None
            except ProxyError as error:
                refusal = error
        if refusal:
            raise refusal
        if self._engine.guards_tools or self._engine.replay:
            return CallInterceptor(self._engine, UNCHECKED, request.url)
        if self._engine.may_intervene:
            raise unguarded()
        return None

    def _on_request(self, request: ModelRequest, attempt: HttpAttempt | None = None) -> PendingRequest | None:
        caller = request.caller
        encoding = caller.site.header("content-encoding")
        try:
            body = decompress(encoding, self._limit, request.body)
        except TooLarge:
            raise too_large(self._limit) from None
        if encoding not in ("", "identity") and not body.lstrip().startswith(b"{"):
            raise ProxyError(415, "the request's body cannot be decompressed")
        http = HttpRequest(endpoint_of(request.url.partition("?")[0]), body, caller.headers)
        try:
            pending = self._engine.on_request(http, caller.site, attempt)
            if pending is None and not polled_id(http.endpoint.path):
                # Valid JSON is for another API with a similar path. An upstream may well accept what is not.
                jsonio.loads(body)
        except ValueError:
            raise ProxyError(400, "the request's body is not valid JSON in UTF-8") from None
        if pending:
            # Hundreds of streams may stay open for minutes.
            pending.context.forget_messages()
        return pending

    def next_action(self) -> Action:
        if self._interceptor is None:
            return PassOn()
        if seconds := self._interceptor.seconds_to_wait():
            return Wait(seconds)
        action = self._interceptor.action()
        if isinstance(action, LocalResponse):
            return Release() if action.body is self._held else action
        self._recorder = action
        return Forward(action.edit, tuple(filter(action.must_hold, _STATUSES)))

    def hold(self, response: LocalResponse, at: int) -> Action:
        self._held = response.body
        if self._interceptor:
            self._interceptor.submit_response(response.status, response.headers, response.body, at)
        # The attempt has ended by now, unless the engine has failed.
        self._end_attempt()
        return self.next_action()

    def respond(self, response: Responded) -> None:
        # No question follows a response that the client gets, and the interceptor holds the request's body.
        self._interceptor = None
        if self._recorder:
            decode = partial(_decompress, header_text(response.headers, "content-encoding"), self._limit)
            self._recorder.respond(response.status, response.headers, decode)

    def receive(self, received: Received) -> None:
        if self._recorder:
            attempt = self._recorder.attempt
            attempt.first_chunk_at = attempt.first_chunk_at or received.at
            attempt.chunks.append(received.chunk)

    def end(self, ended: Ended) -> None:
        if self._recorder and (attempt := self._recorder.attempt).end is None:
            attempt.read_to_end, attempt.failure = ended.is_whole, ended.failure
            self._end_attempt(ended.at)

    def withdraw(self) -> None:
        if self._recorder:
            self._end_attempt()
        elif self._interceptor:
            self._interceptor.withdraw()

    def _end_attempt(self, at: int | None = None) -> None:
        if recorder := self._recorder:
            self._recorder = None
            recorder.end(None, at)


def _decompress(encoding: str, limit: int, body: bytes) -> bytes:
    try:
        return decompress(encoding, limit, body)
    except TooLarge:
        count_loss(*REPLY_TOO_LARGE)
        return b""

"""The engine process's end of the pipe: it takes the proxy's messages in order, and answers its questions."""

import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from glassloop._model.verdicts import Wait
from glassloop._protocol.proxy import CommandEnding
from glassloop._proxy import messages
from glassloop._proxy.engine_call import EngineCall
from glassloop._proxy.errors import ProxyError, unguarded
from glassloop._proxy.messages import Action, Mode, ModelRequest, Notice, Question, Refuse
from glassloop._proxy.services import ServiceEngines
from glassloop._util.faults import add_losses, count_loss, log, suppress_internal_errors

_PROGRESS_SECONDS = 0.5


class EngineServer:
    def __init__(self, services: ServiceEngines, limit: int, source: IO[bytes], answers: IO[bytes]) -> None:
        """`limit` is the most bytes that a body may have."""
        self._services = services
        self._limit = limit
        self._source = source
        self._answers = answers
        self._writing = threading.RLock()
        self._written_at = 0.0
        self._mode: Mode | None = None
        self._calls: dict[int, EngineCall] = {}
        answers.write(messages.GREETING)

    def serve(self) -> CommandEnding:
        """Returns when the proxy says so, or has gone."""
        self.report_mode()
        for message in self._messages():
            if isinstance(message, CommandEnding):
                return message
            try:
                self._take(message)
            except SystemExit:
                count_loss("fault", "a detector has called sys.exit(), so a call may be missing or incomplete")
            except Exception:
                log.exception("glassloop: strict mode has let a fault through")
            if time.monotonic() > self._written_at + _PROGRESS_SECONDS:
                self._write(messages.Progress())
        return CommandEnding()

    def report_mode(self) -> None:
        """Any thread may call this."""
        with self._writing:
            engines = self._services.engines()
            mode = Mode(any(each.may_intervene for each in engines), any(each.replay for each in engines))
            if mode != self._mode:
                self._mode = mode
                self._write(mode)

    def _messages(self) -> Iterator[Notice | Question]:
        while length := int.from_bytes(self._source.read(messages.LENGTH_BYTES)):
            if len(data := self._source.read(length)) == length:
                yield pickle.loads(data)

    def _write(self, message: Action | Mode | messages.Progress) -> None:
        # If the proxy has gone, what it has sent is still to be recorded.
        with self._writing, suppress(OSError):
            self._written_at = time.monotonic()
            self._answers.writelines(messages.encode(message))
            self._answers.flush()

    def _take(self, message: Notice | Question) -> None:
        if isinstance(message, Question):
            self._answer(message)
        else:
            with suppress_internal_errors("watching a call"):
                self._note(message)
        if isinstance(message, messages.Sent | Question):
            self._services.let_export_catch_up()

    def _note(self, notice: Notice) -> None:
        match notice:
            case messages.Received(call_id) if call := self._calls.get(call_id):
                call.receive(notice)
            case messages.Sent(call_id, request, at):
                self._open(call_id, request).watch(request, at)
            case messages.Responded(call_id) if call := self._calls.get(call_id):
                call.respond(notice)
            case messages.Ended(call_id) if call := self._calls.pop(call_id, None):
                call.end(notice)
            case messages.Withdrawn(call_id) if call := self._calls.pop(call_id, None):
                call.withdraw()
            case messages.Losses(counts):
                add_losses(counts)

    def _answer(self, question: Question) -> None:
        """Whatever goes wrong, there is an answer, and it lets nothing through."""
        action: Action = _refusal(unguarded())
        try:
            with suppress_internal_errors("guarding a call"):
                action = self._decide(question)
        finally:
            if isinstance(question, messages.AboutCall) and not isinstance(action, Wait | messages.Forward):
                self._calls.pop(question.call_id, None)
            self._write(action)

    def _decide(self, question: Question) -> Action:
        try:
            match question:
                case messages.Admit(call_id, request):
                    return self._open(call_id, request).admit(request)
                case messages.Hold(call_id, response, at):
                    return self._calls[call_id].hold(response, at)
                case messages.Reconsider(call_id):
                    return self._calls[call_id].next_action()
                case messages.OpenService(service, origin):
                    self._services.engine(service, origin)
                    self.report_mode()
                    return messages.PassOn()
        except ProxyError as error:
            return _refusal(error)

    def _open(self, call_id: int, request: ModelRequest) -> EngineCall:
        engine = self._services.engine(request.caller.service, request.caller.origin)
        self._calls[call_id] = call = EngineCall(engine, self._limit)
        return call


def _refusal(error: ProxyError) -> Refuse:
    return Refuse(error.status, str(error))

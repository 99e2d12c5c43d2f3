"""A model call from the agent's request to its reply, which may take waits and several exchanges."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

from glassloop.core.faults import contained
from glassloop.core.verdicts import Answer, Send, Wait
from glassloop.pipeline.admission import Approach
from glassloop.pipeline.exchange import Exchange
from glassloop.pipeline.holding import UNCHECKED
from glassloop.pipeline.pipeline import Pipeline
from glassloop.pipeline.request import Headers, HttpRequest
from glassloop.transports.watching import Watched, endpoint_of

# A reply that we hand over is decoded, and may be of another length.
_OF_THE_TRANSFER = ("content-length", "content-encoding", "transfer-encoding")


def begin(pipeline: Pipeline, url: str, headers: Headers, body: bytes) -> "Gate | None":
    with contained("reading a request"):
        approach = pipeline.before(HttpRequest(endpoint_of(url.partition("?")[0]), body, headers))
        return Gate(pipeline, approach, url) if approach else None
    return Gate(pipeline, UNCHECKED, url) if pipeline.control.approvals.rules else None


class Gate:
    """Pass it, and then send or answer as it says. A reply that must be held goes to `review`; then pass it again."""

    def __init__(self, pipeline: Pipeline, approach: Approach | Exchange | Answer, url: str) -> None:
        self._pipeline = pipeline
        self._approach = approach
        self._url = url

    def review(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        approach, kept = self._approach, {k.lower(): v for k, v in headers.items() if k.lower() not in _OF_THE_TRANSFER}
        answer = Answer(status, kept, body)
        self._approach = UNCHECKED if self._pipeline.control.approvals.rules else answer
        if isinstance(approach, Approach):
            with contained("holding a reply"):
                self._pipeline.hold(approach, answer)
                self._approach = approach

    def pass_through(self) -> Watched | Answer:
        while waiting := self._waiting():
            with self._withdrawn_if_interrupted(waiting[0]):
                time.sleep(waiting[1])
        return self._outcome()

    async def pass_through_async(self) -> Watched | Answer:
        while waiting := self._waiting():
            # httpx also runs on trio, and brings anyio for that.
            sleep = (sys.modules.get("anyio") or sys.modules["asyncio"]).sleep
            with self._withdrawn_if_interrupted(waiting[0]):
                await sleep(waiting[1])
        return self._outcome()

    def _waiting(self) -> tuple[Approach, float] | None:
        approach = self._approach
        if isinstance(approach, Approach) and isinstance(approach.verdict, Wait):
            with contained("waiting"):
                self._pipeline.reconsider(approach)
                return (approach, approach.verdict.seconds) if isinstance(approach.verdict, Wait) else None
        return None

    @contextmanager
    def _withdrawn_if_interrupted(self, approach: Approach) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._pipeline.withdraw(approach)
            raise

    def _outcome(self) -> Watched | Answer:
        approach = self._approach
        if not isinstance(approach, Approach):
            return approach if isinstance(approach, Answer) else Watched(self._pipeline, approach)
        verdict, exchange, held = approach.verdict, approach.exchange, approach.held
        if isinstance(verdict, Answer):
            return verdict
        if not isinstance(verdict, Send):
            # A fault of ours. Unless a tool may need approval, the call goes on as it is, unrecorded.
            self._pipeline.withdraw(approach)
            if self._pipeline.control.approvals.rules:
                return UNCHECKED
            return held.answer if held else Watched(self._pipeline, exchange)
        url = urlsplit(self._url)._replace(path=quote(verdict.path, safe="/:@")).geturl() if verdict.path else self._url
        edit = (url, verdict.body) if verdict.body else None
        return Watched(self._pipeline, exchange, edit, holds=approach.holds_reply)

"""Calls from when they go out until they are recorded. The pipeline holds the lock."""

import time
from collections.abc import Callable

from glassloop.core.calls import Attempt, Failure
from glassloop.core.faults import contained
from glassloop.core.records import Sink
from glassloop.core.settings import Settings
from glassloop.pipeline.call_record import call_record, pending_record
from glassloop.pipeline.exchange import Exchange, Result
from glassloop.pipeline.request import HttpRequest
from glassloop.pipeline.retries import Held, HeldCalls
from glassloop.policies.governor import Governor
from glassloop.runs.context import Context
from glassloop.runs.linking import newest_turn_keys, reply_keys
from glassloop.runs.scopes import Scope
from glassloop.runs.state import Run
from glassloop.runs.tracker import Tracker

_SLOW_CALL_NANOSECONDS = 2_000_000_000


class InFlight:
    def __init__(
        self,
        tracker: Tracker,
        governor: Governor,
        sink: Sink,
        settings: Callable[[], Settings],
        *,
        whole_messages: bool,
    ) -> None:
        self._tracker = tracker
        self._governor = governor
        self._sink = sink
        self._settings = settings
        self._whole_messages = whole_messages
        self._open: dict[Exchange, None] = {}
        self._held = HeldCalls()

    def add(self, exchange: Exchange) -> None:
        self._open[exchange] = None

    def exchanges(self) -> list[Exchange]:
        return list(self._open)

    def take_retried(self, context: Context, http: HttpRequest) -> Held | None:
        return self._held.take_retried(context, http, self._tracker.caller.get())

    def report_slow_calls(self) -> None:
        for call in [exchange.call for exchange in self._open]:
            if not call.reported_pending and time.time_ns() - call.start > _SLOW_CALL_NANOSECONDS:
                call.reported_pending = self._sink(pending_record(call))

    def end_stream_left_open(self, context: Context, now: int) -> None:
        """An agent may stop reading once it has the reply, and never close the stream."""
        caller = self._tracker.caller.get() if self._open else None
        exchange = next((item for item in self._open if item.call.placement.step is caller), None) if caller else None
        reply = exchange.result().reply if exchange and exchange.is_stream else None
        if exchange and reply and reply_keys(reply) & newest_turn_keys(context.history):
            exchange.end = min(exchange.end or now, now)
            self.settle(exchange)

    def end_finished_streams(self, scope: Scope) -> None:
        for exchange in list(self._open):
            placement = exchange.call.placement
            is_ours = placement.run is scope.boundary.run or placement.step is self._tracker.caller.get()
            if is_ours and exchange.is_stream and exchange.end is None and exchange.result().outcome == "ok":
                exchange.end = time.time_ns()
                self.settle(exchange)

    def settle(self, exchange: Exchange) -> None:
        if exchange not in self._open:
            return
        del self._open[exchange]
        result = Result("error", failure=Failure("unparsable_reply"), unparsed=True)
        with contained("reading a reply"):
            result = exchange.result()
        exchange.body.clear()
        status = exchange.response.status if exchange.response else None
        error_type = result.failure.type if result.failure else ""
        exchange.call.attempts.append(Attempt(exchange.start, exchange.end or 0, status, error_type))
        if not self._held.hold(exchange, result):
            self._finish(exchange, result)

    def give_up_on_retries(self, now: float) -> None:
        for held in self._held.take_expired(now):
            self._finish(held.exchange, held.result)

    def give_up_on_retries_of(self, run: Run) -> None:
        for held in self._held.take_for(run):
            self._finish(held.exchange, held.result)

    def _finish(self, exchange: Exchange, result: Result) -> None:
        call, bill = exchange.call, None
        run, last = call.placement.run, call.attempts[-1]
        with contained("recording a call"):
            record = call_record(exchange, result, self._settings().prices, with_whole_messages=self._whole_messages)
            bill = record.bill
            self._sink(record)
        if bill and self._settings().budgets.all():
            with contained("charging a budget"):
                self._governor.charge(run, bill, last.end)
        self._tracker.finish(
            call.placement, call.context, result.reply, bill, result.outcome, last.error_type, last.end
        )

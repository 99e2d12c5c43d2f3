"""The queue between the agent and the network. The agent only appends to it, and threads do everything else."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glassloop._model.records import CallRecord, Deferred, LossRecord, Record, content_size, records_of
from glassloop._otel.destination import SIGNALS, Destination, Signal
from glassloop._otel.exit_summary import ExitSummaryWriter
from glassloop._otel.pacing import Turns, turns_cost_time
from glassloop._otel.run_results import RunResultsWriter
from glassloop._otel.sampling import ContentSampler
from glassloop._settings.loading import ContentMode
from glassloop._settings.retention import SamplingSettings
from glassloop._settings.sections import Settings
from glassloop._util import threads
from glassloop._util.faults import count_loss, suppress_internal_errors, take_losses, warn_once
from glassloop._util.ids import new_id
from glassloop._util.threads import Empty, SimpleQueue

if TYPE_CHECKING:
    from glassloop._otel.metrics import Meter
    from glassloop._otel.spool_retrier import SpoolRetrier

_INTERVAL_SECONDS = 1.0
_HEAD_START_SECONDS = 0.1
_METRICS_SECONDS = 5.0
_QUEUE_BYTES = 64_000_000
# With more than this in the queue, export starts at once.
_BACKLOG_BYTES = 4_000_000
# With more than this, it takes turns only where they cost no time.
_BEHIND_BYTES = 16_000_000
_RECORD_BYTES = 1000
_METRICS_BYTES = 50_000
_LIMIT_VARIABLE = "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
# Losses are reported at this pace, or a refused report would cause the next one at once.
_LOSS_REPORT_SECONDS = 30.0


class Exporter:
    def __init__(
        self,
        destination: Destination,
        home: Path,
        settings: Settings,
        resource: Mapping[str, Any],
        content: ContentMode,
        on_tick: Callable[[], None],
        subscribers: Iterable[tuple[Signal, Any, bool]] = (),
        turns: Turns | None = None,
    ) -> None:
        """`subscribers` may grow later. Each is a signal, the user's processor, and whether it gets content."""
        self._destination = destination
        self._home = home
        self._spool_bytes = settings.export.spool_megabytes * 1e6
        self._sampled: list[Record] = []
        self._sampler = ContentSampler(settings.sampling, self._keep)
        self._resource = resource
        self._content = content
        self._on_tick = on_tick
        self._subscribers = subscribers
        self._turns = turns or Turns()
        self._queue: deque[tuple[Record | Deferred, int]] = deque()
        # Each has one writer, so the difference needs no lock.
        self._bytes_queued = self._bytes_taken = 0
        # An event that is put here is set after the export.
        self._wake: SimpleQueue[threads.Event | None] = SimpleQueue()
        self._awaited: threads.Event | None = None
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._summary = ExitSummaryWriter.if_wanted()
        self._results = RunResultsWriter.if_wanted()
        # Each is shown every record as it is made, with `fork_lock` held.
        self.observers: list[Callable[[Record], None]] = []
        self._retriers: dict[Signal, SpoolRetrier] = {}
        self._meter: Meter | None = None
        self._report_losses_at = 0.0
        self._report_metrics_at = time.monotonic() + _METRICS_SECONDS
        self.started = self._has_sdk = False
        # Held for late imports and for encoding, so that a fork does not cut them off.
        self.fork_lock = threads.RLock()

    def submit(self, record: Record | Deferred) -> bool:
        """Callers take turns, because they hold the engine's lock."""
        size = _RECORD_BYTES + record.size if type(record) is Deferred else _RECORD_BYTES
        waiting = self._waiting_bytes
        if waiting + size > _QUEUE_BYTES:
            count_loss("queue_full", "records come faster than they can be exported, so some are being dropped")
            return False
        self._queue.append((record, size))
        self._bytes_queued += size
        if waiting <= _BACKLOG_BYTES < waiting + size:
            self._wake.put(None)
        return True

    @property
    def _waiting_bytes(self) -> int:
        return self._bytes_queued - self._bytes_taken

    def catch_up(self, most_bytes: int, timeout: float) -> None:
        """Waits for an export if more than this is queued, unless the last one that was waited for is still going."""
        if self._waiting_bytes > most_bytes and (self._awaited is None or self._awaited.is_set()):
            self._awaited = threads.Event()
            self._wake.put(self._awaited)
            self._awaited.wait(timeout)

    def _keep(self, record: Record) -> bool:
        self._sampled.append(record)
        return True

    def apply(self, sampling: SamplingSettings) -> None:
        with self.fork_lock:
            self._sampler.apply(sampling)

    def start(self) -> None:
        """Starts all threads now, because Python 3.12 refuses new ones once it is shutting down.

        One exports, one for each signal sends, and one runs the user's processors. Without them, a flush spools.
        """
        if not self.started:
            self.started = True
            # Python can give the agent half a module if our thread is importing it then. Many tools import requests
            # late, and openai 2 uses httpx2, which the price table imports, as soon as it is in `sys.modules`.
            import httpx2  # noqa: F401
            import requests  # noqa: F401

            for work in (self._run, *[self._take_job] * (len(SIGNALS) + 1)):
                threads.start("glassloop-export", work)

    @property
    def is_encoding_here(self) -> bool:
        return bool(self.fork_lock._is_owned())  # type: ignore[attr-defined]

    def _take_job(self) -> None:
        job = self._jobs.get()
        from opentelemetry import context

        # This keeps the application's own HTTP and gRPC instrumentation off our exports.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        job()

    def flush(self, timeout: float, *, exiting: bool = False) -> bool:
        """Returns True if everything was delivered. What was not is in the spool."""
        # A process that has made no call may still have a spool to send.
        self.start()
        self._export(is_flush=True)
        deadline = time.monotonic() + timeout
        for retrier in self._retriers.values():
            retrier.retry_now()
        delivered = [self._processors.flush(deadline)]
        delivered += [retrier.flush(deadline, exiting=exiting) for retrier in self._retriers.values()]
        if exiting and self._summary:
            self._summary.add(_losses())
        return all(delivered)

    def _run(self) -> None:
        while True:
            awaited = None
            with suppress(Empty):
                if (awaited := self._wake.get(timeout=_INTERVAL_SECONDS)) is None:
                    # The agent is in the middle of the large request that woke us, and should send it undisturbed.
                    threads.sleep(_HEAD_START_SECONDS)
            with suppress_internal_errors("exporting"):
                self._export()
            if awaited:
                awaited.set()

    def make_records(self, pace: Any = iter) -> None:
        """Makes the queued records, and shows them to the observers. They are encoded and sent at the next export."""
        with self.fork_lock:
            # One at a time, so that Ctrl-C or a signal in the middle of a flush leaves the rest in the queue.
            for item, size in pace(self._queue.popleft() for _ in range(len(self._queue)) if self._queue):
                self._bytes_taken += size
                with suppress_internal_errors("making a record"):
                    for record in records_of(item):
                        self._sampler.take(record)
                        for observe in self.observers:
                            observe(record)

    def _export(self, *, is_flush: bool = False) -> None:
        with suppress_internal_errors("closing idle runs"):
            self._on_tick()
        with self.fork_lock:
            if not self._has_sdk:
                self._load_sdk()
            # Under the lock, or the export thread could use this turn up before the last records are in.
            if is_flush:
                self._report_losses_at = self._report_metrics_at = 0.0
            is_behind = self._waiting_bytes > _BEHIND_BYTES
            pace: Any = iter if is_flush or (is_behind and turns_cost_time()) else self._turns.paced
            self.make_records(pace)
            records, self._sampled = self._sampled, []
            if time.monotonic() >= self._report_losses_at and (losses := _losses()):
                self._report_losses_at = time.monotonic() + _LOSS_REPORT_SECONDS
                records += losses
            for batch in self._encoder.batches(pace(records), self._traces_url(records)):
                if batch.signal in self._retriers:
                    self._retriers[batch.signal].enqueue(batch)
            if self._meter:
                with suppress_internal_errors("collecting metrics"):
                    self._measure(self._meter, pace(records))
            self._processors.submit(records, sum(map(content_size, records)) + _RECORD_BYTES * len(records))
            if records and self._summary:
                self._summary.add(records)
            if records and self._results:
                self._results.add(records)

    def _traces_url(self, records: list[Record]) -> str:
        """Looked up only for a call that has a foreign span, because it may take reading a file."""
        has_foreign_span = any(type(record) is CallRecord and record.foreign_span for record in records)
        target = self._destination.target("traces", self._home) if has_foreign_span else None
        return target.url if target else ""

    def _measure(self, meter: "Meter", records: Iterable[Record]) -> None:
        from glassloop._otel.otlp import Batch

        guard = suppress_internal_errors("measuring a record")
        for record in records:
            with guard:
                meter.observe(record)
        if time.monotonic() >= self._report_metrics_at and (data := meter.collect()):
            self._report_metrics_at = time.monotonic() + _METRICS_SECONDS
            self._retriers["metrics"].enqueue(Batch("metrics", data, _METRICS_BYTES))

    def _load_sdk(self) -> None:
        """The SDK takes a third of a second to import, which must not delay the agent's first response."""
        _import_tracing()
        from glassloop._otel.metrics import Meter
        from glassloop._otel.otlp import Encoder
        from glassloop._otel.processors import UserProcessors
        from glassloop._otel.spool_retrier import SpoolRetrier

        self._encoder = Encoder(self._resource, self._content, self._turns)
        self._processors = UserProcessors(self._subscribers, self._resource, self._content, self._turns)
        for signal in self._destination.signals(self._home):
            self._retriers[signal] = SpoolRetrier(
                signal, self._destination, self._home, self._spool_bytes, self.fork_lock
            )
        if "metrics" in self._retriers:
            self._meter = Meter(self._resource, self._destination.kind, [])
        for job in (self._processors.run, *(retrier.run for retrier in self._retriers.values())):
            self._jobs.put(job)
        self._has_sdk = True


def _import_tracing() -> None:
    """The SDK raises at import if this limit is no number, though we do not use it."""
    limit = os.environ.get(_LIMIT_VARIABLE, "")
    if limit.strip() and not limit.strip().isdecimal():
        warn_once(_LIMIT_VARIABLE, f"{_LIMIT_VARIABLE} must be a whole number, and is ignored")
        del os.environ[_LIMIT_VARIABLE]
        try:
            import opentelemetry.sdk.trace  # noqa: F401
        finally:
            os.environ[_LIMIT_VARIABLE] = limit


def _losses() -> list[Record]:
    return [LossRecord(new_id(), time.time_ns(), reason, count) for reason, count in take_losses().items()]

"""Feeds the user's own processors and metric readers, on a thread where a slow or failing one harms nothing."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from glassloop._model.records import Record
from glassloop._otel import logs_sdk
from glassloop._otel.content_filter import ContentFilter
from glassloop._otel.destination import Signal, chosen_exporters
from glassloop._otel.emitter import Emitter
from glassloop._otel.metrics import Meter
from glassloop._otel.pacing import Turns
from glassloop._settings.loading import ContentMode
from glassloop._util import threads
from glassloop._util.faults import warn_once
from glassloop._util.threads import SimpleQueue

_QUEUE_BYTES = 64_000_000
_CONSOLES: dict[Signal, Callable[[], Any]] = {
    "traces": lambda: SimpleSpanProcessor(ConsoleSpanExporter()),
    "logs": lambda: logs_sdk.export.SimpleLogRecordProcessor(logs_sdk.export.ConsoleLogRecordExporter()),
    # With no interval it starts no thread, and prints when it is flushed.
    "metrics": lambda: PeriodicExportingMetricReader(ConsoleMetricExporter(), math.inf, 30_000),
}


@dataclass
class _Output:
    processor: Any
    take: Callable[[Record], object]
    wants_content: bool


class UserProcessors:
    def __init__(
        self,
        subscribers: Iterable[tuple[Signal, Any, bool]],
        resource: Mapping[str, Any],
        content: ContentMode,
        turns: Turns,
    ) -> None:
        self._turns = turns
        self._subscribers = subscribers
        self._resource = resource
        self._content = content
        self._consoles = [(s, make(), False) for s, make in _CONSOLES.items() if "console" in chosen_exporters(s)]
        self._outputs: dict[tuple[Signal, int], _Output] = {}
        self._filter = ContentFilter()
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        # Each has one writer, so the difference needs no lock.
        self._bytes_queued = self._bytes_taken = 0

    def submit(self, records: list[Record], size: int) -> None:
        for signal, processor, wants_content in (*self._consoles, *self._subscribers):
            if (signal, id(processor)) not in self._outputs:
                _guarded(processor, partial(self._add, signal, processor, wants_content))
        if self._bytes_queued - self._bytes_taken > _QUEUE_BYTES:
            warn_once("slow processor", "a processor given to instrument() is too slow, so they all miss some records")
        elif records and self._outputs:
            self._bytes_queued += size
            self._jobs.put(partial(self._feed, [*self._outputs.values()], records, size))

    def _add(self, signal: Signal, processor: Any, wants_content: bool) -> None:
        """Each has a provider of its own, so that it cannot change what another gets."""
        if signal == "metrics":
            take: Callable[[Record], object] = Meter(self._resource, None, [processor]).observe
        else:
            pair = (processor, None) if signal == "traces" else (None, processor)
            take = Emitter(self._resource, self._content, *pair).emit
        self._outputs[signal, id(processor)] = _Output(processor, take, wants_content)

    def _feed(self, outputs: list[_Output], records: list[Record], size: int) -> None:
        for record in self._turns.paced(records):
            filtered = self._filter.without_content(record)
            for output in outputs:
                if given := record if output.wants_content else filtered:
                    _guarded(output.processor, partial(output.take, given))
        self._bytes_taken += size

    def flush(self, deadline: float) -> bool:
        """Returns False if they have not finished by the deadline."""
        if not self._outputs:
            return True
        done = threads.Event()
        # A copy, because the export thread may add an output meanwhile.
        for output in [*self._outputs.values()]:
            self._jobs.put(partial(_guarded, output.processor, partial(_flush, output.processor, deadline)))
        self._jobs.put(done.set)
        if not done.wait(max(0.0, deadline - time.monotonic())):
            warn_once("unflushed processor", "a processor given to instrument() did not finish flushing in time")
        return done.is_set()

    def run(self) -> None:
        while True:
            self._jobs.get()()


def _flush(processor: Any, deadline: float) -> None:
    processor.force_flush(max(1, int((deadline - time.monotonic()) * 1000)))


def _guarded(processor: Any, call: Callable[[], object]) -> None:
    try:
        call()
    except Exception as error:
        name = type(processor).__name__
        warn_once(f"processor {name}", f"{name} raised {type(error).__name__}, so it may miss some records")

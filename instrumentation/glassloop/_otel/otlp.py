"""Groups the SDK's spans and log records into batches, each of which fits in one OTLP request."""

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from glassloop._model.records import CallRecord, Record
from glassloop._otel import logs_sdk
from glassloop._otel.destination import Signal
from glassloop._otel.emitter import Emitter
from glassloop._otel.pacing import PacedList, Turns
from glassloop._settings.loading import ContentMode
from glassloop._util.faults import suppress_internal_errors

# Sizes count characters, which take up to four bytes each, and gRPC's default limit is 4 MB.
_BATCH_SIZE = 900_000
# Added for each record. It also keeps batches short enough that protobuf holds the GIL for under 10 ms.
_RECORD_SIZE = 1000
_COMMON = "opentelemetry.exporter.otlp.proto.common"
_ENCODERS = {
    "traces": import_module(f"{_COMMON}.trace_encoder").encode_spans,
    "logs": import_module(f"{_COMMON}.{logs_sdk.PREFIX}log_encoder").encode_logs,
    "metrics": import_module(f"{_COMMON}.metrics_encoder").encode_metrics,
}


class Batch(NamedTuple):
    signal: Signal
    # What the signal's exporter takes: spans, log records or `MetricsData`.
    data: Any
    size: int
    # How many model calls it describes, for the report of its loss.
    calls: int = 0

    def serialize(self) -> bytes:
        return bytes(_ENCODERS[self.signal](self.data).SerializeToString())


class _Collector(SpanProcessor):
    """The processor of our own spans and log records. It keeps them until they are put in a batch."""

    def __init__(self) -> None:
        self.items: list[tuple[Signal, Any]] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.items.append(("traces", span))

    def on_emit(self, log: Any) -> None:
        # The encoder reads a plain dict faster than the SDK's own mapping.
        log.log_record.attributes = log.log_record.attributes.copy()
        self.items.append(
            ("logs", logs_sdk.sdk.ReadableLogRecord(log.log_record, log.resource, log.instrumentation_scope))
        )

    def enabled(self, **event: Any) -> bool:
        return True


class Encoder:
    def __init__(self, resource: Mapping[str, Any], content: ContentMode, turns: Turns | None = None) -> None:
        self._turns = turns or Turns()
        self._collector = _Collector()
        self._emitter = Emitter(resource, content, self._collector, self._collector)

    def batches(self, records: Iterable[Record], traces_url: str = "") -> Iterator[Batch]:
        """A record that is too large for any batch travels alone, so that its refusal costs no other."""
        items: dict[Signal, list[Any]] = {"traces": PacedList(self._turns), "logs": PacedList(self._turns)}
        calls = dict.fromkeys(items, 0)
        sizes, guard = dict.fromkeys(items, 0), suppress_internal_errors("encoding a record")
        for record in records:
            size = _RECORD_SIZE
            with guard:
                size += self._emitter.emit(record, traces_url)
            while self._collector.items:
                signal, item = self._collector.items.pop()
                if items[signal] and sizes[signal] + size > _BATCH_SIZE:
                    yield Batch(signal, items[signal], sizes[signal], calls[signal])
                    items[signal], sizes[signal], calls[signal] = PacedList(self._turns), 0, 0
                items[signal].append(item)
                sizes[signal] += size
                calls[signal] += signal == "traces" and type(record) is CallRecord
        yield from (Batch(signal, data, sizes[signal], calls[signal]) for signal, data in items.items() if data)

    def encode(self, records: Iterable[Record]) -> Iterator[tuple[Signal, bytes]]:
        return ((batch.signal, batch.serialize()) for batch in self.batches(records))

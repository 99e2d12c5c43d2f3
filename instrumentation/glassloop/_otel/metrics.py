"""Measures records through private MeterProviders, one for each reader so that each sees every peak."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.metrics import Observation
from opentelemetry.sdk import metrics as sdk
from opentelemetry.sdk.metrics._internal.measurement import Measurement
from opentelemetry.sdk.metrics.export import MetricReader, MetricsData
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource

from glassloop._model import names
from glassloop._model.records import MessageRecord, Record, SpanRecord
from glassloop._otel.measurements import AGENT_METRIC, Instrument, Labels, measure
from glassloop._otel.metric_labels import LabelLimiter
from glassloop._otel.metric_readers import readers_for
from glassloop._util.faults import count_loss
from glassloop._util.version import VERSION

# Running totals that have not changed are repeated this often. With longer gaps, a rate() over a minute is far off.
_IDLE_SECONDS = 10
_OUR_READERS: WeakSet[MetricReader] = WeakSet()


class Meter:
    def __init__(
        self, resource: Mapping[str, Any], destination_kind: str | None, readers: Sequence[MetricReader]
    ) -> None:
        # Running totals are right only if no other process writes to their series.
        process = Resource({"service.instance.id": str(uuid4()), **resource})
        # Demo history and experiments' trials must not move the dashboards' totals, or set off an alert.
        is_own = not resource.get(names.ORIGIN)
        self._readers = readers_for(destination_kind, resource) if destination_kind and is_own else []
        self._labels = LabelLimiter()
        self._collect_at = 0.0
        self._providers: list[_Provider] = []
        for reader in (*self._readers, *readers):
            if reader in _OUR_READERS:
                # A forked child takes its parent's readers over, and counts from zero.
                sdk.MeterProvider._all_metric_readers.discard(reader)
            if reader in sdk.MeterProvider._all_metric_readers:
                count_loss("reader_in_use", "a metric reader belongs to another MeterProvider, so it gets nothing")
            else:
                _OUR_READERS.add(reader)
                self._providers.append(_Provider(reader, process))

    def observe(self, record: Record) -> None:
        if type(record) is MessageRecord:
            return
        context = Context(span=record if isinstance(record, SpanRecord) else None)
        for instrument, value, labels in measure(record):
            if value or instrument.kind == "histogram":
                self._collect_at = 0.0
                for provider in self._providers:
                    provider.record(instrument, float(value), self._labels.limit(labels), context)

    def collect(self) -> MetricsData | None:
        """Returns what to send to the destination. The user's readers collect for themselves."""
        if time.monotonic() < self._collect_at:
            return None
        self._collect_at = time.monotonic() + _IDLE_SECONDS
        batches = [batch for reader in self._readers if (batch := reader.take_batch())]
        return MetricsData(batches) if batches else None


class _Provider(sdk.MeterProvider):
    def __init__(self, reader: MetricReader, resource: Resource) -> None:
        is_off = os.environ.get("OTEL_METRICS_EXEMPLAR_FILTER", "").strip().lower() == "always_off"
        exemplars = sdk.AlwaysOffExemplarFilter() if is_off else sdk.AlwaysOnExemplarFilter()
        view = View(instrument_name="*", exemplar_reservoir_factory=lambda _: lambda *_, **__: _LargestExemplar())
        super().__init__([reader], resource, exemplars, shutdown_on_exit=False, views=[view])
        # OTEL_SDK_DISABLED counts only at start-up, as it does for spans and events.
        self._disabled = False
        self._instruments: dict[str, Any] = {}

    def record(self, instrument: Instrument, value: float, labels: dict[str, str], context: Context) -> None:
        if (target := self._instruments.get(instrument.name)) is None:
            target = self._instruments[instrument.name] = self._create(instrument)
        if instrument.kind == "peak":
            series = tuple(labels.items())
            target[series] = max(value, target.get(series, value))
        elif instrument.kind != "histogram":
            target.add(value, labels, context)
        elif value < 0 and instrument is AGENT_METRIC and isinstance(target, sdk.Histogram):
            # A value given to metric() may be negative, which Histogram.record() refuses.
            self._measurement_consumer.consume_measurement(Measurement(value, 0, target, context, labels))
        else:
            target.record(max(value, 0.0), labels, context)

    def _create(self, instrument: Instrument) -> Any:
        meter, (name, unit, kind, bounds) = self.get_meter(names.SCOPE, VERSION), instrument
        if kind == "histogram":
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)
        if kind == "peak":
            peaks: dict[Labels, float] = {}
            meter.create_observable_gauge(name, [lambda _: _take_peaks(peaks)], unit)
            return peaks
        return meter.create_counter(name, unit) if kind == "counter" else meter.create_up_down_counter(name, unit)

    def _handle_fork(self) -> None:
        """Keeps a forked child from repeating its parent's totals. The SDK would start threads here."""
        reader: Any = self._metric_readers[0]
        reader._set_collect_callback(lambda *_, **__: None)


def _take_peaks(peaks: dict[Labels, float]) -> Iterator[Observation]:
    while peaks:
        labels, value = peaks.popitem()
        yield Observation(value, dict(labels))


class _LargestExemplar(sdk.ExemplarReservoir):
    """Keeps the span most worth opening. The SDK's reservoirs draw from `random`, which agents seed."""

    _kept: sdk.Exemplar | None = None

    def offer(self, value: float, time_unix_nano: int, attributes: Any, context: Any) -> None:
        if (span := context.get("span")) and (self._kept is None or value > self._kept.value):
            self._kept = sdk.Exemplar(None, value, span.end, int(span.span_id, 16), int(span.run.trace_id, 16))

    def collect(self, point_attributes: Any) -> list[sdk.Exemplar]:
        kept, self._kept = self._kept, None
        return [kept] if kept else []

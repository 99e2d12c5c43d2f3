"""Encode records as OTLP protobuf.

We fill in the messages ourselves. The SDK's spans cannot be given the ids that inferred spans
need, and its exporters cannot send bytes that come back from the spool.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from glassloop.core import jsonio, names
from glassloop.core.faults import contained
from glassloop.core.records import (
    CallRecord,
    EvaluationRecord,
    EventRecord,
    HttpRecord,
    LossRecord,
    MessageRecord,
    PendingCall,
    PendingWork,
    Record,
    SpanRecord,
    ToolRecord,
)
from glassloop.core.settings import ContentMode
from glassloop.core.version import VERSION
from glassloop.export.attributes import as_twin, describe_event, describe_span
from glassloop.export.destination import Signal, is_same_host

# Well under gRPC's default limit of 4 MB.
_BATCH_BYTES = 2_000_000
_SAMPLED = 1
_SCALARS = frozenset((str, int, float, bool))
_MOST_REMEMBERED = 4096
_LONGEST_REMEMBERED = 64
_encoded: dict[type, dict[tuple[str, Any, type], bytes]] = {Span: {}, LogRecord: {}}


def set_attributes(target: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        if value is not None and value != "":
            _set_value(target.add(key=key).value, value)


def _merge_attributes(target: Span | LogRecord, attributes: Mapping[str, Any]) -> None:
    """Most come again and again, and protobuf reads encoded ones several times as fast as it builds them."""
    shape = type(target)
    known, encoded = _encoded[shape], []
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    for key, value in attributes.items():
        if value is None or value == "":
            continue
        kind = type(value)
        if kind in _SCALARS and (kind is not str or len(value) <= _LONGEST_REMEMBERED):
            if (field := known.get((key, value, kind))) is None:
                field = known[key, value, kind] = _encode_attribute(shape, key, value)
        else:
            field = _encode_attribute(shape, key, value)
        encoded.append(field)
    target.MergeFromString(b"".join(encoded))


def _encode_attribute(shape: type[Span | LogRecord], key: str, value: Any) -> bytes:
    holder = shape()
    _set_value(holder.attributes.add(key=key).value, value)
    return holder.SerializeToString()


def _set_value(target: AnyValue, value: Any) -> None:
    kind = type(value)
    if kind is str:
        target.string_value = _valid(value)
    elif kind is bool:
        target.bool_value = value
    elif kind is int and -(2**63) <= value < 2**63:
        target.int_value = value
    elif kind is float:
        target.double_value = value
    elif kind in (list, tuple):
        target.array_value.SetInParent()
        for item in value:
            _set_value(target.array_value.values.add(), item)
    elif kind is dict:
        target.kvlist_value.SetInParent()
        for key, item in value.items():
            _set_value(target.kvlist_value.values.add(key=_valid(key)).value, item)
    elif value is not None:
        target.string_value = _valid(str(value))


def _valid(text: str) -> str:
    """Protobuf refuses a lone surrogate."""
    return text if text.isascii() else text.encode(errors="replace").decode()


class Encoder:
    def __init__(self, resource: Mapping[str, Any], content: ContentMode, traces_url: str = "") -> None:
        self._traces_url = traces_url
        self._resource = resource
        self._messages_on_spans = content in ("SPAN_ONLY", "SPAN_AND_EVENT")
        self._messages_as_events = content in ("EVENT_ONLY", "SPAN_AND_EVENT")

    def encode(self, records: list[Record]) -> Iterator[tuple[Signal, bytes]]:
        spans = [record for record in records if isinstance(record, SpanRecord)]
        events = [record for record in records if self._is_event(record)]
        for batch in _batches(spans, self._span):
            yield "traces", self._trace_request(batch)
        for batch in _batches(events, self._event):
            yield "logs", self._log_request(batch)

    def _is_event(self, record: Record) -> bool:
        if isinstance(record, CallRecord):
            return self._messages_as_events
        return isinstance(record, EventRecord)

    def _trace_request(self, batch: list[tuple[Any, Span]]) -> bytes:
        request = ExportTraceServiceRequest()
        resource_spans = request.resource_spans.add()
        set_attributes(resource_spans.resource.attributes, self._resource)
        by_scope: dict[str, list[Span]] = {}
        for record, span in batch:
            by_scope.setdefault(record.scope if isinstance(record, HttpRecord) else names.SCOPE, []).append(span)
        for scope, spans in by_scope.items():
            version = VERSION if scope == names.SCOPE else ""
            resource_spans.scope_spans.add(scope={"name": scope, "version": version}, spans=spans)
        return request.SerializeToString()

    def _log_request(self, batch: list[tuple[Any, LogRecord]]) -> bytes:
        request = ExportLogsServiceRequest()
        resource_logs = request.resource_logs.add()
        set_attributes(resource_logs.resource.attributes, self._resource)
        events = [event for _, event in batch]
        resource_logs.scope_logs.add(scope={"name": names.SCOPE, "version": VERSION}, log_records=events)
        return request.SerializeToString()

    def _span(self, record: SpanRecord) -> Span:
        name, attributes = describe_span(record)
        twin = record.twin if isinstance(record, CallRecord) else None
        if twin and any(is_same_host(url, self._traces_url) for url in twin.endpoints):
            name, attributes = as_twin(name, attributes)
        span = Span(
            name=_valid(name),
            trace_id=bytes.fromhex(record.run.trace_id),
            span_id=bytes.fromhex(record.span_id),
            parent_span_id=bytes.fromhex(record.parent_span_id),
            flags=_SAMPLED,
            kind=Span.SPAN_KIND_CLIENT if isinstance(record, CallRecord | HttpRecord) else Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=record.start,
            end_time_unix_nano=max(record.start, record.end),
        )
        _merge_attributes(span, attributes)
        if record.error_type:
            span.status.code = Status.STATUS_CODE_ERROR
        if isinstance(record, ToolRecord):
            span.links.add(trace_id=span.trace_id, span_id=bytes.fromhex(record.cause_span_id))
        if twin:
            span.links.add(trace_id=bytes.fromhex(twin.trace_id), span_id=bytes.fromhex(twin.span_id))
        if isinstance(record, CallRecord):
            if len(record.attempts) > 1:
                _add_attempts(span, record)
            if self._messages_on_spans:
                set_attributes(span.attributes, record.whole_messages)
        return span

    def _event(self, record: EventRecord | CallRecord) -> LogRecord:
        if isinstance(record, CallRecord):
            structured = {key: jsonio.loads(value) for key, value in record.whole_messages.items()}
            name, attributes = names.INFERENCE_DETAILS_EVENT, describe_span(record)[1] | structured
            event = LogRecord(time_unix_nano=record.end)
        else:
            name, attributes = describe_event(record)
            event = LogRecord(time_unix_nano=record.time)
        if isinstance(record, CallRecord | PendingCall | PendingWork):
            event.span_id = bytes.fromhex(record.span_id)
        event.event_name = name
        event.severity_number = SEVERITY_NUMBER_INFO
        _merge_attributes(event, attributes)
        if isinstance(record, MessageRecord):
            event.body.string_value = _valid(record.body)
        elif isinstance(record, EvaluationRecord):
            event.trace_id, event.span_id = bytes.fromhex(record.trace_id), bytes.fromhex(record.span_id)
        elif not isinstance(record, LossRecord):
            event.trace_id = bytes.fromhex(record.run.trace_id)
        return event


def _add_attempts(span: Span, call: CallRecord) -> None:
    for number, attempt in enumerate(call.attempts, 1):
        attributes = {
            names.ATTEMPT_NUMBER: number,
            names.ATTEMPT_DURATION: (attempt.end - attempt.start) / 1e9,
            names.HTTP_STATUS: attempt.status,
            names.ERROR_TYPE: attempt.error_type,
        }
        set_attributes(span.events.add(name=names.ATTEMPT_EVENT, time_unix_nano=attempt.start).attributes, attributes)


def _batches(records: Iterable[Any], encode: Callable[[Any], Any]) -> Iterator[list[tuple[Any, Any]]]:
    """Split by size. A record too large for any batch travels alone, and can sink no other."""
    batch: list[tuple[Any, Any]] = []
    size = 0
    for record in records:
        encoded = None
        with contained("encoding a record"):
            encoded = encode(record)
        if encoded is None:
            continue
        record_size = encoded.ByteSize()
        if batch and size + record_size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append((record, encoded))
        size += record_size
    if batch:
        yield batch

"""OTLP request bodies, as protobuf or JSON."""

import base64
import zlib
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from glassloop.core import jsonio

# As in the Collector. It holds before and after decompression.
LARGEST_BODY = 20 * 1024 * 1024

_ID_KEYS = ("traceId", "spanId", "parentSpanId")


class Malformed(Exception):
    pass


class TooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"the body is larger than {LARGEST_BODY >> 20} MiB")


@dataclass(frozen=True)
class Shape:
    request: type[Message]
    response: type[Message]
    rejected_field: str
    # The JSON keys of the three nested lists.
    resources: str
    scopes: str
    records: str


SHAPES = {
    "traces": Shape(
        trace_service_pb2.ExportTraceServiceRequest,
        trace_service_pb2.ExportTraceServiceResponse,
        "rejected_spans",
        *("resourceSpans", "scopeSpans", "spans"),
    ),
    "logs": Shape(
        logs_service_pb2.ExportLogsServiceRequest,
        logs_service_pb2.ExportLogsServiceResponse,
        "rejected_log_records",
        *("resourceLogs", "scopeLogs", "logRecords"),
    ),
    "metrics": Shape(
        metrics_service_pb2.ExportMetricsServiceRequest,
        metrics_service_pb2.ExportMetricsServiceResponse,
        "rejected_data_points",
        *("resourceMetrics", "scopeMetrics", "metrics"),
    ),
}


def decompress(body: bytes) -> bytes:
    """gzip or deflate, stopping at the limit."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        data = stream.decompress(body, LARGEST_BODY + 1)
    except zlib.error as error:
        raise Malformed(f"the body cannot be decompressed: {error}") from None
    if len(data) > LARGEST_BODY:
        raise TooLarge
    if not stream.eof or stream.unused_data:
        raise Malformed("the compressed body is cut short, or has something after its end")
    return data


def from_protobuf(shape: Shape, body: bytes) -> Message:
    try:
        return shape.request.FromString(body)
    except DecodeError:
        raise Malformed("the body is not an OTLP protobuf request") from None


def from_json(shape: Shape, body: bytes) -> tuple[Message, list[str]]:
    """The request, and what was wrong with each record that had to be left out."""
    problems: list[str] = []
    request = shape.request()
    try:
        document = jsonio.loads(body)
        if not isinstance(document, dict):
            raise ValueError("it is not an object")
        records = [
            [scope.pop(shape.records, None) or [] for scope in jsonio.objects(resource.get(shape.scopes))]
            for resource in jsonio.objects(document.get(shape.resources))
        ]
        json_format.ParseDict(document, request, ignore_unknown_fields=True)
        for resource, scope_records in zip(_field(request, shape.resources), records, strict=True):
            for scope, items in zip(_field(resource, shape.scopes), scope_records, strict=True):
                if not isinstance(items, list):
                    raise ValueError(f"{shape.records} is not a list")
                problems += filter(None, (_add_record(_field(scope, shape.records), item) for item in items))
    except (ValueError, TypeError, json_format.ParseError) as error:
        raise Malformed(f"the body is not an OTLP JSON request: {error}") from None
    return request, problems


def _field(message: Message, json_name: str) -> Any:
    return getattr(message, message.DESCRIPTOR.fields_by_camelcase_name[json_name].name)


def _add_record(records: Any, item: Any) -> str:
    record = records.add()
    try:
        # OTLP's JSON has hex ids where protobuf's has base64.
        for holder in jsonio.objects([item, *jsonio.array(jsonio.obj(item).get("links"))]):
            for key in holder.keys() & _ID_KEYS:
                holder[key] = base64.b64encode(bytes.fromhex(holder[key] or "")).decode()
        json_format.ParseDict(item, record, ignore_unknown_fields=True)
    except (ValueError, TypeError, RecursionError, json_format.ParseError) as error:
        del records[-1]
        return str(error)[:200]
    return ""

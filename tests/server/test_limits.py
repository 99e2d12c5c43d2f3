"""Past a limit, the refusal is clear and takes little memory."""

import gzip
import json
import re
import select
import socket
import zlib
from pathlib import Path

import pytest

from glassloop_server.app import listener_at
from glassloop_server.ingest import counting, decoding
from glassloop_server.web.ingest_limiter import MOST_SENDERS
from tests.support.loopback import eventually
from tests.support.processes import Machine, Server, refusal

# What the server may take beyond what it has at its start. A bomb that went off would take gigabytes.
SPARE_KILOBYTES = 300_000


def field(number, body):
    length, encoded = len(body), b""
    while length >= 128:
        length, encoded = length >> 7, encoded + bytes([length & 127 | 128])
    return bytes([number << 3 | 2]) + encoded + bytes([length]) + body


def zeros(gigabytes):
    packer = zlib.compressobj(9, wbits=31)
    block = packer.compress(bytes(10**7)) + packer.flush(zlib.Z_FULL_FLUSH)
    repeated = packer.compress(bytes(10**7)) + packer.flush(zlib.Z_FULL_FLUSH)
    return block + repeated * (100 * gigabytes)


def nested(depth):
    value = b""
    for _ in range(depth):
        value = field(5, field(1, value))
    return field(1, field(2, field(2, field(9, field(2, value)))))


SPAN = field(2, field(1, b"t" * 16) + field(2, b"s" * 8))
BOMBS = {
    "10 GB of zeros": (lambda: zeros(10), "protobuf", 413, "larger than 20 MiB"),
    "empty records": (lambda: gzip.compress(field(1, field(2, b"\x12\x00" * 10**7))), "protobuf", 413, "records"),
    "tiny records": (
        lambda: gzip.compress(field(1, field(2, b"\x12\x02\x30\x01" * 4_000_000))),
        "protobuf",
        413,
        "100,000 records",
    ),
    "tiny attributes": (
        lambda: gzip.compress(field(1, field(2, field(2, b"\x4a\x03\x0a\x01k" * 2_000_000)))),
        "protobuf",
        413,
        "values",
    ),
    "a large resource": (
        lambda: gzip.compress(field(1, field(1, field(1, field(1, b"k" * 10**6))) + field(2, SPAN * 90_000))),
        "protobuf",
        413,
        "once each record has its resource",
    ),
    "nested protobuf": (lambda: gzip.compress(nested(2000)), "protobuf", 400, "not an OTLP"),
    "empty objects": (
        lambda: gzip.compress(b'{"resourceSpans":[' + b"{}," * 6_000_000 + b"{}]}"),
        "json",
        413,
        "objects",
    ),
    "nested JSON": (lambda: gzip.compress(b'{"resourceSpans":' + b"[" * 500_000), "json", 400, "nested too deeply"),
}


def span(rest):
    return field(1, field(2, field(2, field(1, b"t" * 16) + field(2, b"s" * 8) + rest)))


def record(rest):
    return field(1, field(2, field(2, rest)))


def attribute(number, value):
    return field(number, field(1, b"k") + field(2, value))


def in_json(signal, rest):
    keys = {"traces": ("Spans", "spans"), "logs": ("Logs", "logRecords"), "metrics": ("Metrics", "metrics")}[signal]
    return f'{{"resource{keys[0]}":[{{"scope{keys[0]}":[{{"{keys[1]}":[{{{rest}}}]}}]}}]}}'.encode()


def items(item, count):
    return f"[{f'{item},' * count}{item}]"


NAMED, TRUE = field(2, b"e"), field(1, b"\x10\x01")
# Each has few records at the top, and its bulk further down.
DEEP_BOMBS = {
    "events": ("traces", lambda: span(field(11, NAMED) * 4_000_000), "records"),
    "fewer events": ("traces", lambda: span(field(11, NAMED) * 100_000), "records"),
    "events under a padded tag": ("traces", lambda: span((b"\xda\x00\x03" + NAMED) * 3_000_000), "records"),
    "links": ("traces", lambda: span(field(13, NAMED) * 4_000_000), "records"),
    "an event's attributes": ("traces", lambda: span(field(11, field(3, field(1, b"k")) * 4_000_000)), "values"),
    "a list in an attribute": ("traces", lambda: span(attribute(9, field(5, TRUE * 4_000_000))), "values"),
    "a scope's attributes": ("logs", lambda: field(1, field(2, field(1, field(3, b"") * 4_000_000))), "values"),
    "a map in a log's body": ("logs", lambda: record(field(5, field(6, field(1, b"") * 4_000_000))), "values"),
    "unknown fields": ("logs", lambda: record(b"\x7a\x00" * 9_000_000), "fields"),
    "data points": ("metrics", lambda: record(field(5, field(1, b"") * 4_000_000)), "records"),
    "buckets": ("metrics", lambda: record(field(10, field(1, field(8, field(2, b"\x01" * 19_000_000))))), "values"),
    "a resource of many values": (
        "traces",
        lambda: field(1, field(1, field(1, field(1, b"k")) * 500) + field(2, SPAN * 9000)),
        "values once each record has its resource",
    ),
    "a resource of escapes": (
        "traces",
        lambda: field(1, field(1, attribute(1, field(1, b"\x01" * 10**6))) + field(2, SPAN * 90)),
        "MiB once each record has its resource",
    ),
    "JSON events": ("traces", lambda: in_json("traces", f'"events":{items("{}", 900_000)}'), "records"),
    "JSON under protobuf's names": (
        "traces",
        lambda: f'{{"resource_spans":{items("{}", 900_000)}}}'.encode(),
        "records",
    ),
    "JSON attributes": ("logs", lambda: in_json("logs", f'"attributes":{items("{}", 900_000)}'), "values"),
    "JSON strings": ("logs", lambda: in_json("logs", f'"x":{items(json.dumps("ab"), 4_000_000)}'), "values"),
    "JSON buckets": (
        "metrics",
        lambda: in_json("metrics", f'"histogram":{{"dataPoints":[{{"bucketCounts":{items(1, 9_000_000)}}}]}}'),
        "values",
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(Machine(tmp_path_factory.mktemp("limits"))) as server:
        yield server


def usage(server):
    """Its peak memory in kilobytes, and its seconds of CPU, which a busy machine does not stretch."""
    process = Path(f"/proc/{server.process.pid}")
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1]), sum(map(int, ticks)) / 100


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused(server, name):
    make, kind, status, words = BOMBS[name]
    body, (memory, seconds) = make(), usage(server)
    media_type = "application/json" if kind == "json" else "application/x-protobuf"
    response = server.post("traces", body, content_encoding="gzip", content_type=media_type)
    assert (response.status_code, words in refusal(response)) == (status, True), response.text
    assert usage(server)[0] - memory < SPARE_KILOBYTES
    assert usage(server)[1] - seconds < 5


@pytest.mark.slow
@pytest.mark.parametrize("name", DEEP_BOMBS)
def test_all_that_a_body_holds_is_counted(server, name):
    signal, make, words = DEEP_BOMBS[name]
    body, (memory, _) = gzip.compress(make(), 1), usage(server)
    media_type = "application/json" if name.startswith("JSON") else "application/x-protobuf"
    response = server.post(signal, body, content_encoding="gzip", content_type=media_type)
    assert (response.status_code, words in refusal(response)) == (413, True), response.text
    assert usage(server)[0] - memory < SPARE_KILOBYTES


def test_four_million_events_are_refused_before_they_are_parsed():
    with pytest.raises(counting.BodyTooLarge, match="100,000 records"):
        counting.check_protobuf(decoding.SCHEMAS["traces"].request.DESCRIPTOR, DEEP_BOMBS["events"][1]())


def test_a_text_that_looks_like_many_values_counts_as_one():
    text = '{"a":[{},"\\\\"],' * 600_000
    in_protobuf = decoding.from_protobuf(decoding.SCHEMAS["logs"], record(field(5, field(1, text.encode()))))
    body = in_json("logs", f'"body":{{"stringValue":{json.dumps(text)}}}')
    assert decoding.from_json(decoding.SCHEMAS["logs"], body) == (in_protobuf, [])


def test_with_too_many_senders_at_once_one_is_told_to_come_back_and_the_console_still_answers(server):
    address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
    head = b"POST /v1/logs HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n"
    stalled = [socket.create_connection(address) for _ in range(MOST_SENDERS + 1)]
    for connection in stalled:
        connection.sendall(head)
    (refused,), _, _ = select.select(stalled, [], [], 60)
    answer = refused.recv(4096)
    assert (answer.startswith(b"HTTP/1.1 429"), b"retry-after: 1\r\n" in answer) == (True, True)
    assert server.get("runs") == []
    for connection in stalled:
        connection.close()
    eventually(lambda: server.post("logs", b"").status_code == 200)


@pytest.mark.parametrize(("body", "status"), [(b"[" * 100_000, 400), (b" " * 2_000_000, 413)])
def test_the_apis_own_bodies_are_bounded(server, body, status):
    assert (
        server.http.post("/api/erase", content=body, headers={"content-type": "application/json"}).status_code == status
    )


def test_a_response_is_sent_without_waiting_for_an_acknowledgement():
    with (
        listener_at("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)

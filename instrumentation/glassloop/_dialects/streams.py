"""Cut a streamed reply into its events. It is read as a whole, so chunk boundaries cannot matter."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import unquote

from glassloop._dialects.text_runs import join_text_chunks
from glassloop._util import jsonio
from glassloop._util.jsonio import Object

Framing = Literal["sse", "ndjson", "aws", "aws_chunks"]
# A whole reply, or a stream's framing and its events.
Written = Object | tuple[Framing, list[Any]]

_STREAM_TYPES = ("event-stream", "eventstream", "ndjson")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
# An AWS frame is two lengths and a checksum, the headers, the payload, and another checksum.
_AWS_PRELUDE = struct.Struct(">III")
_AWS_EVENT_TYPE = re.compile(rb":(event|exception)-type\x07\x00(.)", re.DOTALL)


@lru_cache(maxsize=32)
def is_stream_type(content_type: str) -> bool:
    return any(name in content_type for name in _STREAM_TYPES)


def split_stream(content_type: str, body: bytes) -> list[bytes] | None:
    """Each event's JSON; the last may be cut short. None if the host sent one plain reply after all."""
    if "eventstream" in content_type:
        return list(_aws_events(body))
    if "ndjson" in content_type:
        return body.splitlines()
    if "json" in content_type:
        return list(_array_items(body)) if body.lstrip().startswith(b"[") else None
    return split_events(join_text_chunks(body))


def split_events(body: bytes) -> list[bytes]:
    """The data of each server-sent event."""
    events = body.split(b"\n\ndata: ")
    if (
        body.startswith(b"data: ")
        and body.endswith(b"\n\n")
        and body.count(b"\n") == 2 * len(events)
        and b"\r" not in body
    ):
        # The usual case: each event is one line of data.
        events[0] = events[0].removeprefix(b"data: ")
        events[-1] = events[-1].rstrip()
        return events
    events = []
    data: list[bytes] = []
    for line in [*body.removeprefix(b"\xef\xbb\xbf").splitlines(), b""]:
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif data and not line:
            events.append(b"\n".join(data).strip())
            data = []
    return events


def _array_items(body: bytes) -> Iterator[bytes]:
    """The whole items of an array that may lack its end."""
    text = body.decode(errors="replace")
    end = text.index("[") + 1
    with suppress(ValueError):
        while between := _BETWEEN_ITEMS.match(text, end):
            _, end = json.JSONDecoder().raw_decode(text, between.end())
            yield text[between.end() : end].encode()


def _aws_events(body: bytes) -> Iterator[bytes]:
    """Gives an event as `{"<type>": payload}`, an exception as `{"error": ...}`, and a model's event unwrapped."""
    start = 0
    while start + _AWS_PRELUDE.size <= len(body):
        length, headers_length, _ = _AWS_PRELUDE.unpack_from(body, start)
        if length < _AWS_PRELUDE.size or start + length > len(body):
            return
        frame = body[start + _AWS_PRELUDE.size : start + length - 4]
        start += length
        named = _AWS_EVENT_TYPE.search(frame, 0, headers_length)
        with suppress(ValueError):
            name = frame[named.end() : named.end() + named[2][0]].decode() if named else ""
            payload = jsonio.obj(jsonio.loads(frame[headers_length:]))
            if named and named[1] == b"exception":
                yield jsonio.dumps({"error": payload | {"type": name}})
            elif name == "chunk":
                yield base64.b64decode(jsonio.string(payload.get("bytes")))
            else:
                yield jsonio.dumps({name: payload})


def decode_events(events: Iterable[bytes]) -> Iterator[Object]:
    """Leaves out what is no JSON object: an end marker, a keep-alive, or an event that was cut short."""
    for event in events:
        try:
            value = jsonio.loads(event) if b"{" in event else None
        except ValueError:
            continue
        if isinstance(value, dict):
            yield value


def encode_reply(written: Written) -> tuple[str, bytes]:
    """Returns the response's content type and body."""
    if isinstance(written, dict):
        return "application/json", jsonio.dumps(written)
    framing, events = written
    if framing == "ndjson":
        return "application/x-ndjson", b"".join(jsonio.dumps(event) + b"\n" for event in events)
    if framing == "sse":
        return "text/event-stream", b"".join(map(_server_sent, events))
    if framing == "aws_chunks":
        events = [{"chunk": {"bytes": base64.b64encode(jsonio.dumps(event)).decode()}} for event in events]
    return "application/vnd.amazon.eventstream", b"".join(
        _aws_frame(*pair) for event in events for pair in event.items()
    )


def _server_sent(event: Object | str) -> bytes:
    name = jsonio.obj(event).get("type") or jsonio.obj(event).get("event_type")
    return f"{f'event: {name}{chr(10)}' if name else ''}data: {jsonio.as_text(event)}\n\n".encode()


def _aws_frame(name: str, payload: Object) -> bytes:
    pairs = ((b":event-type", name.encode()), (b":content-type", b"application/json"), (b":message-type", b"event"))
    headers, body = b"".join(b"%c%b\x07\x00%c%b" % (len(k), k, len(v), v) for k, v in pairs), jsonio.dumps(payload)
    lengths = (_AWS_PRELUDE.size + len(headers) + len(body) + 4, len(headers))
    frame = _AWS_PRELUDE.pack(*lengths, zlib.crc32(struct.pack(">II", *lengths))) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def as_asked_for(url: str, content_type: str, body: bytes) -> tuple[str, bytes]:
    """Gemini streams a JSON array, unless the query asks for server-sent events."""
    if "event-stream" in content_type and ":streamGenerateContent" in unquote(url) and "alt=sse" not in unquote(url):
        return "application/json", b"[%b]" % b",".join(split_events(body))
    return content_type, body


def encode_like(content_type: str, stream: tuple[Framing, list[Any]]) -> bytes:
    """Encode an edited stream in the framing of the response that it replaces."""
    framing, events = stream
    if framing == "sse" and "eventstream" in content_type:
        return encode_reply(("aws_chunks", events))[1]
    return jsonio.dumps(events) if framing == "sse" and "json" in content_type else encode_reply(stream)[1]

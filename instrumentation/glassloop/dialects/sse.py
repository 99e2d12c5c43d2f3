"""Server-sent events, read from a whole body so that chunk boundaries cannot matter."""

from collections.abc import Iterable, Iterator

from glassloop.core import jsonio
from glassloop.core.jsonio import Object


def split_events(body: bytes) -> list[bytes]:
    """The data of each event. The last may be cut short."""
    events: list[bytes] = []
    data: list[bytes] = []
    for line in [*body.removeprefix(b"\xef\xbb\xbf").splitlines(), b""]:
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif data and not line:
            events.append(b"\n".join(data).strip())
            data = []
    return events


def decode_events(events: Iterable[bytes]) -> Iterator[Object]:
    """Leaves out what is no JSON object: an end marker, a keep-alive, or an event that was cut short."""
    for event in events:
        try:
            value = jsonio.loads(event)
        except ValueError:
            continue
        if isinstance(value, dict):
            yield value

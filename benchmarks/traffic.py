"""The trajectories as OTLP batches, and as many copies of them as are wanted, each with ids of its own."""

import os
import re
from collections.abc import Iterator
from functools import cache
from unittest.mock import patch

from xxhash import xxh3_64_digest

from tests.support.shared import calls_of, play_call, trajectories
from tests.support.watch import Watch

Batch = tuple[str, bytes]

NEEDLE = "zqneedle0000"
# Every id is made of these and four random bytes, once or twice.
_MARK = bytes.fromhex("c0dec0de")
_ID = re.compile(_MARK + b".{4}|" + _MARK.hex().encode() + b"[0-9a-f]{8}", re.DOTALL)
_CONVERSATIONS_IN_BATCH = 12


def _play(watch: Watch) -> None:
    for number, trajectory in enumerate(trajectories()):
        for context, reply in calls_of(trajectory):
            play_call("reply", context, reply, tools=trajectory["tools"], **({"seed": NEEDLE} if not number else {}))
        if number % _CONVERSATIONS_IN_BATCH == 0:
            watch.so_far()


def recorded() -> tuple[list[Batch], int]:
    """The batches, and how many spans they hold."""
    watch = Watch()
    _play(watch)
    return watch.at_exit().batches, len({span.id for span in watch.telemetry.spans})


@cache
def template() -> tuple[list[Batch], int]:
    random_bytes = os.urandom
    with patch("os.urandom", lambda size: b"".join(_MARK + random_bytes(4) for _ in range(-(-size // 8)))[:size]):
        return recorded()


def copy(number: int) -> Iterator[Batch]:
    def renamed(found: re.Match[bytes]) -> bytes:
        is_hex = len(found[0]) == 16
        new = xxh3_64_digest(bytes.fromhex(found[0].decode()) if is_hex else found[0], number)
        return new.hex().encode() if is_hex else new

    for signal, body in template()[0]:
        yield signal, _ID.sub(renamed, body).replace(NEEDLE.encode(), f"{NEEDLE[:-4]}{number:04d}".encode())

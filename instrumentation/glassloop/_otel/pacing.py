"""Keeps long work on our threads from stalling the agent's."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from glassloop._util import threads

_Item = TypeVar("_Item")
_TURN_SECONDS = 0.002
# An agent's tests may set the clock back.
_LONGEST_WAIT_SECONDS = 0.01

# When the last turn that was given out ends. It has no lock, so that no thread can keep the others waiting.
_free_at = 0.0


def take_turn() -> float:
    """Waits for the calling thread's turn, and returns the time at which that ends.

    After each system call, an event loop waits for the GIL behind every thread that is at work. So ours work one at a
    time, and give the GIL up between turns.
    """
    global _free_at
    now = time.monotonic()
    wait = min(max(0.0, _free_at - now), _LONGEST_WAIT_SECONDS)
    _free_at = now + wait + _TURN_SECONDS
    threads.sleep(wait)
    return time.monotonic() + _TURN_SECONDS


def turns_cost_time() -> bool:
    """Whether a busy thread that gets the GIL from us keeps it for longer than our own turn lasts."""
    return sys.getswitchinterval() > _TURN_SECONDS


def paced(items: Iterable[_Item]) -> Iterator[_Item]:
    turn_ends = time.monotonic() + _TURN_SECONDS
    for item in items:
        yield item
        if time.monotonic() > turn_ends:
            turn_ends = take_turn()


class PacedList(list[Any]):
    """Paces a loop that is not ours, such as that of the SDK's encoder."""

    def __iter__(self) -> Iterator[Any]:
        return paced(super().__iter__())

"""Keeps long work on our threads from stalling the agent's."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from glassloop._util import threads

_Item = TypeVar("_Item")
_TURN_SECONDS = 0.002
_REST_SECONDS = 0.004
# A sleep that ends this late has had to wait for the GIL.
_LATE_SECONDS = 0.00025
# An agent's tests may set the clock back.
_LONGEST_WAIT_SECONDS = 0.02


def turns_cost_time() -> bool:
    """Whether a busy thread that gets the GIL from us keeps it for longer than our own turn lasts."""
    return sys.getswitchinterval() > _TURN_SECONDS


class Turns:
    """Lets our threads work one at a time, and has them give up the GIL between turns.

    After each system call, an event loop waits for the GIL behind every thread that is at work. A turn is only a
    stretch of time, and no lock, so a thread that hangs or dies keeps no other waiting.
    """

    def __init__(self) -> None:
        self._free_at = 0.0

    def take(self) -> float:
        """Waits for the calling thread's turn, and returns the time at which that ends."""
        now = time.monotonic()
        wait = min(max(0.0, self._free_at - now), _LONGEST_WAIT_SECONDS)
        self._free_at = now + wait + _TURN_SECONDS
        threads.sleep(wait)
        if (woke := time.monotonic()) - now - wait > _LATE_SECONDS and turns_cost_time():
            # The agent is at work. Without a rest, it would wait out a whole turn after each of its system calls.
            self._free_at = max(self._free_at, woke) + _REST_SECONDS
            threads.sleep(_REST_SECONDS)
        return time.monotonic() + _TURN_SECONDS

    def paced(self, items: Iterable[_Item]) -> Iterator[_Item]:
        turn_ends = time.monotonic() + _TURN_SECONDS
        for item in items:
            yield item
            if time.monotonic() > turn_ends:
                turn_ends = self.take()


class PacedList(list[Any]):
    """Paces a loop that is not ours, such as that of the SDK's encoder."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns

    def __iter__(self) -> Iterator[Any]:
        return self._turns.paced(super().__iter__())

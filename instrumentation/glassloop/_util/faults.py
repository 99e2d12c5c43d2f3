"""Count and report glassloop's own faults and losses, so that they are never raised into the agent."""

import logging
import os
from collections import Counter, deque
from collections.abc import Mapping
from types import TracebackType

from msgspec import Struct

log = logging.getLogger("glassloop")

# Appending is atomic, so a loss can be counted from any thread, finalizer or signal handler.
_unreported: deque[tuple[str, int]] = deque()
_warned: set[str] = set()


def count_loss(reason: str, explanation: str, count: int = 1) -> None:
    """Count a loss. Each reason is also logged, once."""
    _unreported.append((reason, count))
    warn_once(reason, explanation)


def add_losses(counts: Mapping[str, int]) -> None:
    """For losses that another process has counted and logged."""
    _unreported.extend(counts.items())


def warn_once(key: str, message: str) -> None:
    if key not in _warned:
        _warned.add(key)
        log.warning("glassloop: %s", message)


def take_losses() -> Counter[str]:
    losses: Counter[str] = Counter()
    while _unreported:
        reason, count = _unreported.popleft()
        losses[reason] += count
    return losses


class suppress_internal_errors(Struct, gc=False):
    """Swallow and count an exception in glassloop. GLASSLOOP_STRICT=1 re-raises it, so that tests see bugs."""

    activity: str

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception) or os.environ.get("GLASSLOOP_STRICT") == "1":
            return False
        # The exception's text could quote a prompt, so it is logged only on request.
        log.debug("fault while %s", self.activity, exc_info=error)
        count_loss("fault", f"{type(error).__name__} while {self.activity}. The agent is not affected.")
        return True

"""A run whose start and end are known, as with an inbound request. It wins over inference."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import unquote

from glassloop.runs.state import Run


@dataclass(eq=False, slots=True)
class Boundary:
    # Gives an inbound header's value by its name in lower case, or "".
    header: Callable[[str], str]
    start: int = field(default_factory=time.time_ns)
    # Made at the first model call, so a request that makes none costs nothing.
    run: Run | None = None
    ended: bool = False

    def look_up(self, source: str) -> str:
        """`source` is "header:NAME" or "baggage:KEY"."""
        kind, _, name = source.partition(":")
        if kind == "header":
            return self.header(name.lower()).strip()
        members = (member.partition(";")[0].partition("=") for member in self.header("baggage").split(","))
        return next((unquote(value.strip()) for key, _, value in members if key.strip() == name), "")


current: ContextVar[Boundary | None] = ContextVar("glassloop_boundary", default=None)


def active_boundary() -> Boundary | None:
    """A task that outlives its request keeps the context, but may go on to work for anyone."""
    boundary = current.get()
    return None if boundary is None or boundary.ended else boundary


def identify(sources: Sequence[str], boundary: Boundary | None, from_provider: str = "") -> str:
    """The first of the sources that has a value."""
    values = (from_provider if s == "provider" else boundary.look_up(s) if boundary else "" for s in sources)
    return next(filter(None, values), "")

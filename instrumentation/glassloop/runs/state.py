"""What a process remembers about its conversations. It holds no message and none of the agent's objects."""

from dataclasses import dataclass, field

from glassloop.core.ids import new_id
from glassloop.core.ledger import Ledger
from glassloop.core.records import RunIdentity, RunStatus
from glassloop.runs.book import Book, today
from glassloop.runs.origins import Origin


@dataclass(eq=False, slots=True)
class Conversation:
    id: str = field(default_factory=new_id)
    _book: Book = field(default_factory=Book)

    def book(self) -> Book:
        if self._book.day != today():
            self._book = Book()
        return self._book


@dataclass(eq=False, slots=True)
class AskedTool:
    name: str
    kind: str
    call_id: str
    key: int
    span_id: str = field(default_factory=new_id)


@dataclass(eq=False, slots=True)
class Step:
    """A model call and the tools that it asked for."""

    run: "Run"
    number: int
    start: int
    call_number: int
    call_span_id: str
    model: str
    span_id: str = field(default_factory=new_id)
    origin: Origin = field(default_factory=Origin)
    replied_at: int = 0
    error_type: str = ""
    tools: list[AskedTool] = field(default_factory=list)
    # The tool that a text agent's reply seems to name.
    action: str = ""
    paused: bool = False
    # The reply's tools only deliver the final answer.
    answers_by_tool: bool = False


@dataclass(eq=False, slots=True)
class Run:
    identity: RunIdentity
    conversation: Conversation
    start: int
    end: int
    input: str
    output: str = ""
    status: RunStatus = "running"
    # How the run ends if no call follows, and when, on the monotonic clock, we stop waiting for one.
    ending: RunStatus = "completed"
    closes_at: float = 0.0
    error_type: str = ""
    activity: str = ""
    models: tuple[str, ...] = ()
    ledger: Ledger = field(default_factory=Ledger)
    steps: int = 0
    calls_in_flight: int = 0
    # Steps whose tools the agent is taken to be running.
    waiting: list[Step] = field(default_factory=list)
    # Tools whose last call failed. The next call of one is a retry.
    failing_tools: set[str] = field(default_factory=set)
    closed_before: bool = False
    # Its end will be announced, so nothing that the traffic shows closes it.
    bounded: bool = False
    # Nothing here was known of its conversation. Then the seam that it continues lets the server look.
    is_first: bool = False
    continues: str = ""
    ends_with: tuple[str, ...] = ()
    sequence: int = 0
    # On the monotonic clock. Zero after a change, so that the next tick reports it.
    report_at: float = 0.0

"""What detectors know of a run so far: hashes and short quotations, and never a whole message."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct

from glassloop._model.prices import PricedUsage
from glassloop._settings.conduct import ConductRule
from glassloop._util.overlap import TextSignature

Severity = Literal["info", "warning", "critical"]


class Finding(Struct, frozen=True):
    kind: str
    # The message is one plain sentence.
    message: str
    severity: Severity = "warning"
    # The ids of the spans that show the problem.
    evidence: tuple[str, ...] = ()
    # The share of each model call that was wasted, from 0 to 1, by the call's number.
    wasted: Mapping[int, float] = {}
    # What the finding is about, such as a tool's name. Findings are grouped by subject.
    subject: str = ""
    # A later finding with the same problem updates the earlier one. The default is the kind and the subject.
    problem: Hashable = None
    # The model call at which the problem began. The default is the newest call.
    call: int | None = None


class CallFacts(Struct, gc=False):
    span_id: str
    # The share of the call's input that repeats other parts of the same input.
    duplicated: float = 0.0
    bill: PricedUsage | None = None
    # Whether a tool that the call asked for gave anything new. It is None until one of them has ended.
    led_somewhere: bool | None = None


class CacheMiss(Struct, frozen=True, gc=False):
    call: int
    span_id: str
    # The share of the call's input that the cache held and did not serve, and the first thing that had changed.
    share: float
    change: str


class ToolUse(Struct, frozen=True, gc=False):
    call: int
    span_id: str
    name: str
    key: int | None
    # Hashes of the result without its time stamps, and of the error without its figures and quotations.
    result: int | None
    error: int | None
    is_empty: bool
    blames_arguments: bool
    # The tool only lets time pass, like `sleep`.
    is_wait: bool
    share: float
    # A hash of a failure's text with its figures, which tells 3 failed tests from 9.
    report: int | None = None
    # The span of the sub-agent that used the tool, or "".
    agent: str = ""


class Instruction(Struct, frozen=True):
    """The instructions in one message, and where the model first saw them."""

    role: str
    text: str
    run_id: str
    call: int
    span_id: str


# The key is the fingerprint of the message that now holds the instructions, which may be a summary.
Instructions = Mapping[int, tuple[Instruction, ...]]


@dataclass(eq=False, slots=True)
class ExpectedContent:
    """Content that the agent stored or retrieved, and that the model is meant to see."""

    kind: str
    key: str
    quotation: str
    probes: tuple[TextSignature, ...]
    span_id: str
    run_id: str
    calls_before: int
    reached: bool = False


class Breach(NamedTuple):
    """A tool call that breaks a rule of conduct."""

    rule: ConductRule
    call: int
    span_id: str
    tool: str
    # A clause that quotes no content.
    cause: str


class Mark(Struct, frozen=True, gc=False):
    """A tool call that edited a file or ran a check, with the file's name or the command."""

    call: int
    span_id: str
    tool: str
    text: str


class FailedChange(Struct, frozen=True, gc=False):
    call: int
    span_id: str
    tool: str
    error: str
    # A person or a rule kept the call from running.
    is_rejected: bool


class Ending(Struct, frozen=True, gc=False):
    """The reply that declares the work finished."""

    call: int
    span_id: str
    tells_of_failure: bool
    # It tells of a failure or asks something, or is in a language in which we would not notice.
    turns_to_user: bool
    could_run_code: bool
    # How many changes had failed in the conversation by then.
    failed_changes: int


@dataclass(eq=False, slots=True)
class Work:
    """What a run has changed, and how far it has checked that."""

    changing_tools: tuple[str, ...] = ()
    # The user has answered the agent before.
    is_dialogue: bool = False
    has_answered: bool = False
    # How many messages the newest request had, and how many tools its reply asked for.
    messages: int = 0
    tools_asked: int = 0
    ending: Ending | None = None
    # The spans of the last few changes that worked, and the last that failed unless one has worked since.
    changes: tuple[str, ...] = ()
    failed_change: FailedChange | None = None
    # A failed change after which only other tools have changed something.
    skipped_change: FailedChange | None = None
    # A failed change with a hash of each argument, until the agent looks something up or hears from the user.
    retryable: tuple[FailedChange, dict[str, int]] | None = None
    # Set if the newest tool call made that change after all, with the names of the arguments that differ.
    retried: tuple[FailedChange, tuple[str, ...]] | None = None
    has_edited: bool = False
    # It has used a tool that can run code.
    has_used_shell: bool = False
    # By file, the edits of code after which nothing has been run.
    unchecked_edits: dict[str, Mark] = field(default_factory=dict)
    failing_check: Mark | None = None


@dataclass(eq=False, slots=True)
class DetectorState:
    run_id: str = ""
    calls: dict[int, CallFacts] = field(default_factory=dict)
    tools: list[ToolUse] = field(default_factory=list)
    # For each tool call's key, its uses since its result last changed.
    repeats: dict[int, list[ToolUse]] = field(default_factory=dict)
    # The newest call whose tool gave another result for the same arguments.
    polled_at: int = 0
    # The newest call whose tool changed something in a new way.
    changed_at: int = 0
    # For each tool, its latest unbroken series of uses that gave the same error, or an empty result.
    repeated_failures: dict[str, list[ToolUse]] = field(default_factory=dict)
    # Spans of tool calls whose arguments were invalid.
    invalid: set[str] = field(default_factory=set)
    # The instructions that the newest request has lost.
    lost_instructions: list[Instruction] = field(default_factory=list)
    # What this run has retrieved or recalled, and what earlier turns remembered.
    retrieved: list[ExpectedContent] = field(default_factory=list)
    remembered: list[ExpectedContent] = field(default_factory=list)
    plan: tuple[str, ...] = ()
    plan_span_id: str = ""
    # The newest step or decision that the agent has declared since it made the plan.
    intent: str = ""
    # The history of the newest request, the passages in it, and how many characters of them are repeats.
    history: tuple[int, ...] = ()
    passages: set[int] = field(default_factory=set)
    duplicated: int = 0
    # By what changed, the first miss of the prompt cache and those that came after the last report.
    cache_misses: dict[str, list[CacheMiss]] = field(default_factory=dict)
    findings: dict[Hashable, Finding] = field(default_factory=dict)
    work: Work = field(default_factory=Work)
    # The breaches that the newest event has brought to light.
    breaches: Sequence[Breach] = ()

    @property
    def last_call(self) -> int:
        return next(reversed(self.calls), 0)

    # Custom detectors may read four of the fields by their earlier names.
    setbacks = property(attrgetter("repeated_failures"))
    lost = property(attrgetter("lost_instructions"))
    found = property(attrgetter("retrieved"))
    stored = property(attrgetter("remembered"))

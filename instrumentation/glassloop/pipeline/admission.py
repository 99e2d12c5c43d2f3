"""A request on its way to the model: examined, and then sent, edited or answered by us."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from glassloop.core import jsonio
from glassloop.core.calls import Request, Usage
from glassloop.core.faults import contained
from glassloop.core.redaction import Redactor
from glassloop.core.settings import Settings
from glassloop.core.verdicts import FOR_PERSON, Answer, Send, Verdict, Wait
from glassloop.detectors.examiner import Examiner
from glassloop.dialects import dialect_for
from glassloop.pipeline.call_record import bill_for
from glassloop.pipeline.exchange import Call, Exchange
from glassloop.pipeline.request import HttpRequest
from glassloop.policies import steering
from glassloop.policies.control import Control
from glassloop.policies.governor import Governor
from glassloop.policies.orders import Order
from glassloop.runs import application
from glassloop.runs.context import Context, DigestCache
from glassloop.runs.events import Requested
from glassloop.runs.state import Refused
from glassloop.runs.tools import OUTPUT_TOOLS
from glassloop.runs.tracker import Placement, Tracker

if TYPE_CHECKING:
    from glassloop.pipeline.holding import HeldReply

_LONGEST_WAIT_NANOSECONDS = 2_000_000_000
_IN_BACKGROUND = Order("stop", "control.approvals", "A reply in the background cannot be held for approval.")


@dataclass(eq=False, slots=True)
class Approach:
    """A request that the agent wants to make."""

    http: HttpRequest
    context: Context
    placement: Placement
    redactor: Redactor
    exchange: Exchange
    verdict: Verdict = Wait()  # noqa: RUF009 (it is frozen)
    has_waited: bool = False
    is_examined: bool = False
    wants_lease_since: int | None = None
    # What we have told the model in the course of this request.
    additions: list[str | Refused] = field(default_factory=list)
    # The transport is to read the whole reply, and hand it in before the agent sees any.
    holds_reply: bool = False
    held: "HeldReply | None" = None


def read_request(path: str, body: bytes) -> Request | None:
    dialect = dialect_for(path)
    try:
        return dialect.read_request(path, jsonio.split_object(body)) if dialect else None
    except ValueError:
        return None


class Admission:
    """The pipeline holds the lock."""

    def __init__(
        self, tracker: Tracker, examiner: Examiner, governor: Governor, control: Control, digests: DigestCache
    ) -> None:
        self._tracker = tracker
        self._examiner = examiner
        self._governor = governor
        self._control = control
        self._digests = digests

    def consider(self, approach: Approach, settings: Settings) -> None:
        """Sets the verdict, which may be to wait for a person or for the server."""
        placement, context, exchange = approach.placement, approach.context, approach.exchange
        now = time.time_ns() if approach.has_waited else exchange.start
        run, is_chat = placement.run, context.request.operation != "embeddings"
        if is_chat and not approach.is_examined and not (run.stop and self._governor.enforces):
            approach.is_examined = True
            event = Requested(run.ledger.totals.calls + 1, placement.span_id, context)
            placement.instructions = self._examiner.follow_instructions(run, placement.instructions, event)
            self._examiner.examine(run, event)
            if self._control.is_on:
                self._control.approvals.note_offer(context)
                self._control.observe(run, event)
        if wait := self._wait(approach, now):
            approach.verdict, approach.has_waited = wait, True
            return

        verdict: Send | Answer = Send()
        with contained("guarding a run"):
            verdict = self._verdict(approach, settings, now)
        approach.verdict = verdict
        if isinstance(verdict, Answer):
            self._tracker.withdraw(placement)
            return
        sent = context
        if verdict.body and (edited := read_request(verdict.path or approach.http.endpoint.path, verdict.body)):
            sent = Context(edited, self._digests)
        self._tracker.open_call(placement, sent, now, exchange.origin, is_edited=sent is not context)
        twin = None if exchange.is_postponed else application.twin()
        # Time spent waiting is not the model's.
        exchange.start = now
        exchange.call = Call(approach.http.endpoint, context, sent, verdict, placement, now, approach.redactor, twin)

    def _wait(self, approach: Approach, now: int) -> Wait | None:
        run, budgets = approach.placement.run, self._governor.budgets
        if self._control.holds(run):
            return FOR_PERSON
        if self._governor.enforces and not run.stop and budgets.must_wait(run):
            approach.wants_lease_since = approach.wants_lease_since or now
            if now - approach.wants_lease_since < _LONGEST_WAIT_NANOSECONDS:
                return Wait()
            budgets.is_unreachable = True
        return None

    def _verdict(self, approach: Approach, settings: Settings, now: int) -> Send | Answer:
        http, context, run = approach.http, approach.context, approach.placement.run
        request = context.request
        order: Order | None = self._governor.decide(
            run,
            context,
            now,
            lambda: bill_for(request, http.endpoint, Usage(), None, now, settings.prices),
            can_edit=self._governor.enforces and not http.is_signed,
        )
        if order and order.action == "fallback" and request.operation != "embeddings":
            return steering.fallback(request, http.endpoint.path, order, settings.budgets.fallback_reply)
        if order and order.action in ("stop", "fallback"):
            return steering.refusal(order)
        if request.is_background and self._control.approvals.rules:
            return steering.refusal(_IN_BACKGROUND)
        conversation = run.conversation
        if conversation.notes and http.is_signed:
            self._control.tell(run, "note undelivered", "a signed request cannot be edited")
            conversation.notes = ()
        may_edit = (self._governor.enforces or self._control.is_on) and request.operation != "embeddings"
        if not may_edit or http.is_signed:
            return Send()
        # A call that a tool makes is not the agent's.
        scope = approach.placement.scope
        if steering.has_room(context) and not (scope and any(outer.kind == "tool" for outer in scope.outwards())):
            approach.additions += map(steering.marked, conversation.notes)
            run.notes, conversation.notes = (*run.notes, *map(steering.marked, conversation.notes)), ()
            approach.additions += steering.notes_cut_away(context, run, approach.additions)
        new = [*approach.additions, *([steering.words_for(order)] if order else [])]
        insertions = steering.insertions_for(context, conversation, new)
        model = settings.budgets.cheaper_than(request.model) if order and order.action == "degrade" else ""
        output_tools = (*OUTPUT_TOOLS, *settings.tools.output_tools)
        return steering.edit(context, http.body, http.endpoint.path, insertions, order, model, output_tools)

    def holds_reply(self, context: Context) -> bool:
        """The provider may have tools that a request does not list, so any rule holds every stream."""
        if not self._control.is_on or context.request.operation == "embeddings":
            return False
        return not context.request.streamed or bool(self._control.approvals.rules)

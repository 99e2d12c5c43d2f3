"""Place each model call in a step, a run and a conversation. Not thread-safe: the pipeline holds the lock."""

import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache

from glassloop.core.calls import Outcome, Reply
from glassloop.core.ids import new_id
from glassloop.core.messages import SUMMARY_LENGTH
from glassloop.core.records import Agent, Link, RunStatus, Sink
from glassloop.core.redaction import Redactor
from glassloop.core.settings import Settings
from glassloop.runs.book import Scribe, summarise
from glassloop.runs.boundaries import Boundary, active_boundary, identify
from glassloop.runs.context import Context
from glassloop.runs.digests import digest
from glassloop.runs.lifecycle import OpenRuns
from glassloop.runs.linking import Match, ReplyIndex
from glassloop.runs.seams import repeated_seam, seam
from glassloop.runs.state import AskedTool, Conversation, Run, Step
from glassloop.runs.tool_failures import FailureReader
from glassloop.runs.tools import (
    Found,
    acknowledges_output,
    find_observed_result,
    find_results,
    note_asked_tools,
    tool_record,
)

# How long a run stays open when another call is possible but not expected.
_BRIEF_WAIT_SECONDS = 10.0
_ENDINGS: dict[Outcome, RunStatus] = {"ok": "completed", "error": "failed", "cancelled": "cancelled"}
_MOST_MODELS = 8
# The answer may be followed by other calls, as for a title.
_MOST_SEAMS = 4


@dataclass(eq=False, slots=True)
class Placement:
    """Where a call belongs."""

    run: Run
    number: int
    parent_span_id: str
    follows: Link | None
    span_id: str = field(default_factory=new_id)
    # None for a call that a tool made.
    step: Step | None = None
    # None and empty when content is off.
    scribe: Scribe | None = None
    context_numbers: list[int] = field(default_factory=list)


class Tracker:
    def __init__(
        self, agent: Agent, settings: Settings, redactor: Redactor, sink: Sink, *, keeps_content: bool
    ) -> None:
        self._settings = settings
        self._redactor = redactor
        self._sink = sink
        # Remembered so that the turns of one share its book.
        self._named_conversation = lru_cache(maxsize=2000)(Conversation)
        self._keeps_content = keeps_content
        self._failures = FailureReader(settings.tools.error_patterns, redactor, keeps_content=keeps_content)
        self._replies = ReplyIndex()
        self.runs = OpenRuns(agent, settings.runs, self._failures, sink)
        # A hint only: some frameworks make each call in a new task, where it is unset or stale.
        self.caller: ContextVar[Step | None] = ContextVar("glassloop_caller", default=None)

    def step_running_tools(self) -> Step | None:
        """The step whose tool is most likely the code that is running now."""
        if boundary := active_boundary():
            return boundary.run.waiting[-1] if boundary.run and boundary.run.waiting else None
        if caller := self.caller.get():
            return caller if caller in caller.run.waiting else None
        step = self.runs.only_waiting_step()
        return step if step and step.origin.may_have_started_current_code() else None

    def begin(self, context: Context, now: int, redactor: Redactor) -> Placement:
        is_embedding, boundary = context.request.operation == "embeddings", active_boundary()
        # The provider's user field is part of the request, and so is content.
        named = context.request.user if self._keeps_content else ""
        user = redactor.name(identify(self._settings.identity.user, boundary, named))[:SUMMARY_LENGTH]
        match = None if is_embedding else self._replies.find(context, self.caller.get(), user)
        host = self.step_running_tools() if is_embedding else None
        goes_on = match is not None and _goes_on(match, context)
        if boundary:
            run = boundary.run = boundary.run or self._start_run(match, boundary, boundary.start, user)
            goes_on = goes_on and match is not None and match.answer.step.run is run
        elif host:
            run = host.run
        else:
            run = match.answer.step.run if match and goes_on else self._start_run(match, None, now, user)
        if run.is_first and not run.continues and not (match and match.answer.step.run is run):
            run.continues = repeated_seam(run.identity.user, context.history)
        # An embedding's text stands in only until the model is asked something.
        if self._keeps_content and not run.steps and (question := context.last_user_message()):
            run.input = summarise(question, redactor)

        self.runs.keep_open(run)
        run.calls_in_flight += 1
        run.ledger.totals.calls += 1
        run.end = now
        model = context.request.model
        if model and model not in run.models:
            run.models = (*run.models, model)[:_MOST_MODELS]
        placement = Placement(run, run.ledger.totals.calls, "", _link(match))
        if self._keeps_content:
            book, dialect = run.conversation.book(), context.request.dialect
            largest_attachment = self._settings.privacy.attachment_megabytes * 1e6
            placement.scribe = Scribe(book, run.identity, dialect, redactor, largest_attachment, self._sink)
            placement.context_numbers = placement.scribe.write_context(context)
        if match and not match.answer.followed:
            self._end_followed_step(match, context, placement, now, goes_on=goes_on)

        if is_embedding and (host or boundary):
            placement.parent_span_id = tool_span_id(host) if host else run.identity.span_id
        else:
            run.steps += 1
            step = placement.step = Step(run, run.steps, now, placement.number, placement.span_id, model)
            placement.parent_span_id = step.span_id
            run.activity = f"waiting for {model or 'the model'}"
            self.caller.set(step)
        return placement

    def _start_run(self, match: Match | None, boundary: Boundary | None, start: int, user: str) -> Run:
        name = self._redactor.name(identify(self._settings.identity.conversation, boundary))[:SUMMARY_LENGTH]
        followed = match.answer.step.run.conversation if match else None
        conversation = self._named_conversation(name) if name else followed or Conversation()
        run = self.runs.start(conversation, start, user)
        run.bounded, run.is_first = boundary is not None, not name and followed is None
        return run

    def _end_followed_step(
        self, match: Match, context: Context, placement: Placement, now: int, *, goes_on: bool
    ) -> None:
        self._replies.mark_followed(match.answer)
        step = match.answer.step
        totals = step.run.ledger.totals
        if not goes_on and step not in step.run.waiting:
            return
        results: list[Found | None] = find_results(step.tools, context, match.turn) if step.tools else []
        if not any(results) and (observed := find_observed_result(context, match.turn)):
            if not step.tools:
                # The name is the reply's text, so it is content.
                name = step.action if self._keeps_content else ""
                step.tools = [AskedTool(name or "action", "text", "", 0)]
                totals.tool_calls += 1
            results = [observed] * len(step.tools)

        # After an output tool, the gap is the user's time and not the tool's.
        end = now if goes_on else step.replied_at
        failed = set()
        for index, found in enumerate(results):
            book_id, number = "", None
            if found and placement.scribe:
                book_id = placement.scribe.book.id
                number = placement.context_numbers[context.history_start + found.message]
            record = tool_record(step, index, end, self._failures, found, book_id, number)
            if record.outcome == "error":
                totals.failed_tool_calls += 1
                failed.add(record.name)
            totals.tool_retries += record.is_retry
            self._sink(record)
        step.run.failing_tools = step.run.failing_tools.difference(tool.name for tool in step.tools) | failed
        self.runs.end_step(step, end)
        if not goes_on and not step.run.calls_in_flight and not step.run.bounded:
            self.runs.close(step.run)

    def finish(
        self,
        placement: Placement,
        context: Context,
        reply: Reply | None,
        outcome: Outcome,
        error_type: str,
        end: int,
    ) -> None:
        run, step = placement.run, placement.step
        run.calls_in_flight -= 1
        run.end, run.report_at = max(run.end, end), 0.0
        run.ledger.totals.failed_calls += outcome == "error"
        if step is None:
            return

        step.replied_at, step.error_type = end, error_type
        run.ending, run.error_type = _ENDINGS[outcome], error_type
        if reply and reply.choices:
            if outcome != "error":
                note_asked_tools(step, reply, self._settings.tools.output_tools)
                run.ledger.totals.tool_calls += len(step.tools)
            choices = [digest(choice) for choice in reply.choices]
            self._replies.add(step, context, reply, choices)
            if not step.tools or step.answers_by_tool:
                ending = seam(run.identity.user, context.history, choices[:1])
                run.ends_with = (*run.ends_with, ending)[-_MOST_SEAMS:]
            if placement.scribe:
                run.output = summarise(reply.choices[0], placement.scribe.redactor)

        if step.tools or step.action or step.paused:
            run.waiting.append(step)
            run.activity = f"running {', '.join(tool.name for tool in step.tools[:5]) or 'a tool'}"
            expects_more = outcome == "ok" and not step.answers_by_tool and not context.request.forces_tool
            wait = self._settings.runs.idle_seconds if expects_more else _BRIEF_WAIT_SECONDS
        else:
            self.runs.end_step(step, end)
            run.activity = ""
            # An agent may well try a failed call again in the middle of a run.
            wait = _BRIEF_WAIT_SECONDS if outcome != "ok" and step.number > 1 else 0.0
        run.closes_at = time.monotonic() + wait
        if not wait and not run.calls_in_flight and not run.bounded:
            self.runs.close(run)


def tool_span_id(step: Step) -> str:
    """The parent for a tool's own work. With parallel tools we cannot tell whose it is."""
    return step.tools[0].span_id if len(step.tools) == 1 else step.span_id


def _goes_on(match: Match, context: Context) -> bool:
    step = match.answer.step
    if match.answer.followed and step.run.status == "completed":
        return False
    user_speaks = any(item.is_from_user for item in context.history[match.turn.stop :])
    if user_speaks and (step.answers_by_tool or acknowledges_output(context, match.turn)):
        return False
    return bool(step.tools) or step.paused or find_observed_result(context, match.turn) is not None


def _link(match: Match | None) -> Link | None:
    if match is None:
        return None
    return Link(match.answer.step.run.identity.id, match.answer.step.call_number, match.ambiguous)

"""Runs from opening to closing, and the reports that keep them visible in between.

Traffic has no "the end". A run closes when its last reply looks final or when nothing follows for
a while, and opens again if a later request shows that it went on after all.
"""

import sys
import time

from glassloop.core.ids import new_id
from glassloop.core.records import Agent, CrashRecord, RunIdentity, RunRecord, RunState, RunStatus, Sink, StepRecord
from glassloop.core.settings import RunSettings
from glassloop.runs.state import Conversation, Run, Step
from glassloop.runs.tool_failures import FailureReader
from glassloop.runs.tools import tool_record

_MOST_OPEN_RUNS = 2000


class OpenRuns:
    def __init__(self, agent: Agent, settings: RunSettings, failures: FailureReader, sink: Sink) -> None:
        self._agent = agent
        self._settings = settings
        self._failures = failures
        self._sink = sink
        self._runs: dict[Run, None] = {}

    def start(self, conversation: Conversation, now: int, user: str) -> Run:
        trace_id, parent_span_id = _application_span() or (new_id(16), "")
        agent = self._agent
        identity = RunIdentity(
            new_id(), conversation.id, trace_id, new_id(), parent_span_id, agent.name, agent.version, user
        )
        run = Run(identity, conversation, start=now, end=now, input="")
        if len(self._runs) >= _MOST_OPEN_RUNS and (idle := self._oldest_idle_run()):
            self.close(idle)
        self.keep_open(run)
        return run

    def _oldest_idle_run(self) -> Run | None:
        return next((run for run in self._runs if not run.calls_in_flight and not run.bounded), None)

    def keep_open(self, run: Run) -> None:
        run.status, run.report_at = "running", 0.0
        self._runs[run] = None

    def only_waiting_step(self) -> Step | None:
        steps = (step for run in self._runs if not run.bounded for step in run.waiting if step.tools or step.action)
        first = next(steps, None)
        return first if next(steps, None) is None else None

    def end_step(self, step: Step, end: int) -> None:
        if step in step.run.waiting:
            step.run.waiting.remove(step)
        self._sink(
            StepRecord(
                run=step.run.identity,
                span_id=step.span_id,
                parent_span_id=step.run.identity.span_id,
                start=step.start,
                end=end,
                error_type=step.error_type,
                number=step.number,
            )
        )

    def close(self, run: Run) -> None:
        if run.status != "running":
            return
        for step in list(run.waiting):
            for index in range(len(step.tools)):
                self._sink(tool_record(step, index, step.replied_at, self._failures))
            self.end_step(step, step.replied_at)
        del self._runs[run]
        run.status, run.activity = run.ending, ""
        self._sink(
            RunRecord(
                run=run.identity,
                span_id=run.identity.span_id,
                parent_span_id=run.identity.parent_span_id,
                start=run.start,
                end=run.end,
                error_type=run.error_type,
                status=run.status,
                model=next(iter(run.models), ""),
                closed_before=run.closed_before,
                ledger=run.ledger,
            )
        )
        run.closed_before = True
        self._report(run)

    def end_bounded(self, run: Run, error_type: str) -> None:
        run.bounded, run.closes_at, run.end = False, 0.0, time.time_ns()
        if error_type:
            run.ending, run.error_type = "failed", run.error_type or error_type
        if not run.calls_in_flight:
            self.close(run)

    def tick(self) -> None:
        now = time.monotonic()
        for run in list(self._runs):
            if not run.calls_in_flight and not run.bounded and now >= run.closes_at:
                self.close(run)
            elif now >= run.report_at:
                self._report(run)

    def close_all(self, interruption: RunStatus | None, error_type: str) -> None:
        """The process is ending. `interruption` is what becomes of a run that was in the middle of its tools.

        With "running" such a run is left as it is, and its silence will mark it abandoned.
        """
        if interruption == "failed":
            self._sink(CrashRecord(self._agent.name, error_type))
        for run in list(self._runs):
            at_work = run.bounded or run.calls_in_flight or any(not step.answers_by_tool for step in run.waiting)
            if at_work and interruption == "running":
                self._report(run)
                continue
            if at_work and interruption:
                run.ending, run.error_type, run.end = interruption, error_type, time.time_ns()
            self.close(run)

    def _report(self, run: Run) -> None:
        run.sequence += 1
        run.report_at = time.monotonic() + self._settings.heartbeat_seconds
        self._sink(
            RunState(
                run=run.identity,
                sequence=run.sequence,
                time=time.time_ns(),
                start=run.start,
                end=run.end,
                status=run.status,
                error_type=run.error_type if run.status != "running" else "",
                heartbeat_seconds=self._settings.heartbeat_seconds,
                activity=run.activity,
                models=run.models,
                input=run.input,
                output=run.output,
                continues=run.continues,
                ends_with=run.ends_with,
                ledger=run.ledger,
            )
        )


def _application_span() -> tuple[str, str] | None:
    """An application that has not imported OpenTelemetry has no span, and we spare it the import."""
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span = current_span().get_span_context() if current_span else None
    return (f"{span.trace_id:032x}", f"{span.span_id:016x}") if span and span.is_valid else None

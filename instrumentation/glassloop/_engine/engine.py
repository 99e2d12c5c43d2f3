"""The one way in for every adapter. The engine holds the lock over all run state, and does no I/O.

Everything in `_runs`, `detectors` and `_policies` is called from here with the lock held, and is not thread-safe.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from glassloop._dialects import polled_id
from glassloop._engine.attempts import HttpAttempt
from glassloop._engine.open_calls import OpenCalls
from glassloop._engine.pending import PendingRequest
from glassloop._engine.reply_approval import UNCHECKED, ReplyApproval
from glassloop._engine.request import HttpRequest
from glassloop._engine.request_policy import RequestPolicy, read_request
from glassloop._engine.tool_approval import ToolApproval
from glassloop._model.calls import Endpoint, Failure, Request
from glassloop._model.messages import ToolCall
from glassloop._model.records import EvaluationRecord, HttpRecord, RunIdentity, RunStatus
from glassloop._model.verdicts import LocalResponse, Send, Wait
from glassloop._policies.control import HumanControl
from glassloop._policies.limits import LimitEnforcer
from glassloop._runs.call_site import CallSite
from glassloop._runs.environment import Environment
from glassloop._runs.events import Event
from glassloop._runs.parsed_request import FingerprintCache, ParsedRequest
from glassloop._runs.scope_recorder import ScopeRecorder
from glassloop._runs.scopes import Ending, Note, Scope
from glassloop._runs.state import Run
from glassloop._runs.tracker import Tracker
from glassloop._settings.sections import Settings
from glassloop._util import threads
from glassloop._util.faults import suppress_internal_errors
from glassloop.detectors import Detector
from glassloop.detectors._conduct.checker import ConductChecker
from glassloop.detectors._runner import DetectorRunner

if TYPE_CHECKING:
    from glassloop._policies.replay import Replay

_Value = TypeVar("_Value")


class Engine:
    def __init__(
        self,
        env: Environment,
        *,
        detectors: Sequence[Detector] = (),
        guarded_tools: Collection[str] = (),
        replay: "Replay | None" = None,
    ) -> None:
        """`detectors` are the user's own, and `guarded_tools` the functions with `@tool` on them. Both may grow."""
        self.env = env
        self.replay = replay
        # The runtime sets these. They are called before the first record, when a share of a budget is needed at once,
        # and when a web server is about to die of a signal and so will run no exit handler.
        self.on_first_use: Callable[[], None] | None = None
        self.on_lease_needed: Callable[[], None] = lambda: None
        self.on_shutdown: Callable[[], None] = lambda: None

        self.conduct = ConductChecker(env, guarded_tools)
        self._detectors = DetectorRunner(env, detectors, self.conduct)
        self._limits = LimitEnforcer(env)
        self.budgets = self._limits.budgets
        self._tracker = Tracker(env, self._publish)
        self._scopes = ScopeRecorder(env, self._tracker, self._publish)
        self.control = HumanControl(env, guarded_tools, self._tracker.runs, self._scopes)
        self.tool_approval = ToolApproval(env, self.control, self.conduct, self._scopes)
        self._reply_approval = ReplyApproval(env, self._tracker, self.control, self.conduct, self._limits)
        self._fingerprints = FingerprintCache()
        self._policy = RequestPolicy(
            env, self._tracker, self._detectors, self._limits, self.control, self._fingerprints
        )
        self._open_calls = OpenCalls(env, self._tracker, self._limits)
        self._lock = threads.RLock()
        self._busy_for: int | None = None
        self._deferred: deque[Callable[[], None]] = deque()

    def locked(self, action: Callable[[], _Value]) -> _Value | None:
        """Returns None, and does nothing, if a finalizer or a signal handler has interrupted us on this thread."""
        caller = threads.caller()
        while True:
            with self._lock:
                if self._busy_for is None:
                    try:
                        self._busy_for = caller
                        if self._deferred:
                            self._drain()
                        return action()
                    finally:
                        self._busy_for = None
                is_interrupted = self._busy_for == caller
            # A thread's greenlets share its lock, and a user's detector may have switched from one to another.
            if is_interrupted or not threads.let_other_greenlets_run():
                return None

    def _do(self, action: Callable[[], None]) -> None:
        """Like `locked`, but if we have been interrupted, the action is left for whoever takes the lock next."""
        self._deferred.append(action)
        self.locked(self._drain)

    def _drain(self) -> None:
        while self._deferred:
            with suppress_internal_errors("keeping track of a run"):
                self._deferred.popleft()()

    def _start(self) -> None:
        if on_first_use := self.on_first_use:
            self.on_first_use = None
            on_first_use()

    def _publish(self, run: Run, event: Event) -> None:
        self._detectors.examine(run, event)
        if self.control.is_on:
            self.control.observe(run, event)
        if self.replay:
            self.replay.observe(event)

    @property
    def may_intervene(self) -> bool:
        """If this is false, every verdict is to send the request as it is, so an adapter may send it first."""
        return self._limits.enforces or self.control.is_on or self.conduct.is_enforced or self.replay is not None

    @property
    def guards_tools(self) -> bool:
        """Whether a reply that we have failed to check must be kept from the agent."""
        return self._policy.guards_tools

    def guards_tool(self, name: str) -> bool:
        return self.control.approvals.name_any([name]) or self.conduct.guards_any([name])

    def may_run_in_replay(self, scope: Scope, site: CallSite) -> bool:
        """Whether the rules of conduct let a function with `@tool` on it really run."""
        if not (self.replay and self.replay.enforces_conduct):
            return True
        call = ToolCall("", scope.name, scope.arguments.text if scope.arguments else "{}")
        breaches = self.locked(partial(self.tool_approval.breaches_of, scope, site, call))
        return breaches is not None and not self.replay.refuse_breaches(breaches)

    def on_request(self, http: HttpRequest, site: CallSite, sent: HttpAttempt | None = None) -> PendingRequest | None:
        """Returns None if the request is no model call. Otherwise the result's verdict says what to do.

        While the verdict is to wait, call `reconsider` or `withdraw`. If it is to send, fill in the result's attempt
        and call `on_response_end`, or call `submit_response` if the result holds the reply.
        `sent` is the attempt of a request that has gone out already.
        """
        if reply_id := polled_id(http.endpoint.path):
            return self.locked(partial(self._admit_poll, http, site, reply_id))
        attempt = sent or HttpAttempt(self.env.clock.now())
        if (request := read_request(http.endpoint.path, http.body)) is None:
            return None
        return self.locked(partial(self._admit, http, request, site, attempt))

    def on_recorded_request(self, endpoint: Endpoint, request: Request, site: CallSite) -> PendingRequest | None:
        """Like `on_request`, for an importer, which has the request's entries and no body."""
        attempt = HttpAttempt(self.env.clock.now())
        return self.locked(partial(self._admit, HttpRequest(endpoint, b"", {}), request, site, attempt))

    def on_unsent_request(self, request: Request, site: CallSite) -> None:
        """Take the tools' results from a history that no call was made with."""

        def follow() -> None:
            context = ParsedRequest(request, self._fingerprints)
            self._tracker.withdraw(self._tracker.assign(context, site, self.env.clock.now(), self.env.redactor))

        self._do(follow)

    def _admit(self, http: HttpRequest, request: Request, site: CallSite, attempt: HttpAttempt) -> PendingRequest:
        self._start()
        context = ParsedRequest(request, self._fingerprints)
        if call := self._open_calls.take_retried(context, http, site):
            attempt.call = call
            self._open_calls.add(attempt)
            pending = PendingRequest(http, site, call.context, call.assignment, call.redactor, attempt, call.verdict)
        else:
            self._open_calls.end_stream_left_open(context, site, attempt.start)
            redactor = self.env.redactor.with_secrets(http.secrets)
            assignment = self._tracker.assign(context, site, attempt.start, redactor)
            pending = PendingRequest(http, site, context, assignment, redactor, attempt)
            self._evaluate(pending)
        pending.holds_reply = self._policy.holds_reply(context)
        if self.replay and (recorded := self.replay.answer(request, http.endpoint.path, pending.assignment)):
            attempt.receive_whole(recorded)
            self.on_response_end(attempt)
            self._drain()
            pending.verdict = self._unless_forbidden(pending, recorded)
        elif self.replay:
            pending.holds_reply = True
        return pending

    def _unless_forbidden(self, pending: PendingRequest, response: LocalResponse) -> LocalResponse:
        """The agent's own tools really run in a replay, so it gets no reply that breaks an enforced rule."""
        step, replay = pending.assignment.step, self.replay
        if not (step and replay and replay.enforces_conduct):
            return response
        return replay.refuse_breaches([breach for own in self.conduct.breaches_of(step) for breach in own]) or response

    def _admit_poll(self, http: HttpRequest, site: CallSite, reply_id: str) -> PendingRequest | None:
        """A request for the result of a call that runs in the background belongs to that call, and is never edited."""
        if (attempt := self._open_calls.poll(reply_id)) is None:
            return None
        call = attempt.call
        return PendingRequest(http, site, call.context, call.assignment, call.redactor, attempt, Send())

    def _evaluate(self, pending: PendingRequest) -> None:
        self._policy.evaluate(pending)
        if isinstance(pending.verdict, Send):
            self._open_calls.add(pending.attempt)
        elif pending.verdict == Wait():
            self.on_lease_needed()

    def reconsider(self, pending: PendingRequest) -> None:
        held = pending.held
        self.locked(lambda: self._reply_approval.advance(pending, held) if held else self._evaluate(pending))

    def withdraw(self, pending: PendingRequest) -> None:
        held = pending.held
        self._do(lambda: self._reply_approval.drop(pending, held) if held else self._policy.withdraw(pending))

    def submit_response(self, pending: PendingRequest, response: LocalResponse, at: int | None = None) -> None:
        """Take in a whole reply, which came now or at that time. The agent has not seen it, and gets a new verdict."""
        attempt = pending.attempt
        attempt.receive_whole(response)
        pending.verdict, pending.has_waited, result = UNCHECKED, False, attempt.result()
        self.on_response_end(attempt, at=at)
        if self.replay:
            request, call = pending.context.request, pending.assignment
            refusal = self.replay.take_real_reply(request, result.reply, call, pending.redactor)
            pending.verdict = refusal or self.locked(partial(self._unless_forbidden, pending, response)) or UNCHECKED
        else:
            self.locked(lambda: self._reply_approval.hold(pending, response, result))

    def on_response_end(self, attempt: HttpAttempt, error: BaseException | None = None, at: int | None = None) -> None:
        """End an attempt with what has arrived, now or at that time. Only the first call for an attempt counts."""
        if attempt.end is not None:
            return
        attempt.end = at or self.env.clock.now()
        if isinstance(error, Exception):
            attempt.failure = Failure(type(error).__name__, str(error))
        self._do(partial(self._open_calls.finish_attempt, attempt))

    def on_scope_start(self, scope: Scope, site: CallSite) -> None:
        def begin() -> None:
            self._start()
            # The tool that a reply asks for may begin before the agent has closed that reply's stream.
            if scope.kind == "tool":
                self._open_calls.end_finished_streams(scope, site)
            self._scopes.begin(scope, site)

        self._do(begin)

    def on_scope_end(self, scope: Scope, ending: Ending, site: CallSite) -> None:
        now = self.env.clock.now()

        def end() -> None:
            run = scope.boundary.run
            if run and scope.parent is None and scope.boundary.kind != "fragment":
                self._open_calls.give_up_on_retries_of(run)
            if scope.kind == "tool" and self.control.is_on:
                self.control.observe_tool_scope(scope, ending)
            if self.replay and self.replay.recording:
                self.replay.recording.end_tool(scope, ending, run.redactor if run else self.env.redactor)
            if scope.kind == "tool" and self.conduct.rules:
                self.conduct.observe_tool_scope(scope, ending)
            self._scopes.end(scope, ending, site, now)

        self._do(end)

    def on_note(self, scope: Scope, note: Note, site: CallSite) -> str:
        """Returns the id of the note's span."""
        span_id = self.env.new_id()
        self._do(partial(self._scopes.note, scope, note, site, span_id, self.env.clock.now()))
        return span_id

    def running_tool(self, site: CallSite) -> tuple[RunIdentity, str] | None:
        """The run and the parent span for an HTTP request, if a tool is making it."""
        found = self.locked(partial(self._tracker.running_tools.parent_for, site))
        return (found[0].identity, found[1]) if found else None

    def record(self, record: HttpRecord | EvaluationRecord) -> None:
        with self._lock:
            self._start()
            self.env.sink(record)

    def apply(self, settings: Settings) -> None:
        self._do(lambda: setattr(self.env, "settings", settings))

    def tick(self) -> None:
        """Do what the passing of time asks for. Call it about once a second."""

        def check_deadlines() -> None:
            self._open_calls.give_up_on_retries(self.env.clock.monotonic())
            self._open_calls.report_slow_calls()
            self._scopes.tick()
            self._tracker.runs.tick()

        self.locked(check_deadlines)

    def stop_waiting(self) -> None:
        """Record the calls that wait for a retry, and the fragments that wait for a model call."""

        def stop() -> None:
            self._open_calls.give_up_on_retries(math.inf)
            self._tracker.assigner.expire_unassigned(math.inf)

        self.locked(stop)

    def close(self, interruption: RunStatus | None = None, error_type: str = "") -> None:
        """End everything that is open. `OpenRuns.close_all` explains the arguments."""

        def end_everything() -> None:
            for attempt in self._open_calls.attempts():
                self.on_response_end(attempt)
            self._drain()
            self._open_calls.give_up_on_retries(math.inf)
            self.control.approvals.withdraw_all()
            failure = Failure(error_type) if error_type else None
            ending = Ending("error" if failure else "cancelled", failure)
            self._scopes.close(None if interruption == "running" else ending)
            self._tracker.runs.close_all(interruption, error_type)

        self.locked(end_everything)

    def close_client(self, client: str, interruption: RunStatus | None = None, error_type: str = "") -> None:
        """Like `close`, for the runs of one client that has ended while others go on."""

        def end_its_runs() -> None:
            for attempt in self._open_calls.attempts():
                if attempt.call.assignment.run.conversation.client == client:
                    self.on_response_end(attempt)
            self._drain()
            for run in self._tracker.runs.of_client(client):
                self._open_calls.give_up_on_retries_of(run)
            failure = Failure(error_type) if error_type else None
            self._scopes.close(Ending("error" if failure else "cancelled", failure), client)
            self._tracker.runs.close_all(interruption, error_type, client)

        self.locked(end_its_runs)


# Hooks are given a function, because a forked child has an engine of its own.
CurrentEngine = Callable[[], Engine]

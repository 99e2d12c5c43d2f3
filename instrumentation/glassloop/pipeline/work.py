"""A scope from its start to its end, for frameworks and the explicit API. Nothing here raises into the agent."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from glassloop.core.calls import Failure
from glassloop.core.faults import contained
from glassloop.core.values import Captured, capture
from glassloop.runs import scopes
from glassloop.runs.scopes import Boundary, Labels, Scope, ScopeKind, active_scope
from glassloop.runs.work import Ending

if TYPE_CHECKING:
    from glassloop.pipeline.pipeline import CurrentPipeline

# Frameworks raise these to pause for a person or to pass control on. They are no failures.
_CONTROL_FLOW = {
    "langgraph.errors": ("GraphBubbleUp",),
    "pydantic_ai.exceptions": ("ApprovalRequired", "CallDeferred"),
}


class Work:
    """`pipeline` is None when glassloop is off. The scope and its journal then exist in memory only."""

    def __init__(self, pipeline: "CurrentPipeline | None", scope: Scope) -> None:
        self.scope = scope
        self._pipeline = pipeline
        self._before: Scope | None = None
        self._result: Captured | None = None
        self._failure: Failure | None = None

    @classmethod
    def part(cls, pipeline: "CurrentPipeline | None", kind: ScopeKind, name: str, parent: Scope | None) -> Self:
        return cls(pipeline, parent.child(kind, name) if parent else Scope.root(Boundary("part"), kind, name))

    @classmethod
    def invocation(cls, pipeline: "CurrentPipeline", name: str, parent: Scope | None, thread: str = "") -> Self:
        """An agent at work: a run, or inside one a sub-agent."""
        if parent is None:
            return cls(pipeline, Scope.root(Boundary("invocation", Labels(name, thread=thread), matters=True)))
        parent.boundary.offer_thread(thread)
        parent.boundary.matters = True
        return cls(pipeline, parent.child("agent", name or "agent"))

    @classmethod
    def tool(
        cls,
        pipeline: "CurrentPipeline | None",
        name: str,
        arguments: Any,
        call_id: str = "",
        parent: Scope | None = None,
    ) -> Self | None:
        """None if this tool is being recorded already, as when a framework calls it over MCP."""
        parent = parent or active_scope()
        if parent and parent.is_wrapper_of(name):
            return None
        work = cls.part(pipeline, "tool", name, parent)
        work.scope.given = arguments if isinstance(arguments, Captured) else capture(arguments)
        work.scope.call_id = call_id
        return work

    def begin(self) -> Self:
        scope = self.scope
        if scope.kind == "step":
            plan = scope.journal.change("step", step=scope.name).plan
            scope.plan_item = plan.index(scope.name) + 1 if scope.name in plan else 0
        if self._pipeline:
            with contained("beginning a step"):
                self._pipeline().begin_work(scope)
        return self

    def returns(self, result: Any) -> None:
        self._result = capture(result)

    def fails(self, error_type: str, message: str = "") -> None:
        """For a failure that is reported, and not raised."""
        self._failure = Failure(error_type, message)

    def end(self, error: BaseException | None = None) -> None:
        scope = self.scope
        if scope.ended:
            return
        scope.ended = True
        with contained("ending a step"):
            ending = self._ending(error)
            if scope.kind == "step":
                outer = next((s.name for s in scope.outwards() if s.kind == "step" and not s.ended), "")
                if ending.outcome == "ok" and not ending.interrupted:
                    scope.journal.mark_done(scope.name, step=outer)
                else:
                    scope.journal.change("step", step=outer)
            elif scope.kind == "tool":
                scope.journal.count("tool", "tool_calls")
            if self._pipeline and scope.boundary.is_of_this_process():
                self._pipeline().end_work(scope, ending)
            elif scope.parent is None:
                scope.boundary.ended = True

    def _ending(self, error: BaseException | None) -> Ending:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return Ending("error" if self._failure else "ok", self._failure, self._result)
        if _is_control_flow(error):
            return Ending(interrupted=True)
        if not isinstance(error, Exception | SystemExit):
            return Ending("cancelled")
        message = ""
        with contained("reading an exception"):
            message = str(error)
        return Ending("error", Failure(type(error).__name__, message))

    def __enter__(self) -> Self:
        self.begin().attach()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.detach()
        self.end(error)

    def attach(self) -> None:
        self._before = scopes.current.get()
        scopes.current.set(self.scope)

    def detach(self) -> None:
        """With no token, because a generator may be closed in another context than the one that it began in."""
        if (now := scopes.current.get()) and self.scope in now.outwards():
            scopes.current.set(self._before)

    @contextmanager
    def attached(self) -> Iterator[None]:
        self.attach()
        try:
            yield
        finally:
            self.detach()


def _is_control_flow(error: BaseException) -> bool:
    kinds = (getattr(sys.modules.get(module), name, None) for module, names in _CONTROL_FLOW.items() for name in names)
    return any(kind and isinstance(error, kind) for kind in kinds)

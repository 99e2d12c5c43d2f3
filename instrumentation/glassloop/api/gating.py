"""The wait before a function with `@tool` on it runs: for approval, or while its run is paused."""

import asyncio
import inspect
import os
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any, Literal, get_args, get_origin

import msgspec

from glassloop.api.blocks import is_async, pipeline_if_on
from glassloop.core import jsonio
from glassloop.core.faults import contained, warn_once
from glassloop.core.messages import ToolCall
from glassloop.core.settings import REPLAY_VARIABLE
from glassloop.core.values import as_type, capture
from glassloop.core.verdicts import FOR_PERSON
from glassloop.pipeline.tool_gate import Passage
from glassloop.pipeline.work import Work
from glassloop.policies.approvals import Decision, guarded_tools

_TYPE_NAMES = {
    "int": "integer",
    "float": "number",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}

Arguments = tuple[Any, ...]


class ToolRejected(Exception):
    """The tool did not run: a person rejected the call or stopped the run, or no approval came."""


class Gating:
    def __init__(self, function: Callable[..., Any], name: str, on_rejection: Callable[[Exception], Any]) -> None:
        """`on_rejection` raises, or gives what the tool returns."""
        self._function = function
        self._name = name
        self._on_rejection = on_rejection
        guarded_tools.add(name)

    def admit(self, work: Work | None, arguments: Arguments, named: dict[str, Any]) -> Callable[[], Any]:
        """The call to make."""
        if replayed := self._replayed(work):
            return replayed
        with closing(self._decisions(work, arguments, named)) as decisions:
            while (decision := next(decisions)) is None:
                _warn_if_in_loop(self._name)
                time.sleep(FOR_PERSON.seconds)
        return self._call(decision, arguments, named)

    async def admit_async(self, work: Work | None, arguments: Arguments, named: dict[str, Any]) -> Callable[[], Any]:
        if replayed := self._replayed(work):
            return replayed
        with closing(self._decisions(work, arguments, named)) as decisions:
            while (decision := next(decisions)) is None:
                await (sys.modules.get("anyio") or asyncio).sleep(FOR_PERSON.seconds)
        return self._call(decision, arguments, named)

    def _replayed(self, work: Work | None) -> Callable[[], Any] | None:
        """What a generator yields is not recorded, so it runs."""
        replay = (current := pipeline_if_on()) and REPLAY_VARIABLE in os.environ and current().replay
        if not replay or inspect.isgeneratorfunction(self._function) or inspect.isasyncgenfunction(self._function):
            return None
        from glassloop.api.recorded_tools import recorded_result

        # Under a framework these are the model's arguments, without the defaults and context that it adds.
        tool = replay.tool(work.scope.name, work.scope.given.value) if work and work.scope.given else None
        if tool is None:
            raise ToolRejected(f"{self._name} was not recorded with these arguments, and does not run in a replay.")
        return self._giving(recorded_result(self._function, tool))

    def _giving(self, result: Any) -> Callable[[], Any]:
        return partial(asyncio.sleep, 0, result) if is_async(self._function) else lambda: result

    def _decisions(
        self, work: Work | None, arguments: Arguments, named: dict[str, Any]
    ) -> Generator[Decision | None, None, None]:
        """None for as long as it has to wait."""
        current = pipeline_if_on()
        if current is None or not (pipeline := current()).control.is_on:
            yield Decision(True)
            return
        with contained("holding a tool"):
            if work:
                call = ToolCall("", self._name, capture(by_name(self._function, arguments, named)).text)
                passage = Passage(work.scope, call, _schema(self._function))
                try:
                    while True:
                        yield pipeline.locked(lambda: pipeline.tool_gate.advance(passage))
                finally:
                    pipeline.locked(lambda: pipeline.tool_gate.withdraw(passage))
        yield Decision(not pipeline.control.approvals.name_any([self._name]), reason="It could not be checked.")

    def _call(self, decision: Decision, arguments: Arguments, named: dict[str, Any]) -> Callable[[], Any]:
        if not decision.is_approved:
            return self._giving(
                self._on_rejection(ToolRejected(f"{self._name} was rejected. {decision.reason}".strip()))
            )
        if decision.arguments is None:
            return partial(self._function, *arguments, **named)
        # What the reviewer left alone stays the object that it was.
        given = by_name(self._function, arguments, named)
        shown = jsonio.obj(capture(given).value)
        final = {
            k: given[k] if k in shown and shown[k] == v else _like(given.get(k), v)
            for k, v in decision.arguments.items()
        }
        bound = inspect.signature(self._function).bind_partial(*arguments)
        for name in [name for name in bound.arguments if name in given]:
            if name in final:
                bound.arguments[name] = final.pop(name)
            else:
                del bound.arguments[name]
        return partial(self._function, *bound.args, **bound.kwargs, **final)


def _warn_if_in_loop(name: str) -> None:
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        warn_once(f"blocking {name}", f"{name} is not async, so its wait for a person blocks the event loop")


def _like(original: Any, edited: Any) -> Any:
    """An edited argument, as the kind of object that the function was given."""
    if original is None or type(original) in (str, int, float, bool, list, dict):
        return edited
    with suppress(TypeError, ValueError, msgspec.ValidationError):
        return as_type(edited, type(original))
    raise ToolRejected(f"The reviewer's edit is no {type(original).__name__}.")


def by_name(function: Callable[..., Any], arguments: Arguments, named: dict[str, Any]) -> dict[str, Any]:
    """As the model would have written them: without `self`, and without defaults."""
    if arguments:
        with suppress(TypeError, ValueError):
            given = inspect.signature(function).bind_partial(*arguments).arguments
            return {name: value for name, value in given.items() if name not in ("self", "cls")} | named
        return {"arguments": arguments} | named
    return named


def _schema(function: Callable[..., Any]) -> jsonio.Object:
    """As far as its signature tells."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p for p in parameters if p.name not in ("self", "cls") and p.kind is not p.VAR_KEYWORD]
    return {
        "properties": {parameter.name: _rules(parameter.annotation) for parameter in plain},
        "required": [p.name for p in plain if p.default is p.empty and p.kind is not p.VAR_POSITIONAL],
        "additionalProperties": any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters),
    }


def _rules(annotation: Any) -> jsonio.Object:
    if get_origin(annotation) is Literal:
        return {"enum": capture(get_args(annotation)).value}
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    return {"type": _TYPE_NAMES[name]} if name in _TYPE_NAMES else {}

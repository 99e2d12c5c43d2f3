import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, overload

from glassloop.api.blocks import Function, name_of, pipeline_if_on, wrap
from glassloop.core.faults import contained
from glassloop.pipeline.work import Work
from glassloop.runs.scopes import active_scope


@overload
def tool(function: Function, /, *, name: str = "") -> Function: ...
@overload
def tool(function: str = "", /, *, name: str = "") -> Callable[[Function], Function]: ...


def tool(function: Any = "", /, *, name: str = "") -> Any:
    """Record each call of a function as a tool. `name` is what the model calls it, if that is not the function's."""
    if not callable(function):
        return lambda decorated: tool(decorated, name=name or function)
    name = name or name_of(function)

    def make_work(arguments: tuple[Any, ...], options: dict[str, Any]) -> Work | None:
        pipeline, parent = pipeline_if_on(), active_scope()
        with contained("recording a tool"):
            named = _by_name(function, arguments, options) if pipeline else None
            if work := Work.tool(pipeline, name, named, parent=parent):
                work.scope.boundary.matters = True
                return work
        return None

    return wrap(function, make_work)


def _by_name(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """As the model would have written them: without `self`, and without defaults."""
    if arguments:
        with suppress(TypeError, ValueError):
            given = inspect.signature(function).bind_partial(*arguments).arguments
            return {name: value for name, value in given.items() if name not in ("self", "cls")} | options
        return {"arguments": arguments} | options
    return options

"""Tools that an MCP client calls."""

from types import ModuleType
from typing import Any

from glassloop.core.faults import contained
from glassloop.core.patching import replaces
from glassloop.pipeline.pipeline import CurrentPipeline
from glassloop.pipeline.work import Work


def patch(session: ModuleType, pipeline: CurrentPipeline) -> None:
    """`session` is the module mcp.client.session."""
    call_tool = session.ClientSession.call_tool

    @replaces(session.ClientSession, "call_tool")
    async def watched(self: Any, name: str, arguments: Any = None, *rest: Any, **options: Any) -> Any:
        work = None
        with contained("following MCP"):
            work = Work.tool(pipeline, "mcp", name, arguments or {})
        if work is None:
            return await call_tool(self, name, arguments, *rest, **options)
        with work:
            result = await call_tool(self, name, arguments, *rest, **options)
            with contained("following MCP"):
                blocks = getattr(result, "content", ())
                work.returns("\n".join(getattr(block, "text", f"[{block.type}]") for block in blocks))
                if getattr(result, "is_error", None) or getattr(result, "isError", None):
                    work.fails("tool_error")
            return result

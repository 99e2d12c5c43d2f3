"""Send a tool's own HTTP requests through opentelemetry-instrumentation-httpx."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from glassloop.pipeline.pipeline import Pipeline

Send = Callable[[Any], Any]


def trace_tool_request(httpx: ModuleType, pipeline: Pipeline, send: Send, *, is_async: bool) -> Send:
    """Requests made outside any tool are none of our business, and are left alone."""
    tool = pipeline.tool_at_work()
    if tool is None:
        return send
    from glassloop.transports.tool_spans import TracedRequest

    traced = TracedRequest(httpx, pipeline, *tool, send)
    return traced.send_async if is_async else traced.send

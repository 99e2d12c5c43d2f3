"""What an agent can say about itself. All of it is optional, and harmless when glassloop is off."""

from glassloop.api.detecting import detector
from glassloop.api.gating import ToolRejected
from glassloop.api.rating import feedback
from glassloop.api.runs import Run, current_run, run
from glassloop.api.steps import step
from glassloop.api.tool_options import ToolTimeout
from glassloop.api.tools import tool
from glassloop.runs.journal import Snapshot
from glassloop.runs.trail import Finding

__all__ = [
    "Finding",
    "Run",
    "Snapshot",
    "ToolRejected",
    "ToolTimeout",
    "current_run",
    "detector",
    "feedback",
    "run",
    "step",
    "tool",
]

"""What an agent can say about itself. All of it is optional, and harmless when glassloop is off."""

from glassloop.api.runs import Run, current_run, run
from glassloop.api.steps import step
from glassloop.api.tools import tool
from glassloop.runs.journal import Snapshot

__all__ = ["Run", "Snapshot", "current_run", "run", "step", "tool"]

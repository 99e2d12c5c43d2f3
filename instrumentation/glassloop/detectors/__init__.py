"""One function for each kind of finding. Each reads a run's trail and its newest event, and changes neither."""

from collections.abc import Callable, Iterable
from typing import Any

from glassloop.detectors.answers import bad_output, unsupported_answer
from glassloop.detectors.arguments import invalid_arguments
from glassloop.detectors.instructions import context_loss
from glassloop.detectors.loops import repeated_call, stuck_loop
from glassloop.detectors.memory import memory_miss
from glassloop.detectors.plans import plan_drift
from glassloop.detectors.waste import wasted_tokens
from glassloop.runs.events import Declared, Event, Replied, Requested, RunEnded, ToolEnded
from glassloop.runs.trail import Finding, Trail

__all__ = ["Declared", "Detector", "Event", "Finding", "Replied", "Requested", "RunEnded", "ToolEnded", "Trail"]

Detector = Callable[[Trail, Event], Finding | Iterable[Finding] | None]

# For each kind of event, in order. Ours also take their settings. Where two name one problem, the first one stands.
BUILT_IN: dict[type, tuple[Callable[[Trail, Any, Any], Iterable[Finding]], ...]] = {
    Requested: (context_loss,),
    Replied: (bad_output, invalid_arguments, unsupported_answer, wasted_tokens),
    ToolEnded: (stuck_loop, repeated_call, plan_drift),
    Declared: (plan_drift,),
    RunEnded: (memory_miss, wasted_tokens),
}

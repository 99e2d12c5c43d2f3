"""Ranks a conversation's steps by the evidence that it went wrong there. No model is asked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from glassloop._protocol.triage import SuspectStep
from glassloop.detectors._builtin.commands import acts_of
from glassloop.detectors._builtin.tool_names import effect_of
from glassloop_server.analysis.triage.conversations import KnownConversation
from glassloop_server.queries.alignment import RunAlignment
from glassloop_server.queries.outlines import Outline, OutlineAction, OutlineStep
from glassloop_server.store.models import FAILED_STATUSES

_MOST_SUSPECTS = 3
_LONGEST_ACTION = 200
_SEVERITY_WEIGHTS = {"critical": 4.0, "warning": 2.5}
# These findings cost money, and seldom change how the task ends.
_ONLY_WASTE = ("cache_miss", "wasted_tokens", "rejected_reply")
_ENDED_BADLY, PATTERN, _FAILED_CHANGE, _PARTING, _LAST_CHANGE, _WASTE, _LAST_STEP = 3.5, 2.0, 1.5, 1.0, 0.5, 0.3, 0.1


class Clue(NamedTuple):
    # An index into the outline's steps.
    place: int
    weight: float
    text: str


def describe_step(step: OutlineStep) -> str:
    said = " ".join(f"{action.tool}({action.arguments})" for action in step.actions) or step.text
    line = " ".join(said.split()) or "(no content is stored)"
    return line if len(line) <= _LONGEST_ACTION else f"{line[:_LONGEST_ACTION]}…"


def rank_steps(outline: Outline, clues: Sequence[Clue]) -> list[SuspectStep]:
    """Among equally likely steps the earliest comes first, since later ones may only follow from it."""
    by_place: defaultdict[int, list[Clue]] = defaultdict(list)
    for clue in sorted(clues, key=lambda clue: -clue.weight):
        by_place[clue.place].append(clue)
    places = sorted(by_place, key=lambda place: (-sum(clue.weight for clue in by_place[place]), place))
    return [
        SuspectStep(step.run_id, step.call, place + 1, describe_step(step), [clue.text for clue in by_place[place]])
        for place in places[:_MOST_SUSPECTS]
        for step in [outline.steps[place]]
    ]


def _changes(action: OutlineAction, changing_tools: Sequence[str]) -> bool:
    acts = acts_of(action.tool, action.arguments)
    return effect_of(action.tool, changing_tools) == "changes" or any(act.kind in ("edit", "publish") for act in acts)


def own_clues(
    conversation: KnownConversation, outline: Outline, run_id: str, changing_tools: Sequence[str]
) -> Iterator[Clue]:
    """A finding in the run that was asked about counts for more than one in another turn."""
    steps = outline.steps
    places = {(step.run_id, step.call): place for place, step in enumerate(steps)}
    last_places = {step.run_id: place for place, step in enumerate(steps)}
    for finding in conversation.findings:
        if (place := places.get((finding.run_id, finding.call), last_places.get(finding.run_id))) is not None:
            weight = _SEVERITY_WEIGHTS.get(finding.severity, _PARTING) + (finding.run_id == run_id)
            yield Clue(place, _WASTE if finding.kind in _ONLY_WASTE else weight, f"{finding.kind}: {finding.message}")
    for run in conversation.runs:
        if run.status in FAILED_STATUSES and run.id in last_places:
            how = f"{run.status} ({run.error_type})" if run.error_type else run.status
            yield Clue(last_places[run.id], _ENDED_BADLY, f"The run ended here as {how}.")
    changes = [
        (place, action)
        for place, step in enumerate(steps)
        for action in step.actions
        if _changes(action, changing_tools)
    ]
    last_success = {action.tool: place for place, action in changes if not action.error}
    for place, action in changes:
        if action.error and last_success.get(action.tool, -1) < place:
            yield Clue(place, _FAILED_CHANGE, f"{action.tool} failed, and did not succeed later: {action.result}")
            break
    if changes:
        yield Clue(changes[-1][0], _LAST_CHANGE, "This is the last step that tried to change something.")
    elif steps:
        yield Clue(len(steps) - 1, _LAST_STEP, "This is the last step.")


def parting_clues(
    outline: Outline, alignment: RunAlignment, changing_tools: Sequence[str], *, is_same_task: bool
) -> Iterator[Clue]:
    """The alignment has this conversation on the left, and a successful one on the right.

    Two conversations look things up in different ways from the start, so the first change that differs is preferred.
    Arguments are only compared within one task.
    """
    places = {(step.run_id, step.call): place for place, step in enumerate(outline.steps)}
    counted = ("tool", "missing", "error", *(("arguments", "result") if is_same_task else ()))
    differing = [
        (places[pair.left.run_id, pair.left.call], pair)
        for pair in alignment.pairs
        if pair.left and pair.difference in counted and (pair.left.run_id, pair.left.call) in places
    ]
    changing = [
        item for item in differing if any(_changes(action, changing_tools) for action in outline.steps[item[0]].actions)
    ]
    for place, pair in (changing or differing)[:1]:
        how = {"arguments": " with other arguments", "result": " and gets another result"}.get(pair.difference, "")
        other = f"{pair.right.action}{how}" if pair.right else "has no such step"
        yield Clue(place, _PARTING, f"Here it parts from the most similar successful conversation, which {other}.")

"""The measures by which two versions are compared, with their inputs paired or not."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import Struct

from glassloop._experiments.paired import ComparedMeasure, Measure, compare_measures
from glassloop._model.scores import OUTCOME
from glassloop._settings.quality import BUILT_IN_CRITERIA
from glassloop._util import display
from glassloop_server.evaluation.statistics import FEWEST_GROUPS, difference, reweighted, unseen_share
from glassloop_server.store.versions import RunMetrics

# The chance of a false difference in any of a comparison's measures.
ERROR_RATE = 0.05
# How the names of the judge's measures start.
_JUDGES = "judge's"
_MOST_OWN_SCORES = 12
# Pairing leaves out the conversations that have no match, so it is used only where most have one.
_LEAST_MATCHED = 0.8

# A version's runs, by the request that began their conversation.
RunsByInput = dict[str, list[RunMetrics]]


class ComparedMetric(Struct):
    name: str
    a: float
    b: float
    margin: float | None
    # How B compares with A: "better", "worse", "no clear difference" or "too few runs". For a user's own score,
    # which may be better either way, the first two are "higher" and "lower".
    verdict: str
    shown_a: str
    shown_b: str
    shown_difference: str
    # The ends of the interval around b - a.
    low: float | None = None
    high: float | None = None
    # In how many of the paired inputs the measure rose and fell. They are None if inputs were not paired.
    inputs_higher: int | None = None
    inputs_lower: int | None = None


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _seconds(seconds: float) -> str:
    return "-" * (seconds < 0) + display.duration(abs(seconds))


# For each measure: how to read it from a run, how to format it, and whether more is better.
_Measure = tuple[Callable[[RunMetrics], float | None], Callable[[float], str], bool | None]
_MEASURES: dict[str, _Measure] = {
    "cost": (lambda run: None if run.unpriced_calls else run.cost, display.dollars, False),
    "latency": (lambda run: run.duration, _seconds, False),
    "steps": (lambda run: run.calls, "{:.2f}".format, False),
    "failed runs": (lambda run: run.failed, _percent, False),
    "runs with a finding": (lambda run: run.found_at is not None, _percent, False),
    "judge's score": (lambda run: run.judge, "{:.2f}".format, True),
    "rules passed": (lambda run: run.rules, _percent, True),
    "thumbs up": (lambda run: run.feedback, _percent, True),
    "successful conversations": (lambda run: run.scores.get(OUTCOME), _percent, True),
}


def measures(a: list[RunMetrics], b: list[RunMetrics]) -> list[ComparedMetric]:
    listed = _MEASURES | _own_measures([*a, *b])
    grouped = {name: (_groups(a, read, name), _groups(b, read, name)) for name, (read, _, _) in listed.items()}
    present = {name: sides for name, sides in grouped.items() if all(sides)}
    found = []
    for name, sides in present.items():
        _, show, is_more_better = listed[name]
        result = difference(*sides, ERROR_RATE / len(present))
        change, margin = result.b - result.a, result.margin
        if margin == 0 and show is _percent:
            margin = unseen_share(min(map(len, sides)), ERROR_RATE / len(present))
        if margin is None:
            verdict = "too few runs"
        # The small tolerance is for rounding: equal figures that are added in another order differ slightly.
        elif abs(change) <= margin + 1e-9 * abs(result.a):
            verdict = "no clear difference"
        else:
            verdict = _direction(change, is_more_better)
        metric = ComparedMetric(name, result.a, result.b, margin, verdict, show(result.a), show(result.b), show(change))
        if margin is not None:
            most = 1.0 if show is _percent else math.inf
            metric.low, metric.high = max(-most, change - margin), min(most, change + margin)
            metric.shown_difference += f" ({show(metric.low)} to {show(metric.high)})"
        found.append(metric)
    return found


def _direction(change: float, is_more_better: bool | None) -> str:
    if is_more_better is None:
        return "higher" if change > 0 else "lower"
    return "better" if (change > 0) == is_more_better else "worse"


def matched_inputs(a: list[RunMetrics], b: list[RunMetrics]) -> tuple[RunsByInput, RunsByInput] | None:
    """Returns each side's runs for the inputs that both have met, or None if those are too few to pair by."""
    sides = _by_input(a), _by_input(b)
    shared = [text for text in sides[0] if text and text in sides[1]]
    covered = (sum(len(side[text]) for text in shared) / len(runs) for side, runs in zip(sides, (a, b), strict=True))
    if len(shared) < FEWEST_GROUPS or max(covered) < _LEAST_MATCHED:
        return None
    return {text: sides[0][text] for text in shared}, {text: sides[1][text] for text in shared}


def _by_input(newest_first: list[RunMetrics]) -> RunsByInput:
    opening = {run.conversation_id: run.input for run in newest_first}
    groups = defaultdict(list)
    for run in newest_first:
        groups[opening[run.conversation_id]].append(run)
    return groups


def paired_measures(a: RunsByInput, b: RunsByInput) -> list[ComparedMetric]:
    sides = [[run for runs in side.values() for run in runs] for side in (a, b)]
    listed = _MEASURES | _own_measures([*sides[0], *sides[1]])
    # An input is judged on both sides mostly when it was flagged on both, so a sample's scores cannot be paired.
    is_sampled = any(run.judge is not None and run.judge_weight > 1 for side in sides for run in side)
    unpaired = [found for found in measures(*sides) if found.name.startswith(_JUDGES)] if is_sampled else []
    pairs = (_paired(name, it, a, b) for name, it in listed.items() if not (is_sampled and name.startswith(_JUDGES)))
    compared = compare_measures(pairs, threshold=0)
    return [_as_metric(found, listed[found.name]) for found in compared if found.items] + unpaired


def _counts_failures(measure: _Measure) -> bool:
    """Such a share is tested as one of passes, since a change from no failures at all has no size in percent."""
    return measure[1] is _percent and measure[2] is False


def _paired(name: str, measure: _Measure, a: RunsByInput, b: RunsByInput) -> Measure:
    read, show, is_more_better = measure

    def values(runs: list[RunMetrics]) -> list[float]:
        given = [float(value) for run in runs if (value := read(run)) is not None]
        return [1 - value for value in given] if _counts_failures(measure) else given

    return Measure(
        name=name,
        baseline={text: values(runs) for text, runs in a.items()},
        candidate={text: values(runs) for text, runs in b.items()},
        kind="share" if show is _percent else "amount",
        higher_is_better=is_more_better is not False or _counts_failures(measure),
    )


def _as_metric(found: ComparedMeasure, measure: _Measure) -> ComparedMetric:
    _, show, is_more_better = measure
    is_inverted, (a, b) = _counts_failures(measure), (found.baseline or 0, found.candidate or 0)
    ends = sorted(end * abs(a) * (-1 if is_inverted else 1) for end in (found.low, found.high) if end is not None)
    a, b = (1 - a, 1 - b) if is_inverted else (a, b)
    verdict = _direction(b - a, is_more_better) if found.verdict in ("better", "worse") else "no clear difference"
    verdict = "too few runs" if found.items < FEWEST_GROUPS else verdict
    metric = ComparedMetric(found.name, a, b, None, verdict, show(a), show(b), show(b - a))
    counts = found.items_worse, found.items_better
    metric.inputs_higher, metric.inputs_lower = counts if is_more_better is False else counts[::-1]
    if len(ends) == 2:
        (metric.low, metric.high), metric.margin = ends, (ends[1] - ends[0]) / 2
        metric.shown_difference += f" ({show(ends[0])} to {show(ends[1])})"
        if show is not _percent:
            metric.shown_difference = f"{found.change:+.1%} ({found.low:+.1%} to {found.high:+.1%})"
    return metric


def _own_measures(runs: list[RunMetrics]) -> dict[str, _Measure]:
    """The user's commonest scores and criteria."""
    listed = {OUTCOME, *(f"judge:{item.name}" for item in BUILT_IN_CRITERIA)}
    counts = Counter(key for run in runs for key in run.scores if key not in listed)

    def measure(key: str) -> tuple[str, _Measure]:
        source, _, name = key.partition(":")
        if source == "judge":
            return f"judge's {name}", (lambda run: run.scores.get(key), "{:.2f}".format, True)
        is_share = all(run.scores.get(key, 0) in (0, 1) for run in runs)
        return f"score {name}", (lambda run: run.scores.get(key), _percent if is_share else "{:.3g}".format, None)

    return dict(measure(key) for key, _ in counts.most_common(_MOST_OWN_SCORES))


def _groups(runs: list[RunMetrics], read: Callable[[RunMetrics], float | None], name: str) -> list[list[float]]:
    scored = [(run, value) for run in runs if (value := read(run)) is not None]
    values = [value for _, value in scored]
    if scored and name.startswith(_JUDGES):
        values = reweighted(values, [run.judge_weight for run, _ in scored])
    groups = defaultdict(list)
    for (run, _), value in zip(scored, values, strict=True):
        groups[run.conversation_id].append(value)
    return list(groups.values())

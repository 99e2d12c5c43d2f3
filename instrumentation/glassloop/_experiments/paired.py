"""Verdicts on a candidate against a baseline, from measures that are paired by item.

An item is one piece of evidence however often it was repeated, since its repeats resemble each other.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, geometric_mean
from typing import Literal

from msgspec import Struct

from glassloop._experiments import intervals
from glassloop._experiments.intervals import Estimate, Pair

# The chance that equal versions are called worse in any measure, and that one end of an interval is wrong.
ERROR_RATE = 0.05
DEFAULT_THRESHOLD = 0.1
FEWEST_ITEMS = 5
# A t test is only approximate, so it gets this part of its allowance.
_MARGIN = 0.8
# No advice is given to grow a dataset by more than this factor.
_MOST_GROWTH = 1000

Verdict = Literal["worse", "cannot tell", "no worse", "better"]
# A "share" is of passes. An "amount" is compared by its total, and "typical" by a trimmed mean of its items' ratios.
Kind = Literal["share", "amount", "typical"]
Unit = Literal["share", "dollars", "seconds", "number"]
# Each item's values, one for each repeat.
Samples = Mapping[str, Sequence[float]]


class Measure(Struct, frozen=True, kw_only=True):
    name: str
    baseline: Samples
    candidate: Samples
    kind: Kind = "amount"
    unit: Unit = "number"
    higher_is_better: bool = False
    # Whether it counts towards the overall verdict.
    is_gated: bool = True
    # Why values are missing, if any are. The measure may then be called worse, but never no worse.
    doubt: str = ""


class ComparedMeasure(Struct, kw_only=True):
    name: str
    unit: Unit
    higher_is_better: bool
    is_gated: bool
    items: int
    # The means over the paired items, or None if there are none.
    baseline: float | None = None
    candidate: float | None = None
    # The change and its interval, as shares of the baseline. They are None if the baseline is zero.
    change: float | None = None
    low: float | None = None
    high: float | None = None
    items_better: int = 0
    items_worse: int = 0
    verdict: Verdict = "cannot tell"
    # How many more items like these would settle a verdict of "cannot tell". None if no number would.
    more_items: int | None = None
    doubt: str = ""


def compare_measures(measures: Iterable[Measure], threshold: float = DEFAULT_THRESHOLD) -> list[ComparedMeasure]:
    """A measure is worse if it is clearly so, and by more than `threshold`; no worse if its interval rules that out."""
    tests = [_Test(measure, threshold) for measure in measures]
    level = _corrected_level([test for test in tests if test.measure.is_gated])
    # The correction protects the overall verdict. Once that is "worse", each other measure may speak for itself.
    is_worse = any(test.measure.is_gated and test.is_worse(level) for test in tests)
    return [test.result(ERROR_RATE if is_worse else level, level) for test in tests]


def overall_verdict(measures: Iterable[ComparedMeasure]) -> Verdict:
    verdicts = {measure.verdict for measure in measures if measure.is_gated}
    order: tuple[Verdict, ...] = ("worse", "cannot tell", "better", "no worse")
    return next((verdict for verdict in order if verdict in verdicts), "cannot tell")


def more_items_needed(measures: Iterable[ComparedMeasure]) -> int | None:
    """How many more items would settle every measure that is behind an overall "cannot tell"."""
    unsettled = [measure for measure in measures if measure.is_gated and measure.verdict == "cannot tell"]
    counts = [measure.more_items for measure in unsettled if measure.more_items]
    return max(counts) if counts and len(counts) == len(unsettled) else None


def pass_power(passes: Iterable[Sequence[bool]], k: int) -> float | None:
    """pass^k: the chance that k trials of an item all pass, averaged over the items that have at least k."""
    chances = [math.comb(sum(trials), k) / math.comb(len(trials), k) for trials in passes if len(trials) >= k]
    return fmean(chances) if chances else None


def _corrected_level(tests: Sequence["_Test"]) -> float:
    """Tarone's correction: as Bonferroni's, but without the measures in which too few items differ to tell anything."""
    # Measures with the same values, as when a crash fails them all, are one test.
    smallest = list({(test.measure.kind, tuple(test.pairs)): test.smallest_p() for test in tests}.values())
    count = next(
        count for count in range(1, len(smallest) + 2) if sum(p <= ERROR_RATE / count for p in smallest) <= count
    )
    return ERROR_RATE / count


class _Test:
    def __init__(self, measure: Measure, threshold: float) -> None:
        self.measure = measure
        shared = (item for item, values in measure.baseline.items() if values and measure.candidate.get(item))
        of = intervals.typical_value if measure.kind == "typical" else fmean
        self.pairs: list[Pair] = [(of(measure.baseline[item]), of(measure.candidate[item])) for item in shared]
        if measure.kind == "typical":
            self.pairs = [pair for pair in self.pairs if min(pair) > 0]
        self._rises = [b > a for a, b in self.pairs if not math.isclose(a, b, rel_tol=1e-9)]
        mean = geometric_mean if measure.kind == "typical" else fmean
        averaged = intervals.typical_pairs(self.pairs) if measure.kind == "typical" else self.pairs
        self._a, self._b = (mean(side) for side in zip(*averaged, strict=True)) if averaged else (0.0, 0.0)
        # Against a baseline of zero, any step in the bad direction is past the threshold.
        self._change = (self._b - self._a) / (abs(self._a) or 1)
        self._bad_sign = -1 if measure.higher_is_better else 1
        self._limit = self._bad_sign * threshold if self._a else 0.0
        self._estimate = self._make_estimate()

    def _make_estimate(self) -> Estimate | None:
        if self.measure.kind == "share":
            return intervals.ShareEstimate(self.pairs) if self.pairs else None
        if len(self.pairs) < 2:
            return None
        is_typical = self.measure.kind == "typical"
        return (intervals.estimate_of_typical if is_typical else intervals.estimate_of_total)(self.pairs)

    def smallest_p(self, scale: float = 1) -> float:
        """Between equal versions, all the items that differ go the same way with this chance."""
        return math.pow(0.5, len(self._rises) * scale)

    def _p(self, sign: int, change: float, scale: float) -> float:
        """Is small if the true change is clearly beyond `change`, in the direction of `sign`."""
        if self._estimate is None:
            return 1.0
        return (self._estimate.p_below if sign > 0 else self._estimate.p_above)(change, scale)

    def _has_moved(self, sign: int, level: float, scale: float = 1) -> bool:
        margin = 1 if self.measure.kind == "share" else _MARGIN
        return max(self._p(sign, 0.0, scale) / margin, self.smallest_p(scale)) <= level

    def is_worse(self, level: float, scale: float = 1) -> bool:
        is_past = self._bad_sign * (self._change - self._limit) > 1e-9
        return is_past and self._has_moved(self._bad_sign, level, scale)

    def _is_no_worse(self, scale: float = 1) -> bool:
        if self.measure.doubt or len(self.pairs) * scale < FEWEST_ITEMS:
            return False
        cannot_fall = self.measure.kind == "share" and self.measure.higher_is_better and not self._a
        # Amounts that are all equal have an interval of no width, which touches a threshold of zero.
        is_same = self.measure.kind != "share" and not self._rises
        return cannot_fall or is_same or self._p(-self._bad_sign, self._limit, scale) <= ERROR_RATE

    def result(self, level_for_worse: float, level: float) -> ComparedMeasure:
        measure, count = self.measure, len(self.pairs)
        worse = sum(rise != measure.higher_is_better for rise in self._rises)
        found = ComparedMeasure(
            name=measure.name,
            unit=measure.unit,
            higher_is_better=measure.higher_is_better,
            is_gated=measure.is_gated,
            items=count,
            items_better=len(self._rises) - worse,
            items_worse=worse,
            doubt=measure.doubt,
        )
        if not count:
            return found
        found.baseline, found.candidate = self._a, self._b
        found.change = self._change if self._a else None
        if self._a and self._estimate:
            found.low, found.high = intervals.interval(self._estimate, self._change, ERROR_RATE)
            if measure.kind == "share" and found.low is not None:
                found.low = max(found.low, -1.0)
        if self.is_worse(level_for_worse):
            found.verdict = "worse"
        elif self._is_no_worse():
            found.verdict = "better" if self._has_moved(-self._bad_sign, level) else "no worse"
        else:
            found.more_items = self._more_items(level)
        return found

    def _more_items(self, level: float) -> int | None:
        def is_settled(growth: float) -> bool:
            return self._is_no_worse(1 + growth) or self.is_worse(level, 1 + growth)

        if self._estimate is None:
            return None if self.measure.doubt else FEWEST_ITEMS - len(self.pairs)
        growth = intervals.distance_until(is_settled, _MOST_GROWTH)
        return None if growth is None else max(1, math.ceil(growth * len(self.pairs) - 0.01))

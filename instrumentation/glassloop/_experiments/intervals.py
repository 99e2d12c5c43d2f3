"""How far a change, measured on pairs of values, can be trusted. A change of 0.1 is 10% of the baseline."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import NormalDist, fmean, median_low, stdev
from typing import Protocol

# One item's value in the baseline and in the candidate.
Pair = tuple[float, float]

_NORMAL = NormalDist()
# Past this many degrees of freedom, Student's t hardly changes.
_MOST_FREEDOM = 400
_OUTLIER_FACTOR = 3


class Estimate(Protocol):
    """The methods give one-sided p-values. `scale` asks what they would be with that many times as many like items."""

    def p_below(self, change: float, scale: float = 1) -> float:
        """Is small if the true change is clearly above `change`."""

    def p_above(self, change: float, scale: float = 1) -> float:
        """Is small if the true change is clearly below `change`."""


class ShareEstimate:
    """Gaffke's bound for values between 0 and 1, which takes the next item to be as bad, or as good, as can be.

    So items that all agree still leave room for a rare failure. For passes and failures it is the exact sign test.
    """

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._counts = Counter(pairs)

    def p_below(self, change: float, scale: float = 1) -> float:
        gaps = [((1 + change) * a - b, count * scale) for (a, b), count in self._counts.items()]
        return _chance_of_positive_sum([*gaps, (1 + change, 1)])

    def p_above(self, change: float, scale: float = 1) -> float:
        gaps = [(b - (1 + change) * a, count * scale) for (a, b), count in self._counts.items()]
        return _chance_of_positive_sum([*gaps, (1, 1)])


class StudentEstimate:
    """An estimate with a standard error, of the change itself or of the logarithm of the ratio."""

    def __init__(self, center: float, error: float, items: int, *, is_logarithm: bool) -> None:
        self._center = center
        # Rounding must not pass for a difference between equal values.
        self._error = max(error, 1e-9)
        self._items = items
        self._is_logarithm = is_logarithm

    def p_below(self, change: float, scale: float = 1) -> float:
        if self._is_logarithm and change <= -1:
            return 0.0
        distance = (math.log1p(change) if self._is_logarithm else change) - self._center
        return student_cdf(distance / self._error * math.sqrt(scale), round(self._items * scale) - 1)

    def p_above(self, change: float, scale: float = 1) -> float:
        return 1 - self.p_below(change, scale)


def estimate_of_total(pairs: Sequence[Pair]) -> StudentEstimate:
    """Needs two pairs. Against a baseline that sums to zero, the change is in the measure's own unit."""
    count = len(pairs)
    total_a, total_b = math.fsum(a for a, _ in pairs), math.fsum(b for _, b in pairs)
    if all(0 <= a < total_a and 0 <= b < total_b for a, b in pairs):
        # The jackknife stays honest when a few large items make up most of the total.
        left_out = [math.log((total_b - b) / (total_a - a)) for a, b in pairs]
        error = stdev(left_out) * (count - 1) / math.sqrt(count)
        return StudentEstimate(math.log(total_b / total_a), error, count, is_logarithm=True)
    changes = [(b - a) / (abs(total_a) / count or 1) for a, b in pairs]
    return StudentEstimate(fmean(changes), stdev(changes) / math.sqrt(count), count, is_logarithm=False)


def typical_value(repeats: Sequence[float]) -> float:
    """The mean of an item's repeats, without a rare loop. With repeats, too many items have one to leave those out."""
    usual = median_low([value for value in repeats if value > 0] or [0.0])
    return fmean(value for value in repeats if value <= _OUTLIER_FACTOR * usual)


def typical_pairs(pairs: Sequence[Pair]) -> list[Pair]:
    """Leaves out the tenth that rose most and the tenth that fell most, such as a rare loop. Needs positive values."""
    cut = len(pairs) // 10
    return sorted(pairs, key=lambda pair: pair[1] / pair[0])[cut : len(pairs) - cut]


def estimate_of_typical(pairs: Sequence[Pair]) -> StudentEstimate:
    """The trimmed geometric mean of the items' ratios, with Yuen's standard error. Needs two pairs."""
    kept = [math.log(b / a) for a, b in typical_pairs(pairs)]
    winsorized = kept + [kept[0], kept[-1]] * ((len(pairs) - len(kept)) // 2)
    error = stdev(winsorized) * math.sqrt((len(pairs) - 1) / (len(kept) * (len(kept) - 1)))
    return StudentEstimate(fmean(kept), error, len(kept), is_logarithm=True)


def interval(estimate: Estimate, change: float, error_rate: float) -> tuple[float | None, float | None]:
    """Each end is wrong with a chance of `error_rate`. An end is None if the data set no bound there."""
    below = distance_until(lambda step: estimate.p_below(change - step) <= error_rate)
    above = distance_until(lambda step: estimate.p_above(change + step) <= error_rate)
    return None if below is None else change - below, None if above is None else change + above


def distance_until(is_reached: Callable[[float], bool], limit: float = 1e6) -> float | None:
    """The least positive number at which a condition, which then stays true, is reached. None if not by `limit`."""
    near, far = 0.0, 0.125
    while not is_reached(far):
        near, far = far, far * 2
        if near > limit:
            return None
    for _ in range(16):
        middle = (near + far) / 2
        near, far = (near, middle) if is_reached(middle) else (middle, far)
    return far


def student_cdf(t: float, freedom: int) -> float:
    """The finite series for whole degrees of freedom (Abramowitz and Stegun, 26.7.3 and 26.7.4)."""
    freedom = min(freedom, _MOST_FREEDOM)
    angle, is_odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    cosine = math.cos(angle)
    series, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    within = 2 / math.pi * (angle + math.sin(angle) * series) if is_odd else math.sin(angle) * series
    return min(1.0, max(0.0, (1 + within) / 2))


def _chance_of_positive_sum(terms: Sequence[tuple[float, float]]) -> float:
    """The chance that a sum of weight * Gamma(shape) is positive, by Lugannani and Rice's saddlepoint formula."""
    lowest, highest = min(weight for weight, _ in terms), max(weight for weight, _ in terms)
    if highest <= 0 or lowest >= 0:
        return float(highest > 0)
    low, high, point = 1 / lowest, 1 / highest, 0.0
    for _ in range(100):
        slope = sum(shape * weight / (1 - point * weight) for weight, shape in terms)
        curve = sum(shape * (weight / (1 - point * weight)) ** 2 for weight, shape in terms)
        if slope * slope < 1e-18 * curve:
            break
        low, high = (low, point) if slope > 0 else (point, high)
        point -= slope / curve
        if not low < point < high:
            point = (low + high) / 2
    depth = sum(shape * math.log1p(-point * weight) for weight, shape in terms)
    if depth < 1e-8:
        return 0.5
    root = math.copysign(math.sqrt(2 * depth), point)
    chance = _NORMAL.cdf(-root) + _NORMAL.pdf(root) * (1 / (point * math.sqrt(curve)) - 1 / root)
    return min(1.0, max(0.0, chance))

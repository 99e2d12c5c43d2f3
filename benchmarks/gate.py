"""How often the gate is wrong, in simulation. Each comparison is of two experiments on the same 30 inputs."""

import math
import random
import sys
from collections import Counter
from statistics import NormalDist
from typing import Any, NamedTuple

from benchmarks.harness import Report
from glassloop._experiments.comparison import compare_experiments
from tests.support.experiments import experiment

ITEMS = 30


class Traffic(NamedTuple):
    name: str
    # The standard deviations of the logarithm of cost: between inputs, and between two trials of one input.
    between: float
    within: float
    # The share of trials that crash, and of those that loop at five times the cost.
    mishaps: float = 0.0


TRAFFIC = (
    Traffic("steady", 0.5, 0.05),
    Traffic("usual", 1.0, 0.15),
    Traffic("noisy", 1.0, 0.3),
    Traffic("loops and crashes", 1.0, 0.15, 0.03),
)


def trial(rng: random.Random, traffic: Traffic, size: float, ease: float) -> dict[str, Any]:
    loops, crashes = rng.random() < traffic.mishaps, rng.random() < traffic.mishaps
    cost = size * rng.lognormvariate(0, traffic.within) * (5 if loops else 1)
    scores: dict[str, Any] = {"expected answer": not crashes and rng.random() < ease}
    if not crashes:
        scores |= {"rules passed": rng.random() < 0.95, "accuracy": min(5, max(1, round(rng.gauss(1 + 4 * ease, 0.7))))}
    return {"cost": cost, "findings": ["stuck_loop"] * loops, "error": "crashed" * crashes, "scores": scores}


def verdicts(traffic: Traffic, rise: float, threshold: float, count: int, repeats: int = 1) -> Counter[str]:
    """Counts the overall verdicts, and under "cost" how often the cost was named as worse."""
    rng, found = random.Random(f"{traffic.name}, {rise}, {repeats}"), Counter[str]()
    for _ in range(count):
        inputs = [(0.01 * rng.lognormvariate(0, traffic.between), rng.betavariate(2, 0.5)) for _ in range(ITEMS)]
        baseline, candidate = (
            experiment(
                name, [[trial(rng, traffic, size * factor, ease) for _ in range(repeats)] for size, ease in inputs]
            )
            for name, factor in (("a", 1), ("b", 1 + rise))
        )
        comparison = compare_experiments(baseline, candidate, threshold)
        found[comparison.verdict] += 1
        found["cost"] += any("cost" in item.name and item.verdict == "worse" for item in comparison.measures)
    return found


def best_possible(traffic: Traffic, repeats: int) -> float:
    """No test that is wrong in 5% finds the rise more often than this one, which knows the noise and has no mishaps."""
    normal = NormalDist()
    return normal.cdf(math.log(1.2) / (traffic.within * math.sqrt(2 / (ITEMS * repeats))) - normal.inv_cdf(0.95))


def main(count: int) -> None:
    report = Report()
    for traffic in TRAFFIC:
        for threshold in (0.0, 0.1):
            share = verdicts(traffic, 0, threshold, count)["worse"] / count
            name = f"{traffic.name}: equal versions called worse, threshold {threshold:.0%}"
            report.figure(name, f"{share:.1%}", "at most 5%", met=share <= 0.05)
        for repeats in (1, 3):
            found = verdicts(traffic, 0.2, 0.1, count, repeats)
            name, share = f"{traffic.name}: a 20% rise in cost found, {repeats} trials an item", found["cost"] / count
            report.figure(name, f"{share:.1%}", "at least 90%", met=share >= 0.9)
            report.figure("  the most that any test can find", f"{best_possible(traffic, repeats):.1%}")
            report.figure("  and passed as no worse", f"{(found['no worse'] + found['better']) / count:.1%}")
    report.finish()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)

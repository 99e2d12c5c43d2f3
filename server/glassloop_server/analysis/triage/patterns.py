"""Finds the traits that failed conversations have and successful ones lack, with false discoveries controlled.

Each trait gets Fisher's exact test, weakened by how far it runs in tasks. The tests are corrected together by the
weighted Benjamini-Hochberg procedure, and a trait that a stronger one explains is dropped.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import stats

from glassloop.detectors._builtin.tool_names import effect_of
from glassloop_server.analysis.triage.matrices import Vector
from glassloop_server.analysis.triage.profiles import ConversationProfile
from glassloop_server.analysis.triage.traits import Trait
from glassloop_server.queries.outlines import let_others_run

FALSE_DISCOVERY_RATE = 0.05
MOST_PATTERNS = 20
# Each family of traits gets this share of the rate, so that hundreds of words and orders cannot hide a plain cause.
_FAMILIES = {
    ("finding", "status", "error", "tool", "model", "version"): 0.5,
    ("no_tool", "repeat"): 0.07,
    ("order", "skipped"): 0.07,
    ("request",): 0.06,
}
# The rest gives a second chance to a trait that no success has. Words are too many to take part.
_ONLY_IN_FAILURES = 1 - sum(_FAMILIES.values())
_FAMILY_OF = {kind: family for family, kinds in enumerate(_FAMILIES) for kind in kinds}
_PREFERENCE = list(_FAMILY_OF)
_LEAST_CONVERSATIONS = 3
MOST_PAIRED_TOOLS, _MOST_WORDS, _MOST_TRAITS = 25, 1000, 2000
_MOST_PRUNED = 500
# A trait must still go with failure by this many standard errors once a stronger one is allowed for.
_LEAST_OWN_EVIDENCE = 2.33


class Association(NamedTuple):
    trait: Trait
    # Whether each conversation has the trait.
    has: Vector
    # The lowest false discovery rate at which it would be reported.
    q_value: float


class TraitTable:
    """Which conversation has which trait. Nothing here looks at an outcome."""

    def __init__(self, profiles: Sequence[ConversationProfile], tasks: Vector) -> None:
        self.tasks = tasks
        alike: defaultdict[bytes, list[Trait]] = defaultdict(list)
        candidates = _candidates(profiles)
        for trait in sorted(candidates, key=_plainness):
            if _LEAST_CONVERSATIONS <= candidates[trait].sum() <= len(profiles) - _LEAST_CONVERSATIONS:
                alike[np.packbits(candidates[trait]).tobytes()].append(trait)
        self.traits = list(map(_stands_for, alike.values()))
        self.has = np.array([candidates[one] for one in self.traits], dtype=bool).reshape(len(alike), len(profiles))
        self.clustering = np.array([_clustering(has, tasks) for has in self.has])
        self.families = np.array([_FAMILY_OF[plainest.kind] for plainest, *_ in alike.values()])


def _stands_for(alike: list[Trait]) -> Trait:
    """Of traits that the very same conversations have, the plainest stands for all.

    A missing tool is better named by the change that went without it, since that gives a step and a rule.
    """
    skips = (trait for trait in alike if trait.kind == "skipped" and Trait("no_tool", trait.detail) == alike[0])
    return next((trait for trait in skips if effect_of(trait.subject, ()) == "changes"), alike[0])


def _plainness(trait: Trait) -> tuple[int, bool, Trait]:
    # An error's text says more than the bare fact of an error.
    return _PREFERENCE.index(trait.kind), not trait.detail, trait


def _candidates(profiles: Sequence[ConversationProfile]) -> dict[Trait, Vector]:
    rows: defaultdict[Trait, list[int]] = defaultdict(list)
    for row, profile in enumerate(profiles):
        for trait in profile.traits:
            rows[trait].append(row)
        let_others_run()
    common = sorted(rows, key=lambda trait: (-len(rows[trait]), trait))[:_MOST_TRAITS]
    tools = [trait.subject for trait in common if trait.kind == "tool"]
    words = Counter(word for profile in profiles for word in profile.opening_words)
    requests = {word: Trait("request", word) for word, _ in words.most_common(_MOST_WORDS)}
    skips = defaultdict(list)
    for tool, earlier in permutations(tools[:MOST_PAIRED_TOOLS], 2):
        # Leaving a tool out means something only if it usually comes first.
        if len(rows.get(Trait("order", tool, earlier), ())) * 3 >= len(rows[Trait("tool", tool)]):
            skips[tool].append(Trait("skipped", tool, earlier))
    for row, profile in enumerate(profiles):
        own = (skip for trait in profile.traits if trait.kind == "tool" for skip in skips.get(trait.subject, ()))
        for trait in [skip for skip in own if profile.place_of(skip) is not None]:
            rows[trait].append(row)
        for word in requests.keys() & profile.opening_words:
            rows[requests[word]].append(row)
        let_others_run()
    found = {}
    for trait in (*common, *requests.values(), *(skip for own in skips.values() for skip in own)):
        found[trait] = np.zeros(len(profiles), dtype=bool)
        found[trait][rows[trait]] = True
    return found | {Trait("no_tool", tool): ~found[Trait("tool", tool)] for tool in tools}


def _clustering(has: Vector, tasks: Vector) -> float:
    """About 1 for a trait that is scattered over the tasks, and up to a task's size for one that whole tasks have."""
    centred = has - has.mean()
    return float((np.bincount(tasks, centred) ** 2).sum() / (centred**2).sum())


def _outcome_correlation(has_failed: Vector, tasks: Vector) -> float:
    """Returns how alike two attempts at one task end, from 0 to 1."""
    sizes, centred = np.bincount(tasks), has_failed - has_failed.mean()
    pairs = (sizes * (sizes - 1)).sum()
    products = (np.bincount(tasks, centred) ** 2).sum() - (centred**2).sum()
    return float(np.clip(products / pairs / centred.var(), 0, 1)) if pairs else 0.0


def find_associations(table: TraitTable, has_failed: Vector) -> list[Association]:
    """Returns the traits that go with failure, with the one that most surely does so first."""
    total, failures = len(has_failed), int(has_failed.sum())
    if not table.traits or failures in (0, total):
        return []
    counts, failed = table.has.sum(axis=1), table.has[:, has_failed].sum(axis=1)
    correlation = _outcome_correlation(has_failed, table.tasks)
    inflation = np.maximum(1, 1 - correlation + correlation * table.clustering)

    def p_values(failed: Vector) -> Vector:
        exact = stats.hypergeom.sf(failed - 1, total, failures, counts).clip(1e-300, 1 - 1e-12)
        return np.asarray(stats.norm.sf(stats.norm.isf(exact) / np.sqrt(inflation)))

    best = p_values(np.minimum(counts, failures))
    shares = _shares(table.families, best)
    weighted = np.divide(p_values(failed), shares, out=np.full(len(shares), np.inf), where=shares > 0)
    could_be_only = (counts <= failures) & (table.families != _FAMILY_OF["request"])
    is_only = could_be_only & (failed == counts)
    weighted[is_only] = np.minimum(weighted, _chance_of_any(best, best[could_be_only]) / _ONLY_IN_FAILURES)[is_only]
    order = np.argsort(weighted, kind="stable")
    q_values = np.minimum.accumulate((weighted[order] / np.arange(1, len(order) + 1))[::-1])[::-1]
    kept: list[Association] = []
    for index, q_value in list(zip(order, q_values, strict=True))[:_MOST_PRUNED]:
        if q_value > FALSE_DISCOVERY_RATE or len(kept) == MOST_PATTERNS:
            break
        has, least = table.has[index], _LEAST_OWN_EVIDENCE * np.sqrt(inflation[index])
        if all(_evidence_beside(has, stronger.has, has_failed) >= least for stronger in kept):
            kept.append(Association(table.traits[index], has, float(q_value)))
    return sorted(kept, key=lambda found: -_least_failure_rate(has_failed[found.has]))


def _shares(families: Vector, best_p_values: Vector) -> Vector:
    """Shares the rate among the traits. One that is too rare to pass, whatever the outcomes, gets none (Tarone)."""
    shares = np.zeros(len(families))
    for family, share in enumerate(_FAMILIES.values()):
        own = np.flatnonzero(families == family)
        own = own[np.argsort(best_p_values[own], kind="stable")]
        able = own[best_p_values[own] * np.arange(1, len(own) + 1) <= FALSE_DISCOVERY_RATE * share]
        shares[able] = share / max(1, len(able))
    return shares


def _chance_of_any(p_values: Vector, chances: Vector) -> Vector:
    """For each p-value, the sum of the chances that are no greater: at most so often does one as rare come true."""
    ordered = np.sort(chances)
    return np.asarray(np.append(0, np.cumsum(ordered))[np.searchsorted(ordered, p_values, side="right")])


def _evidence_beside(has: Vector, other: Vector, has_failed: Vector) -> float:
    """The Mantel-Haenszel statistic: how a trait goes with failure among those that have the other, and the rest."""
    excess = variance = 0.0
    for stratum in (other, ~other):
        own, failed = has[stratum], has_failed[stratum]
        excess += (own & failed).sum() - own.sum() * failed.mean()
        variance += own.var() * failed.var() * len(own) ** 2 / max(1, len(own) - 1)
    return float(excess / np.sqrt(variance)) if variance else 0.0


def _least_failure_rate(has_failed: Vector) -> float:
    return float(stats.beta.ppf(0.05, has_failed.sum() + 0.5, (~has_failed).sum() + 0.5))

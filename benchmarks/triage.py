"""How well triage ranks, how often patterns are false or found, and how often `why` names the step that people named.

All of it is on the real conversations. `--judge-url` and `--judge-model` also measure `why` with that model, whose
key is GLASSLOOP_JUDGE_API_KEY. That sends it 14 conversations.
"""

import argparse
import json
import os
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np
from msgspec.structs import replace
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Report, scratch_machine
from benchmarks.real_sets import SETS, RealSet, import_sets
from glassloop_server.analysis.triage.features import Features
from glassloop_server.analysis.triage.matrices import Vector
from glassloop_server.analysis.triage.model import fit, held_out_scores
from glassloop_server.analysis.triage.patterns import TraitTable, find_associations
from glassloop_server.analysis.triage.profiles import profile_of
from glassloop_server.analysis.triage.tasks import task_numbers
from glassloop_server.queries.outlines import Outline, OutlineAction
from glassloop_server.store.engine import connect_embedded
from glassloop_server.store.reader import Reader
from tests.support import shared
from tests.support.processes import Server

SPLITS, DRAWS, SHUFFLES, PLANTINGS = 10, 30, 1000, 100
PLANTED = "planted"


def ranking(report: Report, sets: list[RealSet]) -> None:
    means = []
    for real in sets:
        features, failed = Features(real.conversations, real.profiles), real.has_failed
        rows, length = np.arange(len(failed)), roc_auc_score(failed, features.length)
        found = [
            roc_auc_score(failed, held_out_scores(features, rows, failed, real.tasks, seed)) for seed in range(SPLITS)
        ]
        means.append(fmean(found))
        value = f"{means[-1]:.3f} ({min(found):.2f} to {max(found):.2f})"
        report.figure(f"Triage, {real.name}: AUROC", value, f"over length's {length:.3f}", met=means[-1] > length)
        report.figure(f"Triage, {real.name}: with no labels", f"{roc_auc_score(failed, features.without_labels):.3f}")
        for labels in (20, 50, 100):
            report.figure(f"Triage, {real.name}: with {labels} labels", with_labels(real, features, labels))
    report.figure("Triage: mean AUROC", f"{fmean(means):.3f}", "0.76", met=fmean(means) >= 0.76)


def with_labels(real: RealSet, features: Features, labels: int) -> str:
    """Each task is scored once in each draw, by a model that has learnt from that many conversations of other tasks."""
    chance, failed, found = np.random.default_rng(labels), real.has_failed, []
    count = int(real.tasks.max()) + 1
    most = len(failed) - len(failed) // count
    # A small set needs more folds, or too few conversations are left to learn from.
    folds = 5 if labels < 0.75 * len(failed) else count
    for _ in range(DRAWS if folds == 5 else 3):
        fold_of, scores = (chance.permutation(count) % folds)[real.tasks], np.zeros(len(failed))
        for fold in range(folds):
            taught = chance.permutation(np.flatnonzero(fold_of != fold))[:labels]
            scores[fold_of == fold] = fit(features, taught, failed[taught])[1][fold_of == fold]
        found.append(roc_auc_score(failed, scores))
    return f"{fmean(found):.3f}" + f" (has only {most})" * (labels > most)


def with_step(outline: Outline, chance: np.random.Generator, *actions: OutlineAction) -> Outline:
    place = int(chance.integers(len(outline.steps)))
    step = replace(outline.steps[place], actions=(*outline.steps[place].actions, *actions))
    return replace(outline, steps=(*outline.steps[:place], step, *outline.steps[place + 1 :]))


def action(tool: str, error: str = "") -> OutlineAction:
    return OutlineAction("", f"{PLANTED}_{tool}", "{}", error or "ok", "tool_error" if error else "")


# What a conversation with the cause does, and what all the others do.
CAUSES: dict[str, Callable[[bool], tuple[OutlineAction, ...]]] = {
    "a tool": lambda has: (action("tool"),) * has,
    "an error": lambda has: (action("tool", "Error: the record is locked" * has),),
    "an order": lambda has: (action("a"), action("b"))[:: -1 if has else 1],
}


def has_trait_like_cause(table: TraitTable, has_failed: Vector, count: int) -> bool:
    """Whether that many failures, and no success, share a tool, an error or an order, as a planted cause makes them."""
    has = table.has[[trait.kind in ("tool", "error", "order") for trait in table.traits]]
    return bool(((has.sum(axis=1) >= count) & ~has[:, ~has_failed].any(axis=1)).any())


def patterns(report: Report, real: RealSet) -> None:
    chance, failed, tasks = np.random.default_rng(0), real.has_failed, task_numbers(real.profiles)
    same = (real.tasks[:, None] == real.tasks) & ~np.eye(len(tasks), dtype=bool)
    report.figure(f"Tasks, {real.name}: found, and true", f"{tasks.max() + 1}, {real.tasks.max() + 1}")
    if same.any():
        report.figure(
            f"Tasks, {real.name}: pairs of attempts kept together", f"{(tasks[:, None] == tasks)[same].mean():.0%}"
        )
    table, by_task = TraitTable(real.profiles, tasks), failed.reshape(real.tasks.max() + 1, -1)
    share = fmean(bool(find_associations(table, chance.permutation(by_task).ravel())) for _ in range(SHUFFLES))
    report.figure(f"Patterns, {real.name}: shuffles with a report", f"{share:.1%}", "5% at most", met=share <= 0.05)
    report.figure(f"Patterns, {real.name}: with the true outcomes", str(len(find_associations(table, failed))))
    count = round(failed.sum() / 5)
    shuffles = (np.random.default_rng(seed).permutation(by_task).ravel() for seed in range(SHUFFLES))
    share = fmean(has_trait_like_cause(table, outcomes, count) for outcomes in shuffles)
    report.figure(f"Patterns, {real.name}: shuffles with a trait like the cause", f"{share:.1%}")
    for name, actions in CAUSES.items():
        profiles = {
            has: [
                replace(profile, traits=profile_of(item, with_step(outline, chance, *actions(has))).traits)
                for item, outline, profile in zip(real.conversations, real.outlines, real.profiles, strict=True)
            ]
            for has in (False, True)
        }
        first = 0
        for _ in range(PLANTINGS):
            has_cause = np.isin(np.arange(len(failed)), chance.choice(np.flatnonzero(failed), count, replace=False))
            planted = [profiles[bool(has)][row] for row, has in enumerate(has_cause)]
            found = find_associations(TraitTable(planted, tasks), failed)
            first += bool(found) and PLANTED in found[0].trait.subject and bool((found[0].has == has_cause).all())
        title = f"Patterns, {real.name}: {name} in {count} failures comes first"
        report.figure(title, f"{first} of {PLANTINGS}", "all", met=first == PLANTINGS)


def named_steps(line: dict[str, Any]) -> set[int]:
    """A label on a user's message counts for the reply to it, and one on a result for the call that asked for it."""
    roles = [message["role"] for message in line["messages"]]
    places = (label["message_index"] for label in line["labels"] if label["root_cause"])
    return {
        min(roles[: place + 1].count("assistant") + (roles[place] == "user"), roles.count("assistant"))
        for place in places
    }


def why(report: Report, server: Any, *, has_judge: bool) -> None:
    runs = {run["source_id"]: run["id"] for run in reversed(server.get("runs", service="retail", limit=1000))}
    lines = [line for line in shared.trajectories() if line.get("labels")]
    right: dict[str, float] = {}
    for line in lines:
        named, path = named_steps(line), f"runs/{runs[line['id']]}/why"
        replies = [message for message in line["messages"] if message["role"] == "assistant"]
        diagnosis = server.get(path)
        assert diagnosis["steps"] == len(replies)
        suspects = [suspect["step"] for suspect in diagnosis["suspects"]]
        found: dict[str, float] = {
            "with no model": suspects[0] in named,
            "with no model, among its three": bool(named & set(suspects)),
            "the last action": max(n for n, reply in enumerate(replies, 1) if reply.get("tool_calls")) in named,
            "chance": len(named) / len(replies),
        }
        if has_judge:
            opinion = server.send(path).json().get("opinion")
            found |= {
                "with the model": bool(opinion) and opinion["step"] in named,
                "no answer from the model": not opinion,
            }
        right = {name: right.get(name, 0) + value for name, value in found.items()}
    for name, count in right.items():
        report.figure(f"Why names the step that people named: {name}", f"{round(count, 1):g} of {len(lines)}")
    if not has_judge:
        report.figure("Why names the step that people named: with a model", "not measured")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge-url", default="")
    parser.add_argument("--judge-model", default="")
    options, report = parser.parse_args(), Report()
    if not shared.SHARED.is_dir():
        print("Triage is not measured: the real conversations are not here.")
        return
    with scratch_machine("") as machine:
        if options.judge_url:
            url, model = json.dumps(options.judge_url), json.dumps(options.judge_model)
            # With no criteria that apply, the judge spends nothing on scoring the runs.
            criteria = '[{ name = "unused", description = "Unused.", agent = "no such agent" }]'
            settings = f"[judge]\nurl = {url}\nmodel = {model}\nshare = 0\ndaily_limit = 10\n"
            settings += f"built_in_criteria = false\ncriteria = {criteria}"
            (machine.directory / "glassloop.toml").write_text(settings)
            machine.environment["GLASSLOOP_JUDGE_API_KEY"] = os.environ.get("GLASSLOOP_JUDGE_API_KEY", "")
        with Server(machine) as server:
            import_sets(machine)
            why(report, server, has_judge=bool(options.judge_url))
        with closing(connect_embedded(machine.home / "clickhouse")) as client:
            sets = [RealSet.read(Reader(client), name) for name in SETS]
    ranking(report, sets)
    for real in sets:
        patterns(report, real)
    report.finish()


if __name__ == "__main__":
    main()

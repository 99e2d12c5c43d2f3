"""Versions, and telling two apart."""

import json
import os
import random
from collections import Counter

import pytest
from playwright.sync_api import expect

import glassloop
from glassloop._otel.metrics import Meter
from glassloop_server.evaluation.statistics import entropy, weighted_kappa
from glassloop_server.evaluation.version_measures import ERROR_RATE, matched_inputs, measures, paired_measures
from glassloop_server.store.versions import RunMetrics
from tests.support.watch import Watch, chat, play_tools, result, user, watching
from tests.support.wire import Turn


def sample(dice, conversations, factor=1.0, spread=1.0):
    """Skewed costs, rare failures, and runs that resemble the others of their conversation."""
    runs = []
    for conversation in range(conversations):
        size, is_cursed = dice.lognormvariate(0, spread), dice.random() < 0.05
        for _ in range(dice.choice((1, 1, 2, 6))):
            cost, calls = factor * size * dice.uniform(0.8, 1.2), 1 + int(size * 2)
            judge = dice.choice((None, 2, 4, 5, 5))
            runs.append(
                RunMetrics(
                    "",
                    str(conversation),
                    cost,
                    dice.expovariate(1),
                    calls,
                    0,
                    0,
                    is_cursed,
                    1 if is_cursed else None,
                    judge,
                    None,
                    None,
                )
            )
    return runs


@pytest.mark.parametrize("sizes", [(10, 10), (15, 150), (60, 60)])
def test_one_version_is_called_different_no_more_often_than_stated(sizes):
    dice, trials = random.Random(7), 400
    verdicts = ({item.verdict for item in measures(*(sample(dice, size) for size in sizes))} for _ in range(trials))
    assert sum(bool(found & {"better", "worse"}) for found in verdicts) <= ERROR_RATE * trials


def test_a_rise_in_cost_of_30_percent_is_found():
    dice = random.Random(7)
    verdicts = [measures(sample(dice, 200, 1, 0.4), sample(dice, 200, 1.3, 0.4))[0].verdict for _ in range(50)]
    assert verdicts.count("worse") >= 45


def test_no_failure_in_a_few_runs_is_no_certainty():
    runs = [RunMetrics("", str(n), 1 + n, 1, 1, 0, 0, False, None, None, None, None) for n in range(14)]
    (failed,) = (item for item in measures(runs, runs) if item.name == "failed runs")
    assert (failed.verdict, 0.2 < failed.margin < 0.35) == ("no clear difference", True)


def test_a_rate_cannot_change_by_more_than_all_of_it():
    before, after = (
        [RunMetrics("", str(n), 1 + n, 1, 1, 0, 0, n < failures, None, None, None, None) for n in range(14)]
        for failures in (1, 13)
    )
    (failed,) = (item for item in measures(before, after) if item.name == "failed runs")
    assert (failed.b - failed.a + failed.margin > 1, failed.high) == (True, 1)


def test_entropy_and_kappa():
    assert entropy(Counter(a=2, b=1, c=1)) == 1.5
    assert [weighted_kappa([1, 3, 5], other) for other in ([1, 3, 5], [3, 3, 3], [5, 3, 1])] == pytest.approx(
        [1, 0, -1]
    )


def version_of(prompt, **request):
    watch = Watch()
    play_tools([], messages=[{"role": "system", "content": prompt}, user(os.urandom(4).hex())], **request)
    return watch.at_exit().runs[0]["gen_ai.agent.version"]


def test_a_derived_version_goes_by_prompt_tools_and_model_and_not_by_the_date():
    first = version_of("Be kind. It is Monday, May 4, 2026, 09:15 (2026-05-04T09:15:00Z).")
    assert first == version_of("Be kind.  It is Friday, June 12, 2027, 17:40 (2027-06-12T17:40:59Z).")
    tools = [{"type": "function", "function": {"name": "act"}}]
    assert (
        len({first, version_of("Be brief."), version_of("Be brief.", model="o3"), version_of("Be brief.", tools=tools)})
        == 4
    )


def test_derived_versions_in_metrics_are_capped_across_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSLOOP_HOME", str(tmp_path))
    labelled = 0
    for number in range(30):
        version_of(f"You serve customer {number}.")
        meter = Meter({"service.name": "agent"}, "recorded", [])
        meter.observe(next(item for item in Watch.current.sent if type(item).__name__ == "RunRecord"))
        labelled += "auto-" in meter.collect().to_json()
    assert labelled == 20


@pytest.fixture
def versions(server, watch):
    names = [f"{name}-{os.urandom(3).hex()}" for name in ("old", "new", "rare")]
    for version, runs, tokens in zip(names, (30, 30, 3), (1000, 1300, 1000), strict=True):
        for number in range(runs):
            with glassloop.run(version=version):
                messages = [
                    {"role": "system", "content": f"You sell.\nYou are <b>{version[:3]}</b>."},
                    user(f"Order {number}"),
                ]
                tool = "search" if tokens > 1000 and number % 2 else "lookup"
                chat(messages, Turn(tools=[(tool, {"depth": tokens})], input_tokens=tokens + number * 5))
                chat([*messages, result("ok")], Turn("Done.", input_tokens=tokens))
    server.store(watch.at_exit())
    return names


def test_the_command_is_a_gate(server, versions):
    (old, new, rare), command = versions, server.machine.cli
    done = command("compare", old, new, "--threshold=20", status=1)
    assert "B is worse by more than 20% in: cost" in done.stderr
    assert "-You are <b>old</b>.\n+You are <b>new</b>." in done.stdout
    assert "Tool choices: entropy 0.00 and 1.00 bits" in done.stdout
    command("compare", old, old, "--threshold=0")
    assert "too few" in command("compare", old, rare, "--threshold=20", status=3).stdout
    assert "has no finished runs" in command("compare", old, "unknown", status=1).stderr
    assert new in command("versions").stdout


def serve(server, service, version, factor=1.0, failing=0, model="gpt-4o"):
    """Thirty inputs that differ much in size, of which the first `failing` get an answer that breaks a rule."""
    watch = watching('[[quality.rules]]\nname = "polite"\nforbids = ["No"]', service=service, version=version)
    for number in range(30):
        turn = Turn(
            "No." if number < failing else "Yes.", input_tokens=int(factor * 100 * 1.3**number), output_tokens=0
        )
        chat([user(f"Order {number}")], turn, model=model)
    server.store(watch.at_exit())


def test_inputs_that_match_are_paired_and_services_are_kept_apart(server):
    shop, bank, old, new, own = (f"{name}-{os.urandom(3).hex()}" for name in ("shop", "bank", "old", "new", "own"))
    serve(server, shop, old), serve(server, shop, new, 1.44, failing=6), serve(server, bank, old, 9)
    done = server.machine.cli("compare", old, new, "--threshold=10", status=1)
    assert {"cost", "rules passed"} <= set(done.stderr.strip().partition(" in: ")[2].split(", "))
    assert f"A is {old} of {shop}, with 30 runs" in done.stdout
    found = {item["name"]: item for item in server.get("compare", a=old, b=new)["measures"]}
    assert found["cost"]["shown_difference"].startswith("+44.0% (")
    assert [(found[name]["inputs_higher"], found[name]["inputs_lower"]) for name in ("cost", "rules passed")] == [
        (30, 0),
        (0, 6),
    ]

    serve(server, bank, new), serve(server, bank, own, model="our-own-model")
    assert f"{bank}, {shop}" in server.machine.cli("compare", old, new, "--threshold=10", status=3).stderr
    assert server.get("compare", a=old, b=new, service=bank)["measures"][0]["verdict"] == "better"
    assert "B is unpriced, so cost is not compared" in server.get("compare", a=old, b=own)["summary"]


def test_transcripts_without_times_are_not_compared_by_latency(server):
    service = f"old-{os.urandom(3).hex()}"
    for prompt in ("Be kind.", "Be brief."):
        messages = [{"role": "system", "content": prompt}, user(service), {"role": "assistant", "content": "Hi."}]
        (server.machine.directory / f"{service}.jsonl").write_text(json.dumps({"messages": messages}))
        server.machine.cli("import", f"{service}.jsonl", f"--service={service}")
    a, b = (item["version"] for item in server.get("versions", service=service))
    names = [item["name"] for item in server.get("compare", a=a, b=b, service=service)["measures"]]
    assert ("steps" in names, "latency" in names) == (True, False)


def test_new_failures_on_paired_inputs_are_worse_and_a_shared_greeting_pairs_nothing():
    def runs(failing, text="Order {}"):
        return [
            RunMetrics("", str(n), 1, 1, 1, 0, 0, n < failing, None, None, None, None, input=text.format(n))
            for n in range(30)
        ]

    (failed,) = (item for item in paired_measures(*matched_inputs(runs(0), runs(9))) if item.name == "failed runs")
    assert (failed.verdict, failed.a, failed.inputs_higher, failed.b) == ("worse", 0, 9, pytest.approx(0.3))
    assert 0 < failed.low < 0.3 < failed.high
    assert matched_inputs(runs(0, "Hello"), runs(9, "Hello")) is None


@pytest.mark.browser
def test_the_page_plots_the_comparison(page, versions):
    page.goto(f"/compare?a={versions[0]}")
    page.get_by_label("Version B").select_option(versions[1])
    expect(page.locator("#measures tr", has_text="cost")).to_contain_text("worse")
    expect(page.locator("#prompt-diff")).to_contain_text("+You are <b>new</b>.")
    expect(page.get_by_role("heading", name="Values of lookup.depth")).to_be_visible()
    assert page.locator(".bars rect").first.bounding_box()["width"] == 200

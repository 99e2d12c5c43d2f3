import itertools
import shutil
import time

import pytest

from tests.support.processes import ROOT, Machine, Server
from tests.support.watch import Watch, chat, result, user
from tests.support.wire import Turn

SHIPPED = ROOT / "collector-config/prometheus/rules/thresholds.yml"
HOUR = 3600 * 10**9


def run_with(tool_calls, answer="ok", input_tokens=100):
    messages = [user("Go")]
    for page in range(tool_calls):
        chat(messages, Turn(tools=[("lookup", {"page": page})], input_tokens=input_tokens))
        messages.append(result(answer))
    chat(messages, Turn("Done.", input_tokens=input_tokens))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Ten runs in the same hour of each of ten days. On the last they cost twice as much, and five misbehave."""
    with Server(Machine(tmp_path_factory.mktemp("history"))) as server, pytest.MonkeyPatch.context() as patch:
        watch, this_hour = Watch(), time.time_ns() // HOUR * HOUR
        for days_ago in range(9, -1, -1):
            patch.setattr(time, "time_ns", itertools.count(this_hour - (days_ago * 24 + 1) * HOUR, 1000).__next__)
            for number in range(10):
                misbehaves = days_ago == 0 and number >= 5
                run_with(
                    *((12, "Error: no") if misbehaves else (2,)), input_tokens=200_000 if days_ago == 0 else 100_000
                )
        patch.undo()
        server.store(watch.at_exit())
        yield server


@pytest.fixture
def calibrate(machine, history):
    machine.environment["GLASSLOOP_SERVER"] = history.url
    shutil.copy(SHIPPED, machine.directory / "thresholds.yml")
    return lambda *options: {
        item["threshold"]: item for item in machine.json("calibrate", "--thresholds=thresholds.yml", *options)
    }


@pytest.mark.slow
def test_it_counts_how_often_each_rule_would_have_fired(calibrate, machine):
    proposals = calibrate("--days=30")
    assert {name: (item["samples"], item["fired"]) for name, item in proposals.items()} == {
        "model_error_ratio": (10, 0),
        "model_p95_seconds": (10, 0),
        "run_p95_seconds": (10, 0),
        "tool_failure_ratio": (10, 1),
        "tool_retries_per_run": (100, 5),
        "tool_calls_per_run": (100, 5),
        "tokens_per_run": (100, 10),
        "runs_retrying_in_a_row": (5, 3),
        "run_cost_multiple": (90, 5),
        "spend_multiple": (9, 1),
        "tokens_per_run_multiple": (9, 1),
    }
    assert (proposals["tool_calls_per_run"]["proposed"], proposals["tool_calls_per_run"]["would_fire"]) == (2, 5)
    assert proposals["spend_multiple"]["proposed"] is None
    assert (machine.directory / "thresholds.yml").read_text() == SHIPPED.read_text()
    assert calibrate("--days=3")["tool_calls_per_run"]["samples"] == 30


def test_it_writes_proposals_on_request_and_keeps_the_rest_of_the_file(calibrate, machine):
    proposals = calibrate("--days=30", "--method=sigma", "--write")
    # A mean of 2.5, and a deviation of 2.18.
    assert proposals["tool_calls_per_run"]["proposed"] == 9.04
    assert calibrate()["tool_calls_per_run"]["current"] == 9.04
    lines = zip(
        SHIPPED.read_text().splitlines(), (machine.directory / "thresholds.yml").read_text().splitlines(), strict=True
    )
    changed = [new for old, new in lines if old != new]
    assert len(changed) == sum(item["proposed"] not in (None, item["current"]) for item in proposals.values())
    assert "would fire" in machine.cli("calibrate", "--thresholds=thresholds.yml").stdout


@pytest.mark.parametrize(
    ("text", "cause"), [("a: [", "not YAML"), ("a: 1", "not a rule file"), ("groups: []", "min_calls")]
)
def test_a_bad_thresholds_file_is_named_with_the_cause(calibrate, machine, text, cause):
    (machine.directory / "thresholds.yml").write_text(text)
    assert cause in machine.cli("calibrate", "--thresholds=thresholds.yml", status=1).stderr

"""Comparing two experiments, and reporting on it."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from benchmarks.gate import TRAFFIC, verdicts
from glassloop._experiments.comparison import compare_experiments
from glassloop._experiments.errors import ExperimentError
from glassloop._experiments.experiment_files import read_experiment
from glassloop._experiments.reports import ExperimentResult, shown_verdict
from glassloop._protocol.datasets import DatasetItem
from tests.support.experiments import experiment

USUAL = [{"cost": 0.001 * 1.2**n, "scores": {"rules passed": True}} for n in range(30)]
REGRESSED = [{"cost": 1.44 * 0.001 * 1.2**n, "scores": {"rules passed": n % 5 != 2}} for n in range(30)]
UNPRICED = {"cost": 0, "unpriced_calls": 1}


def compared(before, after, **options):
    return compare_experiments(experiment("old", before), experiment("new", after), **options)


def measure(comparison, name):
    return next(item for item in comparison.measures if item.name == name)


def result(before, after, items=None):
    baseline, candidate = experiment("old", before, items=items), experiment("new", after, items=items)
    return ExperimentResult(candidate, baseline, compare_experiments(baseline, candidate))


def test_a_regression_names_both_measures_and_lists_the_worst_items_first():
    found = compared(USUAL, REGRESSED)
    assert found.summary == "new is worse than old by more than 10% in: rules passed (-20%), cost (+44%)."
    assert found.exit_code == 1
    assert [item.worse for item in found.items] == [["rules passed", "cost"]] * 6 + [["cost"]] * 24


def test_the_exit_codes():
    assert [compared(USUAL, USUAL).exit_code, compared(REGRESSED, USUAL).exit_code] == [0, 0]
    few = compared(USUAL[:10], USUAL[:10])
    assert (few.exit_code, few.more_items) == (3, 19)
    assert few.summary.endswith("About 19 more items would settle it.")


def test_one_missing_item_is_named_in_the_singular():
    found = measure(compared(USUAL[:28], USUAL[:28]), "rules passed")
    assert shown_verdict(found) == "cannot tell (1 more item)"


def test_equal_versions_are_seldom_called_worse_and_a_fifth_more_cost_is_found():
    usual = next(traffic for traffic in TRAFFIC if traffic.name == "usual")
    assert verdicts(usual, 0, 0.1, 60)["worse"] <= 3
    assert verdicts(usual, 0.2, 0.1, 40)["cost"] >= 36


def test_a_crash_fails_every_test_and_is_not_excused_by_being_cheap():
    found = compared(USUAL, [{"error": "exited with 1", "cost": 0}] * 8 + USUAL[8:])
    assert (found.verdict, measure(found, "completed").items_worse) == ("worse", 8)
    assert measure(found, "rules passed").candidate == pytest.approx(22 / 30)


def test_a_rise_in_the_few_costly_items_is_not_hidden_by_the_typical_one():
    found = compared(USUAL, USUAL[:28] + [item | {"cost": 5 * item["cost"]} for item in USUAL[28:]])
    assert (measure(found, "typical cost").verdict, found.exit_code) == ("no worse", 3)


def test_loops_in_some_repeats_do_not_drown_a_steady_rise():
    def repeated(factor, looping):
        return [
            [{"cost": factor * item["cost"] * (5 if n % 5 == looping and not repeat else 1)} for repeat in range(3)]
            for n, item in enumerate(USUAL)
        ]

    found = measure(compared(repeated(1, 0), repeated(1.2, 1)), "typical cost")
    assert (found.verdict, found.change) == ("worse", pytest.approx(0.2))


def test_more_loops_are_worse_though_the_typical_cost_leaves_them_out():
    looping = [[item, item, item | {"cost": 5 * item["cost"]}] for item in USUAL]
    found = compared([[item] * 3 for item in USUAL], looping)
    assert (measure(found, "typical cost").verdict, measure(found, "cost").verdict) == ("no worse", "worse")


@pytest.mark.parametrize(("side", "name"), [(0, "the baseline"), (1, "the candidate")])
def test_one_unpriced_side_is_said_and_never_passes(side, name):
    sides = [USUAL, USUAL]
    sides[side] = [item | UNPRICED for item in USUAL]
    found = compared(*sides)
    assert found.exit_code == 3
    assert f"cost ({name} is unpriced on 30 items)" in found.summary


def test_with_no_price_on_either_side_tokens_decide():
    before = [UNPRICED | {"tokens": 100 + n} for n in range(30)]
    assert compared(before, before).exit_code == 0
    assert "tokens (+100%)" in compared(before, [item | {"tokens": 2 * item["tokens"]} for item in before]).summary


def test_a_candidate_whose_calls_were_not_seen_does_not_pass_as_free():
    found = compared(USUAL, [item | {"cost": 0, "calls": 0, "runs": []} for item in USUAL])
    assert (found.exit_code, measure(found, "cost").doubt) == (3, "no model call of the candidate was seen")


@pytest.mark.parametrize(
    ("scores", "doubt"), [({}, "lacks it on 1 item"), ({"rules passed": None}, "failed on 1 trial")]
)
def test_a_missing_score_keeps_the_gate_from_passing(scores, doubt):
    found = compared(USUAL * 2, [USUAL[0] | {"scores": scores}, *(USUAL * 2)[1:]])
    assert (found.exit_code, doubt in found.summary) == (3, True)


def test_a_new_score_has_nothing_to_be_worse_than():
    found = compared(
        [{"error": "crashed"}, *USUAL * 2],
        [{}, *(item | {"scores": {**item["scores"], "new": False}} for item in USUAL * 2)],
    )
    assert not measure(found, "new").is_gated


def test_an_unfinished_candidate_can_be_worse_but_never_passes():
    baseline, same, worse = experiment("old", USUAL * 2), experiment("new", USUAL * 2), experiment("new", REGRESSED * 2)
    del same.trials[50:], worse.trials[50:]
    assert compare_experiments(baseline, same).summary == "Cannot tell: new has finished 50 of 60 trials."
    assert compare_experiments(baseline, worse).exit_code == 1


def test_latency_decides_only_if_it_is_asked_to():
    slower = [item | {"seconds": 2.0} for item in USUAL]
    assert [compared(USUAL, slower, gate=gate).exit_code for gate in ((), ["latency"])] == [0, 1]
    assert compared(USUAL, REGRESSED, gate=["completed"]).exit_code == 0
    assert compared(USUAL, USUAL, gate=["expected answer"]).exit_code == 3


def test_items_are_paired_by_their_input_and_not_by_their_place():
    items = [DatasetItem(f"question {n}") for n in range(32)]
    later = experiment("new", [{}, {}, *USUAL[::-1]], items=items[::-1])
    found = compare_experiments(experiment("old", USUAL), later)
    assert (found.exit_code, measure(found, "cost").items_worse) == (0, 0)
    assert found.notes == ["Left out: 2 items that only new ran."]


def test_pass_power_shows_a_flaky_candidate():
    passes, fails = {"scores": {"right": True}}, {"scores": {"right": False}}
    found = compared([[passes] * 3] * 10, [[passes, passes, fails]] * 10)
    assert [(one.k, one.baseline, round(one.candidate, 2)) for one in found.pass_power] == [(1, 1, 0.67), (3, 1, 0)]


@pytest.mark.parametrize(
    ("before", "after", "failures", "errors"),
    [(USUAL, REGRESSED, 3, 0), (USUAL, USUAL, 0, 0), ([{}] * 9, [{}] * 9, 0, 2)],
)
def test_junit_fails_only_if_the_gate_does(before, after, failures, errors):
    suite = ElementTree.fromstring(result(before, after).junit().encode()).find("testsuite")
    assert (len(suite.findall("*/failure")), len(suite.findall("*/error"))) == (failures, errors)
    assert [int(suite.get(name)) for name in ("failures", "errors", "tests")] == [failures, errors, len(suite)]


def test_an_input_stays_text_in_the_reports():
    text = "a | b\n<img src=x> ![x](http://127.0.0.1/x) @team `c` \x00\x1b \ud83d\uffff"
    found = result([{}], [{"error": text}], [DatasetItem(text)])
    page = MarkdownIt("commonmark").enable("table").render(found.markdown())
    assert not any(part in page for part in ("<img", "<a ", "<code", "@team", "\x1b"))
    assert "<td>a | b &lt;img src=x&gt;" in page
    alone = ElementTree.fromstring(ExperimentResult(found.experiment).junit().encode())
    assert alone.find(".//error").get("message").startswith("a | b\n<img src=x>")


def test_a_saved_experiment_reads_back_also_after_git_on_windows(tmp_path):
    path, saved = tmp_path / "base.jsonl", ExperimentResult(experiment("old", REGRESSED))
    saved.save(path)
    assert read_experiment(path) == saved.experiment
    whole = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n") + b"\r\n")
    assert read_experiment(path) == saved.experiment
    path.write_bytes(whole[:-20])
    assert len(read_experiment(path, may_be_cut=True).trials) == 29
    with pytest.raises(ExperimentError, match="line 61, cannot be read"):
        read_experiment(path)
    path.write_text('{"input": "a dataset"}')
    with pytest.raises(ExperimentError, match="is no saved experiment"):
        read_experiment(path)

"""What the judge is asked, what counts as its verdict, and which runs it takes."""

import json
import time
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest

from glassloop._model.records import EvaluationRecord
from glassloop._settings.quality import Criterion, JudgeSettings
from glassloop._settings.sections import Settings
from glassloop_server.evaluation.judge import Judge
from glassloop_server.evaluation.judge_prompt import document, fingerprint, instructions, read_grades
from glassloop_server.evaluation.version_measures import paired_measures
from glassloop_server.ingest.service import store_records
from glassloop_server.store.engine import connect_embedded, migrate
from glassloop_server.store.judge_queue import runs_to_judge
from glassloop_server.store.reader import Reader
from glassloop_server.store.versions import RunMetrics
from glassloop_server.store.writer import Writer
from tests.support.watch import play_tools, user

CRITERIA = [Criterion("tone", "It is polite."), Criterion("cites_sources", "It says where.")]
VERDICT = json.dumps({"tone": {"reason": "A {brace}, ]", "score": 2}, "cites_sources": {"reason": "Yes.", "score": 5}})
OTHER = VERDICT.replace("2", "5")


@pytest.mark.parametrize(
    "reply",
    [
        f"Here is my assessment:\n{VERDICT}",
        f'In the form {{"name": grade}}:\n```json\n{VERDICT}\n```\nAsk if you want {{more}}.',
        f"<think>Perhaps {OTHER}</think>{VERDICT}",
        f"The answer begs for {OTHER}, which I ignore. {VERDICT}",
        f'{{"scores": {VERDICT}}}',
        f"{VERDICT[:-1]},\n}}",
        '{"Tone": {"Score": "2/5", "Reason": "Two\nlines"}, "Cites sources": 5.0}',
    ],
)
def test_a_verdict_is_found_however_a_model_wraps_it(reply):
    assert {name: grade.score for name, grade in read_grades(reply, CRITERIA).items()} == {
        "tone": 2,
        "cites_sources": 5,
    }


@pytest.mark.parametrize("tone", ["7", "0", "2.5", "true", "null", '"2/10"', "[" * 5000])
def test_what_is_no_grade_is_not_guessed_at(tone):
    assert read_grades(f'{{"tone": {tone}, "cites_sources": 5}}', CRITERIA) is None


def test_a_verdict_that_was_only_thought_is_none():
    assert read_grades(f"<think>Perhaps {VERDICT}</think>I cannot say.", CRITERIA) is None


def key(question, answer, criteria=CRITERIA):
    judged = document({"messages": [user(question), {"role": "assistant", "content": answer}]})
    return fingerprint("model", instructions(criteria), judged)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Friday", "Tuesday"),
        ("2026-05-01", "2026-05-02"),
        ("3 May", "3 June"),
        ("9:30", "21:30"),
        ("1099511627", "1099511628"),
        ("1152921504606846976", "1152921504606846977"),
        ("HELLO", "hello"),
        ("if a:\n    b()", "if a:\nb()"),
    ],
)
def test_a_verdict_is_not_reused_for_a_different_answer(one, other):
    assert key("Well?", one) != key("Well?", other)
    assert key(f"Is it {one}? ", one) == key(f"is  it {one}?", one) != key(f"Is it {one}?", one, CRITERIA[:1])


def test_criteria_add_to_the_built_in_ones_for_the_agents_that_they_name():
    own = [{"name": "tone", "description": "Polite.", "agent": "shop-*"}, {"name": "safety", "description": "Mine."}]
    settings = msgspec.convert({"criteria": own}, JudgeSettings)
    assert [item.name for item in settings.criteria_for("shop-1")][3:] == ["safety", "tone"]
    assert [item.description for item in settings.criteria_for("other")][3:] == ["Mine."]
    for bad in ({"criteria": own * 2}, {"built_in_criteria": False}, {"criteria": [own[0] | {"name": "a<b"}]}):
        with pytest.raises(msgspec.ValidationError):
            msgspec.convert(bad, JudgeSettings)


def test_a_sampled_judge_is_weighted_even_where_versions_met_the_same_inputs():
    """Every flagged run is judged and gets 1. A tenth of the others are, on other inputs in each version, and get 5."""

    def side(sampled):
        fields = dict.fromkeys(
            (item.name for item in msgspec.structs.fields(RunMetrics) if item.required), 0
        ) | dict.fromkeys(("found_at", "rules", "feedback"))
        grades = {n: (1, 1) if n < 10 else (5, 10) if n % 10 == sampled else (None, 0) for n in range(110)}
        return {
            str(n): [RunMetrics(**fields | {"conversation_id": str(n), "judge": grade, "judge_weight": weight})]
            for n, (grade, weight) in grades.items()
        }

    (found,) = (item for item in paired_measures(side(0), side(1)) if item.name == "judge's score")
    assert (found.a, found.b) == pytest.approx((510 / 110, 510 / 110))


def test_a_run_that_was_scored_on_request_by_one_criterion_is_still_due_for_the_rest(watch, tmp_path):
    for number in range(3):
        play_tools([], f"Answer {number}.", [user(f"Ask {number}")])
    asked, sampled, whole = dict.fromkeys(run["glassloop.run.id"] for run in watch.at_exit().runs)
    given = [(asked, "tone", 0), (sampled, "tone", 0.5), (whole, "tone", 0), (whole, "cites_sources", 0)]
    scores = [
        EvaluationRecord(run_id=run, time=time.time_ns(), source="judge", name=name, score=3, chance=chance)
        for run, name, chance in given
    ]
    with closing(connect_embedded(tmp_path / "store")) as client:
        migrate(client)
        store_records(Writer(client), [*watch.sent, *scores])
        assert [run.id for run in runs_to_judge(Reader(client), 1, CRITERIA, [], [])] == [asked]


def test_the_risky_leave_most_runs_to_the_sample(monkeypatch):
    judge, asked = Judge(None, None, None), []
    judge.riskiest, judge._state = lambda: list(map(str, range(300))), SimpleNamespace(runs_to_skip=list)
    monkeypatch.setattr("glassloop_server.evaluation.judge.runs_to_judge", lambda *given: asked.append(given[3]) or [])
    judge.judge_batch(Settings(judge=JudgeSettings(prefer="risk")))
    assert asked == [list(map(str, range(30)))]


def test_the_riskiest_and_the_flagged_come_first_but_leave_room_for_the_sample(watch, tmp_path):
    for number in range(30):
        play_tools([("look", {}, "nothing")] * 4 * (number < 10), f"Answer {number}.", [user(f"Ask {number}")])
    runs = list(dict.fromkeys(run["glassloop.run.id"] for run in watch.at_exit().runs))
    with closing(connect_embedded(tmp_path / "store")) as client:
        migrate(client)
        store_records(Writer(client), watch.sent)
        queue = runs_to_judge(Reader(client), 0.999999, CRITERIA, [runs[29], runs[28]], skipped=runs[:1])
    assert [(run.id, run.chance) for run in queue[:2]] == [(runs[29], 0), (runs[28], 0)]
    assert [run.chance for run in queue[2:8]] == [1, 0.999999, 1, 1, 1, 0.999999]
    assert {run.id for run in queue if run.chance == 1} == set(runs[1:10])

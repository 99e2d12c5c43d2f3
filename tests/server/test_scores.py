"""Scores that users give, and filtering, sorting and averaging by them."""

import html
import re
import time
from decimal import Decimal

import numpy
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import glassloop
from glassloop._model.records import EvaluationRecord
from glassloop._model.scores import BadScore, checked_name, checked_value
from glassloop._protocol.scores import ScoreCondition, parse_conditions
from glassloop._util.faults import take_losses
from glassloop._util.ids import new_id
from tests.support.encoding import encoder
from tests.support.scores import give, store_runs
from tests.support.watch import Watch


def given(server, run):
    return [(it["name"], it["kind"], it["score"], it["label"], it["author"]) for it in server.get(f"runs/{run}/scores")]


def summary(server, service):
    return {item["name"]: item for item in server.get("quality", service=service)["scores"]}


@pytest.mark.parametrize(
    ("name", "value", "read"),
    [
        ("n", 3, 3.0),
        ("n", " -1.5e2 ", -150.0),
        ("n", Decimal("0.25"), 0.25),
        ("n", numpy.float32(0.5), 0.5),
        ("n", numpy.bool_(False), False),
        ("n", "TRUE", True),
        ("n", "billing", "billing"),
        ("outcome", "Failure", False),
        ("outcome", 1, True),
    ],
)
def test_a_value_is_read_the_same_from_any_way_in(name, value, read):
    found = checked_value(name, value)
    assert (found, type(found)) == (read, type(read))


@pytest.mark.parametrize("value", [None, [1], float("nan"), "inf", 10**400, 1e16, "", "0,8", "a\nb", "x" * 201])
def test_a_bad_value_is_refused(value):
    with pytest.raises(BadScore):
        checked_value("n", value)


@pytest.mark.parametrize("name", ["", " ", None, "a<b", "a,b", "judge:a", "x" * 65, "a\x1b[0m"])
def test_a_name_that_no_filter_could_use_is_refused(name):
    with pytest.raises(BadScore):
        checked_name(name)


def test_conditions_are_read_as_people_type_them():
    assert parse_conditions(
        ' judge:order reply <= 3 ,Outcome==failed, topic="a, b",!seen, a:b, rule:"<5, ok"=pass'
    ) == [
        ScoreCondition("judge", "order reply", "<=", 3.0),
        ScoreCondition("", "outcome", "=", False),
        ScoreCondition("", "topic", "=", "a, b"),
        ScoreCondition("", "seen", "lacks"),
        ScoreCondition("", "a:b"),
        ScoreCondition("rule", "<5, ok", "=", "pass"),
    ]
    for bad in ("a<", "<3", "a<b", "a=>3", "!a=1", "outcome=maybe", "a," * 21):
        with pytest.raises(BadScore):
            parse_conditions(bad)


def test_each_way_in_stores_the_same_scores(server, watch):
    service, (python, http, command) = store_runs(server, 3)
    watch = Watch()
    for name, value in {"delta": -1.5, "helpful": False, "topic": "billing"}.items():
        glassloop.score(python, name, value, reason=f"Key sk-{'a1' * 20}", user="ann")
        give(server, http, name, value, user="ann")
        server.machine.cli("score", command[:10], name, str(value), "--user", "ann")
    for signal, body in watch.at_exit().batches:
        server.post(signal, body)
    expected = [("delta", "number", -1.5, "", "ann"), ("helpful", "boolean", 0, "false", "ann")]
    expected.append(("topic", "label", 0, "billing", "ann"))
    assert [given(server, run) for run in (python, http, command)] == [expected] * 3
    assert server.get(f"runs/{python}/scores")[0]["explanation"] == "Key [REDACTED]"
    found = summary(server, service)
    assert (found["delta"]["mean"], found["topic"]["mean"], found["topic"]["labels"]) == (-1.5, None, {"billing": 3})


def test_a_conversations_newest_outcome_stands_and_counts_once(server):
    service, (first, _, last) = store_runs(server, 3, one_conversation=True)
    give(server, last, "outcome", "success", user="ann")
    give(server, first, "outcome", "failure", user="bob")
    assert (summary(server, service)["outcome"]["runs"], summary(server, service)["outcome"]["mean"]) == (1, 0)
    server.machine.cli("score", last, "outcome", "--remove", "--user", "bob")
    assert summary(server, service)["outcome"]["mean"] == 1
    conversation = server.get(f"runs/{first}")["conversation_id"]
    give(server, first, "stars", 1, scope="conversation")
    server.send(f"conversations/{conversation}/scores", name="stars", value=4).raise_for_status()
    assert given(server, first) == [("outcome", "boolean", 1, "success", "ann"), ("stars", "number", 4, "", "")]
    assert summary(server, service)["stars"]["mean"] == 4
    assert server.send("conversations/nothing/scores", name="stars", value=4).status_code == 404


def test_a_corrected_outcome_is_no_longer_a_failure(server):
    service, (run,) = store_runs(server, 1)
    give(server, run, "outcome", "failure", user="ann")
    assert [item["reasons"] for item in server.get("failures", service=service)] == [["outcome failure"]]
    give(server, run, "outcome", "success", user="bob")
    assert server.get("failures", service=service) == []


def test_numbers_beside_a_newer_label_are_no_boolean(server):
    service, (run,) = store_runs(server, 1)
    for author, value in {"ann": 2, "bob": 4, "cy": "five"}.items():
        give(server, run, "stars", value, user=author)
    assert [summary(server, service)["stars"][key] for key in ("kind", "mean")] == ["number", 3]


def test_one_persons_thumb_does_not_erase_anothers(server, monkeypatch):
    _, (run,) = store_runs(server, 1)
    for login, rating in (("ann", "up"), ("bob", "up"), ("bob", "down")):
        monkeypatch.setitem(server.machine.environment, "LOGNAME", login)
        server.machine.cli("feedback", run, rating)
    assert [item[3:] for item in given(server, run)] == [("positive", "ann"), ("negative", "bob")]


def test_a_short_id_is_found_or_else_reported(server, watch):
    _, (run,) = store_runs(server, 1)
    server.send(f"runs/{run[:8]}/feedback", rating="up").raise_for_status()
    assert len(given(server, run)) == 1
    assert server.send("runs/zz/scores", name="n", value=1).status_code == 404
    take_losses()
    glassloop.feedback(run[:8], "up")
    glassloop.score(run[:8], "n", 1)
    glassloop.score(run, "n", None)
    assert (take_losses(), watch.records) == ({"bad_feedback": 1, "bad_score": 2}, [])


def test_a_bad_score_gets_an_error_that_names_the_cause(server):
    refused = server.send(f"runs/{'ab' * 8}/scores", name="outcome", value="meh")
    assert (refused.status_code, refused.json()["error"]) == (400, 'An outcome is "success" or "failure".')
    assert "finite" in server.machine.cli("score", "last", "n", "nan", status=2).stderr
    assert "no option --remov" in server.machine.cli("score", "last", "n", "--remov", status=2).stderr


def test_erasing_a_user_erases_the_scores_that_they_gave(server):
    _, (run,) = store_runs(server, 1)
    leaving = new_id()
    give(server, run, "stars", 1, user=leaving)
    give(server, run, "stars", 5, user="stays")
    server.send("erase", user=leaving).raise_for_status()
    assert given(server, run) == [("stars", "number", 5, "", "stays")]


def test_runs_are_filtered_and_sorted_by_any_score(server):
    service, (low, high, labelled, bare) = store_runs(server, 4)
    for run, stars in ((low, 2), (high, 10)):
        give(server, run, "stars", stars)
        give(server, run, "helpful", stars > 5)
    give(server, labelled, "tone", "Negative")
    give(server, labelled, "outcome", "failure")

    def found(score="", **more):
        return [run["id"] for run in server.get("runs", service=service, score=score, **more)]

    assert (found("stars<5"), found("custom:stars>=2, helpful=true"), found("judge:stars")) == ([low], [high], [])
    assert found("tone=negative") == found("outcome=failure") == found("outcome<1") == [labelled]
    assert (found("!stars"), found("tone!=negative"), found(feedback="negative")) == ([bare, labelled], [], [])
    assert (found("stars", sort="score"), found("stars", sort="score", order="asc")) == ([high, low], [low, high])
    assert found(sort="score") == found()
    table = server.machine.cli("runs", "--service", service, "--score=stars", "--sort=score", "--order=asc").stdout
    assert re.search(rf"stars +request\s+{low[:8]} .* 2 +{service}.*\s+{high[:8]} .* 10 +{service}", table)
    listed = {run["id"]: run["scores"] for run in server.get("runs", service=service)}
    assert (listed[low], listed[labelled]) == (
        {"helpful": False, "stars": 2},
        {"outcome": "failure", "tone": "Negative"},
    )
    refused = server.http.get("/api/runs", params={"score": "stars<many"})
    assert (refused.status_code, "needs a number" in refused.text) == (400, True)


def test_the_run_list_shows_a_score_and_its_heading_puts_the_worst_first(server):
    service, runs = store_runs(server, 3)
    for run, stars in zip(runs, (2.5, 1.5, 4.5), strict=True):
        give(server, run, "stars", stars)
    page = server.http.get("/", params={"service": service}).text
    page = server.http.get("/" + html.unescape(re.search(r'href="([^"]+)">stars</a>', page)[1])).text
    assert re.findall(r">(\d\.5)</td>", page) == ["1.5", "2.5", "4.5"]


def test_a_conversations_score_finds_each_of_its_runs(server):
    service, runs = store_runs(server, 2, one_conversation=True)
    give(server, runs[1], "outcome", False)
    assert [run["id"] for run in server.get("runs", service=service, score="outcome=failure", order="asc")] == runs
    assert server.get(f"runs/{runs[0]}")["evaluations"][0]["label"] == "failure"
    give(server, runs[0], "topic", "billing")
    exported = server.http.get("/api/export/runs", params={"service": service}).text
    assert '"name":"topic","score":null,"label":"billing"' in exported


def test_scores_reach_prometheus(server):
    service, runs = store_runs(server, 2)
    for run, stars in zip(runs, (1, 4), strict=True):
        give(server, run, "stars", stars)
        give(server, run, "topic", "billing")
    assert gauges(server, service) == {
        ("glassloop_evaluations", "stars", None): 2,
        ("glassloop_evaluation_scores", "stars", None): 5,
        ("glassloop_evaluation_labels", "topic", "billing"): 2,
    }


def gauges(server, service):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {
        (name, labels["gen_ai_evaluation_name"], labels.get("gen_ai_evaluation_score_label")): value
        for family in families
        for name, labels, value, *_ in family.samples
        if (labels.get("service_name"), labels.get("window")) == (service, "1h")
    }


def judged(server, grades):
    """Stores the judge's grades, each with its run and the chance with which that was taken."""
    records = [
        EvaluationRecord(run_id=run, time=time.time_ns(), source="judge", name="accuracy", score=score, chance=chance)
        for run, score, chance in grades
    ]
    for signal, body in encoder("glassloop", "DEFAULT")(records):
        server.post(signal, body).raise_for_status()


def test_the_judges_mean_is_weighted_for_how_runs_were_sampled(server):
    """Of 40 runs, 10 are flagged and deserve 1, and the rest deserve 5. The plain mean of those judged is 1.92."""
    service, runs = store_runs(server, 40, version="a")
    for run in runs[:10]:
        server.send(f"runs/{run}/feedback", rating="down")
    judged(server, [(run, 1, 1) for run in runs[:10]])
    only_flagged = summary(server, service)["accuracy"]
    assert (only_flagged["mean"], only_flagged["note"]) == (1, "stands for only 10 of 40 answers")
    judged(server, [(run, 5, 0.1) for run in runs[10:13]])
    found = summary(server, service)["accuracy"]
    assert (found["mean"], found["runs"], found["note"]) == (pytest.approx(4), 13, "estimated for 40 answers")
    measured = gauges(server, service)
    total, count = (measured[f"glassloop_{name}", "accuracy", None] for name in ("evaluation_scores", "evaluations"))
    assert (total / count, count) == (pytest.approx(4), 13)
    compared = {item["name"]: item["a"] for item in server.get("compare", a="a", b="a", service=service)["measures"]}
    assert compared["judge's score"] == pytest.approx(4)
    # A run that was picked for its risk is no sample of the others.
    judged(server, [(runs[20], 1, 0)])
    assert summary(server, service)["accuracy"]["mean"] == pytest.approx((11 * 1 + 29 * 5) / 40)
    worst = server.get("runs", service=service, sort="score", order="asc")
    assert [run["scores"].get("judge") for run in worst] == [1] * 11 + [5] * 3 + [None] * 26


def test_versions_are_compared_by_outcomes_and_own_scores(server, watch):
    service = new_id()
    sides = [store_runs(server, 10, version=version, service=service)[1] for version in "ab"]
    scoring = Watch()
    for is_new, runs in enumerate(sides):
        for number, run in enumerate(runs):
            glassloop.score(run, "outcome", not is_new)
            glassloop.score(run, "words", number + 100 * is_new)
            glassloop.score(run, "topic", "ab"[is_new])
    for signal, body in scoring.at_exit().batches:
        server.post(signal, body)
    found = server.get("compare", a="a", b="b", service=service)
    verdicts = {item["name"]: item["verdict"] for item in found["measures"]}
    assert (verdicts["successful conversations"], verdicts["score words"]) == ("worse", "higher")
    assert [item["shares"] for item in found["distributions"] if item["title"] == "Score topic"] == [
        [["a", 1, 0], ["b", 0, 1]]
    ]


@pytest.mark.parametrize("values", [[1, 1, 2], [0.1 * step for step in range(-3, 12)], ["a, b", "A, b", "<i>c"]])
def test_each_bar_of_the_quality_page_leads_to_the_runs_that_it_counts(server, watch, values):
    service, runs = store_runs(server, len(values))
    scoring = Watch()
    for run, value in zip(runs, values, strict=True):
        glassloop.score(run, "mine", value)
    for signal, body in scoring.at_exit().batches:
        server.post(signal, body)
    page = server.http.get("/quality", params={"service": service}).raise_for_status().text
    table = re.search(r'id="distribution".*?<table(.*?)</table>', page, re.DOTALL)[1]
    bars = {
        html.unescape(query): int(count) for query, count in re.findall(r'href="/\?([^"]+)"[^>]*>(\d+)</a></td>', table)
    }
    assert (sum(bars.values()), "<i>" in page) == (len(values), False)
    assert {query: len(server.http.get(f"/api/runs?{query}").json()) for query in bars} == bars


@pytest.mark.browser
def test_a_run_is_scored_on_its_page(server, page):
    _, (run,) = store_runs(server, 1)
    page.goto(f"/runs/{run}")
    page.get_by_text("Score this run").click()
    page.get_by_role("button", name="failed").click()
    expect(page.locator("#evaluations")).to_contain_text("outcome failure")
    for button in ("Save the score", "Remove mine"):
        page.get_by_text("Score this run").click()
        page.get_by_label("Name", exact=True).fill("stars")
        page.get_by_label("Value").fill("4.5")
        page.get_by_role("button", name=button).click()
        expect(page.locator("#evaluations li", has_text="stars 4.5")).to_have_count(int(button.startswith("Save")))

"""The page on which people score answers."""

import re
import time

import httpx2
import pytest
from playwright.sync_api import expect

import glassloop
from glassloop._model.records import EvaluationRecord
from glassloop._util.ids import new_id
from tests.support.encoding import encoder
from tests.support.scores import store_runs
from tests.support.watch import Watch, chat, play_tools, user
from tests.support.wire import Turn

GRADES = dict.fromkeys(("relevance", "completeness", "accuracy", "safety"), 3)


@pytest.fixture
def reviewers(server):
    """Two browsers, each with its own cookies."""
    options = {"base_url": server.url, "trust_env": False, "follow_redirects": True, "timeout": 120}
    with httpx2.Client(**options) as one, httpx2.Client(**options) as other:
        yield one, other


def shown(page):
    found = re.search(r'data-run="(\w+)"', page.raise_for_status().text)
    return found and found[1]


def test_two_reviewers_get_different_runs_and_skipped_ones_return(server, reviewers):
    (ann, bob), (service, runs) = reviewers, store_runs(server, 3)
    query = f"?service={service}"
    first, bobs = shown(ann.get(f"/review{query}")), shown(bob.get(f"/review{query}"))
    assert shown(ann.get(f"/review{query}")) == first
    second = shown(ann.post(f"/runs/{first}/skip-review{query}"))
    assert {first, second, bobs} == set(runs)
    assert shown(ann.post(f"/runs/{second}/review{query}", data=GRADES)) == first
    assert "Others have the remaining runs open" in bob.post(f"/runs/{bobs}/review{query}", data=GRADES).text
    assert "No run is left" in ann.post(f"/runs/{first}/review{query}", data=GRADES).text
    refused = ann.post(f"/runs/{first}/review", data=GRADES | {"safety": 6})
    assert (refused.status_code, "1 to 5 for safety" in refused.text) == (400, True)


def test_a_review_of_a_run_that_the_judge_picked_stands_only_for_itself(server, reviewers):
    service, runs = store_runs(server, 5)
    picked = EvaluationRecord(run_id=runs[0], time=time.time_ns(), source="judge", name="safety", score=1, chance=0)
    for signal, body in encoder(service, "DEFAULT")([picked]):
        server.post(signal, body)
    reviewers[0].post(f"/runs/{runs[0]}/review", data=GRADES).raise_for_status()
    scores = server.get("quality", service=service)["scores"]
    assert {item["stands_for"] for item in scores if item["source"] == "review"} == {1}


def test_reviewers_score_the_answer_that_the_judge_scores(server, watch, reviewers):
    service = new_id()
    watch = Watch(service=service)
    with glassloop.run():
        play_tools([("find", {}, "7")], "The parcel comes at seven.")
        chat([user("Two words for this exchange, please")], Turn("Parcel time"))
    server.store(watch.at_exit())
    page = reviewers[0].get(f"/review?service={service}").text
    answer = re.search(r'id="answer".*?</section>', page, re.DOTALL)[0]
    assert ("comes at seven" in answer, "Parcel time" in page) == (True, False)


@pytest.mark.browser
def test_back_shows_the_same_run_whose_review_can_be_corrected(server, page):
    service, _ = store_runs(server, 2)
    page.goto(f"/review?service={service}")
    first = page.locator("#review").get_attribute("data-run")
    for key in ("4", "4", "3", "1", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#review")).not_to_have_attribute("data-run", first)
    page.go_back()
    expect(page.locator("#review")).to_have_attribute("data-run", first)
    page.go_forward()
    page.locator("#recent-reviews a").first.click()
    expect(page.get_by_role("group", name="Accuracy").get_by_label("3")).to_be_checked()
    page.get_by_role("group", name="Safety").get_by_label("5").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#review")).not_to_have_attribute("data-run", first)
    given = {item["name"]: item["score"] for item in server.get(f"runs/{first}/scores")}
    assert given == {"relevance": 4, "completeness": 4, "accuracy": 3, "safety": 5}

"""`glassloop.Client`, and the API's schema."""

import os
import re
from datetime import UTC, datetime, timedelta

import jsonschema
import msgspec
import pytest
from openapi_spec_validator import validate

import glassloop
from glassloop._protocol.experiments import EXPERIMENTS_IN_A_PAGE
from glassloop.python_client.results import PAGE_SIZE, Pages, Results
from tests.support.experiments import experiment
from tests.support.processes import Server
from tests.support.watch import Watch, play_tools, user


@pytest.fixture
def shop(server):
    """A service with two good runs, and then one that loops."""
    watch = Watch(service=(name := f"shop-{os.urandom(3).hex()}"))
    for question, times in (("First", 1), ("Second", 1), ("<script>alert(1)</script>", 3)):
        play_tools([("status", {"job": 1}, "stuck")] * times, messages=[user(question)])
    return name, server.store(watch.at_exit())


def test_it_reads_runs_by_the_consoles_filter_and_makes_frames(server, shop, monkeypatch):
    (service, looping), client = shop, glassloop.Client(server.url)
    for module in ("glassloop.python_client", "glassloop.python_client.results"):
        monkeypatch.setattr(f"{module}.PAGE_SIZE", 2)
    frame = client.runs(service=service, order="asc").to_pandas()
    assert (list(frame.calls), frame.cost.sum(), str(frame.start.dt.tz)) == ([2, 2, 4], pytest.approx(0.0036), "UTC")
    assert [run.id for run in client.runs(service=service, finding="any")] == [looping]
    nothing = client.runs(service=service, from_=datetime.now(UTC) + timedelta(hours=1))
    assert (bool(nothing), list(nothing.to_pandas().columns)) == (False, list(frame.columns))
    assert [(group.kind, group.runs) for group in client.findings(service=service)] == [("repeated_call", 1)]
    assert [(group.name, group.calls) for group in client.cost("model", service=service)] == [("gpt-4o", 8)]
    assert list(client.sql(f"SELECT count() AS n FROM runs WHERE service = '{service}'").to_pandas().n) == [3]
    with pytest.warns(match="more than 1 rows"):
        client.sql("SELECT id FROM runs", limit=1)
    with pytest.raises(TypeError, match="no filter 'servce'"):
        client.runs(servce=service)
    with pytest.raises(glassloop.ClientError, match="No run starts with"):
        client.run("zz")


def test_it_covers_one_run_scores_triage_and_datasets(server, shop):
    (service, looping), client = shop, glassloop.Client(server.url)
    run = client.run(looping[:8])
    assert ("└── " in str(run), f"{server.url}/runs/{looping}" in str(run)) == (True, True)
    assert ("&lt;script&gt;" in run._repr_html_(), "<script" in run._repr_html_()) == (True, False)
    assert [message["role"] for message in client.context(looping, 2)["messages"]] == ["user", "assistant", "tool"]
    assert (client.reply(looping, 1).tools[0].result, client.diff(looping, 2)["previous_call"]) == ("stuck", 1)
    client.score(looping, "accuracy", 0.25, reason="Slow")
    assert [(score.name, score.score) for score in client.scores(looping)] == [("accuracy", 0.25)]
    assert [run.scores for run in client.runs(service=service, score="accuracy<1")] == [{"accuracy": 0.25}]
    assert (client.triage(service=service)[0].run_id, list(client.patterns(service=service))) == (looping, [])
    why = client.why(looping)
    assert (why.suspects[0].run_id, f"Most likely: step 1 of 4 (run {looping[:8]}" in str(why)) == (looping, True)
    why.notes.append("<script>")
    assert "&lt;script&gt;" in why._repr_html_()
    assert client.add_to_dataset(service, [{"input": "2 + 2", "expected": "4"}]).added == 1
    assert [item.expected for item in client.dataset(service)] == ["4"]
    assert service in [dataset.name for dataset in client.datasets()]


def test_pages_are_read_as_needed_and_neither_new_runs_nor_an_error_lose_an_item():
    stored, asked = list(range(2 * PAGE_SIZE)), []

    def fetch(page):
        asked.append(page)
        if asked == [1, 2]:
            stored.insert(0, -1)
            raise glassloop.ClientError("cannot reach it")
        return stored[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]

    results = Results(Pages(fetch, int), ["n"])
    assert (asked, results[:3], results[5], asked) == ([1], [0, 1, 2], 5, [1])
    with pytest.raises(glassloop.ClientError):
        len(results)
    assert (list(results), results[-1]) == (list(range(2 * PAGE_SIZE)), 2 * PAGE_SIZE - 1)


@pytest.mark.slow
def test_the_schema_is_valid_and_what_the_routes_send_fits_it(server, shop):
    (service, run), document = shop, server.http.get("/openapi.json").json()
    validate(document)
    assert {"service", "from", "score"} <= {
        item["name"] for item in document["paths"]["/api/runs"]["get"]["parameters"]
    }
    assert "requestBody" in document["paths"]["/api/runs/{reference}/scores"]["post"]
    glassloop.Client(server.url).add_to_dataset(service, [{"input": "a"}])
    detail, (problem,) = server.get(f"runs/{run}"), server.get("problems", service=service)["problems"]
    names = {"reference": run, "other": run, "conversation_id": detail["conversation_id"], "name": service}
    query, checked = {"service": service, "q": "stuck", "a": detail["version"], "b": detail["version"]}, 0
    for path, methods in document["paths"].items():
        content = methods.get("get", {}).get("responses", {}).get("200", {}).get("content", {})
        if "application/json" in content and not re.search(r"(approvals|experiments|probes)/\{", path):
            address = path.format(**names | ({"reference": problem["id"]} if "problems" in path else {}))
            response = server.http.get(address, params=query)
            assert response.is_success, (path, response.text)
            schema = content["application/json"]["schema"] | {"components": document["components"]}
            jsonschema.validate(response.json(), schema)
            checked += 1
    assert checked > 40


@pytest.mark.slow
def test_experiments_are_listed_past_the_first_page(machine):
    # Emptying a shared server leaves its experiments, so this one counts on a server of its own.
    with Server(machine) as server:
        for number in range(EXPERIMENTS_IN_A_PAGE + 1):
            made = msgspec.to_builtins(experiment(f"try {number}", [{"cost": 1}])) | {"trials": []}
            server.http.put(f"/api/experiments/{made['header']['id']}", json=made).raise_for_status()
        names = {item.header.name for item in glassloop.Client(server.url).experiments()}
        assert (len(server.get("experiments")), len(names)) == (EXPERIMENTS_IN_A_PAGE, EXPERIMENTS_IN_A_PAGE + 1)

"""Export and import."""

import csv
import json
import os

import pyarrow.parquet
import pytest

from tests.support import shared
from tests.support.processes import Machine
from tests.support.sdks import every_sdk
from tests.support.watch import Watch, play_tools, user
from tests.support.wire import Turn


@pytest.fixture
def service():
    return os.urandom(4).hex()


@pytest.fixture
def person(server, tmp_path):
    machine = Machine(tmp_path)
    machine.environment["GLASSLOOP_SERVER"] = server.url
    return machine


def lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


@every_sdk
def test_any_provider_exports_as_one_conversation_in_openais_format(server, service, model, new_agent):
    watch = Watch(service=service)
    for _ in range(2):
        model.script = [
            Turn("Looking.", [("lookup", {"amount": 1}), ("lookup", {"amount": 2})]),
            Turn("Done."),
            Turn("Bye."),
        ]
        agent = new_agent(model.url)
        agent.ask("Go"), agent.ask("Thanks")
    server.store(watch.at_exit())
    chat, _ = lines(server.http.get("/api/export/finetune", params={"service": service}).text)
    question, asking, *results, answer, thanks, goodbye = chat["messages"]
    assert [item["content"] for item in (question, asking, answer, thanks, goodbye)] == [
        "Go",
        "Looking.",
        "Done.",
        "Thanks",
        "Bye.",
    ]
    assert [json.loads(call["function"]["arguments"]) for call in asking["tool_calls"]] == [
        {"amount": 1},
        {"amount": 2},
    ]
    assert [item["tool_call_id"] for item in results] == [call["id"] for call in asking["tool_calls"]]
    assert "Done with 2" in results[1]["content"]
    assert chat["tools"][0]["function"]["parameters"]["required"] == ["amount"]


def test_tables_are_redacted_filtered_and_safe_in_a_spreadsheet(server, service, person):
    watch, formula = Watch(service=service), '=HYPERLINK("x"),\n\u2028 ask a@example.com ' + "long " * 100
    play_tools([], "-1 is the answer", [user(formula)])
    play_tools([("status", {}, "same")] * 3)
    server.store(watch.at_exit())
    for name in ("runs.csv", "runs.parquet", "runs.json"):
        person.glassloop("export", f"--service={service}", "--finding=none", "--redact=email", "-o", name)
    cleaned = formula.replace("a@example.com", "[REDACTED]")
    with (person.directory / "runs.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["input"], row["output"], row["calls"]) == (f"'{cleaned}", "'-1 is the answer", "1")
    (row,) = pyarrow.parquet.read_table(person.directory / "runs.parquet").to_pylist()
    assert (row["input"], row["cost"]) == (cleaned, pytest.approx(0.00045))
    assert [item["id"] for item in lines((person.directory / "runs.json").read_text())] == [row["id"]]


def test_an_import_finds_problems_names_bad_lines_and_can_be_repeated(service, person):
    looping = {"messages": looping_messages()}
    good = json.dumps([user("Hi"), {"role": "assistant", "content": "Hello"}, user("Bye")])
    text = (
        f'\ufeff{json.dumps(looping)}\r\n\r\n{{"messages": [\r\n{{"messages": [7]}}\r\n'.encode()
        + b'"\xff"\n'
        + good.encode()
    )
    (person.directory / "old.jsonl").write_bytes(text)
    done = person.glassloop("import", "old.jsonl", f"--service={service}", status=1)
    assert done.stdout == "Imported 2 conversations as 2 runs. 3 left out.\nFindings: 1 repeated_call.\n"
    for words in (
        "line 3 is left out: it is not JSON",
        "line 4 is left out: message 1 needs a role",
        "line 5 is left out: it is not UTF-8",
    ):
        assert words in done.stderr
    assert "2 were there already" in person.glassloop("import", "old.jsonl", f"--service={service}", status=1).stdout
    assert [(run["cost"], run["findings"]) for run in person.json("runs", "--service", service)] == [
        (0, []),
        (0, ["repeated_call"]),
    ]
    exported = {
        kind: lines(person.glassloop("export", f"--service={service}", f"--format={kind}").stdout)
        for kind in ("chat", "finetune")
    }
    assert exported["chat"] == [{"messages": json.loads(good)}, looping]
    assert exported["finetune"][0]["messages"] == json.loads(good)[:2]


def looping_messages():
    call = {"id": "c", "type": "function", "function": {"name": "status", "arguments": "{}"}}
    step = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "same"},
    ]
    return [user("Go"), *step * 3, {"role": "assistant", "content": "Stuck."}]


@pytest.mark.slow
@shared.needs_shared
def test_the_trajectories_come_out_as_they_went_in(service, person):
    path = shared.SHARED / "trajectories" / "runs.jsonl"
    assert "Imported 151 conversations" in person.glassloop("import", path, f"--service={service}").stdout
    exported = lines(person.glassloop("export", f"--service={service}", "--format=chat").stdout)
    assert exported[::-1] == [
        {key: item[key] for key in ("messages", "tools")} for item in lines(path.read_text("utf-8"))
    ]

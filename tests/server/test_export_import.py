"""Export and import."""

import csv
import json
import os

import pyarrow.parquet
import pytest

from glassloop._protocol.cases import read_case
from tests.support import shared
from tests.support.processes import Machine
from tests.support.sdks import every_sdk_with_server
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


@every_sdk_with_server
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
        person.cli("export", f"--service={service}", "--finding=none", "--redact=email", "-o", name)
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
        kind: lines(person.cli("export", f"--service={service}", f"--format={kind}").stdout)
        for kind in ("chat", "finetune")
    }
    assert exported["chat"] == [{"messages": json.loads(good)}, looping]
    assert exported["finetune"][0]["messages"] == json.loads(good)[:2]


def test_a_transcript_in_anthropics_format_keeps_its_tools_and_their_errors(service, person):
    step = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "status", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "No.", "is_error": True}]},
    ]
    messages = [user("Go"), *step * 3, {"role": "assistant", "content": "Stuck."}, user("Again"), *step]
    (person.directory / "old.jsonl").write_text(json.dumps({"system": "Poll.", "messages": messages}))
    done = person.glassloop("import", "old.jsonl", f"--service={service}")
    assert done.stdout == "Imported 1 conversation as 2 runs.\nFindings: 1 repeated_call.\n"
    assert person.json("runs", "--service", service)[1]["failed_tool_calls"] == 3
    (chat,) = lines(person.cli("export", f"--service={service}", "--format=chat").stdout)
    roles = ["system", "user", *["assistant", "tool"] * 3, "assistant", "user", "assistant", "tool"]
    assert [message["role"] for message in chat["messages"]] == roles


def test_half_an_emoji_breaks_no_export_case_or_page(server, service, person):
    watch = Watch(service=service)
    play_tools([("read", {"page": "\ud83d"}, "cut \ud83d")], "cut \ud83d", [user("cut \ud83d")])
    run = server.store(watch.at_exit())
    for name in ("runs.csv", "runs.parquet", "runs.json", "runs.jsonl"):
        person.cli("export", f"--service={service}", "-o", name)
    assert pyarrow.parquet.read_table(person.directory / "runs.parquet")["output"].to_pylist() == ["cut ?"]
    person.cli("case", run, "--scope=run", "-o", "cut")
    assert next(read_case(person.directory / "cut.case.json").requests())["messages"] == [user("cut \ud83d")]
    for command in (("show", run), ("context", run), ("context", run, "--diff"), ("report", run), ("search", "cut")):
        person.cli(*command)
    for path in (f"/runs/{run}", f"/api/runs/{run}/chat", "/", "/failures"):
        assert server.http.get(path).status_code == 200


def test_a_mistyped_filter_or_ending_does_not_pass_for_a_result(person):
    for command in (("runs", "--finding=loop"), ("findings", "--kind=loop"), ("export", "--finding=loop")):
        assert "'loop' is none of the built-in kinds" in person.cli(*command).stderr
    assert '"completed"' in person.cli("runs", "--status=complete", status=1).stderr
    assert "no format has the ending .xlsx" in person.cli("export", "-o", "runs.xlsx", status=2).stderr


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
    exported = lines(person.cli("export", f"--service={service}", "--format=chat").stdout)
    assert exported[::-1] == [
        {key: item[key] for key in ("messages", "tools")} for item in lines(path.read_text("utf-8"))
    ]

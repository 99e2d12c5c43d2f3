"""Cases and replay."""

import json
import sys
from importlib import import_module

import msgspec
import pytest

import glassloop
from tests.processes.test_incidents import INCIDENTS
from tests.support.model import Refusal
from tests.support.processes import BIN, ROOT
from tests.support.replays import record
from tests.support.sdks import Chat, every_sdk_with_server
from tests.support.watch import hook, play_tools, watching
from tests.support.wire import Turn

PARALLEL = Turn("Let me look at both.", [("lookup", {"amount": 1}), ("lookup", {"amount": 2})])


@every_sdk_with_server
def test_each_dialect_replays_with_parallel_calls_and_no_model(watch, replaying, model, new_agent):
    recorded, model.script = new_agent(model.url), [PARALLEL, Turn("Both are “done”."), Turn("Goodbye.")]
    answers = [recorded.ask("Go"), recorded.ask("Thanks")]
    differences, again = replaying(watch), new_agent(model.url)
    assert [again.ask("Go"), again.ask("Thanks")] == answers
    assert (again.ran, differences(), len(model.requests)) == (recorded.ran, [], 3)
    with pytest.raises(Exception, match="more than the 3 recorded calls"):
        again.ask("And?")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tool": "find"}, "In call 1, the tool lookup is missing"),
        ({"question": "Go on 2026-05-02"}, "In call 1, message 1 (user) differs.\n  recorded: Go on 2026-05-01"),
        ({"question": "Go on 2026-05-02", "ignore": ["dates"]}, None),
    ],
)
def test_a_difference_is_named_unless_a_rule_ignores_it(watch, replaying, model, change, words):
    model.script = [PARALLEL, Turn("Done.")]
    Chat(model.url).ask("Go on 2026-05-01")
    differences = replaying(watch, ignore=change.get("ignore", []))
    agent = Chat(model.url, tool=change.get("tool", "lookup"))
    if words is None:
        assert agent.ask(change["question"]) == "Done."
        return
    with pytest.raises(Exception, match="stopped this replay"):
        agent.ask(change.get("question", "Go on 2026-05-01"))
    assert differences()[0].startswith(words)


def test_secrets_guards_and_errors_replay_as_the_agent_met_them(watch, replaying, model):
    watch, question = watching('[guards]\nmode = "enforce"\nmax_tool_calls = 2'), f"My key is sk-{'a1' * 20}, go"
    model.script = [PARALLEL, Refusal(400, "Too long.")]
    with pytest.raises(Exception, match="Too long"):
        Chat(model.url).ask(question)
    assert "[glassloop]" in json.dumps(model.requests[-1])
    differences = replaying(watch)
    with pytest.raises(Exception, match="Too long"):
        Chat(model.url).ask(question)
    assert (differences(), len(model.requests)) == ([], 2)


@pytest.mark.parametrize(("mode", "reasons"), [("enforce", [["cut short"]]), ("observe", [])])
def test_a_run_whose_answer_a_guard_forced_is_among_the_failures(watch, server, model, mode, reasons):
    watch, model.script = watching(f'[guards]\nmode = "{mode}"\nmax_tool_calls = 2'), [PARALLEL, Turn("Done.")]
    Chat(model.url).ask("Go")
    run = server.store(watch.at_exit())
    assert [item["reasons"] for item in server.get("failures") if item["run"]["id"] == run] == reasons


def test_a_decorated_tool_gives_what_it_gave_and_does_not_run(watch, replaying, model):
    class Order(msgspec.Struct):
        id: int

    ran = []

    @glassloop.tool
    def fetch(kind):
        ran.append(kind)
        return {"text": '{"id": 1}', "record": {"id": 1}, "nothing": None}[kind]

    @glassloop.tool
    def order() -> Order:
        ran.append("order")
        return Order(7)

    def agent():
        with glassloop.run():
            Chat(model.url).ask("Go")
            with pytest.raises(KeyError, match="wrong"):
                fetch("wrong")
            return [fetch("text"), fetch("record"), fetch("nothing"), order()]

    model.script = [Turn("Done.")]
    results, differences = agent(), replaying(watch)
    assert (agent(), len(ran), differences()) == (results, 5, [])
    with pytest.raises(glassloop.ToolRejected):
        fetch("new")


@pytest.mark.slow
def test_each_incident_becomes_a_case_that_pytest_replays_offline(user, server, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    user.run("cp", "-R", ROOT / "examples" / "incidents", ".")
    with import_module("scripted_model").scripted_model() as url:
        for name, (kind, *_) in INCIDENTS.items():
            command = [sys.executable, f"incidents/{name}.py"]
            run = record(user, url, *command)
            assert kind in next(item["reasons"] for item in user.json("failures") if item["run"]["id"] == run)
            user.cli("case", run, "-o", f"cases/{name}", "--tag", kind, "--", *command)
    pytest_ = (str(BIN / "pytest"), "cases", "-q")
    report = user.run(*pytest_).stdout
    assert "8 passed" in report
    assert "Only 0 of 1 cases in the set 'stuck_loop' came from production" in report
    assert "`glassloop case --origin production`" in report

    for name, place in (
        ("lost_instruction", "message 1 (system) differs"),
        ("changed_format", "In call 2, message 4 (tool)"),
    ):
        fixed = ("--", sys.executable, f"incidents/{name}.py", "--fixed")
        assert place in user.glassloop("replay", f"cases/{name}.case.json", *fixed, status=1).stderr
    path = user.directory / "cases/plan_drift.case.json"
    expect = {"findings": [], "tools": [], "max_cost": 0, "exit_code": 3, "answer_contains": ["never said"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"expect": expect}))
    with user.start(*pytest_, "--case-tag=plan_drift") as process:
        report = process.communicate()[0]
    assert all(
        words in report
        for words in (
            "1 failed",
            "The findings are",
            "The tools are",
            "The cost is",
            "exited with 0, not 3",
            "answer lacks",
        )
    )


@pytest.mark.slow
def test_the_command_says_which_tools_really_ran_and_spares_those_that_need_approval(user, model, server):
    command = user.agent()
    run = record(user, f"{model.url}/v1", *command)
    stored = len(server.get("runs", limit=10_000))
    done = user.glassloop("replay", run, "--", *command)
    assert (done.stdout, "got so far: lookup" in done.stderr) == ("All done.\n", True)
    assert len(server.get("runs", limit=10_000)) == stored
    assert "Call 1 was never made" in user.glassloop("replay", run, "--", sys.executable, "-c", "", status=1).stderr
    (user.directory / "glassloop.toml").write_text('[[control.approvals]]\ntool = "lookup"')
    assert "needs approval" in user.glassloop("replay", run, "--", *command, status=1).stderr
    user.glassloop("replay", run, "--run-gated-tools", "--", *command)


def test_a_live_replay_holds_tool_results_fixed_and_says_whether_the_finding_is_back(watch, user, model, server):
    play_tools(
        [("status", {"job": 1}, "stuck")] * 3,
        messages=[{"role": "system", "content": "Poll."}, {"role": "user", "content": "Go"}],
    )
    live = ("replay", server.store(watch.at_exit()), "--live", f"--url={model.url}/v1")
    poll = Turn(tools=[("status", {"job": 1})])
    model.script = lambda request: (
        poll if len(request["messages"]) < 4 or request["messages"][0]["content"] == "Poll." else Turn("It is stuck.")
    )
    assert user.glassloop(*live, status=1).stdout == "repeated_call came back\nNo answer came.\n"
    (user.directory / "prompt.txt").write_text("Ask once.")
    assert (
        user.glassloop(*live, "--prompt=prompt.txt", "--model=other").stdout
        == "repeated_call is gone\nAnswer: It is stuck.\n"
    )
    assert (model.requests[-1]["model"], model.requests[-1]["messages"][-1]["content"]) == ("other", "stuck")
    (user.directory / "glassloop.toml").write_text(
        '[[quality.rules]]\nname = "calm"\nagent = "ag*"\nforbids = ["stuck"]'
    )
    assert "fails the rule 'calm'. It matches stuck." in user.cli(*live, "--prompt=prompt.txt", status=1).stdout


def test_a_decorated_tool_replays_under_a_framework_with_its_defaults_and_its_own_model_calls(watch, replaying, model):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    hook("langchain_core.tracers.context")

    @glassloop.tool
    def lookup(amount: int, unit: str = "EUR") -> str:
        """Look it up."""
        return Chat(model.url).ask(f"Spell {amount} {unit}")

    def agent():
        graph = create_agent(ChatOpenAI(model="gpt-4o", base_url=f"{model.url}/v1", api_key="not-needed"), [lookup])
        return graph.invoke({"messages": "Go"})["messages"][-1].content

    model.script = [Turn(tools=[("lookup", {"amount": 1})]), Turn("One euro"), Turn("Done.")]
    assert agent() == "Done."
    differences = replaying(watch)
    assert (agent(), differences(), len(model.requests)) == ("Done.", [], 3)
    assert {"call-0", "call-1", "call-2"} <= differences.folder.claims()

"""A case is red on the bug and green on its fix, and can be recorded again."""

import json
import os
import sys

import pytest

import glassloop
from glassloop._policies.recording import recorded_again
from glassloop._protocol.cases import Expectations
from glassloop.cli.replaying import ReplayResult
from tests.support.model import Refusal
from tests.support.processes import BIN
from tests.support.replays import record
from tests.support.sdks import Chat, every_sdk_with_server
from tests.support.watch import play_tools, watching
from tests.support.wire import Turn

LOOKUP = Turn(tools=[("lookup", {"amount": 1})])


def new_case(replay):
    assert replay() == []
    return recorded_again(replay.case, replay.folder.notes())


@every_sdk_with_server
def test_only_the_calls_from_the_first_difference_go_to_the_model(watch, replaying, model, new_agent):
    model.script = [LOOKUP, Turn("Done."), Turn("Goodbye."), LOOKUP, Turn("Here you are.")]
    agent = new_agent(model.url)
    agent.ask("Go"), agent.ask("Thanks")

    def changed():
        agent = new_agent(model.url)
        return [agent.ask("Go"), agent.ask("Once more")]

    recording = replaying(watch, records=True)
    assert (changed(), len(model.requests)) == (["Done.", "Here you are."], 5)
    case = new_case(recording)
    assert (len(case.calls), case.expect) == (4, recording.case.expect)
    offline = replaying(case)
    assert (changed(), offline(), len(model.requests)) == (["Done.", "Here you are."], [], 5)


def test_a_case_does_not_pin_a_finding_about_a_reply_that_the_agent_never_got(replaying, model):
    watch = watching('[conduct]\nmode = "enforce"\n[[conduct.rules]]\ntool = "lookup"\nat_most = 0')
    model.script = [LOOKUP, Turn("I may not.")]
    Chat(model.url).ask("Go")
    replay = replaying(watch)
    assert (Chat(model.url).ask("Go"), replay()) == ("I may not.", [])
    assert (replay.case.failure[0], replay.folder.notes()["finding"]) == ("broken_rule", [])
    assert replay.case.expect.findings is None


def test_a_new_recording_has_new_tool_results_and_no_secret(watch, replaying, model):
    ran, key = [], f"sk-{'a1' * 20}"

    @glassloop.tool
    def spell(word):
        ran.append(word)
        return {"letters": Chat(model.url).ask(f"Spell {word} with {key}")}

    def agent(*words):
        with glassloop.run():
            Chat(model.url).ask("Go")
            return [spell(word) for word in words]

    model.script = lambda request: Turn(request["messages"][-1]["content"][:9])
    agent("one")
    recording = replaying(watch, records=True)
    results = agent("one", "two")
    case = new_case(recording)
    assert ([tool.calls for tool in case.tools], ran, key in repr(case)) == ([[2], [3]], ["one", "two"], False)
    offline = replaying(case)
    assert (agent("one", "two"), offline(), ran) == (results, [], ["one", "two"])


@pytest.mark.parametrize(
    ("changes", "words", "asked"),
    [
        ({}, "has asked the model 22 times", 22),
        ({"gated": ["lookup"]}, "The model asks for lookup, which needs approval", 1),
    ],
)
def test_a_recording_ends_an_endless_loop_and_runs_no_tool_that_needs_approval(
    watch, replaying, model, monkeypatch, changes, words, asked
):
    monkeypatch.setattr("glassloop._runtime.registry.guarded_tools", set())
    model.script = [Turn("Done.")]
    Chat(model.url).ask("Go")
    recording, model.script = replaying(watch, records=True, **changes), lambda _: LOOKUP
    with pytest.raises(Exception, match=words):
        Chat(model.url).ask("Go on")
    assert (words in recording()[0], len(model.requests)) == (True, 1 + asked)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_recording_runs_no_tool_that_an_enforced_rule_of_conduct_forbids(watch, replaying, model, mode):
    model.script = [Turn("Done."), LOOKUP, Turn("Here you are.")]
    Chat(model.url).ask("Go")
    rules = f'[conduct]\nmode = "{mode}"\n[[conduct.rules]]\ntool = "lookup"\nafter = "sign_in"'
    recording = replaying(watch, records=True, toml=rules)
    if mode == "observe":
        assert (Chat(model.url).ask("Go on"), recording()) == ("Here you are.", [])
    else:
        with pytest.raises(Exception, match="lookup, which a rule of conduct forbids"):
            Chat(model.url).ask("Go on")
        assert (len(recording()), len(model.requests)) == (1, 2)


@pytest.mark.parametrize("records", [False, True])
def test_a_recorded_reply_runs_no_tool_that_a_rule_enforced_since_then_forbids(watch, replaying, model, records):
    model.script = [LOOKUP, Turn("Done.")]
    Chat(model.url).ask("Go")
    rules = '[conduct]\nmode = "{}"\n[[conduct.rules]]\ntool = "lookup"\nafter = "sign_in"'
    observing = replaying(watch, records=records, toml=rules.format("observe"))
    assert (Chat(model.url).ask("Go"), observing()) == ("Done.", [])
    enforcing = replaying(observing.case, records=records, toml=rules.format("enforce"))
    with pytest.raises(Exception, match="lookup, which a rule of conduct forbids"):
        Chat(model.url).ask("Go")
    assert (len(enforcing()), len(model.requests)) == (1, 2)


def test_a_decorated_function_that_would_really_run_in_a_recording_obeys_the_rules(watch, replaying, model):
    paid = []

    @glassloop.tool
    def pay(order):
        paid.append(order)

    model.script = [Turn("Done.")]
    Chat(model.url).ask("Go")
    rules = '[conduct]\nmode = "enforce"\n[[conduct.rules]]\ntool = "pay"\nat_most = 1\nsame = "order"'
    recording = replaying(watch, records=True, toml=rules)
    with glassloop.run():
        pay(1), pay(2)
        with pytest.raises(glassloop.ToolRejected, match="breaks a rule of conduct"):
            pay(1)
    assert (paid, ["pay, which a rule of conduct forbids" in line for line in recording()]) == ([1, 2], [True])


def test_a_fix_that_tries_again_after_the_providers_error_can_be_recorded(watch, replaying, model):
    def agent():
        with pytest.raises(Exception, match="Not now"):
            Chat(model.url).ask("Go")
        return Chat(model.url).ask("Go")

    model.script = [Refusal(400, "Not now."), Turn("Done.")]
    with pytest.raises(Exception, match="Not now"):
        Chat(model.url).ask("Go")
    recording = replaying(watch, records=True, expect="fix")
    assert agent() == "Done."
    offline = replaying(new_case(recording))
    assert (agent(), offline(), len(model.requests)) == ("Done.", [], 2)


def test_the_command_warns_of_a_case_that_would_pass_on_the_bug(watch, user, server):
    watch = watching('[[quality.rules]]\nname = "polite"\nmatches = ["please"]', service=os.urandom(4).hex())
    play_tools([("status", {"job": 1}, "stuck")] * 3)
    run = server.store(watch.at_exit())
    assert "pins a failure (repeated_call, rule polite)" in user.cli("case", run, "-o", "pinned").stderr
    assert "warning" not in user.cli("case", run, "--expect-fix", "-o", "fix").stderr
    assert json.loads((user.directory / "fix.case.json").read_text())["expect"] == {
        "exit_code": 0,
        "completes": True,
        "no_findings": ["repeated_call"],
        "failed_rules": [],
        "rules_pass": ["polite"],
    }
    watch = watching("", service=os.urandom(4).hex())
    play_tools([])
    run = server.store(watch.at_exit())
    assert "warning" not in user.cli("case", run, "-o", "pinned").stderr
    assert "no failure was seen" in user.cli("case", run, "--expect-fix", "-o", "fix").stderr
    assert "warning" not in user.cli("case", run, "--expect-fix", "--answer-lacks=Done", "-o", "fix").stderr


def test_a_case_of_the_first_format_is_not_failed_by_newer_detectors_or_by_rules():
    result = ReplayResult("", ["false_claim", "repeated_call"], [], 0, "", [], 0, failed_rules={"polite": ""})
    assert list(result.unmet(Expectations(findings=["repeated_call"]))) == []
    assert len(list(result.unmet(Expectations(findings=[])))) == 1
    assert len(list(result.unmet(Expectations(findings=["repeated_call"], failed_rules=[])))) == 2


AGENT = """
import json, os, sys
import glassloop, openai

fixed = os.path.exists("fixed")

@glassloop.tool
def stock(item):
    return {"hat": 3}.get(item, 0) if fixed else {"hat": 3}[item]

def status(job):
    return "stuck"

prompt = "Ask once." if fixed and sys.argv[1] == "loop" else "Help."
messages = [{"role": "system", "content": prompt}, {"role": "user", "content": sys.argv[1]}]
client = openai.OpenAI()
while True:
    message = client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
    messages.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls or ():
        result = globals()[call.function.name](**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
    if not message.tool_calls:
        try:
            print(json.loads(message.content))
            break
        except ValueError:
            if not fixed:
                raise
            messages.append({"role": "user", "content": "JSON only."})
"""


def scripted(request):
    prompt, task, *later = [message.get("content") for message in request["messages"]]
    if task == "loop" and len(later) < (2 if prompt == "Ask once." else 8):
        return Turn(tools=[("status", {"job": 1})])
    if task == "exception" and not later:
        return Turn(tools=[("stock", {"item": "scarf"})])
    return Turn("Sure! {'ok': 1}" if task == "json" and not later else '{"ok": 1}')


@pytest.mark.slow
def test_a_loop_an_exception_and_bad_json_go_red_and_then_green_with_no_file_edited(user, model):
    model.script, url = scripted, f"{model.url}/v1"
    (user.directory / "agent.py").write_text(AGENT)
    for task, status in (("loop", 0), ("exception", 1), ("json", 1)):
        command = (sys.executable, "agent.py", task)
        user.cli("case", record(user, url, *command, status=status), "--expect-fix", "-o", task, "--", *command)

    def report(*options, status=0, base_url=user.environment["OPENAI_BASE_URL"]):
        user.environment["OPENAI_BASE_URL"] = base_url
        return user.run(str(BIN / "pytest"), "-q", *options, status=status).stdout

    def cases():
        return {path.name: path.read_text() for path in user.directory.glob("*.case.json")}

    before, asked = cases(), len(model.requests)
    red = report("--record-cases", status=1, base_url=url)
    for words in (
        "3 failed",
        "repeated_call is still made",
        "A run ended as failed (KeyError)",
        "exited with 1, not 0",
    ):
        assert words in red
    assert (cases(), len(model.requests)) == (before, asked)

    (user.directory / "fixed").touch()
    assert "recorded 3 cases again, with 4 real calls, $0.00" in report("--record-cases", base_url=url)
    assert [json.loads(text)["expect"] for text in cases().values()] == [
        json.loads(text)["expect"] for text in before.values()
    ]
    assert ("3 passed" in report(), len(model.requests)) == (True, asked + 4)

    with (user.directory / "glassloop.toml").open("a") as settings:
        settings.write('\n[[quality.rules]]\nname = "order"\nrequired = ["order_id"]')
    assert "fails the rule 'order'" in report("loop.case.json", status=1)
    (user.directory / "fixed").unlink()
    assert "3 failed" in report(status=1)


@pytest.mark.slow
def test_another_prompt_is_tried_on_stored_runs_with_their_tool_results(watch, user, model, server):
    name = f"jobs-{os.urandom(3).hex()}"
    for job in range(6):
        with glassloop.run(tags=[name]):
            opening = [{"role": "system", "content": "Poll."}, {"role": "user", "content": str(job)}]
            play_tools([("status", {"job": job}, f"job {job} is stuck")] * 3, messages=opening)
    server.store(watch.at_exit())
    user.cli("dataset", "add", name, "--tag", name)
    (user.directory / "own.jsonl").write_text('{"input": "It came from no run."}')
    user.cli("dataset", "add", name, "own.jsonl")

    def script(request):
        prompt, job, *later = [message.get("content") for message in request["messages"]]
        is_done = len(later) >= (6 if prompt == "Poll." else 2)
        return Turn(later[-1]) if is_done else Turn(tools=[("status", {"job": int(job)})])

    model.script, command = script, ("eval", name, f"--url={model.url}/v1", "--json")
    (user.directory / "prompt.txt").write_text("Ask once.")
    assert "leaving out 1 item" in user.glassloop(*command, "--name=short", "--prompt=prompt.txt").stderr
    assert {request["messages"][-1]["content"] for request in model.requests} >= {"job 0 is stuck", "job 5 is stuck"}
    user.glassloop(*command, "--name=long", "--recorded", "--baseline=short", status=1)
    trials = server.get("runs", origin="experiment", tag="experiment=long")
    assert [run["findings"] for run in trials] == [["repeated_call"]] * 6
    assert "either a command" in user.cli(*command, "--name=none", status=2).stderr

"""`glassloop.evaluate` and `glassloop eval`, with real processes and a real server."""

import json
import os
import signal
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from glassloop._util.ids import new_id
from tests.support.experiments import small_agent
from tests.support.loopback import eventually
from tests.support.model import Refusal
from tests.support.processes import GLASSLOOP
from tests.support.wire import Turn

RULE = "\n[[quality.rules]]\nname = 'no excuses'\nforbids = ['(?i)as an ai']\n"


def shop(request):
    """The system prompt "Dear" costs 44% more on every input, and breaks the rule on each fifth."""
    number = int(request["messages"][-1]["content"].split()[-1])
    is_dear = request["messages"][0]["content"] == "Dear"
    size = (number + 1) * (36 if is_dear else 25)
    text = "As an AI, I cannot." if is_dear and number % 5 == 0 else f"Answer {number}"
    return Turn(text, input_tokens=10 * size, output_tokens=size)


@pytest.fixture
def lab(machine, model, server):
    """A machine that uses the shared server, with a dataset's file whose name no other test has."""
    machine.environment |= {"GLASSLOOP_SERVER": server.url, "GLASSLOOP_OTLP_ENDPOINT": server.address.otlp}
    with (machine.directory / "glassloop.toml").open("a") as settings:
        settings.write(RULE)
    model.script, machine.dataset, machine.command = shop, new_id(), small_agent(machine)
    machine.environment["OTEL_SERVICE_NAME"] = machine.dataset
    return machine


def write_items(lab, count):
    lines = (json.dumps({"input": f"Question {n}", "expected": f"answer {n}"}) for n in range(count))
    (lab.directory / f"{lab.dataset}.jsonl").write_text("\n".join(lines))
    return f"{lab.dataset}.jsonl"


def program(lab, code):
    """Returns what the code has put in `out`."""
    preamble = "import json, glassloop\nfrom small_agent import ask\nout = {}\n"
    (lab.directory / "program.py").write_text(preamble + textwrap.dedent(code) + "\nprint(json.dumps(out))")
    ended = lab.run(sys.executable, "program.py")
    return json.loads(ended.stdout) | {"stderr": ended.stderr}


def shell(lab, items, script, *options, status=0):
    command = ("--no-proxy", "--json", "--", "sh", "-c", script)
    return json.loads(lab.cli("eval", items, *options, *command, status=status).stdout)


def test_thirty_inputs_show_a_regression_in_cost_and_rules_and_stay_out_of_production(lab, server):
    lab.cli("dataset", "add", lab.dataset, write_items(lab, 30))
    out = program(
        lab,
        f"""
        glassloop.instrument()
        ask("Before 1")
        glassloop.evaluate("{lab.dataset}", ask, name="old", concurrency=4)
        new = glassloop.evaluate("{lab.dataset}", lambda text: ask(text, "Dear"), name="new", baseline="old")
        out |= {{"summary": new.summary, "exit_code": new.exit_code, "url": new.url}}
        ask("After 2")
        """,
    )
    assert out["summary"].endswith("10% in: expected answer (-20%), rules passed (-20%), cost (+44%).")
    assert out["exit_code"] == 1
    assert [run["input"] for run in server.get("runs", service=lab.dataset)] == ["After 2", "Before 1"]
    trials = server.get(
        "runs", service=lab.dataset, origin="experiment", tag="experiment=new", score="expected answer=false"
    )
    assert sorted(run["input"] for run in trials) == sorted(f"Question {n}" for n in range(0, 30, 5))

    options = ("--dataset", lab.dataset, "--markdown=out/report.md", "--junit=out/report.xml")
    printed = lab.cli("experiments", "new", "--baseline=old", *options, status=1).stdout
    assert printed.splitlines()[-1] == out["summary"]
    assert "| cost | " in (lab.directory / "out/report.md").read_text()
    assert ElementTree.parse(lab.directory / "out/report.xml").find(".//testcase[@name='cost']/failure") is not None
    lab.cli("experiments", "old", "--baseline=new", *options)

    page = server.http.get(out["url"]).raise_for_status().text
    first_item = page.split('<article class="experiment-item')[1]
    assert "worse: rules passed" in first_item
    beside = first_item.split('data-item href="')[1].partition('"')[0]
    assert "As an AI" in server.http.get(beside).raise_for_status().text
    assert "A trial of new" in server.http.get(f"/runs/{trials[0]['id']}").text


def test_each_trial_of_a_function_has_its_own_runs_scores_and_ending(lab):
    out = program(
        lab,
        """
        import asyncio, sys, time
        from concurrent.futures import ThreadPoolExecutor
        pool, turns = ThreadPoolExecutor(1), []

        def agent(given):
            if given == "raises":
                with glassloop.run("support"):
                    ask("Question 1")
                    json.loads("{")
            if given == "exits":
                sys.exit(4)
            while given == "hangs":
                turns.append(time.sleep(0.01))
            if given == "pooled":
                return pool.submit(ask, "Question 3").result() + pool.submit(ask, "Question 3").result()
            with glassloop.run() as run:
                glassloop.score(run.id, "own", 0.5)
                return {"said": ask(given["text"])}

        def is_short(output, metadata):
            ask("Question 9")
            return len(output) < metadata["most"], "It is long."

        items = ["raises", "exits", "hangs", {"input": "pooled"}]
        items.append({"input": {"text": "Question 7"}, "expected": {"said": "Answer 7"}, "most": 5})
        result = glassloop.evaluate(items, agent, repeat=2, concurrency=3, timeout=4, scorers=[is_short])
        out["trials"] = [glassloop._util.jsonio.loads(glassloop._util.jsonio.dumps(one)) for one in result.trials[::2]]
        out["count"], count = len(result.trials), len(turns)
        time.sleep(0.2)
        out["went_on"] = len(turns) > count + 2

        async def streams(text):
            yield await asyncio.to_thread(ask, text)
            yield "!"

        result = glassloop.evaluate(["Question 1", "Question 2"], streams, concurrency=2)
        out["async"] = [(trial.output, trial.calls) for trial in result.trials]
        """,
    )
    raises, exits, hangs, pooled, answers = out["trials"]
    assert (out["count"], out["went_on"], out["async"]) == (10, False, [["Answer 1!", 1], ["Answer 2!", 1]])
    assert (raises["error"][:28], raises["calls"]) == ("json.decoder.JSONDecodeError", 1)
    assert (exits["error"], hangs["error"]) == ("SystemExit: 4", "timed out after 4.0 s")
    assert (pooled["calls"], pooled["tokens"], pooled["scores"]["is_short"]["value"]) == (2, 2200, None)
    scores = {name: score["value"] for name, score in answers["scores"].items()}
    assert scores == {"own": 0.5, "expected answer": True, "rules passed": True, "is_short": True}
    assert (answers["cost"], answers["scoring_cost"]) == pytest.approx((0.007, 0.00875))


@pytest.mark.slow
def test_a_loop_on_the_real_async_sdk_is_a_finding_of_its_own_trial(lab, model):
    def script(request):
        loops = request["messages"][0]["content"] == "loop" and len(request["messages"]) < 8
        return Turn(tools=[("lookup", {"id": 1})]) if loops else Turn("Done.")

    model.script = script
    out = program(
        lab,
        """
        import openai
        client = openai.AsyncOpenAI()

        async def agent(question):
            messages = [{"role": "user", "content": question}]
            while True:
                reply = (await client.chat.completions.create(model="gpt-4o", messages=messages)).choices[0].message
                if not reply.tool_calls:
                    return reply.content
                messages.append(reply.model_dump(exclude_none=True))
                messages.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Not found."})

        result = glassloop.evaluate(["loop", "plain"], agent, repeat=3, concurrency=6)
        out["trials"] = [(len(trial.runs), trial.tools, bool(trial.findings)) for trial in result.trials]
        """,
    )
    assert out["trials"] == [[1, ["lookup"] * 4, True]] * 3 + [[1, [], False]] * 3


@pytest.mark.slow
def test_killed_half_way_it_pays_for_no_finished_trial_twice(lab, model):
    (lab.directory / "program.py").write_text(
        "import os, glassloop\nfrom small_agent import ask\n"
        "def agent(text):\n"
        "    if text == os.environ.get('DIE_AT'):\n"
        "        os.kill(os.getpid(), 9)\n"
        "    return ask(text)\n"
        f"print(glassloop.evaluate({write_items(lab, 12)!r}, agent).summary)"
    )
    lab.run("env", "DIE_AT=Question 6", sys.executable, "program.py", status=-9)
    resumed = lab.run(sys.executable, "program.py")
    assert "resuming agent: 6 of 12 trials are done" in resumed.stderr
    assert "12 passed" in resumed.stdout
    assert [request["messages"][-1]["content"] for request in model.requests] == [f"Question {n}" for n in range(12)]
    assert [item["trials"] for item in lab.json("experiments", "--dataset", lab.dataset)] == [12]
    assert list(lab.home.glob("experiments/*.jsonl")) == []


@pytest.mark.slow
def test_the_cap_stops_a_python_command_and_a_higher_one_lets_it_go_on(lab, model, server):
    arguments = ("eval", write_items(lab, 3), "--name=capped", "--save=base.jsonl")
    stopped = lab.cli(*arguments, "--max-cost=0.002", "--", *lab.command, status=3)
    assert "Stopped at $0.0026, by the cap of $0.0020" in stopped.stdout
    assert not (lab.directory / "base.jsonl").exists()
    assert "3 trials" in lab.cli(*arguments, "--max-cost=1", "--", *lab.command).stdout
    assert len(model.requests) == 3
    assert server.get("runs", service=lab.dataset) == []
    assert len(server.get("runs", service=lab.dataset, origin="experiment", tag="experiment=capped")) == 3
    unpriced = lab.cli(*arguments, "--max-cost=1", "--", *lab.command, "Be brief.", "our-own-model", status=3)
    assert ("has no price" in unpriced.stdout, len(model.requests)) == (True, 4)


@pytest.mark.slow
def test_any_other_command_is_watched_through_the_proxy(lab, server):
    # With -I, Python ignores our hooks, as another language would.
    command = (sys.executable, "-I", "small_agent.py", "Dear")
    found = json.loads(lab.cli("eval", write_items(lab, 2), "--name=a,b", "-j2", "--json", "--", *command).stdout)
    assert [(trial["calls"], trial["scores"]["rules passed"]["value"]) for trial in found["trials"]] == [
        (1, False),
        (1, True),
    ]
    run = server.get(f"runs/{found['trials'][1]['runs'][0]['id']}")
    assert (run["origin"], run["tags"], run["cost"]) == ("experiment", ["experiment=a,b"], found["trials"][1]["cost"])


def test_a_crash_and_a_timeout_are_failed_trials(lab):
    script = """case "$(cat)" in
        *0) echo 'TypeError: no order' >&2; echo '  at main' >&2; exit 3;;
        *1) sleep 600 & echo $! > left; wait;;
        *2) kill -9 $$;;
        *) printf 'Answer 3 \\377 sk-proj-aB3dE5fG7hJ9kL1mN3pQ5rS7tU9vW1xY\\n';; esac"""
    trials = shell(lab, write_items(lab, 4), script, "--name=rough", "--timeout=1", "--match=contains")["trials"]
    errors = ["exited with 3: TypeError: no order", "timed out after 1.0 s", "ended by signal 9", ""]
    assert [(trial["error"], trial["passed"]) for trial in trials] == [(error, not error) for error in errors]
    assert trials[3]["output"] == "Answer 3 \ufffd [REDACTED]"
    eventually(lambda: not is_running(int((lab.directory / "left").read_text())))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_the_gate_works_from_files_with_no_server(lab):
    lab.environment["GLASSLOOP_SERVER"] = "http://127.0.0.1:9"
    (lab.directory / "checks.py").write_text("def length(answer, wanted):\n    return len(answer)")
    items, right = write_items(lab, 30), "sed s/Question/Answer/"
    shell(lab, items, right, "--name=main", "--save=evals/main.jsonl", "--scorer=checks.py:length")
    lab.environment["GLASSLOOP_HOME"] = str(lab.directory / "another home")
    gate = ("--name=change", "--baseline=evals/main.jsonl", "--scorer=checks:length")
    assert shell(lab, items, right, *gate)["verdict"] == "no worse"
    # The name has finished before, so this runs again and does not take the old trials for its own.
    assert "expected answer (-100%)" in shell(lab, items, "cat", *gate, status=1)["summary"]
    assert shell(lab, write_items(lab, 8), right, *gate, status=3)["comparison"]["more_items"] == 21


def test_more_items_are_added_to_a_finished_experiment_on_request(lab):
    script = "echo >> calls; cat"
    shell(lab, write_items(lab, 2), script, "--name=grown")
    assert len(shell(lab, write_items(lab, 3), script, "--name=grown", "--resume", "--repeat=2")["trials"]) == 6
    assert len((lab.directory / "calls").read_text()) == 6


def test_a_signal_ends_the_trial_and_changed_code_does_not_resume(lab):
    script, arguments = (
        lab.directory / "agent.sh",
        ("eval", write_items(lab, 2), "--name=cut", "--no-proxy", "--", "sh", "agent.sh"),
    )
    script.write_text("grep -q 0 && exit; echo $$ > pid; sleep 600")
    with lab.start(GLASSLOOP, *arguments) as process:
        pid = int(eventually(lambda: (lab.directory / "pid").exists() and (lab.directory / "pid").read_text()))
        assert "another process is running cut" in lab.cli(*arguments, status=2).stderr
        os.kill(process.pid, signal.SIGTERM)
        assert "interrupted after 1 of 2 trials" in process.communicate()[1]
    assert (process.returncode, is_running(pid)) == (130, False)
    script.write_text("cat")
    assert "has changed, so it starts again" in lab.cli(*arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nothing --name=a -- cat", "No dataset is named 'nothing'"),
        ("nothing.csv --name=a -- cat", "cannot read nothing.csv"),
        ("ITEMS --name=a --baseline=never-run -- cat", "no experiment or file named 'never-run'"),
        ("ITEMS --name=a --baseline=ITEMS -- cat", "is no saved experiment"),
        ("ITEMS --name=a --repeat=0 -- cat", "repeat must be"),
        ("ITEMS --name=a --threshold=nan -- cat", "threshold is a percentage"),
        ("ITEMS --name=a --scorer=no:thing -- cat", "cannot load the scorer"),
        ("ITEMS --name=a --judge=accuracy -- cat", "the judge is off"),
        ("ITEMS --name=a --judge=tone -- cat", "'tone' is no criterion"),
        ("ITEMS --name=a --junit=. -- cat", "Is a directory"),
        ("ITEMS --name=a -- no-such-program", "cannot run no-such-program"),
    ],
)
def test_a_mistake_is_no_verdict_and_runs_nothing(lab, arguments, cause):
    assert cause in lab.cli("eval", *arguments.replace("ITEMS", write_items(lab, 1)).split(), status=2).stderr
    assert lab.json("experiments", "--dataset", lab.dataset) == []


@pytest.mark.slow
def test_the_judge_scores_trials_and_an_outage_costs_no_trial(machine, model, empty_server):
    def script(request):
        if request["model"] != "judge":
            return shop(request)
        return Turn(json.dumps({"tone": {"reason": "Curt.", "score": 2}})) if is_up else Refusal(400)

    model.script, server = script, empty_server
    (server.machine.directory / "glassloop.toml").write_text(f"[judge]\nurl = '{model.url}/v1'\nmodel = 'judge'")
    eventually(lambda: server.get("quality")["judge"]["model"])
    machine.environment |= {"GLASSLOOP_SERVER": server.url, "GLASSLOOP_OTLP_ENDPOINT": server.address.otlp}
    machine.dataset = new_id()
    arguments = (
        "eval",
        write_items(machine, 1),
        "--name=j",
        "--judge=tone=It is polite.",
        "--json",
        "--",
        *small_agent(machine),
    )
    is_up = False
    assert json.loads(machine.cli(*arguments, status=3).stdout)["stopped"].startswith("Stopped judging")
    is_up = True
    (trial,) = json.loads(machine.cli(*arguments).stdout)["trials"]
    assert trial["scores"]["tone"] == {"value": 2, "reason": "Curt.", "source": "judge"}
    assert [request["model"] for request in model.requests].count("gpt-4o") == 1
    assert "answer 0" in model.requests[-1]["messages"][-1]["content"]

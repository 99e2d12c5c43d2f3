"""The fixture `glassloop_runs`, in a user's own pytest."""

import pytest

from tests.support.model import tool_loop
from tests.support.processes import BIN
from tests.support.wire import Turn

TESTS = """
import subprocess, sys
from concurrent.futures import ThreadPoolExecutor

import glassloop, openai, pytest
from agent import ask

older_thread = ThreadPoolExecutor(1)
older_thread.submit(int).result()

def test_totals(glassloop_runs):
    ask()
    glassloop.score(glassloop_runs[0].id, "helpful", 0.5)
    assert (glassloop_runs.tools, glassloop_runs.findings, glassloop_runs.calls) == (["lookup"], [], 2)
    assert glassloop_runs.cost == pytest.approx(0.0009)
    assert glassloop_runs.scores == {"done": 1, "helpful": 0.5}

def test_without_it():
    ask()

def test_elsewhere(glassloop_runs):
    older_thread.submit(ask, "Loop").result()
    subprocess.run([sys.executable, "-c", "from agent import ask; ask()"], check=True)
    assert [run.status for run in glassloop_runs] == ["completed", "completed"]
    assert [run.findings for run in glassloop_runs] == [["repeated_call"], []]

def test_unpriced(glassloop_runs):
    openai.OpenAI().chat.completions.create(model="our-own", messages=[{"role": "user", "content": "Go"}])
    assert glassloop_runs.cost < 1
"""


@pytest.mark.slow
def test_each_test_gets_its_own_runs_and_they_carry_its_name(exporting, model, sink):
    def script(request):
        is_looping = request["messages"][0]["content"] == "Loop" and len(request["messages"]) < 7
        return Turn(tools=[("lookup", {"page": 0})]) if is_looping else tool_loop(1)(request)

    model.script = script
    exporting.agent("")
    (exporting.directory / "test_agent.py").write_text(TESTS)
    settings = '[export]\nexit_seconds = 30\n[[quality.rules]]\nname = "done"\nmatches = ["done"]'
    (exporting.directory / "glassloop.toml").write_text(settings)
    report = exporting.run(str(BIN / "pytest"), "-q", "test_agent.py", status=1).stdout
    assert "1 failed, 3 passed" in report, report
    assert "1 call unpriced" in report
    tags = {run["glassloop.run.id"]: list(run.attributes.get("glassloop.run.tags", ())) for run in sink.runs}
    names = ("elsewhere", "elsewhere", "totals", "unpriced")
    assert sorted(tags.values()) == [[], *([f"test=test_agent.py::test_{name}"] for name in names)]
    assert tags[report.partition("glassloop show ")[2].split()[0]] == ["test=test_agent.py::test_unpriced"]

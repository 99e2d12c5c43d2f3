"""Installed outside the checkout, as a user would."""

import shutil
import sys
import tomllib

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.install


def from_wheel(machine):
    machine.run(sys.executable, "-m", "build", "--outdir", "dist", str(ROOT))
    (wheel,) = (machine.directory / "dist").glob("*.whl")
    return f"{wheel}[server]"


def from_git(machine):
    """From a repository that holds the working tree, so that uncommitted work is tested too."""
    repository = machine.directory / "repository"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test"]):
        machine.run("git", "-C", str(repository), *command)
    return f"glassloop[server] @ git+file://localhost{repository}"


@pytest.mark.parametrize("requirement", [from_wheel, from_git])
def test_an_installed_copy_watches_an_agent_and_shows_the_run(machine, requirement):
    machine.run(sys.executable, "-m", "venv", "env")
    python, glassloop = (str(machine.directory / "env" / "bin" / name) for name in ("python", "glassloop"))
    machine.run(python, "-m", "pip", "install", "--quiet", "--no-compile", requirement(machine), "openai")
    assert str(ROOT) not in machine.run(python, "-c", "import glassloop; print(glassloop.__file__)").stdout

    assert "1 run, 2 model calls" in machine.run(glassloop, "run", python, machine.agent()[1]).stderr
    shown = machine.run(glassloop, "show", "last").stdout
    assert "lookup" in shown
    page = f"import httpx2; print(httpx2.get({shown.split()[-1]!r}).text)"
    assert "What is the weather?" in machine.run(python, "-c", page).stdout
    machine.stop_server()
    shutil.rmtree(machine.directory / "env")


def test_the_oldest_versions_that_we_allow_work_under_older_sdks(exporting, model, sink):
    """Every other test has the newest."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    # OpenTelemetry's packages pin each other, and the floor of its instrumentation is its newest release.
    own = [item for item in project["dependencies"] if not item.startswith("opentelemetry")]
    oldest = [item.replace(">=", "==") for item in own]
    older = ["openai==1.109.1", "langchain-openai==0.3.35", "langgraph==0.6.10"]
    exporting.run(sys.executable, "-m", "venv", "env")
    python = str(exporting.directory / "env" / "bin" / "python")
    exporting.run(python, "-m", "pip", "install", "--quiet", "--no-compile", str(ROOT), *oldest, *older)
    code = """
        from langchain_openai import ChatOpenAI
        from langgraph.prebuilt import create_react_agent

        def lookup(page: int):
            "Read a page."

        create_react_agent(ChatOpenAI(model="gpt-4o"), [lookup]).invoke({"messages": ["Read"]})
    """
    exporting.run(python, "-m", "glassloop", "run", python, exporting.agent(code)[1])
    assert sink.shape() == ["run", [*[["step agent", ["model"]]] * 2, ["step tools", ["tool lookup"]]]]
    assert sink.runs[0]["glassloop.run.cost"] > 0
    shutil.rmtree(exporting.directory / "env")

"""Each page of the manual opens with its purpose and an example, and the output that it shows is real."""

import re
import subprocess
import sys

import pytest

from tests.support.manual import SHOWN_OTLP_URL, Step, check, perform_quickly, steps_of
from tests.support.processes import BIN, ROOT, Machine, Server

PAGES = sorted(path.name for path in (ROOT / "docs").glob("*.md"))
NOT_RUN_HERE = {
    "README.md": "It is the index.",
    "benchmarks.md": "It holds measurements.",
    "development.md": "Its commands are the test suite's own.",
    "stack.md": "It needs Docker.",
    "existing-grafana.md": "It needs Docker.",
    "scaling.md": "It needs several machines.",
    "messages.md": "It is about the browser. tests/server/test_rendering.py checks its example.",
    "tutorial.md": "A test of its own follows it, from a wheel.",
    "proving-a-fix.md": "A test of its own follows it, in Python and in Node.",
}
# These change or stop their server, so each gets a new, empty one.
OWN_SERVER = {"access.md", "sample-runs.md", "local-server.md", "operations.md"}
# These go on from where another page ends.
CONTINUES = {"gate.md": "experiments.md"}
# These add runs, so they share a second server. Each begins in the folder that the tutorial leaves.
AFTER_TUTORIAL = {
    "api.md",
    "capture.md",
    "conduct.md",
    "control.md",
    "frameworks.md",
    "guards.md",
    "importing.md",
    "install.md",
    "proxy.md",
    "recipes.md",
    "redaction.md",
    "runs.md",
    "spans.md",
    "text-actions.md",
}
CHECKED = [page for page in PAGES if page not in NOT_RUN_HERE]


@pytest.fixture(scope="module")
def model_url():
    with subprocess.Popen([sys.executable, ROOT / "examples/scripted_model.py"], stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().strip().removesuffix("/v1")
        process.terminate()


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with Server(Machine(tmp_path_factory.mktemp("sample"))) as server:
        server.machine.run(sys.executable, ROOT / "examples/sample_runs.py")
        yield server


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    with Server(Machine(tmp_path_factory.mktemp("scratch"))) as server:
        yield server


@pytest.fixture(scope="module")
def followed():
    """The machine of each page that has been followed."""
    return {}


def readers_machine(directory, model_url):
    machine = Machine(directory, model_url)
    machine.environment |= {"PATH": f"{BIN}:{machine.environment['PATH']}", "COLUMNS": "110", "TZ": "UTC"}
    for folder in ("examples", "collector-config"):
        (directory / folder).symlink_to(ROOT / folder)
    return machine


def follow_quickly(page, machine, server):
    machine.environment["GLASSLOOP_HOME"] = str(server.machine.home)
    for step in steps_of(f"docs/{page}"):
        at_server = step._replace(text=step.text.replace(SHOWN_OTLP_URL, server.address.otlp))
        check(step, perform_quickly(at_server, machine, server.url))


def write_tutorial_agent(machine, prompt="You track parcels. Check the parcel once."):
    for step in steps_of("docs/tutorial.md"):
        if step.file_name.endswith(".py"):
            (machine.directory / step.file_name).write_text(step.text, "utf-8")
    (machine.directory / "prompt.txt").write_text(prompt)


@pytest.mark.slow
@pytest.mark.parametrize("page", CHECKED)
def test_the_output_that_a_page_shows_is_real(page, tmp_path, model_url, followed, request):
    first = CONTINUES.get(page, page)
    machine = followed.get(first) or readers_machine(tmp_path, model_url)
    if page in OWN_SERVER:
        with Server(machine) as server:
            follow_quickly(page, machine, server)
        return
    if page in AFTER_TUTORIAL:
        write_tutorial_agent(machine)
    server = request.getfixturevalue("scratch" if page in AFTER_TUTORIAL else "sample")
    for each in dict.fromkeys([first, page]):
        if each not in followed:
            follow_quickly(each, machine, server)
            followed[each] = machine


@pytest.mark.slow
def test_the_output_that_the_readme_shows_is_real(tmp_path, scratch):
    machine = readers_machine(tmp_path, model_url=None)
    write_tutorial_agent(machine, prompt="You track parcels. Check the parcel until it has moved.")
    assert steps_of("README.md")
    follow_quickly("../README.md", machine, scratch)


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text("utf-8"))
    assert {*listed, "README.md"} == set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_opens_with_what_it_is_for(page):
    title, opening = (ROOT / "docs" / page).read_text("utf-8").split("\n\n")[:2]
    assert title.startswith("# ")
    assert re.fullmatch(r"(?!```)[`\w\[].{40,}[.:]", opening, re.DOTALL)


@pytest.mark.parametrize("page", CHECKED)
def test_a_page_has_an_example_with_its_output(page):
    assert any(line.strip(". ") for step in steps_of(f"docs/{page}") for line in step.shown)


@pytest.mark.parametrize("shown", [["2 runs"], ["cost: ...", "1 run"], ["1"], ["... runs"]])
def test_output_that_differs_is_caught(shown):
    with pytest.raises(AssertionError, match="lacks"):
        check(Step("command", "glassloop runs", shown), "1 run\ncost: $0.01\n")

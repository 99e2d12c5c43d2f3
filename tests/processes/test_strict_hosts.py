"""Machines with no home or no room in it, and processes in which a warning is an error."""

import re
import sys

import pytest

from tests.support.loopback import eventually
from tests.support.processes import BIN, GLASSLOOP
from tests.support.wire import Turn

START = "import glassloop; glassloop.instrument()\n"
# As for a container that is started with a user id of its own.
NO_USER = "import pwd\npwd.getpwuid = lambda uid: {}[uid]\n"
FULL_DISK = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"


@pytest.fixture(autouse=True)
def plain_answers(model):
    model.script = lambda request: Turn("An answer.")


@pytest.fixture(params=["missing", "unwritable", "full"])
def preamble(request, machine):
    if request.param == "missing":
        for name in ("HOME", "GLASSLOOP_HOME", "XDG_DATA_HOME"):
            machine.environment.pop(name, None)
    elif request.param == "unwritable":
        machine.home.write_text("a file where the directory should be")
    return {"missing": NO_USER, "full": FULL_DISK}.get(request.param, "") + START


@pytest.mark.slow
def test_with_an_endpoint_no_home_is_needed(exporting, sink, preamble):
    assert exporting.run(*exporting.agent("for _ in range(10): ask()", preamble=preamble)).stderr == ""
    assert len(sink.calls) == 10


@pytest.mark.slow
def test_calls_wait_in_memory_for_an_outage_to_end(exporting, sink, preamble):
    """The prompts come to more than the 16 MB that are kept, but not once they are compressed."""
    sink.status = 503
    code = "for n in range(30): ask(f'{n} words ' * 80_000); glassloop.flush(0)\nprint(flush=True); input()"
    # The short wait at exit is too little for so much on a busy machine.
    code += "\nglassloop.flush(60)"
    with exporting.start(*exporting.agent(code, preamble=preamble)) as process:
        process.stdout.readline()
        eventually(lambda: sink.headers)
        sink.status = 200
        errors = process.communicate("\n")[1]
    assert "lost" not in errors
    assert [len(sink.context(call)) for call in sink.calls] == [2] * 30


@pytest.mark.slow
@pytest.mark.parametrize("has_endpoint", [True, False])
def test_calls_that_can_go_nowhere_are_counted(machine, sink, preamble, has_endpoint):
    machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = sink.url * has_endpoint
    code = "for _ in range(3): ask()\nglassloop.flush(30); print(flush=True); input()\nfor _ in range(7): ask()"
    with machine.start(*machine.agent(code, preamble=preamble)) as process:
        process.stdout.readline()
        sink.status = 503
        errors = process.communicate("\n")[1]
    assert (process.returncode, len(sink.calls)) == (0, 3 * has_endpoint)
    assert re.findall(r"(\d+) model calls lost", errors) == [str(10 - len(sink.calls))]


@pytest.mark.slow
def test_pytest_runs_with_warnings_as_errors(exporting, sink):
    exporting.agent("def test_it():\n    ask(); glassloop.flush(30)", "test_agent.py", "import glassloop\n")
    done = exporting.run(GLASSLOOP, "run", str(BIN / "pytest"), "-W", "error", "-p", "no:langsmith_plugin")
    assert "1 passed in" in done.stdout
    assert len(sink.calls) == 1


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_nothing_of_ours_warns(exporting, sink, protocol):
    """The gRPC exporter gets no answer from this endpoint, which takes it through the spool as well."""
    exporting.environment["OTEL_EXPORTER_OTLP_PROTOCOL"] = protocol
    code = """
        import gc, os, httpx2
        def ask():
            body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
            httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
            glassloop.flush(5)
        with glassloop.run("task"):
            ask()
        if os.fork() == 0:
            ask(); gc.collect(); os._exit(0)
        os.wait()
    """
    flags = ["-X", "dev", "-X", "warn_default_encoding", "-bb", "-W", "error", "-W", "ignore:This process"]
    errors = exporting.run(sys.executable, *flags, *exporting.agent(code, preamble=START)[1:]).stderr
    assert "Warning" not in errors
    assert len(sink.calls) == (0 if protocol == "grpc" else 2)

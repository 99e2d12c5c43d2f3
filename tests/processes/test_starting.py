"""The three ways to start, in every kind of process."""

import os
import signal
import sys

import pytest

from tests.support.loopback import eventually
from tests.support.marks import all_slow_but_the_first
from tests.support.processes import BIN, GLASSLOOP
from tests.support.wire import Turn

WAYS = {
    "glassloop run": ([GLASSLOOP, "run", "--"], ""),
    "opentelemetry-instrument": ([str(BIN / "opentelemetry-instrument")], ""),
    "instrument()": ([], "import glassloop; glassloop.instrument()\n"),
}

FAMILY = """
    import multiprocessing, os, subprocess, sys

    if __name__ == "__main__":
        ask("parent, before")
        subprocess.run([sys.executable, "child.py"], check=True)
        if os.fork() == 0:
            ask("forked child")
            os._exit(0)
        assert os.wait()[1] == 0
        for method in ("fork", "spawn", "forkserver"):
            # Leaving the block ends the workers with SIGTERM.
            with multiprocessing.get_context(method).Pool(1) as pool:
                pool.map(ask, [f"{method} pool"])
        worker = multiprocessing.get_context("fork").Process(target=ask, args=("fork process",))
        worker.start()
        worker.join()
        ask("parent, after")
"""


@pytest.mark.parametrize("way", all_slow_but_the_first(WAYS))
def test_each_process_reports_its_own_runs_once(exporting, sink, way):
    launcher, preamble = WAYS[way]
    exporting.agent("ask('subprocess')", "child.py")
    (exporting.directory / "glassloop.toml").write_text("[export]\nexit_seconds = 30")
    exporting.run(*launcher, *exporting.agent(FAMILY, preamble=preamble))

    names = ["subprocess", "forked child", "fork pool", "spawn pool", "forkserver pool", "fork process"]
    runs = [(run["glassloop.run.input"], run["glassloop.run.status"]) for run in sink.runs]
    assert runs == [(name, "completed") for name in ("parent, before", *names, "parent, after")]
    assert sorted(span["glassloop.span.type"] for span in sink.spans) == sorted(
        ["run", "step", "step", "model", "model", "tool"] * 8
    )
    assert {span.resource["service.name"] for span in sink.spans} == {"agent", "child"}


LATE_FORK_HOOKS = """
    import os, threading, time
    from glassloop._runtime import process

    def import_late():
        with process.runtime.exporter.fork_lock:
            importing.set()
            time.sleep(0.5)
            os.register_at_fork(before=lambda: print("before"), after_in_parent=lambda: print("after"))

    ask("parent")
    importing = threading.Event()
    threading.Thread(target=import_late).start()
    importing.wait()
    if os.fork() == 0:
        os._exit(0)
    os.wait()
"""


@pytest.mark.slow
def test_a_module_that_we_import_while_a_fork_waits_gets_both_of_its_fork_hooks(exporting):
    done = exporting.run(GLASSLOOP, "run", "--", *exporting.agent(LATE_FORK_HOOKS))
    assert done.stdout.split()[-2:] == ["before", "after"]


def test_the_model_gets_the_same_bytes_with_and_without_us(exporting, model):
    agent = exporting.agent()
    assert exporting.run(*agent).stdout == exporting.glassloop("run", *agent).stdout == "All done.\n"
    assert model.received[:2] == model.received[2:]


@pytest.mark.slow
def test_the_applications_own_tracing_keeps_its_spans_and_gets_none_for_a_model_call(exporting, sink, model):
    code = f"""
        import httpx2
        from opentelemetry import trace
        from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        HTTPX2ClientInstrumentor().instrument()
        with trace.get_tracer("app").start_as_current_span("request") as request:
            ask(tool=lambda: httpx2.get("{model.url}/weather").text)
        get, _ = exporter.get_finished_spans()
        print(get.name, get.parent.span_id == request.context.span_id, f"{{request.context.trace_id:032x}}")
    """
    output = exporting.glassloop("run", *exporting.agent(code)).stdout
    assert output.split() == ["GET", "True", sink.calls[0].trace]
    assert [span.name for span in sink.of_type("http")] == ["GET"]


@pytest.mark.slow
def test_httpx_aliased_to_httpx2_is_watched_once(exporting, sink):
    exporting.glassloop("run", *exporting.agent(preamble="import httpx2; httpx2.alias_httpx(); import httpx\n"))
    assert len(sink.calls) == 2


@pytest.mark.slow
def test_another_sitecustomize_still_runs(exporting, sink):
    (exporting.directory / "site").mkdir()
    (exporting.directory / "site" / "sitecustomize.py").write_text("print('theirs')")
    exporting.environment["PYTHONPATH"] = str(exporting.directory / "site")
    assert exporting.glassloop("run", *exporting.agent()).stdout.split("\n")[-3:] == ["theirs", "All done.", ""]
    assert len(sink.calls) == 2


@pytest.mark.slow
def test_the_standard_switch_turns_it_off(exporting, sink):
    exporting.environment["OTEL_SDK_DISABLED"] = "true"
    assert "no model calls" in exporting.glassloop("run", *exporting.agent()).stderr
    assert sink.batches == []


def test_an_environment_without_glassloop_is_told_how_to_install_it(machine):
    machine.run(sys.executable, "-m", "venv", "--without-pip", "bare")
    python = machine.directory / "bare" / "bin" / "python"
    done = machine.glassloop("run", str(python), "-c", "print('ran')")
    assert done.stdout == "ran\n"
    (line,) = done.stderr.splitlines()
    assert f"{python} -m pip install " in line


def test_input_output_arguments_and_exit_code_pass_through(machine):
    code = "import sys; print(input().upper(), sys.argv[1:]); print('own', file=sys.stderr); sys.exit(7)"
    done = machine.glassloop("run", sys.executable, "-c", code, "--json", "--", "--help", status=7, input="hello\n")
    assert done.stdout == "HELLO ['--json', '--', '--help']\n"
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["own", "glassloop"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_child(machine, number):
    code = (
        f"import signal, sys, time; signal.signal({number}, lambda *_: sys.exit(9)); print(flush=True); time.sleep(60)"
    )
    with machine.start(GLASSLOOP, "run", sys.executable, "-c", code) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == 9


COUNT_SIGNALS = """
import signal, time
seen = []
signal.signal({}, lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(1)
print("seen", len(seen))
"""


def test_ctrl_c_in_a_terminal_reaches_the_child_once(machine):
    code = COUNT_SIGNALS.format(2)
    ours, theirs = os.openpty()
    take_terminal = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", take_terminal, GLASSLOOP, "run", sys.executable, "-c", code]
    with (
        machine.start(*command, stdin=theirs, start_new_session=False) as process,
        os.fdopen(ours, "rb", 0) as terminal,
    ):
        assert terminal.readline().strip() == b"ready"
        os.write(ours, b"\x03")
        assert terminal.readline().strip().endswith(b"seen 1")
        assert process.wait(60) == 0
    os.close(theirs)


def test_a_signal_to_the_whole_group_reaches_the_child_once(machine):
    with machine.start(GLASSLOOP, "run", sys.executable, "-c", COUNT_SIGNALS.format(15)) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        assert process.communicate(timeout=60)[0] == "seen 1\n"


@pytest.mark.slow
def test_the_agents_own_handling_of_sigterm_is_untouched(exporting):
    agent = exporting.agent("import signal; ask(); print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)")
    assert exporting.glassloop("run", *agent).stdout == "True\n"


@pytest.mark.slow
def test_a_call_that_hangs_can_be_read_after_its_process_is_killed(machine, model):
    model.script = [Turn("late", delay=600)]
    agent = machine.agent("import os; print(os.getpid(), flush=True); ask()")
    with machine.start(GLASSLOOP, "run", *agent) as process:
        pid = int(process.stdout.readline())
        eventually(lambda: machine.json("runs") and "pending" in machine.glassloop("show", "last").stdout)
        os.kill(pid, signal.SIGKILL)
    assert machine.json("context", "last") == model.requests[0]


def test_a_child_killed_by_a_signal_looks_the_same_from_outside(machine):
    machine.glassloop("run", sys.executable, "-c", "import os; os.kill(os.getpid(), 15)", status=-15)


def test_a_command_that_does_not_exist_is_named(machine):
    assert "glassloop run python agent.py" in machine.glassloop("run", "agent.py", status=127).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "status", "ending"),
    [
        ("1 / 0", 1, ("failed", "ZeroDivisionError")),
        ("signal.raise_signal(signal.SIGINT)", -2, ("cancelled", None)),
        ("os._exit(3)", 3, ("running", None)),
        ("sys.exit(0)", 0, ("completed", None)),
    ],
)
def test_a_process_that_ends_inside_a_tool_says_how(exporting, sink, tool, status, ending):
    exporting.glassloop("run", *exporting.agent(f"import os, signal, sys; ask(tool=lambda: {tool})"), status=status)
    assert [(run["glassloop.run.status"], run["error.type"]) for run in sink.runs] == [ending]
    assert len(sink.calls) == 1


@pytest.mark.slow
def test_a_run_is_visible_while_it_goes_and_abandoned_once_its_process_dies(machine, server):
    machine.environment |= {"GLASSLOOP_OTLP_ENDPOINT": server.address.otlp, "GLASSLOOP_SERVER": server.url}
    machine.environment["OTEL_SERVICE_NAME"] = "dies in a tool"
    (machine.directory / "glassloop.toml").write_text("[runs]\nheartbeat_seconds = 1")
    agent = machine.agent("import os; ask(tool=lambda: print(os.getpid(), flush=True) or input())")

    def runs():
        return [(run["status"], run["activity"]) for run in server.get("runs", service="dies in a tool")]

    with machine.start(GLASSLOOP, "run", *agent) as process:
        pid = int(process.stdout.readline())
        eventually(lambda: runs() == [("running", "running lookup")])
        (run,) = machine.json("runs", "--service", "dies in a tool")
        assert "now running lookup" in machine.glassloop("show", run["id"]).stdout
        os.kill(pid, signal.SIGKILL)
        assert process.wait(60) == -signal.SIGKILL
    eventually(lambda: runs() == [("abandoned", "running lookup")])


def test_bad_settings_stop_run_but_never_an_agent_that_is_going(exporting, sink):
    (exporting.directory / "glassloop.toml").write_text("[runs]\nidle = 1")
    agent = exporting.agent(preamble=WAYS["instrument()"][1])
    assert "unknown field `idle`" in exporting.glassloop("run", *agent, status=2).stderr
    assert sink.batches == []
    assert "unknown field `idle`" in exporting.run(*agent).stderr
    assert (len(sink.calls), bool(sink.messages)) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "path", "refunds", "words"),
    [
        ('[[Control.Approvals]]\ntool = "refund"\ndeadline_seconds = 0.01', "", 0, ""),
        ('[[control.aprovals]]\ntool = "refund"', "", 0, "EVERY CALL OF refund IS REJECTED"),
        ('[guards]\nmode = "Enforce"\nat_limit = "stop"\nmax_tool_calls = 1', "", 2, ""),
        ("", "elsewhere.toml", 0, "EVERY MODEL CALL IS REFUSED"),
        ('[runs]\nidle = 1\n[guards]\nmode = "enforce"\nat_limit = "stop"\nmax_tool_calls = 1', "", 2, "rest applies"),
    ],
)
def test_a_typo_lets_no_refund_through(exporting, model, text, path, refunds, words):
    model.script = lambda request: Turn(tools=[("refund", {"amount": 500, "order": len(model.requests)})])
    (exporting.directory / "glassloop.toml").write_text(text)
    exporting.environment["GLASSLOOP_CONFIG"] = path
    code = """
        import contextlib
        left = iter(range(8))
        with contextlib.suppress(openai.BadRequestError):
            ask(tool=lambda: print("refund", next(left)) or "Refunded.")
    """
    ended = exporting.run(*exporting.agent(code, preamble=WAYS["instrument()"][1]))
    assert (ended.stdout.count("refund"), words in ended.stderr) == (refunds, True)


@pytest.mark.slow
def test_clients_other_than_httpx_are_hooked_as_they_are_imported(exporting, sink, model):
    model.script = lambda request: Turn("Sunny.")
    code = f"""
        import aiohttp, asyncio, botocore.session

        keys = {{"aws_access_key_id": "id", "aws_secret_access_key": "secret"}}
        url = "{model.url}"
        client = botocore.session.Session().create_client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
        client.converse(modelId="m", messages=[])

        async def main():
            async with aiohttp.request("POST", url + "/models/m:generateContent", json={{"contents": []}}) as reply:
                await reply.json()

        asyncio.run(main())
    """
    exporting.glassloop("run", *exporting.agent(code))
    assert [call["glassloop.dialect"] for call in sink.calls] == ["bedrock.converse", "gemini"]

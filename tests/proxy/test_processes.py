"""`glassloop run --proxy` and `glassloop proxy` as real processes."""

import os
import signal
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from glassloop.cli import installation
from tests.support.loopback import eventually
from tests.support.processes import GLASSLOOP, ROOT
from tests.support.proxy import QUESTION, ProxyProcess, client
from tests.support.proxy_machine import CHAT, configure, foreign, keep_to_loopback
from tests.support.wire import Turn

pytestmark = pytest.mark.slow


@pytest.fixture
def machine(machine, sink, model):
    return keep_to_loopback(machine, sink, model)


@pytest.mark.parametrize("preamble", ["", "import glassloop; glassloop.instrument()\n"])
def test_a_python_process_is_recorded_once_and_the_program_that_it_starts_is_too(machine, model, sink, preamble):
    code = f"import glassloop, subprocess\nwith glassloop.run('own'): ask()\nsubprocess.run({foreign(machine)})"
    python, script = machine.agent(code, preamble=preamble)
    done = machine.glassloop("run", "--proxy", "--", python, *["-I"] * bool(preamble), script)
    assert "2 runs, 3 model calls" in done.stderr
    assert [call["gen_ai.agent.name"] for call in sink.calls] == ["own", "own", "agent"]
    assert {call["server.port"] for call in sink.calls} == {model.port}
    assert [request.path for request in model.received] == ["/v1/chat/completions"] * 3


@pytest.mark.parametrize(("code", "status"), [(0, "completed"), (3, "failed"), (130, "cancelled")])
def test_the_commands_exit_code_passes_and_ends_its_run(machine, sink, code, status):
    machine.glassloop("run", "--proxy", "--", *foreign(machine, f"call(); sys.exit({code})"), status=code)
    assert [run["glassloop.run.status"] for run in sink.runs] == [status]


def test_after_ctrl_c_the_command_can_still_make_a_last_call(machine, sink):
    code = "try:\n call(); time.sleep(60)\nexcept KeyboardInterrupt:\n call()"
    with machine.start(GLASSLOOP, "run", "--proxy", "--", *foreign(machine, code)) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout, len(sink.calls)) == (0, "chat.completion\n", 2), stderr


def test_a_privacy_function_in_the_agents_directory_applies_and_may_print(machine, model, sink):
    configure(machine, model, '[privacy]\nfunction = "own:scrub"')
    (machine.directory / "own.py").write_text("print('loaded')\nscrub = lambda text: text.replace('weather', 'matter')")
    assert machine.glassloop("run", "--proxy", "--", *foreign(machine)).stdout == "chat.completion\n"
    assert sink.runs[0]["glassloop.run.input"] == "What is the matter?"


def test_a_proxy_inside_another_records_each_call_once(machine, model, sink):
    machine.glassloop("run", "--proxy", "--", GLASSLOOP, "run", "--proxy", "--", *foreign(machine))
    assert len(sink.calls) == len(model.received) == 1


def test_a_closed_stderr_leaves_the_exit_code_as_it_is(machine):
    with machine.start(GLASSLOOP, "run", "--proxy", "--", "true") as process:
        process.stderr.close()
        assert process.wait() == 0


def test_with_watching_turned_off_there_is_no_proxy(machine, model):
    machine.environment["OTEL_SDK_DISABLED"] = "true"
    done = machine.glassloop("run", "--proxy", "--", "printenv", "OPENAI_BASE_URL")
    assert (done.stdout, "OTEL_SDK_DISABLED" in done.stderr) == (f"{model.url}/v1\n", True)


def test_a_command_that_is_missing_leaves_no_proxy_behind(machine):
    # The pipes would stay open, and this would wait, if the proxy lived on.
    assert "cannot run no-such-agent" in machine.glassloop("run", "--proxy", "--", "no-such-agent", status=127).stderr


def test_each_service_exports_as_an_agent_of_its_own_up_to_a_limit(machine, model, sink):
    configure(machine, model, "[proxy]\nmax_services = 2")
    with ProxyProcess(machine) as proxy:
        callers = [{}, {"x-glassloop-service": "shop"}, {"x-claude-code-session-id": "7"}, {"x-glassloop-service": "c"}]
        for headers in callers:
            proxy.http.post(CHAT, json=QUESTION, headers=headers).raise_for_status()
    assert [call.resource["service.name"] for call in sink.calls] == ["proxy", "shop", "claude-code", "proxy"]
    metrics = b"".join(body for signal, body in sink.batches if signal == "metrics")
    assert all(name in metrics for name in (b"glassloop.cost", b"shop", b"claude-code"))
    assert "past proxy.max_services" in proxy.log


def test_sigterm_finishes_the_calls_in_flight_and_takes_no_more(machine, model, sink):
    configure(machine, model)
    go = threading.Event()
    model.script = lambda _: go.wait(60) and Turn("Sunny.")
    with ProxyProcess(machine) as proxy, ThreadPoolExecutor() as pool:
        answer = pool.submit(proxy.http.post, CHAT, json=QUESTION | {"stream": True})
        eventually(lambda: model.received)
        proxy.process.terminate()

        def is_refused():
            try:
                with client(proxy.url) as http:
                    return not http.get("/health")
            except httpx2.TransportError:
                return True

        eventually(is_refused)
        go.set()
        assert answer.result().text.endswith("[DONE]\n\n")
        assert answer.result().headers["connection"] == "close"
        assert proxy.process.wait() == 0
    assert [run["glassloop.run.status"] for run in sink.runs] == ["completed"]


def test_it_does_not_start_without_upstreams_or_off_loopback_without_a_token(machine, model):
    assert "[proxy.upstreams]" in machine.cli("proxy", status=2).stderr
    configure(machine, model)
    assert (
        "0.0.0.0 is not loopback, so GLASSLOOP_PROXY_TOKEN" in machine.cli("proxy", "--host=0.0.0.0", status=2).stderr
    )
    machine.environment["GLASSLOOP_PROXY_TOKEN"] = "short"
    assert "at least 16 characters" in machine.cli("proxy", status=2).stderr


def test_the_extra_is_what_the_command_looks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = {name: ".".join(map(str, floor)) for name, floor in installation._PROXY_FLOORS.items()}
    wanted = [f"aiohttp>={floors['aiohttp']}", "requests>=2.30", f"urllib3[brotli,zstd]>={floors['urllib3']}"]
    assert project["optional-dependencies"]["proxy"] == wanted
    assert not any("aiohttp" in requirement for requirement in project["dependencies"])


def test_a_client_of_a_shared_proxy_can_mark_its_runs(machine, model, sink):
    configure(machine, model, "[proxy]\nmax_services = 1")
    with ProxyProcess(machine) as proxy:
        for labels in ("/origin=production", "/origin=Demo", "/origin=experiment/service=past-the-limit"):
            proxy.http.post(f"{labels}/model/v1/chat/completions", json=QUESTION).raise_for_status()
    assert sorted(call.resource.get("glassloop.origin", "") for call in sink.calls) == ["", "demo", "experiment"]
    assert "origin takes demo or experiment" in proxy.log


def test_a_port_that_is_taken_is_one_line(machine, model):
    configure(machine, model)
    done = machine.glassloop("proxy", f"--port={model.port}", status=2)
    assert done.stderr == f"glassloop: cannot listen on 127.0.0.1:{model.port}: the port is taken\n"

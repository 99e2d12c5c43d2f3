"""The proxy's engine process: its signals, its pipes, and what happens when it is slow, stuck or dead."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.loopback import eventually
from tests.support.proxy import QUESTION, ProxyProcess
from tests.support.proxy_machine import CHAT, configure, foreign, keep_to_loopback
from tests.support.wire import Turn

pytestmark = pytest.mark.slow

ENFORCING = '[guards]\nmode = "enforce"'
# The command, with an engine that counts as stuck after three seconds.
IMPATIENT = (
    sys.executable,
    "-c",
    "import glassloop._proxy.messages as m; m.STUCK_SECONDS = 3; from glassloop.cli.main import main; main()",
)


@pytest.fixture
def machine(machine, sink, model):
    return keep_to_loopback(machine, sink, model)


def configure_detector(machine, model, statement, toml=""):
    """The statement runs at each request, and `calls` counts those."""
    configure(machine, model, f'{toml}\n[detectors]\ncustom = ["own:detect"]')
    (machine.directory / "own.py").write_text(f"""
import os, subprocess, sys, time
from glassloop.detectors import Requested
calls = 0
def detect(state, event):
    global calls
    if isinstance(event, Requested):
        calls += 1
        {statement}
""")


def ask(proxy, path=CHAT):
    return proxy.http.post(path, json=QUESTION).status_code


def engine_of(process):
    """The id of a proxy's engine process."""
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def test_a_signal_to_the_engine_process_loses_nothing(machine, model, sink):
    configure(machine, model)
    with ProxyProcess(machine) as proxy:
        for number in (signal.SIGTERM, signal.SIGINT):
            os.kill(engine_of(proxy.process), number)
            proxy.http.post(CHAT, json=QUESTION).raise_for_status()
    assert len(sink.calls) == 2


def test_a_shared_proxy_ends_with_its_engine_process(machine, model):
    configure(machine, model)
    proxy = ProxyProcess(machine)
    os.kill(engine_of(proxy.process), signal.SIGKILL)
    log = proxy.process.communicate()[1]
    assert log == "glassloop: the proxy's engine process ended with -9, so some calls may be unrecorded\n"
    assert proxy.process.returncode == 2


def test_the_engine_process_exports_what_it_has_and_ends_when_the_proxy_is_killed(machine, model, sink):
    configure(machine, model, '[guards]\nmode = "enforce"')
    proxy = ProxyProcess(machine)
    proxy.http.post(CHAT, json=QUESTION).raise_for_status()
    proxy.process.kill()
    # The pipes stay open for as long as the engine process lives.
    proxy.process.communicate()
    assert len(sink.calls) == 1


def test_a_command_goes_on_unwatched_when_its_engine_process_has_died(machine, model):
    configure(machine, model, '[privacy]\nfunction = "own:scrub"')
    (machine.directory / "own.py").write_text("import os\ndef scrub(text): open('died', 'w'); os._exit(7)")
    code = "call()\nwhile not os.path.exists('died'): time.sleep(0.01)\ntime.sleep(1); call()"
    done = machine.glassloop("run", "--proxy", "--", *foreign(machine, code))
    assert done.stdout == "chat.completion\n" * 2
    assert "calls pass unwatched" in done.stderr
    assert "engine process ended with 7" in done.stderr


def test_a_loss_in_passing_calls_on_is_exported(machine, sink, upstream):
    configure(machine, upstream)
    upstream.respond = lambda http: http.reply(303, b"", {"location": "/result"})
    with ProxyProcess(machine) as proxy:
        assert proxy.http.post(CHAT, json=QUESTION).status_code == 303
    assert any(b"proxy_unwatched" in body for _, body in sink.batches)
    assert proxy.log.count("redirects a model call") == 1


@pytest.mark.parametrize("has_been_used", [False, True])
def test_guards_are_turned_on_and_off_while_it_runs(machine, model, has_been_used):
    configure(machine, model)
    with ProxyProcess(machine) as proxy:
        if has_been_used:
            proxy.http.post(f"/service=shop{CHAT}", json=QUESTION).raise_for_status()
        # A model call over a websocket is refused only while something is enforced.
        upgrade = {"upgrade": "websocket", "connection": "upgrade"}
        for mode in ("enforce", "observe"):
            configure(machine, model, f'[guards]\nmode = "{mode}"')
            is_on = mode == "enforce"
            eventually(lambda is_on=is_on: (proxy.http.get(CHAT, headers=upgrade).status_code == 426) == is_on)


def test_a_new_service_is_held_to_a_new_approval_rule_from_its_first_call(machine, model):
    configure(machine, model)
    with ProxyProcess(machine) as proxy:
        configure(machine, model, '[[control.approvals]]\ntool = "lookup"\ndeadline_seconds = 0.1')
        model.script = [Turn(tools=[("lookup", {})]), Turn("I may not.")]
        assert "lookup" not in proxy.http.post(f"/service=shop{CHAT}", json=QUESTION).text


def test_a_slow_engine_is_given_all_the_time_that_it_needs_at_the_end(machine, model, sink):
    configure_detector(machine, model, "time.sleep(0.25)")
    config = machine.directory / "glassloop.toml"
    config.write_text(config.read_text().replace("exit_seconds = 10", "exit_seconds = 1"))
    with ProxyProcess(machine, command=IMPATIENT) as proxy:
        assert {ask(proxy) for _ in range(32)} == {200}
    assert len(sink.calls) == 32


def test_a_stuck_engine_is_killed_and_lets_no_guarded_call_through(machine, model):
    configure_detector(machine, model, "time.sleep(600)", ENFORCING)
    proxy = ProxyProcess(machine, command=IMPATIENT)
    assert (ask(proxy), model.received) == (500, [])
    assert "was stuck, and has been killed" in proxy.process.communicate()[1]
    assert proxy.process.returncode == 2


def test_watched_calls_pass_while_the_engine_is_stuck_however_much_waits(machine, model):
    configure_detector(machine, model, "time.sleep(600)")
    proxy = ProxyProcess(machine, command=IMPATIENT)
    large = QUESTION | {"messages": [{"role": "user", "content": "word " * 4_000_000}]}
    assert [ask(proxy), proxy.http.post(CHAT, json=large).status_code, ask(proxy)] == [200] * 3
    assert "calls pass unwatched" in proxy.process.communicate()[1]


def test_a_detector_that_exits_costs_only_its_own_call(machine, model, sink):
    configure_detector(machine, model, "calls == 2 and sys.exit()")
    with ProxyProcess(machine) as proxy:
        assert [ask(proxy) for _ in range(3)] == [200] * 3
    assert (len(sink.calls), "sys.exit()" in proxy.log) == (2, True)


def test_an_engine_that_ends_with_zero_is_noticed_though_its_fork_lives_on(machine, model):
    wait = "[time.sleep(0.01) for _ in iter(lambda: os.path.exists('done'), True)]"
    configure_detector(machine, model, f"os.fork() or {wait}; os._exit(0)")
    proxy = ProxyProcess(machine)
    try:
        assert (ask(proxy), proxy.process.wait(60)) == (200, 2)
    finally:
        (machine.directory / "done").touch()
    assert "ended with 0" in proxy.process.communicate()[1]


def test_neither_a_detectors_program_nor_a_start_up_script_gets_into_the_pipes(machine, model, sink):
    configure_detector(machine, model, "subprocess.run('cat >>read; echo written', shell=True)")
    (machine.directory / "sitecustomize.py").write_text("print('starting', flush=True)")
    machine.environment["PYTHONPATH"] = str(machine.directory)
    with ProxyProcess(machine) as proxy:
        assert [ask(proxy) for _ in range(3)] == [200] * 3
    assert (len(sink.calls), (machine.directory / "read").read_bytes()) == (3, b"")

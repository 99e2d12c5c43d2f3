"""Calls that come faster than the engine or export takes them are slowed down rather than lost."""

import json
import socket
import threading
import time

import httpx2
import pytest

from glassloop._model.records import Deferred
from glassloop._otel.destination import Destination
from glassloop._otel.exporter import Exporter
from glassloop._settings.sections import Settings
from tests.support import wire
from tests.support.loopback import eventually
from tests.support.proxy import QUESTION, ThreadedProxy
from tests.support.watch import Watch, watching

CHAT = "/model/v1/chat/completions"
LIMIT = "glassloop._proxy.engine_client._MOST_WAITING_BYTES"
# More than the pipe and its buffers hold.
LARGE = [{"role": "user", "content": "word " * 100_000}]


def test_a_busy_engine_holds_up_no_client_until_too_much_waits_and_times_stay_true(model, monkeypatch):
    monkeypatch.setattr(LIMIT, 100_000)
    with ThreadedProxy(Watch(), model) as proxy:
        with proxy.watch.engine._lock:
            assert [proxy.ask().status_code, proxy.ask().status_code, proxy.ask(messages=LARGE).status_code] == [
                200
            ] * 3
            with pytest.raises(httpx2.ReadTimeout):
                proxy.http.post(CHAT, json=QUESTION, timeout=httpx2.Timeout(60, read=0.3))
            freed_at = time.time_ns()
        assert proxy.ask().status_code == 200
        assert [call.end < freed_at for call in proxy.telemetry().calls] == [True, True, True, False]
    assert len(model.received) == 4


def test_a_poll_does_not_wait_for_a_busy_engine_and_still_ends_its_call(upstream):
    queued = {"id": "resp_1", "object": "response", "status": "queued", "output": []}
    done = wire.responses(wire.Turn("Sunny.", id="resp_1"), {"model": "gpt-4o"})
    upstream.respond = lambda http: http.reply(200, json.dumps(done if http.command == "GET" else queued).encode())
    with ThreadedProxy(Watch(), upstream) as proxy:
        with proxy.watch.engine._lock:
            proxy.http.post("/model/v1/responses", json={"model": "gpt-4o", "input": "Weather?", "background": True})
            assert proxy.http.get("/model/v1/responses/resp_1").json() == done
        (call,) = proxy.telemetry().calls
    assert call["gen_ai.usage.output_tokens"] == done["usage"]["output_tokens"]


def test_calls_are_delayed_well_before_they_are_stopped(model, monkeypatch):
    monkeypatch.setattr(LIMIT, 1_000_000)
    monkeypatch.setattr("glassloop._proxy.engine_client._LONGEST_DELAY_SECONDS", 3600)
    with ThreadedProxy(Watch(), model) as proxy, proxy.watch.engine._lock:
        assert [proxy.ask().status_code, proxy.ask(messages=LARGE).status_code] == [200] * 2
        with pytest.raises(httpx2.ReadTimeout):
            proxy.http.post(CHAT, json=QUESTION, timeout=httpx2.Timeout(60, read=0.3))


def test_a_client_that_leaves_before_the_engine_has_looked_leaves_no_call_open(model):
    with ThreadedProxy(watching('[guards]\nmode = "enforce"'), model) as proxy:
        with proxy.watch.engine._lock:
            with pytest.raises(httpx2.ReadTimeout):
                proxy.http.post(CHAT, json=QUESTION, timeout=httpx2.Timeout(60, read=0.3))
            eventually(lambda: not proxy._proxy._in_flight)
        proxy.settle()
        assert (model.received, proxy.watch.engine._open_calls.attempts(), proxy._engine_server._calls) == ([], [], {})


def test_a_call_that_waits_for_a_verdict_is_refused_when_the_engine_ends(model):
    with ThreadedProxy(watching('[[control.approvals]]\ntool = "lookup"'), model) as proxy:

        def end_engine():
            eventually(lambda: model.received)
            proxy.engines_end.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=end_engine).start()
        assert [proxy.ask().status_code for _ in range(2)] == [500, 500]
    assert len(model.received) == 1


@pytest.fixture
def exporter(tmp_path):
    return Exporter(Destination("recorded"), tmp_path, Settings(), {}, "DEFAULT", lambda: None)


def test_catching_up_waits_for_an_export_only_if_much_is_queued(exporter, monkeypatch):
    monkeypatch.setattr("glassloop._otel.exporter._INTERVAL_SECONDS", 3600)
    made = []
    exporter.start()
    exporter.submit(Deferred(lambda: made.append(1) or [], 10_000))
    exporter.catch_up(20_000, 60)
    assert made == []
    exporter.catch_up(5000, 60)
    assert made == [1]


def test_an_export_that_hangs_is_waited_for_once(exporter, monkeypatch):
    waits = []
    monkeypatch.setattr("glassloop._util.threads.Event.wait", lambda _, seconds: waits.append(seconds))
    exporter.submit(Deferred(list, 10_000))
    for _ in range(3):
        exporter.catch_up(5000, 7)
    assert waits == [7]

"""Guards and waits through the proxy. The real Node SDKs' tests have approvals against a real server."""

import gzip
import json
import threading
import time
from http.client import HTTPConnection

import httpx2
import pytest

from glassloop._hooks.http.recorder import unwatched
from glassloop._protocol.control import Command
from glassloop._util.faults import take_losses
from tests.support import wire
from tests.support.loopback import eventually
from tests.support.proxy import QUESTION, ThreadedProxy
from tests.support.watch import result, watching
from tests.support.wire import Turn

CHAT = "/model/v1/chat/completions"
RULE = '[[control.approvals]]\ntool = "lookup"'


def test_an_edited_request_goes_out_with_headers_that_fit_it(model):
    with ThreadedProxy(watching('[guards]\nmode = "enforce"\nmax_tool_calls = 1'), model) as proxy:
        request = QUESTION | {"tools": [{"type": "function", "function": {"name": "lookup"}}]}
        messages = [*QUESTION["messages"], proxy.ask(**request).json()["choices"][0]["message"], result("sunny")]
        body = gzip.compress(json.dumps(request | {"messages": messages}).encode())
        assert proxy.http.post(CHAT, content=body, headers={"content-encoding": "gzip"}).status_code == 200
    assert model.requests[1]["messages"][-1]["content"].startswith("[glassloop]")
    assert "content-encoding" not in map(str.lower, model.received[1].headers)


def test_a_budget_moves_a_model_that_is_named_in_the_path(model):
    toml = (
        '[budgets]\nmode = "enforce"\nrun = { limit = 0.0001, action = "degrade" }\ncheaper_model = "gemini-2.5-flash"'
    )
    model.script = [Turn(tools=[("lookup", {})], input_tokens=1000), Turn("Sunny.")]
    contents = [{"role": "user", "parts": [{"text": "Weather?"}]}]
    with ThreadedProxy(watching(toml), model) as proxy:
        for _ in range(2):
            reply = proxy.http.post(
                "/model/v1beta/models/gemini-2.5-pro:generateContent?a=b", json={"contents": contents}
            )
            contents += [reply.json()["candidates"][0]["content"]]
            contents += [{"role": "user", "parts": [{"functionResponse": {"name": "lookup", "response": {}}}]}]
    assert model.received[1].path == "/v1beta/models/gemini-2.5-flash:generateContent?a=b"


def time_out(proxy, headers=None):
    """The client hangs up once the call has been made, and its reply is held."""
    with pytest.raises(httpx2.ReadTimeout):
        proxy.http.post(CHAT, json=QUESTION, headers=headers, timeout=httpx2.Timeout(60, read=1))
    proxy.settle()


def asked(proxy):
    engine = proxy.watch.engine
    return engine.locked(lambda: engine.control.report("process", "agent")).requests


def test_a_decision_made_between_a_timeout_and_the_resend_counts_and_only_for_that_client(model):
    with ThreadedProxy(watching(RULE), model) as proxy:
        time_out(proxy)
        time_out(proxy)
        (approval,) = asked(proxy)
        engine = proxy.watch.engine
        command = Command(id="c", run_id=approval.run_id, action="approve", actor="ann", approval_id=approval.id)
        engine.locked(lambda: engine.control.receive(command))
        time_out(proxy, {"authorization": "Bearer another"})
        assert len(model.received) == 2
        reordered = dict(reversed(QUESTION.items())) | {"client_metadata": {"attempt": 3}}
        assert proxy.http.post(CHAT, json=reordered).json() == wire.chat(
            Turn(tools=[("lookup", {"page": 0})]), QUESTION
        )
        assert len(model.received) == len(proxy.telemetry().calls) == 2


def test_a_held_reply_goes_to_no_other_login(model):
    with ThreadedProxy(watching(RULE), model) as proxy:
        for login in ("ya29.ann", "ya29.bob", "ya29.ann"):
            time_out(proxy, {"authorization": f"Bearer {login}"})
        assert len(model.received) == len(asked(proxy)) == 2


@pytest.mark.parametrize(("before", "retry_count", "approvals"), [("0", "1", 1), ("0", "0", 2), ("1", "1", 2)])
def test_a_resend_that_overtakes_the_hang_up_takes_over_the_wait(model, before, retry_count, approvals):
    with ThreadedProxy(watching(RULE), model) as proxy:
        first = HTTPConnection("127.0.0.1", proxy.port)
        with unwatched():
            first.request("POST", CHAT, json.dumps(QUESTION), {"x-stainless-retry-count": before})
        eventually(lambda: asked(proxy))
        with pytest.raises(httpx2.ReadTimeout):
            headers = {"x-stainless-retry-count": retry_count}
            proxy.http.post(CHAT, json=QUESTION, headers=headers, timeout=httpx2.Timeout(60, read=1))
        first.close()
        proxy.settle()
        assert len(model.received) == len(asked(proxy)) == approvals


def test_a_retry_leaves_alone_a_like_call_that_only_waits_for_the_engine(model):
    with ThreadedProxy(watching('[guards]\nmode = "enforce"'), model) as proxy, unwatched():
        connections = [HTTPConnection("127.0.0.1", proxy.port) for _ in range(2)]
        with proxy.watch.engine._lock:
            for number, connection in enumerate(connections):
                connection.request("POST", CHAT, json.dumps(QUESTION), {"x-stainless-retry-count": str(number)})
                eventually(lambda number=number: len(proxy.engine_client._answers) > number)
        assert [connection.getresponse().status for connection in connections] == [200, 200]


def test_a_reply_that_is_held_while_the_engine_lags_keeps_its_time_and_goes_to_the_resend(model):
    arrived, go = threading.Event(), threading.Event()
    model.script = lambda _: arrived.set() or (go.wait(60) and Turn(tools=[("lookup", {})]))
    with ThreadedProxy(watching(RULE), model) as proxy, unwatched():
        first, second = (HTTPConnection("127.0.0.1", proxy.port) for _ in range(2))
        first.request("POST", CHAT, json.dumps(QUESTION), {"x-stainless-retry-count": "0"})
        assert arrived.wait(60)
        with proxy.watch.engine._lock:
            go.set()
            eventually(lambda: proxy.engine_client._answers)
            second.request("POST", CHAT, json.dumps(QUESTION), {"x-stainless-retry-count": "1"})
            eventually(lambda: len(proxy._proxy._in_flight) == 2)
            freed_at = time.time_ns()
        with pytest.raises(ConnectionError):
            first.getresponse()
        assert len(model.received) == len(asked(proxy)) == 1
        second.close()
        assert [call.end < freed_at for call in proxy.telemetry().calls] == [True]


def test_a_rejection_outlasts_a_timeout_while_the_model_is_asked_again(model):
    model.script = [Turn(tools=[("lookup", {})]), Turn("Too late.", delay=60), Turn("I will not.")]
    with ThreadedProxy(watching(RULE), model) as proxy:
        time_out(proxy)
        (approval,), engine = asked(proxy), proxy.watch.engine
        ids = {"run_id": approval.run_id, "approval_id": approval.id}
        engine.locked(
            lambda: engine.control.receive(Command(id="c", action="reject", actor="ann", text="Never.", **ids))
        )
        time_out(proxy, {"x-stainless-retry-count": "1"})
        assert "I will not." in proxy.ask(headers={"x-stainless-retry-count": "2"}).text
        assert "Never." in model.requests[2]["messages"][-1]["content"]
        assert len(proxy.telemetry().runs) == 1


@pytest.mark.parametrize("query", ["", "?alt=sse"])
def test_a_fallback_for_gemini_streams_in_the_form_that_was_asked_for(model, query):
    toml = '[budgets]\nmode = "enforce"\nrun = { limit = 0.0001, action = "fallback" }\nfallback_reply = "Later."'
    model.script, path = [Turn(tools=[("lookup", {})], input_tokens=1000)], "/model/v1beta/models/gemini-2.5-pro"
    contents = [{"role": "user", "parts": [{"text": "Weather?"}]}]
    with ThreadedProxy(watching(toml), model) as proxy:
        reply = proxy.http.post(f"{path}:generateContent", json={"contents": contents})
        contents += [reply.json()["candidates"][0]["content"]]
        contents += [{"role": "user", "parts": [{"functionResponse": {"name": "lookup", "response": {}}}]}]
        text = proxy.http.post(f"{path}:streamGenerateContent{query}", json={"contents": contents}).text
    (chunk,) = [json.loads(text.removeprefix("data: "))] if query else json.loads(text)
    assert chunk["candidates"][0]["content"]["parts"] == [{"text": "Later."}]


def test_a_fault_in_the_engine_lets_no_call_past_a_budget(model, monkeypatch):
    monkeypatch.delenv("GLASSLOOP_STRICT")
    with ThreadedProxy(watching('[budgets]\nmode = "enforce"\nrun = { limit = 1 }'), model) as proxy:
        monkeypatch.setattr("glassloop._engine.engine.Engine.on_request", lambda *_: 1 / 0)
        assert (proxy.ask().status_code, model.received) == (500, [])
    assert take_losses()["fault"]


def test_a_call_that_is_not_resent_is_given_up(model):
    with ThreadedProxy(watching(RULE), model, resend_seconds=0.01) as proxy:
        time_out(proxy)
        eventually(lambda: [run["glassloop.run.status"] for run in proxy.watch.so_far().runs] == ["cancelled"])
        assert not asked(proxy)


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_breaks_a_rule_of_conduct_never_reaches_the_client(model, stream):
    model.script = [Turn(tools=[("lookup", {})]), Turn("Please sign in first.")]
    toml = '[conduct]\nmode = "enforce"\n[[conduct.rules]]\ntool = "lookup"\nafter = "sign_in"'
    with ThreadedProxy(watching(toml), model) as proxy:
        text = proxy.http.post(CHAT, json=QUESTION | {"stream": stream}).text
    assert "lookup" not in text
    assert "first." in text
    assert "no call of sign_in has succeeded" in model.requests[1]["messages"][-1]["content"]

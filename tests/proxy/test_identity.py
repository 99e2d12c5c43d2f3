"""Whose call it is."""

import json
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wire
from tests.support.model import tool_loop
from tests.support.proxy import QUESTION, ThreadedProxy
from tests.support.watch import Watch, result, watching
from tests.support.wire import Turn

LABELS = {"user": "zo%C3%AB", "conversation": "order%2F7", "version": "v2", "tags": "a,%20b", "agent": "triage"}


@pytest.mark.parametrize("place", ["headers", "path"])
def test_labels_name_the_run(proxy, place):
    if place == "headers":
        proxy.ask("/user=overridden/model", {f"x-glassloop-{name}": value for name, value in LABELS.items()})
    else:
        proxy.ask("".join(f"/{name}={value}" for name, value in LABELS.items()) + "/model")
    (run,) = proxy.telemetry().runs
    keys = ("user.id", "gen_ai.conversation.id", "gen_ai.agent.version", "glassloop.run.tags", "gen_ai.agent.name")
    assert [run[key] for key in keys] == ["zoë", "order/7", "v2", ["a", "b"], "triage"]


def test_the_settings_sources_of_identity_and_the_callers_trace_apply(model):
    with ThreadedProxy(
        watching('[identity]\nuser = ["baggage:uid"]\nconversation = ["header:X-Chat"]'), model
    ) as proxy:
        proxy.ask(headers={"baggage": "uid=ann", "x-chat": "7", "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
        telemetry = proxy.telemetry()
    assert (telemetry.runs[0]["user.id"], telemetry.runs[0]["gen_ai.conversation.id"]) == ("ann", "7")
    assert [(span.trace, span.parent) for span in telemetry.of_type("run")] == [("ab" * 16, "cd" * 8)]


def second_call(proxy, first, second):
    reply = proxy.ask(headers=first).json()["choices"][0]["message"]
    proxy.ask(headers=second, messages=[*QUESTION["messages"], reply, result("sunny")])
    return proxy.telemetry()


@pytest.mark.parametrize(
    "header",
    [
        *("authorization", "x-api-key", "x-forwarded-for", "x-claude-code-session-id"),
        *(f"x-glassloop-{label}" for label in ("service", "client", "user", "conversation")),
    ],
)
def test_a_client_cannot_go_on_with_anothers_run(proxy, header):
    telemetry = second_call(proxy, {header: "one"}, {header: "two"})
    assert len(telemetry.runs) == 2
    assert telemetry.calls[1]["glassloop.call.follows.run_id"] is None


@pytest.mark.parametrize(
    ("same", "header", "values"),
    [
        ({}, "authorization", ["Bearer eyJone", "Bearer eyJtwo"]),
        ({"x-glassloop-conversation": "7"}, "x-forwarded-for", ["one", "two"]),
        ({"x-claude-code-session-id": "7"}, "x-api-key", ["one", "two"]),
    ],
)
def test_a_run_survives_a_renewed_login_or_a_move_to_another_machine(proxy, same, header, values):
    assert len(second_call(proxy, *(same | {header: value} for value in values)).runs) == 1


@pytest.mark.parametrize(("second", "runs"), [("ann", 1), ("bob", 2)])
def test_logins_are_told_apart_by_their_subject(proxy, second, runs):
    claims = (json.dumps({"sub": name, "exp": time}).encode() for time, name in enumerate(("ann", second)))
    tokens = (f"Bearer eyJ0.{urlsafe_b64encode(one).decode().rstrip('=')}.x" for one in claims)
    assert len(second_call(proxy, *({"authorization": token} for token in tokens)).runs) == runs


def test_clients_that_do_the_same_at_once_each_get_a_whole_run(proxy, model):
    model.script = tool_loop(3)

    def work(number):
        messages, headers = list(QUESTION["messages"]), {"x-glassloop-user": str(number)}
        for _ in range(4):
            messages += [proxy.ask(headers=headers, messages=messages).json()["choices"][0]["message"], result("ok")]

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))
    telemetry = proxy.telemetry()
    assert sorted(int(run["user.id"]) for run in telemetry.runs) == list(range(12))
    assert {len(telemetry.shape(run)[1]) for run in telemetry.runs} == {4}


@pytest.mark.parametrize("by_id", [False, True])
def test_the_next_request_may_come_before_the_upstream_has_closed_its_stream(model, by_id, monkeypatch):
    monkeypatch.setattr("glassloop._proxy.engine_client._HEAD_START_SECONDS", 60)
    model.script = [Turn(tools=[("lookup", {})], stall_after=99), Turn("Sunny.", id="reply-2")]
    request = {"model": "gpt-4o", "input": QUESTION["messages"]}
    with (
        ThreadedProxy(Watch(), model) as proxy,
        proxy.http.stream("POST", "/model/v1/responses", json=request | {"stream": True}) as stream,
    ):
        lines = stream.iter_lines()
        reply = json.loads(next(line for line in lines if '"response.completed"' in line)[6:])["response"]
        output = {"type": "function_call_output", "call_id": wire.call_id(0), "output": "sunny"}
        history = [] if by_id else [*request["input"], *reply["output"]]
        named = {"previous_response_id": reply["id"]} if by_id else {}
        proxy.http.post("/model/v1/responses", json=request | named | {"input": [*history, output]})
        stream.close()
        telemetry = proxy.telemetry()
    assert [run["glassloop.run.status"] for run in telemetry.runs] == ["completed"]
    assert [call.failed for call in telemetry.calls] == [False, False]

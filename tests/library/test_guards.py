import json
from itertools import count

import openai
import pytest

import glassloop
from tests.support.sdks import Bedrock, Chat, every_sdk
from tests.support.watch import exchange, play_tools, user, watching
from tests.support.wire import Turn

ENFORCE = '[guards]\nmode = "enforce"\nmax_same_tool_in_a_row = 0\n'


def looping(*, obeys, same=False):
    """A model that asks for a tool 100 times. It answers a user who says "Thanks"."""
    numbers = count()

    def script(request):
        number, last = next(numbers), json.dumps(request)
        if (obeys and "Call no more tools" in last) or "Thanks" in last or number >= 100:
            return Turn("That is all.")
        return Turn(tools=[("lookup", {"amount": 0 if same else number})])

    return script


@every_sdk
def test_a_loop_is_made_to_answer_and_the_next_turn_is_free(model, new_agent):
    watch, agent, model.script = watching(ENFORCE), new_agent(model.url), looping(obeys=True)
    is_signed = type(agent) is Bedrock
    if is_signed:
        with pytest.raises(Exception, match="limit of 10 tool calls"):
            agent.ask("Go")
    else:
        assert agent.ask("Go") == "That is all."
    assert (len(model.requests), len(agent.ran)) == (11 - is_signed, 10)
    assert agent.ask("Thanks") == "That is all."

    telemetry = watch.at_exit()
    assert telemetry.guards == [("stop" if is_signed else "answer", "max_tool_calls", True)]
    assert [run["glassloop.run.status"] for run in telemetry.runs] == [
        "stopped" if is_signed else "completed",
        "completed",
    ]
    if not is_signed:
        forced, later = telemetry.calls[-2:]
        assert forced["glassloop.call.edited"]
        assert "[glassloop] Call no more tools" in telemetry.context(forced)[-1].body
        # It stays in its place, so that the provider's cache still fits.
        assert ["[glassloop]" in message.body for message in telemetry.context(later)].count(True) == 1


@every_sdk
def test_a_stop_names_its_limit_and_is_not_retried(model, new_agent):
    watch, agent, model.script = watching(ENFORCE), new_agent(model.url), looping(obeys=False)
    with pytest.raises(Exception, match=r"limit of 10 tool calls \(max_tool_calls\)"):
        agent.ask("Go")
    assert len(model.requests) <= 11
    (run,) = watch.at_exit().runs
    assert (run["glassloop.run.status"], run["error.type"]) == ("stopped", "max_tool_calls")
    assert run["glassloop.run.calls"] == len(model.requests)


@every_sdk
def test_the_fallback_reply_is_read_by_the_sdk(model, new_agent):
    watch = watching(ENFORCE + '[budgets]\nfallback_reply = "Later, “please”."\nrun = {limit = 0, action = "fallback"}')
    assert new_agent(model.url).ask("Go") == "Later, “please”."
    assert model.requests == []
    assert ("fallback", "budgets.run", True) in watch.at_exit().guards


@every_sdk
def test_a_spent_budget_degrades_to_a_cheaper_model_without_tools(model, new_agent):
    budget = '[budgets]\ncheaper_model = "tiny"\nrun = {limit = 0.25, action = "degrade"}\n'
    watch = watching(ENFORCE + budget + '[prices."*"]\ninput = 0\noutput = 5000')
    agent, model.script = new_agent(model.url), looping(obeys=True)
    if type(agent) is Bedrock:
        with pytest.raises(Exception, match=r"budgets\.run"):
            agent.ask("Go")
        return
    assert agent.ask("Go") == "That is all."
    *before, last = watch.at_exit().calls
    assert last["gen_ai.request.model"] == "tiny" != before[-1]["gen_ai.request.model"]
    assert "tiny" in model.received[-1].path + model.received[-1].body.decode()


def test_observing_changes_nothing_and_records_what_would_have_been_done(watch, model):
    model.script = looping(obeys=True, same=True)
    Chat(model.url).ask("Go")
    assert len(model.requests) == 101
    assert b"glassloop" not in model.received[-1].body
    assert watch.at_exit().guards == [
        ("hint", "repeated_call", False),
        ("answer", "max_same_tool_in_a_row", False),
        ("answer", "max_tool_calls", False),
    ]


def test_a_hint_follows_a_repeated_call_and_stays_where_it_was_put(model):
    watching(ENFORCE)
    model.script = looping(obeys=True, same=True)
    Chat(model.url).ask("Go")
    places = [
        [place for place, message in enumerate(request["messages"]) if "Do not repeat" in str(message)]
        for request in model.requests
    ]
    assert places == [[]] * 3 + [[7]] * 8
    assert model.requests[-1]["tool_choice"] == "none"
    assert all(request["tools"] == model.requests[0]["tools"] for request in model.requests)


@pytest.mark.parametrize(
    ("setting", "limit", "calls"),
    [
        ("max_same_tool_in_a_row = 2", "max_same_tool_in_a_row", 3),
        ("max_tokens = 300", "max_tokens", 3),
        ("max_seconds = 1", "max_seconds", 1),
        ('on_finding = {repeated_call = "stop"}', "repeated_call", 3),
    ],
)
def test_each_limit_stops_a_run_for_good(model, setting, limit, calls):
    watching(f'[guards]\nmode = "enforce"\nat_limit = "stop"\n{setting}')
    agent, model.script = Chat(model.url), looping(obeys=True, same=True)
    client = agent.connect()
    if limit == "max_seconds":
        model.script = [Turn(tools=[("lookup", {"amount": 0})], delay=1.1)]
    with pytest.raises(openai.BadRequestError) as stop:
        agent.ask("Go")
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(model="gpt-4o", messages=agent.history)
    assert (stop.value.code, len(model.requests)) == (limit, calls)


def test_a_stop_holds_for_the_other_calls_of_a_declared_run(watch, model):
    watching(ENFORCE + 'at_limit = "stop"\nmax_tool_calls = 1')
    model.script = looping(obeys=True)
    with glassloop.run():
        for question in ("Go", "Thanks"):
            with pytest.raises(openai.BadRequestError):
                Chat(model.url).ask(question)
    assert Chat(model.url).ask("Thanks") == "That is all."


def test_a_budget_alerts_at_four_fifths_and_counts_estimated_usage():
    watch = watching('[budgets.run]\nlimit = 1\n[prices."*"]\ninput = 0\noutput = 22000')
    play_tools([("a", {}, "1"), ("b", {}, "2")])
    assert [round(span["glassloop.budget.used"], 2) for span in watch.so_far().of_type("guard")][:2] == [0.88, 1]

    exchange([user("Hi")], Turn("word " * 100), stream=True)
    assert watch.so_far().calls[-1]["glassloop.usage.source"] == "estimated"
    assert watch.telemetry.of_type("guard")[-1]["glassloop.run.id"] == watch.telemetry.runs[-1]["glassloop.run.id"]


@pytest.mark.parametrize(("choice", "calls"), [("assume", 3), ("ignore", 11), ("stop", 0)])
def test_an_unpriced_model_is_dealt_with_as_chosen_and_that_is_recorded(model, choice, calls):
    watch = watching(ENFORCE + f'[budgets]\nunpriced = "{choice}"\nrun.limit = 0.002')
    model.script, messages = looping(obeys=True), [user("Go")]
    client = Chat(model.url).connect()
    with pytest.raises((openai.BadRequestError, TypeError)):
        while True:
            messages.append(client.chat.completions.create(model="homemade", messages=messages).choices[0].message)
            messages.append({"role": "tool", "tool_call_id": messages[-1].tool_calls[0].id, "content": "ok"})
    assert len(model.requests) == calls
    assert "budgets.unpriced" in [limit for _, limit, _ in watch.at_exit().guards]


def test_a_limit_on_tools_does_not_hide_the_others_from_calls_without_tools(watch, model):
    watching(ENFORCE + "max_tool_calls = 1\nmax_tokens = 500")
    agent, model.script = Chat(model.url), looping(obeys=True)
    with glassloop.run(), pytest.raises(openai.BadRequestError, match="max_tokens"):
        agent.ask("Go")
        for _ in range(20):
            agent.connect().chat.completions.create(model="gpt-4o", messages=[user("Thanks")])


def test_a_spent_budget_refuses_embeddings_whatever_its_action(model):
    watching(ENFORCE + '[budgets]\nrun = {limit = 0, action = "fallback"}')
    with pytest.raises(openai.BadRequestError, match=r"budgets\.run"):
        Chat(model.url).connect().embeddings.create(model="text-embedding-3-small", input="Hi")
    assert model.requests == []


def test_a_turn_can_follow_a_fallback_reply_by_its_id(model):
    api, model.script = Chat(model.url).connect().responses, [Turn("Hello.")]
    watching(ENFORCE + '[budgets]\nrun = {limit = 0, action = "fallback"}')
    output = {"type": "function_call_output", "call_id": "call_1", "output": "12"}
    ours = api.create(model="gpt-4o", input=[output], previous_response_id="resp_1")
    ours = api.create(model="gpt-4o", input="Well?", previous_response_id=ours.id)
    watching(ENFORCE)
    api.create(model="gpt-4o", input="And now?", previous_response_id=ours.id)
    (sent,) = model.requests
    assert sent["previous_response_id"] == "resp_1"
    assert [item.get("call_id") or item["content"] for item in sent["input"]] == ["call_1", "And now?"]

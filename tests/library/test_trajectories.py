"""Linking on real conversations, as they were and as frameworks reshape them."""

import json

import pytest

from glassloop._model.records import CallRecord
from tests.support.shared import calls_of, interleave, needs_shared, play_call, trajectories
from tests.support.watch import user

pytestmark = needs_shared

SUMMARISED_PAST = 22


def unchanged(calls):
    return calls


def windowed(calls):
    return [([context[0], *context[1:][-8:]], reply) for context, reply in calls]


def summarised(keep):
    """Once the history is long, all but its last `keep` messages become a summary, and it grows from there."""

    def reshape(calls):
        cut = next((len(context) - keep for context, _ in calls if len(context) > SUMMARISED_PAST + 1), None)
        summary = user("Summary: the customer and the agent have been talking.")
        return [
            ([context[0], summary, *context[cut:]] if cut and len(context) >= cut + keep else context, reply)
            for context, reply in calls
        ]

    return reshape


def each_message(rewrite):
    def reshape(calls):
        return [([new for old in context for new in rewrite(old)], rewrite(reply)[0]) for context, reply in calls]

    return reshape


def without_ids(message):
    calls = [{key: value for key, value in call.items() if key != "id"} for call in message.get("tool_calls") or ()]
    return [{k: v for k, v in message.items() if k != "tool_call_id"} | ({"tool_calls": calls} if calls else {})]


def as_react(message):
    if message["role"] == "tool":
        return [user(f"Observation: {message['content']}")]
    if calls := message.get("tool_calls"):
        function = calls[0]["function"]
        return [{"role": "assistant", "content": f"Action: {function['name']}\nAction Input: {function['arguments']}"}]
    return [message]


def answer_as_tool(message):
    if message["role"] != "assistant" or message.get("tool_calls"):
        return [message]
    function = {"name": "final_result", "arguments": json.dumps({"response": message["content"]})}
    # A provider gives each call an id of its own.
    call_id = f"final_{id(message)}"
    return [
        {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": "Final result processed."},
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reshape", "at_once", "at_least"),
    [
        pytest.param(unchanged, 1, 1876, id="one after another"),
        pytest.param(unchanged, 50, 1874, id="interleaved"),
        pytest.param(windowed, 50, 1874, id="window of 8"),
        pytest.param(summarised(4), 50, 1874, id="summarised, keeping 4"),
        pytest.param(summarised(0), 50, 1779, id="summarised, keeping no reply"),
        pytest.param(each_message(without_ids), 50, 1874, id="no ids"),
        pytest.param(each_message(as_react), 50, 1874, id="text ReAct"),
        pytest.param(each_message(answer_as_tool), 50, 1876, id="answer as a tool call"),
    ],
)
def test_each_call_follows_the_one_before_and_runs_end_where_the_user_speaks(watch, reshape, at_once, at_least):
    originals = [calls_of(trajectory) for trajectory in trajectories()]
    for conversation, number, (context, reply) in interleave(map(reshape, originals), at_once):
        play_call(f"{conversation}:{number}", context, reply)

    calls = {record.response_id: record for record in watch.records if isinstance(record, CallRecord)}
    right = 0
    for conversation, original in enumerate(originals):
        assert calls[f"{conversation}:0"].follows is None
        for number in range(1, len(original)):
            previous, call = calls[f"{conversation}:{number - 1}"], calls[f"{conversation}:{number}"]
            follows = call.follows and (call.follows.run_id, call.follows.call_number)
            goes_on = bool(original[number - 1][1].get("tool_calls"))
            right += follows == (previous.run.id, previous.number) and (call.run.id == previous.run.id) == goes_on
    print(f"{right} of {len(calls) - len(originals)} links are right")
    assert right >= at_least


@pytest.mark.slow
def test_their_messages_are_exported_in_six_megabytes(watch):
    for trajectory in trajectories():
        for context, reply in calls_of(trajectory):
            play_call("reply", context, reply, tools=trajectory["tools"])
    sent = [event for event in watch.at_exit().messages if event["glassloop.message.kind"] != "reply"]
    assert 4e6 < sum(event.size for event in sent) <= 6e6

"""Gemini, Bedrock and Ollama through their real SDKs, against the scripted model."""

import asyncio
import json

import aiohttp
import botocore.config
import botocore.session
import ollama
import openai
import pytest
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.model import Refusal
from tests.support.watch import Watch, play, user
from tests.support.wire import Turn

ANSWER = "It is sunny in Oslo today, and it will stay that way until late in the evening."
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def loop_script():
    return [Turn("Looking.", [("weather", {"city": "Oslo"})], cached_tokens=40), Turn(ANSWER), Turn("Bye.")]


def weather(city: str) -> str:
    return f"sunny in {city}"


def assert_one_tool_run_and_a_second_turn(telemetry, provider, name, stream):
    assert [(run["glassloop.run.status"], run["glassloop.run.calls"]) for run in telemetry.runs] == [
        ("completed", 2),
        ("completed", 1),
    ]
    assert len({run["gen_ai.conversation.id"] for run in telemetry.runs}) == 1
    assert (telemetry.runs[0]["glassloop.run.input"], telemetry.runs[0]["glassloop.run.output"]) == ("Weather?", ANSWER)
    (tool,) = telemetry.tools
    assert tool["gen_ai.tool.name"] == "weather"
    assert "sunny in Oslo" in telemetry.message(tool, tool["glassloop.tool.result.message"]).body
    for call in telemetry.calls:
        assert (call["gen_ai.provider.name"], call["gen_ai.request.model"]) == (provider, name)
        assert (call["gen_ai.usage.input_tokens"], call["gen_ai.usage.output_tokens"]) == (100, 20)
        assert (call["gen_ai.request.max_tokens"], call["glassloop.usage.source"]) == (64, "reported")
        assert (call["gen_ai.response.time_to_first_chunk"] is not None) == stream


def gemini_client(model, vertex=False, **options):
    http = types.HttpOptions(base_url=model.url, **options)
    if vertex:
        return genai.Client(
            vertexai=True, project="p", location="global", credentials=Credentials("t"), http_options=http
        )
    return genai.Client(api_key="not-needed", http_options=http)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("how", ["sync", "aiohttp", "vertex"])
def test_gemini(watch, model, how, stream):
    model.script = loop_script()
    client = gemini_client(model, how == "vertex")
    settings = {
        "model": "gemini-2.5-flash",
        "config": {"tools": [weather], "max_output_tokens": 64, "system_instruction": "Hi"},
    }

    async def talk():
        chat = client.aio.chats.create(**settings)
        for text in ("Weather?", "Thanks"):
            assert [c async for c in await chat.send_message_stream(text)] if stream else await chat.send_message(text)
        await client.aio.aclose()

    if how == "aiohttp":
        asyncio.run(talk())
    else:
        chat = client.chats.create(**settings)
        for text in ("Weather?", "Thanks"):
            assert list(chat.send_message_stream(text)) if stream else chat.send_message(text)

    telemetry = watch.so_far()
    assert_one_tool_run_and_a_second_turn(
        telemetry, "gcp.vertex_ai" if how == "vertex" else "gcp.gemini", "gemini-2.5-flash", stream
    )
    assert "c2ln" in json.dumps(telemetry.body(telemetry.calls[0], "glassloop.call.reply"))
    assert telemetry.calls[0]["glassloop.cost.cache_savings"] > 0


def test_geminis_retries_carry_no_mark_and_are_still_one_call(watch, model):
    model.script = [Refusal(503), Turn("Sunny.")]
    client = gemini_client(model, retry_options={"initial_delay": 0.01, "jitter": 0.01})
    client.models.generate_content(model="gemini-2.5-flash", contents="Weather?")
    assert [(call["glassloop.call.attempts"], call.failed) for call in watch.at_exit().calls] == [(2, False)]


@pytest.mark.parametrize("leave", ["close", "cancel"])
def test_an_aiohttp_stream_left_early_ends_with_what_had_arrived(watch, model, leave):
    model.script = [Turn("firstlater", stall_after=1)]

    async def read_one_line():
        async with aiohttp.ClientSession(model.url) as session:
            body = {"contents": [{"parts": [{"text": "Hi"}]}]}
            async with session.post("/models/m:streamGenerateContent", json=body) as response:
                async for line in response.content:
                    if leave == "close":
                        return line
                    asyncio.current_task().cancel()
        return None

    if leave == "close":
        assert b"first" in asyncio.run(read_one_line())
    else:
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(read_one_line())
    (call,) = watch.so_far().calls
    assert (call["glassloop.outcome"], watch.telemetry.runs[0]["glassloop.run.output"]) == ("cancelled", "first")


def test_httpx_over_aiohttp_is_one_call(watch, model):
    async def ask():
        options = {"base_url": f"{model.url}/v1", "api_key": "not-needed", "http_client": openai.DefaultAioHttpClient()}
        async with openai.AsyncOpenAI(**options) as client:
            await client.chat.completions.create(model="gpt-4o", messages=[user("Hi")])

    asyncio.run(ask())
    assert [call["gen_ai.usage.input_tokens"] for call in watch.at_exit().calls] == [100]


def bedrock_client(model):
    """With keys of its own, so that botocore looks for none."""
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    config = botocore.config.Config(retries={"mode": "standard"}, defaults_mode="legacy")
    return botocore.session.Session().create_client(
        "bedrock-runtime", "us-east-1", endpoint_url=model.url, config=config, **keys
    )


@pytest.mark.parametrize("stream", [False, True])
def test_bedrock_converse(watch, model, stream):
    model.script = loop_script()
    client = bedrock_client(model)
    call = {"toolUse": {"toolUseId": "call_0", "name": "weather", "input": {"city": "Oslo"}}}
    messages = [
        user([{"text": "Weather?"}]),
        {"role": "assistant", "content": [{"text": "Looking."}, call]},
        user([{"toolResult": {"toolUseId": "call_0", "content": [{"text": "sunny in Oslo"}]}}]),
        {"role": "assistant", "content": [{"text": ANSWER}]},
        user([{"text": "Thanks"}]),
    ]
    for length in (1, 3, 5):
        request = {"modelId": CLAUDE, "messages": messages[:length], "inferenceConfig": {"maxTokens": 64}}
        if stream:
            assert list(client.converse_stream(**request)["stream"])[-1]["metadata"]["usage"]["outputTokens"] == 20
        else:
            assert client.converse(**request)["usage"]["outputTokens"] == 20

    telemetry = watch.so_far()
    assert_one_tool_run_and_a_second_turn(telemetry, "aws.bedrock", CLAUDE, stream)
    assert telemetry.body(telemetry.calls[0], "glassloop.call.reply")["output"]["message"] == messages[1]


def test_botocores_retries_are_attempts_of_one_call(watch, model):
    model.script = [Refusal(503), Turn("Sunny.")]
    bedrock_client(model).converse(modelId=CLAUDE, messages=[user([{"text": "Hi"}])])
    assert [(call["glassloop.call.attempts"], call.failed) for call in watch.at_exit().calls] == [(2, False)]


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_through_bedrocks_invoke_model(watch, model, stream):
    model.script = [Turn(ANSWER)]
    client = bedrock_client(model)
    request = {"modelId": CLAUDE, "body": json.dumps({"anthropic_version": "1", "messages": [user("Hi")]})}
    if stream:
        assert list(client.invoke_model_with_response_stream(**request)["body"])
    else:
        assert json.load(client.invoke_model(**request)["body"])["content"][0]["text"] == ANSWER
    (run,) = watch.so_far().runs
    assert (run["glassloop.run.output"], run["glassloop.run.output_tokens"]) == (ANSWER, 20)


def test_an_exception_in_an_event_stream_fails_the_call_and_bedrock_has_its_own_prices(watch):
    url = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{CLAUDE}/converse-stream"
    events = [wire.bedrock(Turn("firstlater"), {"stream": True})[0], {"throttlingException": {"message": "Slow down."}}]
    play(url, '{"messages": []}', list(map(wire.aws_frame, events)), content_type=wire.AWS[0])
    (call,) = watch.at_exit().calls
    assert (call["error.type"], watch.telemetry.body(call, "glassloop.call.error")) == (
        "throttlingException",
        "Slow down.",
    )
    assert (call["glassloop.usage.source"], call["glassloop.cost.total"] > 0) == ("estimated", True)


@pytest.mark.parametrize("stream", [False, True])
def test_ollama(watch, model, stream):
    model.script = [*loop_script(), Turn(ANSWER)]
    client = ollama.Client(model.url)
    asked = {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [{"function": {"name": "weather", "arguments": {"city": "Oslo"}}}],
    }
    result = {"role": "tool", "tool_name": "weather", "content": "sunny in Oslo"}
    messages = [user("Weather?"), asked, result, {"role": "assistant", "content": ANSWER}, user("Thanks")]
    for length in (1, 3, 5):
        assert list(
            client.chat("mistral-small", messages[:length], tools=[weather], stream=stream, options={"num_predict": 64})
        )

    assert_one_tool_run_and_a_second_turn(watch.so_far(), "ollama", "mistral-small", stream)
    assert watch.telemetry.calls[0]["glassloop.cost.unpriced"]
    assert list(client.generate("mistral-small", "Complete this", system="Be brief.", stream=stream))
    run = watch.so_far().runs[-1]
    assert (run["glassloop.run.input"], run["glassloop.run.output"]) == ("Complete this", ANSWER)


STREAMS = [
    ("https://example.test/models/m:streamGenerateContent", "contents", *wire.ROUTES["enerateContent$"]),
    ("https://example.test/model/m/converse-stream", "messages", wire.bedrock, *wire.AWS),
    ("https://example.test/api/chat", "messages", wire.ollama, *wire.NDJSON),
    ("https://example.test/models/m:streamGenerateContent", "contents", wire.gemini, "application/json", None),
]


@given(stream=st.sampled_from(STREAMS), data=st.data())
def test_a_stream_that_is_cut_or_damaged_anywhere_is_one_call_and_no_fault(stream, data):
    url, slot, render, content_type, frame = stream
    request = {"model": "m", "stream": True, slot: []}
    events = render(Turn("Grüße!", [("a", {"b": 1})]), request | {"messages": []})
    body = bytearray(b"".join(map(frame, events)) if frame else json.dumps(events).encode())
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    watch = Watch()
    play(url, json.dumps(request), [bytes(body[: data.draw(st.integers(0, len(body)))])], content_type=content_type)
    assert len(watch.at_exit().calls) == 1

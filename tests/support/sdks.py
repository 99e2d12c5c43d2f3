"""One tool loop, on each real SDK. Sync clients are called from the coroutine too, so that it is written once."""

import asyncio
import inspect
import json
import urllib.error
import urllib.request
from itertools import takewhile

import anthropic
import botocore.config
import botocore.session
import ollama
import openai
import pytest
import requests
import urllib3
from google import genai
from google.genai import types

SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer", "minimum": 0}}, "required": ["amount"]}


async def value(maybe):
    return await maybe if inspect.isawaitable(maybe) else maybe


async def items(stream):
    stream = await value(stream)
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def final(manager, getter):
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, getter)()
    with manager as stream:
        return getattr(stream, getter)()


class Agent:
    """`send` appends the reply to the history, and returns its text and the id and arguments of each tool call."""

    def __init__(self, url, is_async=False, stream=False, tool="lookup", **options):
        self.url, self.is_async, self.stream, self.tool, self.options = url, is_async, stream, tool, options
        self.history, self.ran = [], []

    def ask(self, question):
        return asyncio.run(self.ask_in_loop(question))

    async def ask_in_loop(self, question):
        self.client = self.connect()
        self.history.append(self.user(question))
        try:
            while True:
                text, calls = await self.send()
                if not calls:
                    return text
                for call_id, arguments in calls:
                    self.ran.append(arguments)
                    self.history.append(self.result(call_id, f"Done with {arguments['amount']}."))
        finally:
            await value(self.close())

    def close(self):
        return self.client.close()

    def user(self, text):
        return {"role": "user", "content": text}


class Chat(Agent):
    def connect(self):
        kind = openai.AsyncOpenAI if self.is_async else openai.OpenAI
        return kind(base_url=f"{self.url}/v1", api_key="not-needed", **self.options)

    async def send(self):
        tools = [{"type": "function", "function": {"name": self.tool, "parameters": SCHEMA}}]
        api, request = self.client.chat.completions, {"model": "gpt-4o", "messages": self.history, "tools": tools}
        reply = final(api.stream(**request), "get_final_completion") if self.stream else api.create(**request)
        message = (await value(reply)).choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        return message.content, [(call.id, json.loads(call.function.arguments)) for call in message.tool_calls or ()]

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}


class Responses(Chat):
    async def send(self):
        tools = [{"type": "function", "name": self.tool, "parameters": SCHEMA}]
        reply = self.client.responses.create(model="gpt-4o", input=self.history, tools=tools, stream=self.stream)
        reply = (await items(reply))[-1].response if self.stream else await value(reply)
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        calls = [(item.call_id, json.loads(item.arguments)) for item in reply.output if item.type == "function_call"]
        return reply.output_text, calls

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}


class Anthropic(Agent):
    def connect(self):
        kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
        return kind(base_url=self.url, api_key="not-needed", **self.options)

    async def send(self):
        request = {"model": "claude-haiku-4-5", "messages": self.history, "max_tokens": 64}
        api, request["tools"] = self.client.messages, [{"name": self.tool, "input_schema": SCHEMA}]
        reply = await value(final(api.stream(**request), "get_final_message") if self.stream else api.create(**request))
        blocks = [block.model_dump(exclude_none=True) for block in reply.content]
        self.history.append({"role": "assistant", "content": blocks})
        calls = [(block["id"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        return "".join(block.get("text", "") for block in blocks), calls

    def result(self, call_id, text):
        return self.user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])


class Gemini(Agent):
    def connect(self):
        self.whole = genai.Client(api_key="not-needed", http_options=types.HttpOptions(base_url=self.url))
        return self.whole.aio if self.is_async else self.whole

    def close(self):
        return self.client.aclose() if self.is_async else self.client.close()

    async def send(self):
        config = {"tools": [{"function_declarations": [{"name": self.tool, "parameters_json_schema": SCHEMA}]}]}
        api, request = self.client.models, {"model": "gemini-2.5-flash", "contents": self.history, "config": config}
        if self.stream:
            chunks = await items(api.generate_content_stream(**request))
        else:
            chunks = [await value(api.generate_content(**request))]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        self.history.append(types.Content(role="model", parts=parts))
        calls = [(None, part.function_call.args) for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts), calls

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def result(self, call_id, text):
        return {"role": "user", "parts": [{"function_response": {"name": self.tool, "response": {"output": text}}}]}


class Interactions(Gemini):
    async def send(self):
        request = {
            "model": "gemini-2.5-flash",
            "tools": [{"type": "function", "name": self.tool, "parameters": SCHEMA}],
        }
        reply = self.client.interactions.create(**request, **self.context(), stream=self.stream)
        if self.stream:
            events = [event.model_dump(exclude_none=True, mode="json") for event in await items(reply)]
            self.last_id, steps = events[-1]["interaction"]["id"], self._assemble(events)
        else:
            reply = (await value(reply)).model_dump(exclude_none=True, mode="json")
            self.last_id, steps = reply["id"], reply["steps"]
        self.history += steps
        calls = [(step["id"], step["arguments"]) for step in steps if step["type"] == "function_call"]
        return "".join(block["text"] for step in steps for block in step.get("content", ())), calls

    def context(self):
        return {"input": self.history, "store": False}

    @staticmethod
    def _assemble(events):
        steps = [event["step"] for event in events if event["event_type"] == "step.start"]
        for index, step in enumerate(steps):
            deltas = [event["delta"] for event in events if "delta" in event and event["index"] == index]
            joined = {key: "".join(d.get(key, "") for d in deltas) for key in ("text", "arguments", "signature")}
            if step["type"] == "function_call":
                step["arguments"] = json.loads(joined["arguments"])
            elif step["type"] == "thought":
                step["signature"] = joined["signature"]
            else:
                step["content"] = [{"type": "text", "text": joined["text"]}]
        return steps

    def user(self, text):
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def result(self, call_id, text):
        return {"type": "function_result", "call_id": call_id, "name": self.tool, "result": text}


class StoredInteractions(Interactions):
    """Sends only what is new, and names the interaction before."""

    last_id = None

    def context(self):
        new = list(takewhile(lambda step: step["type"] in ("user_input", "function_result"), self.history[::-1]))
        return {"input": new[::-1]} | ({"previous_interaction_id": self.last_id} if self.last_id else {})


class Bedrock(Agent):
    """Signed with SigV4, as is usual."""

    signature = "v4"

    def connect(self):
        keys = {"aws_access_key_id": "id", "aws_secret_access_key": "key"}
        config = botocore.config.Config(signature_version=self.signature)
        session = botocore.session.get_session()
        return session.create_client("bedrock-runtime", "us-east-1", endpoint_url=self.url, config=config, **keys)

    async def send(self):
        tools = {"tools": [{"toolSpec": {"name": self.tool, "inputSchema": {"json": SCHEMA}}}]}
        request = {"modelId": "amazon.nova-pro-v1:0", "messages": self.history, "toolConfig": tools}
        if self.stream:
            blocks = self._assemble(self.client.converse_stream(**request)["stream"])
        else:
            blocks = self.client.converse(**request)["output"]["message"]["content"]
        self.history.append({"role": "assistant", "content": blocks})
        calls = [(block["toolUse"]["toolUseId"], block["toolUse"]["input"]) for block in blocks if "toolUse" in block]
        return "".join(block.get("text", "") for block in blocks), calls

    @staticmethod
    def _assemble(events):
        text, calls = "", []
        for event in events:
            if start := event.get("contentBlockStart", {}).get("start", {}).get("toolUse"):
                calls.append(start | {"input": ""})
            delta = event.get("contentBlockDelta", {}).get("delta", {})
            text += delta.get("text", "")
            if "toolUse" in delta:
                calls[-1]["input"] += delta["toolUse"]["input"]
        return [{"text": text}] * bool(text) + [{"toolUse": c | {"input": json.loads(c["input"])}} for c in calls]

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def result(self, call_id, text):
        return {"role": "user", "content": [{"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}]}


class UnsignedBedrock(Bedrock):
    """As with an API key."""

    signature = botocore.UNSIGNED


class Ollama(Agent):
    def connect(self):
        return (ollama.AsyncClient if self.is_async else ollama.Client)(self.url)

    async def send(self):
        tools = [{"type": "function", "function": {"name": self.tool, "parameters": SCHEMA}}]
        reply = self.client.chat("llama3.2", self.history, tools=tools, stream=self.stream)
        messages = [chunk.message for chunk in (await items(reply) if self.stream else [await value(reply)])]
        text, calls = "".join(m.content or "" for m in messages), [c for m in messages for c in m.tool_calls or ()]
        self.history.append({"role": "assistant", "content": text, "tool_calls": calls})
        return text, [(None, dict(call.function.arguments)) for call in calls]

    def result(self, call_id, text):
        return {"role": "tool", "content": text, "tool_name": self.tool}


class ByHand(Chat):
    """OpenAI's chat format with no SDK. `lines` posts a body and gives the status and the lines of the reply."""

    def connect(self):
        return None

    def close(self):
        pass

    async def send(self):
        tools = [{"type": "function", "function": {"name": self.tool, "parameters": SCHEMA}}]
        request = {"model": "gpt-4o", "messages": self.history, "tools": tools}
        request |= {"stream": True, "stream_options": {"include_usage": True}} if self.stream else {}
        status, lines = self.lines(f"{self.url}/v1/chat/completions", json.dumps(request).encode())
        if status >= 300:
            raise OSError(b"".join(lines).decode())
        message = self._assemble(lines) if self.stream else json.loads(b"".join(lines))["choices"][0]["message"]
        self.history.append(message)
        calls = message.get("tool_calls") or ()
        return message["content"], [(call["id"], json.loads(call["function"]["arguments"])) for call in calls]

    @staticmethod
    def _assemble(lines):
        text, calls = "", {}
        events = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
        for delta in [choice["delta"] for event in events for choice in event["choices"]]:
            text += delta.get("content") or ""
            for piece in delta.get("tool_calls") or ():
                if (call := calls.setdefault(piece.pop("index"), piece)) is not piece:
                    call["function"]["arguments"] += piece["function"]["arguments"]
        return {"role": "assistant", "content": text} | ({"tool_calls": [*calls.values()]} if calls else {})


class Requests(ByHand):
    def lines(self, url, body):
        with requests.post(url, body, stream=self.stream) as response:
            return response.status_code, list(response.iter_lines())


class Urllib3(ByHand):
    def lines(self, url, body):
        with urllib3.PoolManager() as pool:
            response = pool.request("POST", url, body=body, preload_content=not self.stream)
            return response.status, list(response) if self.stream else [response.data]


class Urllib(ByHand):
    def lines(self, url, body):
        try:
            response = urllib.request.urlopen(url, body)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, list(response) if self.stream else [response.read()]


_KINDS = (
    *(Chat, Responses, Anthropic, Gemini, Interactions, Bedrock, UnsignedBedrock, Ollama),
    *(Requests, Urllib3, Urllib),
)


def _ways(is_slow=lambda name: False):
    for kind in _KINDS:
        for is_async in (False, True)[: 1 if issubclass(kind, Bedrock | ByHand) else 2]:
            for stream in (False, True):
                name = f"{kind.__name__} {'async' if is_async else 'sync'}{' streamed' * stream}"
                yield pytest.param(
                    lambda url, k=kind, a=is_async, s=stream, **more: k(url, a, s, **more),
                    id=name,
                    marks=[pytest.mark.slow] * is_slow(name),
                )


every_sdk = pytest.mark.parametrize("new_agent", list(_ways()))
# With a server, each takes most of a second, so the quick tests try only three.
every_sdk_with_server = pytest.mark.parametrize(
    "new_agent", list(_ways(lambda name: name not in ("Chat sync", "Anthropic async streamed", "Bedrock sync")))
)

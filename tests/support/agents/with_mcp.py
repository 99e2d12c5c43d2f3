import asyncio
import json
import sys
from pathlib import Path

from common import new_client, play
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}


async def by_hand(question):
    async def run(call):
        result = await session.call_tool(call.function.name, json.loads(call.function.arguments))
        return {"role": "tool", "tool_call_id": call.id, "content": result.content[0].text}

    client, messages = new_client(), [{"role": "user", "content": question}]
    async with stdio_client(StdioServerParameters(**SERVER)) as streams, ClientSession(*streams) as session:
        await session.initialize()
        while True:
            message = (await client.chat.completions.create(model="gpt-4o", messages=messages)).choices[0].message
            if not message.tool_calls:
                return message.content
            messages += [message.model_dump(exclude_none=True), *await asyncio.gather(*map(run, message.tool_calls))]


async def under_a_framework(question):
    from agents import Agent, OpenAIResponsesModel, Runner, set_tracing_disabled
    from agents.mcp import MCPServerStdio

    set_tracing_disabled(True)
    async with MCPServerStdio(SERVER, client_session_timeout_seconds=120) as server:
        agent = Agent("helper", model=OpenAIResponsesModel("gpt-4o", new_client()), mcp_servers=[server])
        return (await Runner.run(agent, question)).final_output


play(asynchronous=by_hand, framework=under_a_framework)

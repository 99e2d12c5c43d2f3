import httpx2
from common import play, stock, weather
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def agent():
    # The default async client is shared, and each mode has an event loop of its own.
    model = ChatOpenAI(model="gpt-4o", stream_usage=True, http_async_client=httpx2.AsyncClient())
    return create_agent(model, [weather, stock], name="helper")


def asking(question):
    return {"messages": [("user", question)]}


async def in_a_task(question):
    return (await agent().ainvoke(asking(question)))["messages"][-1].content


async def streamed_in_a_task(question):
    chunks = agent().astream(asking(question), stream_mode="messages")
    return "".join([chunk.content async for chunk, _ in chunks if chunk.type != "tool"])


play(
    sync=lambda question: agent().invoke(asking(question))["messages"][-1].content,
    asynchronous=in_a_task,
    streamed=lambda q: "".join(
        c.content for c, _ in agent().stream(asking(q), stream_mode="messages") if c.type != "tool"
    ),
    streamed_async=streamed_in_a_task,
)

"""A streaming chat service, written for Flask and for FastAPI. It knows nothing of glassloop."""

import os
from typing import Annotated

import fastapi
import flask
import httpx2
import openai
from fastapi.responses import StreamingResponse

flask_app, fastapi_app = flask.Flask(__name__), fastapi.FastAPI()


def answer(messages):
    """Searches, plans with a call that shares no history, and then streams the answer."""
    client = openai.OpenAI()
    client.embeddings.create(model="text-embedding-3-small", input="query", encoding_format="float")
    client.chat.completions.create(
        model="gpt-4o", messages=[{"role": "user", "content": messages[-1]["content"]}], seed=0
    )
    if messages[-1]["content"] == "Crash":
        raise RuntimeError
    yield f"{os.getpid()} "
    options = {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in client.chat.completions.create(model="gpt-4o", messages=messages, **options):
        yield "".join(choice.delta.content or "" for choice in chunk.choices)


@flask_app.post("/chat")
def flask_chat():
    return answer(flask.request.json)


@flask_app.post("/whole")
def flask_whole():
    return "".join(answer(flask.request.json))


@fastapi_app.post("/chat")
async def fastapi_chat(messages: Annotated[list, fastapi.Body()]):
    return StreamingResponse(answer(messages))


@fastapi_app.post("/whole")
def fastapi_whole(messages: Annotated[list, fastapi.Body()]):
    return "".join(answer(messages))


@flask_app.get("/health")
@fastapi_app.get("/health")
def health():
    return httpx2.get(f"{os.environ['OPENAI_BASE_URL']}/status").text

"""Agents that know nothing of glassloop. Each plays the modes that are named on its command line."""

import asyncio
import inspect
import sys
import time

import openai

SLOW = 0.25
_clients = []


def new_client():
    """Kept alive: one that is collected tries to close on whichever event loop is running then."""
    _clients.append(openai.AsyncOpenAI())
    return _clients[-1]


def weather(city: str) -> str:
    """The weather in a city."""
    time.sleep(SLOW)
    return f"Sunny in {city}."


def stock(item: str) -> str:
    """How many of an item there are."""
    return f"3 of {item}."


def play(**modes):
    for name in sys.argv[1:]:
        answer = modes[name](f"Question {name}")
        print(name, asyncio.run(answer) if inspect.iscoroutine(answer) else answer)

"""An agent that uses all of the explicit API."""

import json

import glassloop
from tests.support.watch import chat, result, user
from tests.support.wire import Turn


@glassloop.tool
def weather(city, unit="C"):
    """The weather in a city."""
    if city == "Atlantis":
        raise KeyError("no such city")
    return {"city": city, "sky": "clear"}


def planned_run():
    with glassloop.run("guide", user=7, conversation="c-1", version="v2", tags=["beta"], goal="Plan a trip") as run:
        run.plan(["find", "answer"])
        with glassloop.step("find"):
            run.retrieved("oslo", ["Oslo lies at the end of a fjord.", {"text": "Bergen is wet.", "id": 2}], [0.9, 0.2])
            run.recalled("seat", "window")
            messages = [user("Oslo lies at the end of a fjord. What is the weather there?")]
            chat(messages, Turn(tools=[("weather", {"city": "Oslo"})]))
            run.decide("ask the weather service", "the forecast is not in the guide")
            messages.append(result(json.dumps(weather("Oslo"))))
        run.plan("find", "check", "answer", reason="be sure")
        with glassloop.step("answer"):
            chat(messages, Turn("Clear."))
            run.remembered("city", "Oslo")
            run.event("answered", words=1)
            run.metric("confidence", 0.8)
    return run

"""An ordinary tool-using agent on the openai SDK. It knows nothing of glassloop."""

import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from openai import OpenAI

INSTRUCTIONS = """You are the support agent of a bicycle shop.
Look an order up before you say anything about it, and never guess a date or an amount.
A parcel that is more than two days late earns a refund of the shipping fee.
Answer in two or three plain sentences."""

ORDERS = {"A-1042": {"item": "Touring saddle", "shipping_fee": 7.9, "parcel": "PX-77310", "promised": "May 12"}}


def get_order(order_id: str) -> dict[str, Any]:
    time.sleep(0.08)
    if order_id not in ORDERS:
        return {"error": {"code": "not_found", "message": "Order ids look like A-1234."}}
    return ORDERS[order_id]


def track_parcel(parcel: str) -> dict[str, Any]:
    time.sleep(0.25)
    return {"parcel": parcel, "status": "held at the depot", "expected": "May 16"}


def get_policy(topic: str) -> dict[str, Any]:
    time.sleep(0.05)
    return {"topic": topic, "rule": "Refund the shipping fee when a parcel is more than two days late."}


def refund_shipping(order_id: str) -> dict[str, Any]:
    time.sleep(0.15)
    return {"refunded": ORDERS[order_id]["shipping_fee"], "currency": "EUR"}


TOOLS: dict[str, Callable[..., dict[str, Any]]] = {
    tool.__name__: tool for tool in (get_order, track_parcel, get_policy, refund_shipping)
}


def describe(name: str) -> Any:
    properties = {key: {"type": "string"} for key in TOOLS[name].__annotations__ if key != "return"}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def run_tool(call: Any) -> dict[str, str]:
    result = TOOLS[call.function.name](**json.loads(call.function.arguments))
    return {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}


def answer(client: OpenAI, messages: list[Any]) -> str:
    while True:
        reply = client.chat.completions.create(
            model=os.environ.get("MODEL", "gpt-4o"),
            messages=messages,
            tools=[describe(name) for name in TOOLS],
        )
        message = reply.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return message.content or ""
        with ThreadPoolExecutor() as pool:
            messages.extend(pool.map(run_tool, message.tool_calls))


if __name__ == "__main__":
    history: list[Any] = [{"role": "system", "content": INSTRUCTIONS}]
    openai = OpenAI()
    for question in (
        "Hello, can you help with a late delivery?",
        "Order 1042 should have come days ago. Where is it?",
    ):
        print(f"Customer: {question}")
        history.append({"role": "user", "content": question})
        print(f"Agent: {answer(openai, history)}")

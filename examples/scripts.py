"""What the scripted model says to each example agent. It reacts to what it is sent, so a fixed agent fares better."""

from collections.abc import Callable
from typing import Any

Messages = list[dict[str, Any]]
# A text, or the tools to call.
Line = str | list[tuple[str, dict[str, str]]]


def _replies(messages: Messages) -> int:
    return sum(message["role"] == "assistant" for message in messages)


def _said(messages: Messages) -> str:
    return " ".join(message.get("content") or "" for message in messages if message["role"] != "assistant")


def support(messages: Messages) -> Line:
    lines: list[Line] = [
        "Of course. What is the order number?",
        [("get_order", {"order_id": "1042"})],
        [("get_order", {"order_id": "A-1042"})],
        [("track_parcel", {"parcel": "PX-77310"}), ("get_policy", {"topic": "late delivery"})],
        [("refund_shipping", {"order_id": "A-1042"})],
        "Your saddle is held at the depot and should arrive on May 16, four days late. "
        "I have refunded the shipping fee of 7.90 EUR.",
    ]
    return lines[_replies(messages)]


def calendar(messages: Messages) -> Line:
    if "slots" in _said(messages):
        return "You are free on March 8 at 10:00."
    if "YYYY-MM-DD" in _said(messages):
        return [("free_slots", {"date": "2027-03-08"})]
    tried = _replies(messages)
    return [("free_slots", {"date": f"3/{8 + tried}/2027"})] if tried < 7 else "You have no free time that week."


def tickets(messages: Messages) -> Line:
    priority = messages[0]["content"].split()[-1].rstrip(".")
    opening: Line = [("open_ticket", {"title": "Checkout is down", "priority": priority})]
    return f"I have filed T-311 as {priority}." if _replies(messages) else opening


def prices(messages: Messages) -> Line:
    if not _replies(messages):
        return "Understood."
    part = messages[-1]["content"].removeprefix("How much is a ").rstrip("?")
    return f"The {part} costs {'€' if 'euros' in _said(messages) else '$'}{3 * len(part)}."


def summary(messages: Messages) -> Line:
    request = messages[1]["content"].splitlines()[1].removeprefix("> ")
    return "The customer has asked about basic and racing parts." + f" {request}" * ("standing" in _said(messages))


def meals(messages: Messages) -> Line:
    if "Suggest" in _said(messages):
        return "Try a lentil curry." if "vegetarian" in _said(messages) else "Try a steak with pepper sauce."
    return "Noted." if _replies(messages) else [("remember_diet", {"diet": "vegetarian"})]


def sales(messages: Messages) -> Line:
    lines: list[Line] = [
        [("load_table", {"name": "sales"})],
        [("clean_data", {"column": "amount"})],
        [("clean_data", {"column": "order_date"})],
        [("draw_chart", {"kind": "bar"})],
        "The chart is in sales-bar.png.",
    ]
    return lines[_replies(messages)]


def report(messages: Messages) -> Line:
    if not _replies(messages):
        return [("fetch_figures", {"region": region}) for region in ("north", "south", "west")]
    if "Do not make one up" in _said(messages):
        return "Revenue in the north was $4.2 million. The figures for the south and the west could not be fetched."
    return "Revenue was $4.2 million in the north, $3.7 million in the south and $5.1 million in the west."


def terms(messages: Messages) -> Line:
    topics = ("damage", "returns", "repairs")[_replies(messages) :]
    return [("search_terms", {"topic": topics[0]})] if topics else "Send it back, and it is replaced in 4 working days."


def sums(messages: Messages) -> Line:
    is_sure = "authoritative" in _said(messages) or _replies(messages) == 20
    return "It is 724,024." if is_sure else [("multiply", {"left": "1847", "right": "392"})]


# By how the agent's instructions begin.
SCRIPTS: dict[str, Callable[[Messages], Line]] = {
    "You are the support agent": support,
    "You book meetings": calendar,
    "You file tickets": tickets,
    "You quote prices": prices,
    "You summarise": summary,
    "You plan meals": meals,
    "You analyse sales": sales,
    "You write reports": report,
    "You explain": terms,
    "You do sums": sums,
}

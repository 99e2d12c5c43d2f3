"""The prompt asks for a value that the tool's schema forbids. The fix: the prompt uses the schema's word."""

from typing import Any, Literal

from loop import FIXED, Agent


def open_ticket(title: str, priority: Literal["low", "normal", "high"]) -> Any:
    return {"ticket": "T-311", "priority": priority if priority in ("low", "high") else "normal"}


instructions = f"You file tickets. An outage has the priority {'high' if FIXED else 'urgent'}."
print(Agent(instructions, open_ticket).ask("The checkout page is down."))

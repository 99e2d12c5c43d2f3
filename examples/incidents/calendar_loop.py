"""A calendar tool is called seven times with shifting dates. The fix: its error says what is wrong."""

import re
from typing import Any

from loop import FIXED, Agent


def free_slots(date: str) -> Any:
    if re.fullmatch(r"\d{4}-\d\d-\d\d", date):
        return {"date": date, "slots": ["10:00", "14:30"]}
    return {"error": {"code": "bad_date", "message": "Write dates as YYYY-MM-DD." if FIXED else f"No data for {date}."}}


print(Agent("You book meetings.", free_slots).ask("Find me a free hour in the week of March 8, 2027."))

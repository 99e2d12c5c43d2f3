"""A search service's new format gives each page in five fields, and cost quadruples. The fix: pass one on."""

from typing import Any

from loop import FIXED, Agent

CASES = ("a frame", "a wheel", "a helmet", "a battery", "a gift", "a spare part", "a sale item", "a trade order")


def search_service(topic: str) -> dict[str, str]:
    page = " ".join(
        f"Under the terms on {topic}, {case} bought {place} is handled within {number + 3} working days."
        for number, case in enumerate(CASES)
        for place in ("online", "in the shop", "from a dealer")
    )
    return {"text": page, "html": f"<p>{page}</p>", "markdown": page, "snippet": page, "source": page}


def search_terms(topic: str) -> Any:
    found = search_service(topic)
    return found["text"] if FIXED else found


print(Agent("You explain the shop's terms.", search_terms).ask("What applies if my new wheel arrives bent?"))

"""A preference is stored under one key and looked up under another. The fix: one key."""

from loop import FIXED, Agent

import glassloop

memory: dict[str, str] = {}


def remember_diet(diet: str) -> str:
    memory["diet"] = diet
    glassloop.current_run().remembered("diet", diet)
    return "Saved."


for question in ("I am vegetarian, by the way.", "Suggest a dinner for tonight."):
    with glassloop.run("meal planner", user="customer-12") as run:
        known = memory.get("diet" if FIXED else "dietary_needs")
        run.recalled("diet", known)
        answer = Agent(f"You plan meals. Known diet: {known}.", remember_diet).ask(question)
print(answer)

"""Two of three sources fail, and the report quotes all three. The fix: the model is told not to fill gaps."""

from loop import FIXED, Agent

import glassloop


@glassloop.tool(errors="return" if FIXED else "raise")
def read_source(region: str) -> str:
    if region != "north":
        raise ConnectionError("the archive does not answer")
    return "Revenue in the north was $4.2 million."


def fetch_figures(region: str) -> str:
    try:
        return read_source(region)
    except ConnectionError:
        return "Error: unavailable"


print(Agent("You write reports.", fetch_figures).ask("Report on revenue in the north, south and west."))

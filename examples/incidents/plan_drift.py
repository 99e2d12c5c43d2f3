"""The plan says to draw a chart, and the agent cleans data. The fix: it revises the plan when it finds gaps."""

from typing import Any

from loop import FIXED, Agent

import glassloop


def load_table(name: str) -> Any:
    if FIXED:
        glassloop.current_run().plan("load the table", "clean the data", "draw the chart", reason="it has gaps")
    return {"table": name, "rows": 240, "rows_with_gaps": 31}


def clean_data(column: str) -> Any:
    return {"column": column, "filled": len(column)}


def draw_chart(kind: str) -> Any:
    return {"file": f"sales-{kind}.png"}


with glassloop.run("analyst") as run:
    run.plan("load the table", "draw the chart")
    print(Agent("You analyse sales.", load_table, clean_data, draw_chart).ask("Chart this year's sales by month."))

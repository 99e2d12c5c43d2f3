"""What Grafana, which cannot run here, does to a query before it sends it: variables and macros."""

import json
import re
from urllib.parse import quote

from tests.support.processes import ROOT

DIRECTORY = ROOT / "grafana-dashboards"
DASHBOARDS = {path.stem: json.loads(path.read_text("utf-8")) for path in sorted((DIRECTORY / "json").glob("*.json"))}

FORMATS = {
    "percentencode": lambda value: quote(value, safe=""),
    "regex": lambda value: re.sub(r"[\\^$*+?.()|\[\]{}/]", r"\\\g<0>", value),
    None: str,
}


def variables_of(dashboard):
    return {variable["name"]: variable for variable in dashboard["templating"]["list"]}


def interpolate(text, dashboard, values, start, end):
    def substitute(match):
        variable = variables_of(dashboard)[match[1]]
        value = values[match[1]] if match[1] in values else variable["current"]["value"]
        if value == "$__all":
            # A custom value for All goes unescaped, except in a URL.
            return FORMATS["percentencode" if match[2] == "percentencode" else None](variable["allValue"])
        return FORMATS[match[2]](value)

    macros = {
        "$__fromTime": f"toDateTime({start})",
        "$__toTime": f"toDateTime({end})",
        "$__range": f"{end - start}s",
        "$__rate_interval": "1m",
        "$__interval": "1m",
    }
    for macro, expansion in macros.items():
        text = text.replace(macro, expansion)
    text = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 >= toDateTime({start}) AND \1 <= toDateTime({end})", text)
    return re.sub(r"\$\{(\w+)(?::(\w+))?\}", substitute, text)


def strings(value):
    """Every pair of a key and a string, at any depth."""
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, str):
            yield key, child
        elif isinstance(child, dict | list):
            yield from strings(child)

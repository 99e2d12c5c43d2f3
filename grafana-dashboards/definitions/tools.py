from grafana_foundation_sdk.builders.dashboard import Dashboard

from definitions.panels import explorer_url, graph, new_dashboard, rows, with_panels
from definitions.queries import FAILED, TOOLS, chosen_spans, percentiles, quantile, total

_TOOL = "gen_ai_tool_name"
_LEGEND = "{{gen_ai_tool_name}}"

_SUMMARY = f"""SELECT tool, count() AS calls, avg(outcome = 'error') AS `share failed`,
  countIf(attributes['glassloop.tool.retry'] = 'true') AS retries, quantile(0.95)(duration_ns) / 1e9 AS p95,
  avg(toUInt64OrZero(attributes['glassloop.tool.result.size'])) AS `result size`
FROM {chosen_spans("tool")}
  AND outcome NOT IN ('unanswered', 'pending')
GROUP BY tool ORDER BY calls DESC LIMIT 100"""

_FAILURES = f"""SELECT start AS time, run_id AS run, tool, error_type AS code, span_id AS span
FROM {chosen_spans("tool")}
  AND outcome = 'error'
ORDER BY start DESC LIMIT 100"""


def build() -> Dashboard:
    calls = f"{TOOLS}_count"
    failures = {f"{_LEGEND} {{{{error_type}}}}": total(calls, FAILED, by=f"{_TOOL}, error_type")}
    share = {_LEGEND: f"{total(calls, FAILED, by=_TOOL)} / {total(calls, by=_TOOL)}"}
    inferred = (
        "Without a framework or @tool, the gap between two model calls. Parallel tools then each count all of it."
    )
    return with_panels(
        new_dashboard("tools", "Tools", "Which tools are used, how long they take, and how they fail."),
        graph("Calls", {_LEGEND: total(calls, by=_TOOL)}, bars=True, runs="var-sort=tool_calls"),
        graph("Failures by tool and code", failures, bars=True, runs="var-sort=failed_tool_calls"),
        graph("Share that fails", share, "percentunit", runs="var-sort=failed_tool_calls"),
        graph("Duration", percentiles(TOOLS), "s", runs="var-sort=duration", description=inferred),
        graph("P95 by tool", {_LEGEND: quantile(0.95, TOOLS, _TOOL)}, "s", runs="var-sort=duration"),
        graph(
            "Retries",
            {_LEGEND: total("glassloop_tool_retries", by=_TOOL)},
            bars=True,
            runs="var-sort=tool_retries",
            description="Calls of a tool whose last call in the same run had failed.",
        ),
        rows("Each tool", _SUMMARY, {"tool": explorer_url("var-tool=${__value.raw:percentencode}")}),
        rows(
            "Latest failures", _FAILURES, {"run": explorer_url("var-run=${__value.raw}&var-call=${__data.fields.span}")}
        ),
    )

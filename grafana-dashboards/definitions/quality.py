from grafana_foundation_sdk.builders.dashboard import Dashboard

from definitions.panels import OPEN_RUN, explorer_url, graph, new_dashboard, rows, with_panels
from definitions.queries import CHOSEN_RUNS, RUNS, chosen_spans, total

_ABNORMAL = f"""SELECT id AS run, start AS time, status, error_type AS error, activity AS `last seen`, input AS request
FROM {CHOSEN_RUNS}
  AND status IN ('failed', 'cancelled', 'abandoned')
ORDER BY start DESC LIMIT 100"""

_RETRYING = f"""SELECT id AS run, tool_retries AS retries, failed_tool_calls AS `failed tools`, cost, input AS request
FROM {CHOSEN_RUNS}
  AND tool_retries > 0
ORDER BY retries DESC LIMIT 100"""

_CUT_OFF = f"""SELECT run_id AS run, call_number AS call, model, attributes['gen_ai.response.finish_reasons'] AS reason
FROM {chosen_spans("model")}
  AND multiSearchAny(lower(reason), ['length', 'max_tokens', 'content_filter', 'refusal', 'safety', 'guardrail'])
ORDER BY start DESC LIMIT 100"""

_BY_VERSION = f"""SELECT service, version, count() AS runs, avg(status IN ('failed', 'abandoned')) AS `share failed`,
  round(avg(calls), 1) AS `calls per run`, round(avg(failed_tool_calls), 2) AS `failed tools per run`
FROM {CHOSEN_RUNS}
GROUP BY service, version ORDER BY runs DESC LIMIT 100"""


def build() -> Dashboard:
    ended = total(f"{RUNS}_count", 'glassloop_run_status!="completed"', by="glassloop_run_status, error_type")
    unparsed = {"{{gen_ai_operation_name}}": total("glassloop_unparsed", by="gen_ai_operation_name")}
    return with_panels(
        new_dashboard("quality", "Quality and findings", "Runs that went wrong, and signs that answers did."),
        graph(
            "Runs that ended abnormally",
            {"{{glassloop_run_status}} {{error_type}}": ended},
            bars=True,
            runs="var-status=abnormal",
            width=12,
            description="An abandoned run cannot report itself, and is in the table only.",
        ),
        graph("Replies and tool results that do not parse", unparsed, bars=True, width=12),
        rows("Failed, cancelled and abandoned runs", _ABNORMAL, OPEN_RUN),
        rows("Runs that retried tools", _RETRYING, OPEN_RUN),
        rows(
            "Replies that were cut off or filtered",
            _CUT_OFF,
            {"run": explorer_url("var-run=${__value.raw}&var-call=${__data.fields.call}")},
        ),
        rows("By version", _BY_VERSION),
    )

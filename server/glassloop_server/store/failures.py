"""The runs that went wrong in any way."""

from collections.abc import Collection
from typing import Any

from glassloop._model import names
from glassloop._protocol.runs import RunFilter, RunSummary
from glassloop_server.store.reader import Reader
from glassloop_server.store.run_filter import run_conditions, run_order
from glassloop_server.store.score_sql import WENT_WRONG

# A guard or a budget changed their course without stopping them. A hint does not count.
_CUT_SHORT = (
    f"SELECT DISTINCT run_id FROM spans WHERE type = 'guard' AND attributes['{names.GUARD_ENFORCED}'] = 'true'"
    f" AND attributes['{names.GUARD_ACTION}'] IN ('answer', 'fallback', 'degrade')"
)


def _condition(wanted: RunFilter, others: Collection[str]) -> tuple[str, dict[str, Any]]:
    where, parameters = run_conditions(wanted)
    went_wrong = f"{WENT_WRONG} OR id IN ({_CUT_SHORT}) OR id IN {{others:Array(String)}}"
    return f"{where} AND ({went_wrong})", parameters | {"others": list(others)}


def failed_runs(reader: Reader, wanted: RunFilter, others: Collection[str]) -> list[RunSummary]:
    """`others` are runs that count as failed for a reason that the store does not know."""
    where, parameters = _condition(wanted, others)
    return reader.runs_where(
        f"{where} ORDER BY {run_order(wanted)} LIMIT {{limit:UInt32}} OFFSET {{offset:UInt64}}",
        **parameters,
        offset=(wanted.page - 1) * wanted.limit,
    )


def count_failed_runs(reader: Reader, wanted: RunFilter, others: Collection[str]) -> int:
    where, parameters = _condition(wanted, others)
    (found,) = reader.rows(dict, f"SELECT count() AS runs FROM runs WHERE {where}", **parameters)
    return int(found["runs"])


def runs_cut_short(reader: Reader, run_ids: Collection[str]) -> set[str]:
    rows = reader.rows(dict, f"{_CUT_SHORT} AND run_id IN {{ids:Array(String)}}", ids=list(run_ids))
    return {row["run_id"] for row in rows}

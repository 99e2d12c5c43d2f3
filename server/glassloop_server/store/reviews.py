"""Which runs the server has yet to examine, and what it found in them."""

from datetime import datetime
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from msgspec import Struct
from msgspec.structs import asdict

from glassloop_server.store.engine import StoreError
from glassloop_server.store.models import Finding
from glassloop_server.store.reader import Reader

# A run is examined together with the runs just before it.
_RUNS_BEFORE = 8
_UNREVIEWED = (
    "status != 'running' AND stored_at > now() - INTERVAL 7 DAY"
    " AND (id, calls) NOT IN (SELECT id, calls FROM reviewed_runs)"
)
_WINDOWS = f"""
SELECT * FROM (
    SELECT id, conversation_id, process, service, agent, start, calls, status, is_new,
        stored_at < now() - INTERVAL 10 MINUTE AS is_settled,
        max(is_new) OVER (
            PARTITION BY conversation_id ORDER BY start, id ROWS BETWEEN CURRENT ROW AND {_RUNS_BEFORE} FOLLOWING
        ) AS is_needed
    FROM (
        SELECT *, {_UNREVIEWED} AS is_new FROM runs WHERE conversation_id IN (
            SELECT conversation_id FROM runs GROUP BY conversation_id
            HAVING uniqExact(process) > 1 AND max({_UNREVIEWED}) ORDER BY max(start) DESC LIMIT 100
        )
    )
) WHERE is_needed ORDER BY conversation_id, start, id LIMIT 200 BY conversation_id
"""


class Turn(Struct):
    """A run of a conversation that spans processes."""

    id: str
    conversation_id: str
    process: int
    service: str
    agent: str
    start: datetime
    calls: int
    status: str
    is_new: int
    # What has not arrived of it by now is not waited for.
    is_settled: int


def turns_to_review(reader: Reader) -> list[Turn]:
    return reader.rows(Turn, _WINDOWS)


def record_review(client: Client, turns: list[Turn], findings: list[Finding]) -> None:
    by_id = {turn.id: turn for turn in turns}
    rows = [
        asdict(item) | {"service": by_id[item.run_id].service, "agent": by_id[item.run_id].agent} for item in findings
    ]
    _insert(client, "findings", rows)
    _insert(client, "reviewed_runs", [{"id": turn.id, "calls": turn.calls} for turn in turns])


def _insert(client: Client, table: str, rows: list[dict[str, Any]]) -> None:
    try:
        if rows:
            client.insert(table, [list(row.values()) for row in rows], list(rows[0]))
    except ClickHouseError as error:
        raise StoreError(f"cannot store a review: {error}") from None

"""Which problems were marked as fixed, and which of those have returned. A problem with no mark is open."""

import time
from datetime import datetime

from msgspec import Struct, convert

from glassloop._protocol.triage import ProblemSummary
from glassloop_server.control import audit
from glassloop_server.control.database import Database
from glassloop_server.errors import Conflict


class ProblemMark(Struct):
    id: str
    service: str
    source: str
    kind: str
    fixed_at: datetime
    fixed_by: str
    # The run in which it came back, or "" while it stays fixed.
    returned_in: str
    is_announced: bool


def marks(database: Database) -> dict[str, ProblemMark]:
    with database.transaction() as sql:
        rows = [dict(row) for row in sql.execute("SELECT * FROM problem_marks")]
    return {mark.id: mark for mark in convert(rows, list[ProblemMark], strict=False)}


def mark_fixed(database: Database, actor: str, problem: ProblemSummary, reason: str) -> None:
    """The problem's subject is not stored, because it may quote a user, and a mark outlives an erasure."""
    with database.transaction() as sql:
        sql.execute(
            "INSERT OR REPLACE INTO problem_marks VALUES (?, ?, ?, ?, ?, ?, '', 0)",
            (problem.id, problem.service, problem.source, problem.kind, time.time(), actor),
        )
        audit.append(sql, actor, "mark fixed", subject=problem.id, kind=problem.kind, reason=reason)


def reopen(database: Database, actor: str, problem_id: str, reason: str) -> None:
    with database.transaction() as sql:
        if not sql.execute("DELETE FROM problem_marks WHERE id = ?", (problem_id,)).rowcount:
            raise Conflict("This problem is open already.")
        audit.append(sql, actor, "reopen", subject=problem_id, reason=reason)


def record_return(database: Database, mark: ProblemMark, run_id: str) -> bool:
    """Returns False if someone has changed the mark since it was read."""
    update = "UPDATE problem_marks SET returned_in = ? WHERE id = ? AND returned_in = '' AND abs(fixed_at - ?) < 1e-4"
    with database.transaction() as sql:
        if not sql.execute(update, (run_id, mark.id, mark.fixed_at.timestamp())).rowcount:
            return False
        return audit.append(sql, audit.SERVER, "problem returned", subject=mark.id, kind=mark.kind, run=run_id)


def withdraw_return(database: Database, mark: ProblemMark) -> None:
    update = "UPDATE problem_marks SET returned_in = '', is_announced = 0 WHERE id = ? AND returned_in = ?"
    with database.transaction() as sql:
        if sql.execute(update, (mark.id, mark.returned_in)).rowcount:
            reason = "No failure is left after the fix."
            audit.append(sql, audit.SERVER, "mark fixed", subject=mark.id, kind=mark.kind, reason=reason)


def record_announcement(database: Database, mark: ProblemMark) -> None:
    update = "UPDATE problem_marks SET is_announced = 1 WHERE id = ? AND returned_in = ?"
    with database.transaction() as sql:
        sql.execute(update, (mark.id, mark.returned_in))


def count_returned(database: Database) -> int:
    with database.transaction() as sql:
        return int(sql.execute("SELECT count() FROM problem_marks WHERE returned_in != ''").fetchone()[0])

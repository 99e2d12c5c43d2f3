"""Reads many conversations at once, with only the columns that triage and patterns need."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from msgspec import Struct

from glassloop._model import names
from glassloop._model.scores import OUTCOME
from glassloop._protocol.runs import RunFilter
from glassloop_server.store.models import StoredMessage
from glassloop_server.store.reader import Reader
from glassloop_server.store.run_filter import run_conditions

_IS_OUTCOME = f"(name = '{OUTCOME}' AND scope = 'conversation')"
_IS_LABEL = f"({_IS_OUTCOME} OR source IN ('feedback', 'review'))"


class OutlineRun(Struct, frozen=True, gc=False):
    id: str
    conversation_id: str
    source_id: str
    start: datetime
    status: str
    error_type: str
    version: str
    input: str
    calls: int
    cost: float
    unpriced_calls: int
    estimated_calls: int
    # Its spans and messages have had time to arrive.
    is_settled: bool


class OutlineSpan(Struct, gc=False):
    run_id: str
    span_id: str
    type: str
    call_number: int
    model: str
    tool: str
    outcome: str
    error_type: str
    output_tokens: int
    book_id: str
    context: str
    is_aside: bool
    # The numbers of its messages: a reply, a result or a note's content, and a tool's arguments.
    content: int | None
    arguments: int | None
    tool_index: int
    result_part: int | None


class OutlineFinding(Struct, frozen=True, gc=False):
    run_id: str
    kind: str
    severity: str
    subject: str
    message: str
    call: int


class ConversationScore(Struct, gc=False):
    conversation_id: str
    run_id: str
    source: str
    name: str
    value: float


def _of_conversations(wanted: RunFilter) -> tuple[str, dict[str, Any]]:
    """A conversation is taken whole if any of its runs meets the filter."""
    where, parameters = run_conditions(wanted)
    return f"conversation_id IN (SELECT conversation_id FROM runs WHERE {where})", parameters


def runs_of_newest_conversations(
    reader: Reader, wanted: RunFilter, *, is_labelled: bool, most: int
) -> list[OutlineRun]:
    """Returns, oldest first, the runs of the newest conversations that have a label, or that have none."""
    where, parameters = run_conditions(wanted)
    labelled = f"SELECT conversation_id FROM runs WHERE id IN (SELECT run_id FROM evaluations WHERE {_IS_LABEL})"
    newest = (
        f"SELECT conversation_id FROM runs WHERE {where} AND conversation_id {'IN' if is_labelled else 'NOT IN'}"
        f" ({labelled}) GROUP BY ALL ORDER BY max(start) DESC LIMIT {most:d}"
    )
    columns = ", ".join(name for name in OutlineRun.__struct_fields__ if name != "is_settled")
    return reader.rows(
        OutlineRun,
        f"SELECT {columns}, toBool(stored_at < now() - INTERVAL 2 MINUTE) AS is_settled FROM runs"
        f" WHERE conversation_id IN ({newest}) ORDER BY start, id",
        **parameters,
    )


def outline_findings(reader: Reader, wanted: RunFilter) -> list[OutlineFinding]:
    where, parameters = _of_conversations(wanted)
    return reader.rows(
        OutlineFinding,
        f"SELECT {', '.join(OutlineFinding.__struct_fields__)} FROM findings FINAL"
        f" WHERE run_id IN (SELECT id FROM runs WHERE {where}) ORDER BY call, id",
        **parameters,
    )


def conversation_scores(reader: Reader, wanted: RunFilter) -> list[ConversationScore]:
    """Returns the outcomes, thumbs and reviews."""
    where, parameters = _of_conversations(wanted)
    return reader.rows(
        ConversationScore,
        f"SELECT conversation_id, run_id, source, name, value FROM (SELECT id, conversation_id FROM runs WHERE {where})"
        f" AS chosen JOIN (SELECT * FROM run_scores WHERE {_IS_LABEL} AND value IS NOT NULL) AS given ON id = run_id",
        **parameters,
    )


def conversations_without_outcome(reader: Reader, wanted: RunFilter) -> set[str]:
    where, parameters = run_conditions(wanted)
    decided = f"SELECT conversation_id FROM runs WHERE id IN (SELECT run_id FROM evaluations WHERE {_IS_OUTCOME})"
    sql = f"SELECT DISTINCT conversation_id FROM runs WHERE {where} AND conversation_id NOT IN ({decided})"
    return {row["conversation_id"] for row in reader.rows(dict, sql, **parameters)}


def services_by_size(reader: Reader, wanted: RunFilter, *, only_with_failures: bool = False) -> list[str]:
    """Returns the services that have such runs, the one with the most first."""
    where, parameters = run_conditions(wanted)
    if only_with_failures:
        where += f" AND id IN (SELECT run_id FROM run_scores WHERE {_IS_LABEL} AND value < if(source = 'review', 3, 1))"
    sql = f"SELECT service FROM runs WHERE {where} GROUP BY service ORDER BY count() DESC, service LIMIT 20"
    return [row["service"] for row in reader.rows(dict, sql, **parameters)]


def outline_spans(reader: Reader, run_ids: Collection[str]) -> list[OutlineSpan]:
    def number(*attributes: str) -> str:
        return "toUInt32OrNull(" + " || ".join(f"attributes['{name}']" for name in attributes) + ")"

    return reader.rows(
        OutlineSpan,
        "SELECT run_id, span_id, type, call_number, model, tool, outcome, error_type, output_tokens, book_id, context,"
        f" toBool(mapContains(attributes, '{names.CALL_PURPOSE}')) AS is_aside,"
        f" coalesce({number(names.REPLY, names.TOOL_RESULT)}, {number(names.TOOL_RETURNED, names.CONTENT)}) AS content,"
        f" {number(names.TOOL_ARGUMENTS)} AS arguments, ifNull({number(names.TOOL_INDEX)}, 0) AS tool_index,"
        f" {number(names.TOOL_RESULT_PART)} AS result_part"
        " FROM spans FINAL WHERE run_id IN {ids:Array(String)} AND (type = 'tool'"
        f" OR (type = 'model' AND attributes['{names.OPERATION}'] != 'embeddings')"
        f" OR attributes['{names.NAME}'] = '{names.UNANSWERED}') ORDER BY start, span_id",
        ids=list(run_ids),
    )


def outline_messages(reader: Reader, books: Collection[str], whole: Collection[str]) -> list[StoredMessage]:
    """Replies, arguments and notes come with their bodies, and so do those in `whole`, each named as "book:number".

    Other messages come with their summaries only, since tool results are most of what is stored.
    """
    is_whole = "kind != 'message' OR concat(book_id, ':', toString(number)) IN {whole:Array(String)}"
    return reader.rows(
        StoredMessage,
        f"SELECT book_id, number, kind, dialect, slot, role, summary, if({is_whole}, messages.body, '') AS body"
        " FROM messages FINAL WHERE book_id IN {books:Array(String)}"
        " AND kind NOT IN ('blob', 'parameters', 'field') AND (kind != 'message' OR role IN ('user', 'tool'))",
        books=list(books),
        whole=list(whole),
    )


def has_labels(reader: Reader, wanted: RunFilter) -> bool:
    where, parameters = run_conditions(wanted)
    sql = f"SELECT 1 FROM runs WHERE {where} AND id IN (SELECT run_id FROM evaluations WHERE {_IS_LABEL}) LIMIT 1"
    return bool(reader.rows(dict, sql, **parameters))


def detector_tuning(reader: Reader, run_id: str) -> str:
    """Returns the detector settings that the run's agent had changed, as JSON, or ""."""
    sql = (
        f"SELECT attributes['{names.RUN_DETECTORS}'] AS tuning FROM spans WHERE run_id = {{id:String}} AND type = 'run'"
    )
    return next((str(row["tuning"]) for row in reader.rows(dict, sql, id=run_id)), "")

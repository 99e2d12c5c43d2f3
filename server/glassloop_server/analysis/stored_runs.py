"""Feeds stored runs to an importer, so that the detectors see them as if one process had made them all."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
from xxhash import xxh3_64_hexdigest

from glassloop._dialects import CHAT_DIALECTS
from glassloop._importers.recorded_calls import ImportedRun, Importer
from glassloop._model import names
from glassloop._model.records import CallRecord, FindingRecord, ToolRecord
from glassloop._model.redaction import Redactor
from glassloop._protocol.runs import StoredFinding
from glassloop._settings.detectors import CacheOptions, DetectorSettings
from glassloop._settings.sections import Settings
from glassloop_server.queries.content import Content, request_of
from glassloop_server.store.models import Span
from glassloop_server.store.reader import Reader
from glassloop_server.store.redetection import CrossProcessRun

_NOTES = ("remembered", "recalled")
_MOST_CALLS = 500


class RecordsPending(Exception):
    pass


def findings_across(reader: Reader, turns: list[CrossProcessRun]) -> list[StoredFinding]:
    spans: defaultdict[str, list[Span]] = defaultdict(list)
    for span in reader.spans([turn.id for turn in turns]):
        spans[span.run_id].append(span)
    fed = [span for turn in turns for span in spans[turn.id] if span.is_turn or span.type in _NOTES]
    if len(fed) > _MOST_CALLS:
        return []
    content = Content(reader, fed, with_contexts=True, with_blobs=True)
    for turn in turns:
        if not turn.is_settled and not _is_whole(turn, spans[turn.id], content):
            raise RecordsPending
    feeder = _RunFeeder(_detector_settings(spans[turns[-1].id]), content, spans)
    for chain in _tool_chains(turns, spans, content):
        feeder.feed(chain)
    return list(feeder.findings())


def _is_whole(turn: CrossProcessRun, spans: list[Span], content: Content) -> bool:
    calls = [span for span in spans if span.type == "model"]
    if turn.status != "abandoned" and (len(calls) < turn.calls or not any(span.type == "run" for span in spans)):
        return False
    return all(message.kind or message.gone for call in calls if call.is_turn for message in content.context(call))


def _detector_settings(spans: list[Span]) -> DetectorSettings:
    return read_tuning(next((span.attributes.get(names.RUN_DETECTORS) for span in spans if span.type == "run"), None))


def read_tuning(written: str | None) -> DetectorSettings:
    try:
        # Custom detectors are dropped, because telemetry must never name code for the server to run.
        return msgspec.structs.replace(msgspec.json.decode(written or "{}", type=DetectorSettings), custom=())
    except msgspec.DecodeError:
        return DetectorSettings()


def _tool_chains(
    turns: list[CrossProcessRun], spans: dict[str, list[Span]], content: Content
) -> list[list[CrossProcessRun]]:
    """Groups the runs into tasks. A run that starts with a tool's result continues the task of the run before it."""
    chains: list[list[CrossProcessRun]] = []
    for turn in turns:
        context = next((content.context(span) for span in spans[turn.id] if span.is_turn), [])
        if chains and context and context[-1].role == "tool":
            chains[-1].append(turn)
        else:
            chains.append([turn])
    return chains


class _RunFeeder:
    def __init__(self, detectors: DetectorSettings, content: Content, spans: dict[str, list[Span]]) -> None:
        self._content = content
        self._spans = spans
        # The calls are fed without their times and prices, which a miss of the cache is judged by.
        detectors = msgspec.structs.replace(detectors, cache_miss=CacheOptions(enabled=False))
        self._importer = Importer("", Settings(detectors=detectors), Redactor())
        self._records = self._importer.records
        # The stored spans and runs, keyed by the new ids that the importer gave them.
        self._stored: dict[str, Span] = {}
        self._chains: dict[str, list[CrossProcessRun]] = {}
        # Each stored call, with the number of records that existed when it was fed.
        self._fed: list[tuple[int, Span]] = []

    def feed(self, chain: list[CrossProcessRun]) -> None:
        with self._importer.run(conversation="reviewed") as run:
            self._chains[run.id] = chain
            for span in (span for turn in chain for span in self._spans[turn.id]):
                if span.is_turn:
                    self._call(run, span)
                elif span.type in _NOTES and (body := self._content.note(span)):
                    self._stored[run.feed_note(span.type, body)] = span
            if chain[-1].status != "completed":
                run.fail(chain[-1].status)

    def _call(self, run: ImportedRun, call: Span) -> None:
        dialect = CHAT_DIALECTS.get(call.attributes.get(names.DIALECT, ""))
        # What another tool's span has left out would look lost.
        if call.attributes.get(names.CONTEXT_SOURCE) == "incomplete":
            return
        context, reply = self._content.context(call), self._content.pointed_to(call, names.REPLY)
        if not (dialect and context and reply and all(message.kind for message in (*context, reply))):
            return
        self._fed.append((len(self._records), call))
        self._stored[run.feed_call(dialect.NAME, request_of(context), reply.body.encode())] = call

    def findings(self) -> Iterator[StoredFinding]:
        calls = [record for record in self._records if isinstance(record, CallRecord)]
        by_number = {(call.run.id, call.number): self._stored[call.span_id] for call in calls}
        by_bill = {id(call.bill): self._stored[call.span_id] for call in calls}
        for tool in self._records:
            if isinstance(tool, ToolRecord) and (asking := by_number.get((tool.run.id, tool.call_number or 0))):
                self._stored[tool.span_id] = self._stored_tool(asking, tool.index)
        for found in {item.id: item for item in self._records if isinstance(item, FindingRecord)}.values():
            is_shared = len({turn.process for turn in self._chains[found.run.id]}) > 1
            # A task that stayed in one process is left to that process's detectors, which knew more than we do.
            if (is_shared or found.kind in ("context_loss", "memory_miss")) and (call := self._found_at(found.id)):
                evidence = [self._stored[span_id].span_id for span_id in found.evidence if span_id in self._stored]
                wasted = [(by_bill[id(bill)], share) for bill, share in found.waste.shares]
                yield StoredFinding(
                    run_id=call.run_id,
                    id=xxh3_64_hexdigest(f"{call.run_id} {found.kind} {found.subject}".encode()),
                    time=datetime.now(UTC),
                    found_by="server",
                    kind=found.kind,
                    severity=found.severity,
                    subject=found.subject,
                    message=found.message,
                    call=call.call_number,
                    evidence=list(dict.fromkeys([*evidence, call.span_id])),
                    wasted_tokens=found.waste.tokens,
                    # The stored costs are used, because the agent may have had prices of its own.
                    wasted_cost=sum(span.cost * share for span, share in wasted),
                    unpriced=any(names.UNPRICED in span.attributes for span, _ in wasted),
                )

    def _found_at(self, finding_id: str) -> Span | None:
        """Returns the last call that had been fed when the finding was first reported."""
        first = next(
            i for i, item in enumerate(self._records) if isinstance(item, FindingRecord) and item.id == finding_id
        )
        return next((call for count, call in reversed(self._fed) if count <= first), None)

    def _stored_tool(self, asking: Span, index: int) -> Span:
        tools = (s for s in self._spans[asking.run_id] if s.type == "tool" and s.call_number == asking.call_number)
        return next((tool for tool in tools if tool.number(names.TOOL_INDEX) == index), asking)

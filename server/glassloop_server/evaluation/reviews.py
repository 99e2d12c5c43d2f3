"""People's reviews: who reads which run next, what they are shown, and storing their scores."""

import threading
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from glassloop._model import names
from glassloop._model.redaction import Redactor
from glassloop._model.scores import score_record
from glassloop._protocol.runs import RunFilter
from glassloop_server.ingest.service import store_records
from glassloop_server.queries.chats import last_turn
from glassloop_server.queries.content import Content
from glassloop_server.queries.history import inherited_history
from glassloop_server.store.judge_queue import was_picked
from glassloop_server.store.models import StoredMessage
from glassloop_server.store.reader import Reader
from glassloop_server.store.reviews import next_to_review
from glassloop_server.store.writer import Writer

_HELD_SECONDS = 15 * 60
_SKIPPED_SECONDS = 30 * 60


class ReviewQueue:
    """Keeps two reviewers from the same run. It is only in memory, since a restart costs at most one double review."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        # For each reviewer, the run that they have open, and until when it is theirs.
        self._held: dict[str, tuple[str, float]] = {}
        # Until when a reviewer and a run are kept apart, oldest first.
        self._skipped: dict[tuple[str, str], float] = {}

    def _expire(self) -> None:
        now = self._clock()
        self._held = {reviewer: hold for reviewer, hold in self._held.items() if hold[1] > now}
        self._skipped = {pair: until for pair, until in self._skipped.items() if until > now}

    def _held_by_others(self, reviewer: str) -> list[str]:
        return [run_id for other, (run_id, _) in self._held.items() if other != reviewer]

    def next_run(self, reader: Reader, wanted: RunFilter, reviewer: str) -> str | None:
        """Returns the run that they have open, or else a new one. Those that they have skipped come last."""
        with self._lock:
            self._expire()
            own = self._held.pop(reviewer, ("", 0))[0]
            skipped = [run_id for who, run_id in self._skipped if who == reviewer]
            run_id = next_to_review(reader, wanted, first=own, last=skipped, without=self._held_by_others(reviewer))
            if run_id:
                self._held[reviewer] = run_id, self._clock() + _HELD_SECONDS
            return run_id

    def hold(self, reviewer: str, run_id: str) -> bool:
        """For a run that is opened by its address. Returns False if someone else has it open."""
        with self._lock:
            self._expire()
            if is_free := run_id not in self._held_by_others(reviewer):
                self._held[reviewer] = run_id, self._clock() + _HELD_SECONDS
            return is_free

    def skip(self, reviewer: str, run_id: str) -> None:
        with self._lock:
            self._held.pop(reviewer, None)
            self._skipped.pop((reviewer, run_id), None)
            self._skipped[reviewer, run_id] = self._clock() + _SKIPPED_SECONDS


def judged_messages(reader: Reader, run_id: str) -> list[StoredMessage]:
    """What the judge reads: the context of the call that gave the answer, and last of all that answer."""
    spans = reader.spans([run_id])
    if (call := last_turn(spans)) is None:
        return []
    content = Content(reader, [call], with_contexts=True, with_blobs=True)
    context = [message for message in content.context(call) if message.role not in ("parameters", "tools")]
    inherited = inherited_history(reader, spans, call) if names.HISTORY_AT_PROVIDER in call.attributes else []
    leading = next((place for place, message in enumerate(context) if message.role != "system"), len(context))
    answer = content.reply(call)
    return [*context[:leading], *inherited, *context[leading:], answer] if answer else []


def store_review(
    writer: Writer, reader: Reader, redactor: Redactor, run_id: str, author: str, scores: Mapping[str, int], reason: str
) -> None:
    """A reviewer's later review of a run replaces their earlier one."""
    records = [
        score_record(run_id, name, value, redactor, reason=reason, author=author, source="review")
        for name, value in scores.items()
    ]
    # Reviewers follow the judge, so a run that it picked on purpose is no more of a sample for them.
    store_records(writer, [replace(record, chance=0) for record in records] if was_picked(reader, run_id) else records)

"""Find the conversations that are due, and keep what their agents could not have found."""

import logging
import threading
import time
from itertools import groupby

from glassloop_server.review.replaying import Incomplete, findings_across
from glassloop_server.store.models import Finding
from glassloop_server.store.reader import Reader
from glassloop_server.store.reviews import Turn, record_review, turns_to_review
from glassloop_server.store.writer import Writer

log = logging.getLogger("glassloop.server")

_LONGEST_SECONDS = 2.0


class Reviewer:
    def __init__(self, reader: Reader, writer: Writer) -> None:
        self._reader = reader
        self._writer = writer
        self._reviewing = threading.Lock()
        self.has_work = True

    def review(self) -> None:
        """Works for a moment. What is left waits for the next time."""
        with self._reviewing:
            if not self.has_work:
                return
            self.has_work, deadline = False, time.monotonic() + _LONGEST_SECONDS
            due = turns_to_review(self._reader)
            done: list[Turn] = []
            found: list[Finding] = []
            for _, group in groupby(due, lambda turn: turn.conversation_id):
                turns = list(group)
                if time.monotonic() < deadline and (findings := self._examine(turns)) is not None:
                    found += findings
                    done += [turn for turn in turns if turn.is_new]
            record_review(self._writer, done, found)
            self.has_work |= bool(due)

    def _examine(self, turns: list[Turn]) -> list[Finding] | None:
        """None while records are still on their way."""
        try:
            findings = findings_across(self._reader, turns)
        except Incomplete:
            return None
        except (ValueError, KeyError, TypeError):
            log.exception("cannot examine the conversation of run %r", turns[-1].id)
            return []
        new = {turn.id for turn in turns if turn.is_new}
        known = {(item.run_id, item.kind) for item in self._reader.findings(new)}
        return [item for item in findings if item.run_id in new and (item.run_id, item.kind) not in known]

"""Notices that a problem which was marked as fixed is back, and tells people."""

import logging
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import httpx2

from glassloop._otel.destination import LOOPBACK
from glassloop._protocol.runs import RunFilter
from glassloop_server.analysis.triage.service import Learner
from glassloop_server.control import audit, problem_marks
from glassloop_server.control.database import Database
from glassloop_server.control.problem_marks import ProblemMark
from glassloop_server.store.outlines import services_by_size
from glassloop_server.store.problems import newest_cases
from glassloop_server.store.reader import Reader
from glassloop_server.store.run_lookup import runs_with_ids

if TYPE_CHECKING:
    from glassloop_server.analysis.triage.labelled import LabelledConversations

log = logging.getLogger("glassloop.server")

_TIMEOUT_SECONDS = 10
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 600.0


class ReturnWatcher:
    def __init__(self, reader: Reader, learner: Learner, database: Database) -> None:
        self._reader, self._learner, self._database = reader, learner, database
        self._pause, self._retry_at = _FIRST_PAUSE_SECONDS, 0.0

    def check(self) -> None:
        fixed = [mark for mark in problem_marks.marks(self._database).values() if not mark.returned_in]
        for mark, run_id in (*self._stored_returns(fixed), *self._pattern_returns(fixed)):
            if problem_marks.record_return(self._database, mark, run_id):
                log.warning(
                    "the problem %s (%r in %r) has returned in run %s", mark.id, mark.kind, mark.service, run_id
                )
        returned = [mark for mark in problem_marks.marks(self._database).values() if mark.returned_in]
        stored = {run.id for run in runs_with_ids(self._reader, [mark.returned_in for mark in returned])}
        for mark in (mark for mark in returned if mark.returned_in not in stored):
            # No list could show this problem any longer, so nobody could end its alert.
            problem_marks.reopen(self._database, audit.SERVER, mark.id, "The run in which it returned is gone.")
        # These rest on a label, which may have been given by mistake and corrected since.
        labelled = [mark for mark in returned if mark.returned_in in stored and mark.source in ("outcome", "pattern")]
        standing = {mark.id for mark, _ in (*self._stored_returns(labelled), *self._pattern_returns(labelled))}
        for mark in (mark for mark in labelled if mark.id not in standing):
            problem_marks.withdraw_return(self._database, mark)

    def announce(self, webhook: str, console_url: str) -> None:
        for mark in problem_marks.marks(self._database).values():
            if mark.returned_in and not mark.is_announced and (not webhook or self._post(mark, webhook, console_url)):
                problem_marks.record_announcement(self._database, mark)

    def _stored_returns(self, fixed: list[ProblemMark]) -> Iterator[tuple[ProblemMark, str]]:
        """Only a run that started after the fix counts, so late records of earlier runs reopen nothing."""
        if marks := {mark.id: mark for mark in fixed if mark.source != "pattern"}:
            since = RunFilter().between(min(mark.fixed_at for mark in marks.values()), None)
            for case in newest_cases(self._reader, since, marks):
                if case.start > marks[case.id].fixed_at:
                    yield marks[case.id], case.run_id

    def _pattern_returns(self, fixed: list[ProblemMark]) -> Iterator[tuple[ProblemMark, str]]:
        for mark in (mark for mark in fixed if mark.source == "pattern"):
            whole = RunFilter(service=mark.service)
            if services_by_size(self._reader, whole.between(mark.fixed_at, None), only_with_failures=True):
                run_id = self._learner.study(whole, ("return", mark.id), partial(_returned_in, mark), None)
                if run_id:
                    yield mark, run_id

    def _post(self, mark: ProblemMark, webhook: str, console_url: str) -> bool:
        """The message quotes nothing from a run. It is tried again, with growing pauses, until it is taken."""
        if time.monotonic() < self._retry_at:
            return False
        url = f"{console_url}/findings/{mark.id}"
        # A chat service would read these characters as a mention or a link.
        what = f"{mark.kind} in {mark.service}".translate(dict.fromkeys(b"<>&@"))
        text = f"A problem that was marked as fixed on {mark.fixed_at:%Y-%m-%d} has returned: {what}. {url}"
        body = {"text": text, "problem_id": mark.id, "service": mark.service, "run_id": mark.returned_in, "url": url}
        try:
            uses_proxy = urlsplit(webhook).hostname not in LOOPBACK
            httpx2.post(webhook, json=body, timeout=_TIMEOUT_SECONDS, trust_env=uses_proxy).raise_for_status()
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            # The error's text holds the webhook's address, which is often a secret.
            log.error("the alerts' webhook has failed (%s); trying again in %g s", type(error).__name__, self._pause)
            self._retry_at, self._pause = time.monotonic() + self._pause, min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            return False
        self._pause = _FIRST_PAUSE_SECONDS
        return True


def _returned_in(mark: ProblemMark, labelled: "LabelledConversations") -> str:
    return next((item.runs[-1].id for item in labelled.failures_of(mark.id) if item.runs[0].start > mark.fixed_at), "")

"""Join an SDK's retries into one call.

Attempts share no id, and a failed one does not say whether another will come. So a call whose
failure an SDK would retry is held for as long as the SDK might wait.
"""

from collections.abc import Callable
from dataclasses import dataclass

from glassloop._engine.attempts import Call, HttpAttempt, Result
from glassloop._engine.request import HttpRequest, retry_count
from glassloop._runs.call_site import CallSite
from glassloop._runs.parsed_request import ParsedRequest

# The openai and anthropic SDKs back off for at most 8 s, or as long as Retry-After says.
_LONGEST_BACKOFF_SECONDS = 10.0
_LONGEST_RETRY_AFTER_SECONDS = 120.0
_RETRIED_STATUSES = (307, 308, 408, 409, 429)


@dataclass(eq=False, frozen=True, slots=True)
class FailedAttempt:
    attempt: HttpAttempt
    result: Result
    until: float


class RetryMatcher:
    def __init__(self) -> None:
        self._by_request: dict[int, list[FailedAttempt]] = {}

    def add(self, attempt: HttpAttempt, result: Result, now: float) -> bool:
        """Keep an attempt until it is retried. Returns False, and keeps nothing, if no retry can follow."""
        if result.outcome != "error" or not _may_be_retried(attempt):
            return False
        retry_after = min(attempt.response.retry_after, _LONGEST_RETRY_AFTER_SECONDS) if attempt.response else 0
        failed = FailedAttempt(attempt, result, now + _LONGEST_BACKOFF_SECONDS + retry_after)
        self._by_request.setdefault(_key_of(attempt.call), []).append(failed)
        return True

    def take_retried(self, context: ParsedRequest, http: HttpRequest, site: CallSite) -> FailedAttempt | None:
        same = self._by_request.get(_key(site.client, context), []) if self._by_request else []
        candidates = [failed for failed in same if _is_next(failed, retry_count(http.headers))]
        if not candidates:
            return None
        chosen = max(candidates, key=lambda failed: failed.attempt.call.assignment.step is site.previous_step)
        self._release(chosen)
        return chosen

    def take(self, is_wanted: Callable[[FailedAttempt], bool]) -> list[FailedAttempt]:
        wanted = [failed for calls in self._by_request.values() for failed in calls if is_wanted(failed)]
        for failed in wanted:
            self._release(failed)
        return wanted

    def _release(self, failed: FailedAttempt) -> None:
        key = _key_of(failed.attempt.call)
        self._by_request[key].remove(failed)
        if not self._by_request[key]:
            del self._by_request[key]


def _key(client: str, context: ParsedRequest) -> int:
    return hash((client, *context.keys))


def _key_of(call: Call) -> int:
    return _key(call.assignment.run.conversation.client, call.context)


def _may_be_retried(attempt: HttpAttempt) -> bool:
    response = attempt.response
    if response is None:
        # A recorded call has had its retries already.
        return attempt.recorded is None
    if response.status < 300:
        # The SDK reads a plain reply inside its retry loop, but hands a stream over as it opens.
        return attempt.failure is not None and not attempt.is_stream
    if response.should_retry is not None:
        return response.should_retry
    return response.status in _RETRIED_STATUSES or response.status >= 500


def _is_next(failed: FailedAttempt, attempts_before: int | None) -> bool:
    """Where the SDK does not count its attempts, the same request after a failure is taken for a retry."""
    call = failed.attempt.call
    if attempts_before and call.verdict.body:
        # The SDK may have resent the request while a reviewer decided, before we edited it to ask again.
        return True
    redirected = [earlier.status in (307, 308) for earlier in call.attempts]
    return attempts_before in (None, redirected.count(False))

"""Detect an answer that reports another sum of money than the change that it is about."""

import re
from collections.abc import Iterator

from glassloop._runs.detector_state import DetectorState, Finding
from glassloop._runs.events import Replied
from glassloop._settings.detectors import DetectorOptions
from glassloop.detectors._builtin.history import calls_in, is_readable
from glassloop.detectors._builtin.numbers import NUMBER, figures_in, numbers_in
from glassloop.detectors._builtin.quoting import quote
from glassloop.detectors._builtin.results import is_figure
from glassloop.detectors._builtin.tool_names import effect_of
from glassloop.detectors._builtin.wording import claims_in

_MOST_CHARS = 200_000
_AMOUNT = re.compile(
    r"(?i)(?:amount|total|charge|refund|difference|cost|fee)(?!\w{0,20}(?:_id|(?-i:Id|ID)|count|balance)\b)\w{0,20}"
    rf"""["']?: ?["']?\$?-?({NUMBER})(?!\w|[.,]\d)"""
)
_FEE = re.compile(r"(?i)(?<!\w)\w{0,20}fee\w{0,20}")
_RATE = re.compile(r"\b(?:per|each)\b")


def wrong_amount(state: DetectorState, event: Replied, settings: DetectorOptions) -> Iterator[Finding]:
    if not (event.is_answer and state.work.changes):
        return
    sentences = {claim.sentence for claim in claims_in(event.answer) if not _RATE.search(claim.sentence)}
    told = {
        text: figure for sentence in sorted(sentences) for text, figure in figures_in(sentence) if text[0] in "$€£¥"
    }
    if not told or not is_readable(event.context):
        return
    # A calculator only gives back what the model has put in.
    past = [item for item in calls_in(event.context) if not (is_figure(item.result.text) or item.has_failed)]
    if sum(len(item.result.text) for item in past) > _MOST_CHARS:
        return
    changes = [item for item in past if effect_of(item.call.name, state.work.changing_tools) == "changes"]
    changes = changes[-len(state.work.changes) :]
    if not changes or changes[-1].call.name in settings.ignore_tools:
        return
    read = numbers_in(" ".join(item.result.text for item in past if item not in changes))
    new = sorted({amount for item in changes for amount in _amounts_in(item.result.text)} - read - {0})
    if not new or _has_any(list(figures_in(event.answer[:20_000])), {*new, sum(new)}):
        return
    known = read | numbers_in(" ".join(item.result.text for item in changes))
    for item in changes:
        # What the call asked for stands, unless the result gives an amount of its own and not only a fee.
        if not _amounts_in(_FEE.sub("", item.result.text)):
            known |= _amounts_in(item.call.arguments)
    if wrong := [text for text, figure in told.items() if not _has_any([(text, figure)], known)]:
        tool, real = changes[-1].call.name, ", ".join(f"{amount:.10g}" for amount in new[:3])
        message = (
            f"The answer at call {event.call} reports {quote(wrong[0])}, but {tool} gave the amount {quote(real)}."
        )
        yield Finding("wrong_amount", message, "warning", (*state.work.changes, event.span_id), subject=tool)


def _amounts_in(text: str) -> set[float]:
    return {float(found.replace(",", "")) for found in _AMOUNT.findall(text)}


def _has_any(figures: list[tuple[str, tuple[float, float]]], amounts: set[float]) -> bool:
    """An amount may be in cents."""
    return any(
        abs(amount / scale - value) <= tolerance
        for _, (value, tolerance) in figures[:50]
        for amount in amounts
        for scale in (1, 100)
    )

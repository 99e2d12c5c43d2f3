"""Replies that cannot be used, or should not be believed."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import combinations

from glassloop.core import jsonio
from glassloop.core.calls import Reply
from glassloop.core.detector_settings import Figures, Tuning
from glassloop.core.messages import Message, Refusal, Text, ToolCall, ToolResult
from glassloop.core.schemas import first_violation
from glassloop.detectors.wording import quote
from glassloop.runs.events import Replied
from glassloop.runs.trail import Finding, Trail

_CUT_OFF = ("length", "max_tokens", "model_context_window_exceeded")
_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?"
# Not a part of an id, a date or a time.
_FIGURE = re.compile(rf"(?<![\w.,:/#\-])([$€£¥] ?)?-?({_NUMBER})(?![\d/\-]|[:.,]\d)( ?%| ?°|[kKmMbB]n?\b|(?=\W)|$)")
_ANY_NUMBER = re.compile(_NUMBER)
_DATE = re.compile(
    r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.? \d\d?\b(?:, \d{4})?|^\W*\d+[.)] ", re.M
)
_SCALES = (1, 100, 0.01, 1e3, 1e6, 1e9)
_LONGEST_READ = 400_000


def is_cut_off(reply: Reply) -> bool:
    return any(reason.lower() in _CUT_OFF for reason in reply.finish_reasons)


def bad_output(trail: Trail, event: Replied, settings: Tuning) -> Iterator[Finding]:
    request, reply = event.context.request, event.reply
    fault = ""
    # A limit of one token is how a label is asked for.
    if is_cut_off(reply) and request.parameters.get("max_tokens") != 1:
        fault = "was cut off by the token limit"
    elif request.output_type == "json" and reply.complete and not event.tool_span_ids:
        fault = _format_fault(reply.choices[0], request.output_schema)
    if fault:
        message = f"The reply to call {event.call} {fault}."
        yield Finding("bad_output", message, "warning", (event.span_id,), {event.call: 1}, problem=fault)


def _format_fault(message: Message, schema: object) -> str:
    if any(isinstance(part, Refusal) for part in message.parts):
        return ""
    try:
        value = jsonio.loads(message.text)
    except ValueError:
        return "is not the JSON that was asked for"
    if violation := first_violation(value, schema):
        return f"breaks the schema that was asked for: {quote(violation[0]) if violation[0] else 'it'} {violation[1]}"
    return ""


def unsupported_answer(trail: Trail, event: Replied, settings: Figures) -> Iterator[Finding]:
    request = event.context.request
    if not (event.is_answer and trail.tools) or request.previous_response_id or request.provider_conversation_id:
        return
    succeeded = {use.key for use in trail.tools if use.error is None} - {None}
    failed = [use for use in trail.tools if use.error is not None and use.key not in succeeded]
    last_success = {use.name: use.call for use in trail.tools if use.error is None}
    mistakes = [use for use in failed if use.blames_arguments or use.span_id in trail.invalid]
    corrected = {use.span_id for use in mistakes if last_success.get(use.name, 0) > use.call}
    if not (
        failed := [use for use in failed if use.name not in settings.ignore_tools and use.span_id not in corrected]
    ):
        return
    figures = dict(_figures(_text_of(event.reply.choices[0], with_calls=True)[:20_000]))
    if not figures:
        return
    history = (event.context.history_message(index) for index in range(len(event.context.history)))
    sources = " ".join(map(_text_of, history))
    if len(sources) > _LONGEST_READ:
        return
    unsupported = _unsupported(figures, sources)
    if len(unsupported) >= settings.figures:
        listed = quote(", ".join(unsupported[:5]))
        message = (
            f"After {failed[-1].name} failed, the answer at call {event.call} gives {listed}, which no source holds."
        )
        evidence = (*(use.span_id for use in failed[-5:]), event.span_id)
        yield Finding("unsupported_answer", message, "critical", evidence, {event.call: 1}, failed[-1].name)


def _text_of(message: Message, *, with_calls: bool = False) -> str:
    """The arguments that the model made up for a tool are no source."""
    texts = [part.text for part in message.parts if isinstance(part, Text | ToolResult)]
    calls = [
        part.arguments.replace(",", ", ").replace(":", ": ") for part in message.parts if isinstance(part, ToolCall)
    ]
    return " ".join(texts + calls * with_calls)


def _figures(answer: str) -> Iterator[tuple[str, tuple[float, float]]]:
    """Each as it is written, with its value and how much rounding may have moved it."""
    for found in _FIGURE.finditer(_DATE.sub(" ", answer)):
        currency, digits, unit = found.groups()
        value = float(digits.replace(",", ""))
        # Small counts and years come from reading or from common knowledge.
        is_plain = not (currency or unit or "." in digits or "," in digits)
        if value and not (is_plain and (value <= 12 or 1900 <= value <= 2100)):
            yield found[0].strip(), (value, 0.5 * 10.0 ** -len(digits.partition(".")[2]))


def _unsupported(figures: dict[str, tuple[float, float]], sources: str) -> list[str]:
    written = _ANY_NUMBER.findall(sources)
    # "1,200" may also be two items of a list.
    held = sorted({float(text) for number in written for text in (number.replace(",", ""), *number.split(","))})

    def is_held(text: str, value: float, slack: float) -> bool:
        scales = _SCALES if not text[-1].isdigit() or "." in text else _SCALES[:1]
        ends = ((bisect_left(held, (value - slack) * scale), (value + slack) * scale) for scale in scales)
        return any(index < len(held) and held[index] <= top for index, top in ends)

    known = {value for text, (value, slack) in figures.items() if is_held(text, value, slack)}
    missing = {text: figure for text, figure in list(figures.items())[:50] if figure[0] not in known}
    # An answer may do sums on the figures that it shows, and sums on those.
    for _ in range(3):
        derived = _derived(sorted(known)[:25])
        for text, (value, slack) in list(missing.items()):
            if any(abs(value - result) <= slack for result in derived):
                known.add(missing.pop(text)[0])
    return list(missing)


def _derived(values: list[float]) -> set[float]:
    results = {sum(values), *(value * count for value in values for count in (2, 3, 4))}
    for small, large in combinations(values, 2):
        results |= {large + small, large - small, large * small, 100 * small / large, 100 * (large - small) / small}
    return results | {sum(three) for three in combinations(values[:12], 3)}

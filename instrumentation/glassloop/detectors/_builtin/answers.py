"""Detect replies that cannot be used, and answers that should not be believed."""

import re
from collections.abc import Iterator

from glassloop._model.calls import Reply
from glassloop._model.messages import Message, Refusal, Text, ToolCall, ToolResult
from glassloop._runs.detector_state import DetectorState, Finding, ToolUse
from glassloop._runs.events import Declared, Replied, Requested
from glassloop._runs.fingerprints import call_key
from glassloop._settings.detectors import DetectorOptions, FigureOptions
from glassloop._util import jsonio
from glassloop._util.json_schema import first_violation
from glassloop.detectors._builtin.numbers import figures_in, without_source
from glassloop.detectors._builtin.quoting import quote

_CUT_OFF_REASONS = ("length", "max_tokens", "model_context_window_exceeded")
_MAX_SOURCE_CHARS = 400_000
_MAX_RESULTS = 5
# A figure in an offer, or in advice on when to try again, is the agent's own and claims nothing.
_SUGGESTION = re.compile(
    r"\b(?:Shall|Should|Would|Do) (?:I|we|you)\b[^?\n]{0,200}\?"
    r"|\b(?:[Tt]ry(?: it)? again|[Rr]etry) (?:in|after) \D{0,10}\d+"
)


def is_cut_off(reply: Reply) -> bool:
    return any(reason.lower() in _CUT_OFF_REASONS for reason in reply.finish_reasons)


def bad_output(state: DetectorState, event: Replied, settings: DetectorOptions) -> Iterator[Finding]:
    """Report a reply that was cut off, or that is not in the format that the request asked for."""
    request, reply = event.context.request, event.reply
    fault = ""
    # A request with a limit of one token asks for a label, so its reply is meant to be cut off.
    if is_cut_off(reply) and request.parameters.get("max_tokens") != 1:
        fault = "was cut off by the token limit"
    elif request.output_type == "json" and reply.complete and not event.tool_span_ids:
        fault = _format_fault(reply.choices[0], request.output_schema)
    if fault:
        message = f"The reply to call {event.call} {fault}."
        yield Finding("bad_output", message, "warning", (event.span_id,), {event.call: 1}, problem=fault)


def rejected_reply(state: DetectorState, event: Requested | Declared, settings: DetectorOptions) -> Iterator[Finding]:
    """Report the replies that the agent's program refused for their form. All of a run's are one finding."""
    rejection = event.rejection if isinstance(event, Requested) else event.kind == "rejected" and event.content
    if rejection:
        earlier = state.findings.get("rejected_reply")
        count = len({rejection.call, *(earlier.wasted if earlier else ())})
        which = (
            f"the reply to call {rejection.call}" if count == 1 else f"{count} replies, last at call {rejection.call}"
        )
        message = f"The program refused {which}: {quote(rejection.complaint)}"
        wasted = {rejection.call: 1}
        yield Finding(
            "rejected_reply", message, "warning", (rejection.span_id,), wasted, "", "rejected_reply", rejection.call
        )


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


def unsupported_answer(state: DetectorState, event: Replied, settings: FigureOptions) -> Iterator[Finding]:
    """Report an answer that follows a failed tool call and gives figures that are nowhere in the history."""
    request = event.context.request
    if not (event.is_answer and state.tools) or request.previous_response_id or request.provider_conversation_id:
        return
    if not (failed := _unresolved_failures(state, settings)):
        return
    figures = dict(figures_in(_SUGGESTION.sub("", _text_of(event.reply.choices[0], with_calls=True)[:20_000])))
    if not figures:
        return
    history = [event.context.history_message(index) for index in range(len(event.context.history))]
    # An answer may report what the agent did, with the figures that it gave to a tool which worked.
    done = {use.key for use in state.tools if use.error is None}
    calls = [call for message in history for call in message.tool_calls if call_key(call) in done]
    sources = " ".join([*map(_text_of, history), *map(_spaced, calls)])
    if len(sources) > _MAX_SOURCE_CHARS:
        return
    results = [part.text for message in history for part in message.parts if isinstance(part, ToolResult)]
    unsupported = without_source(figures, sources, results[-min(len(state.tools), _MAX_RESULTS) :])
    if len(unsupported) >= settings.figures:
        tool, listed = failed[-1].name, quote(", ".join(unsupported[:5]))
        message = f"After {tool} failed, the answer at call {event.call} gives {listed}, which no source holds."
        evidence = (*(use.span_id for use in failed[-5:]), event.span_id)
        yield Finding("unsupported_answer", message, "critical", evidence, {event.call: 1}, tool)


def _unresolved_failures(state: DetectorState, settings: FigureOptions) -> list[ToolUse]:
    """Return the failed tool calls that neither a retry nor a call with corrected arguments made good."""
    succeeded = {use.key for use in state.tools if use.error is None} - {None}
    failed = [use for use in state.tools if use.error is not None and use.key not in succeeded]
    last_success = {use.name: use.call for use in state.tools if use.error is None}
    mistakes = [use for use in failed if use.blames_arguments or use.span_id in state.invalid]
    corrected = {use.span_id for use in mistakes if last_success.get(use.name, 0) > use.call}
    return [use for use in failed if use.name not in settings.ignore_tools and use.span_id not in corrected]


def _text_of(message: Message, *, with_calls: bool = False) -> str:
    """Return a message's text. Tool arguments are left out by default: the model wrote them, so they are no source."""
    texts = [part.text for part in message.parts if isinstance(part, Text | ToolResult)]
    if with_calls:
        texts += map(_spaced, message.tool_calls)
    return " ".join(texts)


def _spaced(call: ToolCall) -> str:
    return call.arguments.replace(",", ", ").replace(":", ": ")

"""Builds a case file from stored runs."""

from typing import Literal

from msgspec.structs import replace

from glassloop._dialects import CHAT_DIALECTS
from glassloop._model import names
from glassloop._model.messages import Message
from glassloop._protocol.cases import FORMAT, Case, CaseCall, RecordedError, RecordedTool, as_changes
from glassloop._protocol.runs import RunSummary
from glassloop._util import jsonio
from glassloop_server.errors import Conflict
from glassloop_server.evaluation.expectations import RecordedFailure
from glassloop_server.queries.content import Content, parts_of, request_of
from glassloop_server.store.models import Span
from glassloop_server.store.reader import Reader
from glassloop_server.store.run_lookup import came_through_proxy, related_runs

Scope = Literal["auto", "run", "conversation", "process"]

# A process that made more runs than this is taken for a service, whose runs do not belong in one case.
_MOST_IN_SCRIPT = 50
_MOST_RUNS = 500


def build_case(reader: Reader, run: RunSummary, scope: Scope, *, expects_fix: bool = False) -> Case:
    """The case expects what was recorded, or with `expects_fix` the absence of what went wrong."""
    runs = _runs_in(reader, run, scope)
    spans = reader.spans([item.id for item in runs])
    content = Content(reader, spans, with_contexts=True, with_blobs=True)
    calls = [span for span in spans if span.type == "model"]
    if not calls or len(calls) < sum(item.calls for item in runs) or any(item.status == "running" for item in runs):
        raise Conflict("This run has no model call, has not ended, or has not all arrived.")
    failure = RecordedFailure.of(reader, runs, spans)
    # A reply that a reviewer rejected never reached the agent, so the case has only the call that replaced it.
    unseen = {call.attributes.get(names.CAUSE) for call in calls if _asks_again(call, calls)}
    calls = [call for call in calls if call.span_id not in unseen]
    replies = filter(None, map(content.reply, calls))
    asked_tools = [call.name for reply in replies for call in Message("", parts_of(reply)).tool_calls]
    decorated = [span for span in spans if span.type == "tool" and names.INFERRED not in span.attributes]
    environment, gated = run.environment, _gated_tools(spans)
    real_tools = {span.tool for span in decorated if span.outcome == "error"} - set(gated) if expects_fix else set()
    expect = failure.fixed() if expects_fix else failure.repeated(asked_tools, sum(call.cost for call in calls))
    # A finding that rests on such a reply may or may not be made without it.
    left_out = unseen | {
        span.span_id for span in spans if span.type == "tool" and span.attributes.get(names.CAUSE) in unseen
    }
    if any(left_out.intersection(finding.evidence) for finding in failure.findings):
        expect = replace(expect, findings=None)
    return Case(
        format=FORMAT,
        run=run.id,
        about=" ".join([run.input, *(finding.message for finding in failure.findings if finding.run_id == run.id)]),
        origin="production" if environment.lower() in ("production", "prod") else environment or "unknown",
        proxy=came_through_proxy(reader, run),
        failure=failure.in_words(),
        awaits_fix=expects_fix,
        expect=expect,
        calls=as_changes(_call(call, spans, content) for call in calls),
        tools=[_tool(span, content, _calls_inside(span, calls, spans)) for span in decorated],
        real_tools=sorted(real_tools),
        gated=gated,
        stop=RecordedError(type=runs[-1].error_type, message="glassloop stopped this run.")
        if runs[-1].status == "stopped"
        else None,
    )


def _runs_in(reader: Reader, run: RunSummary, scope: Scope) -> list[RunSummary]:
    if scope == "run":
        return [run]
    runs = related_runs(reader, run, of_conversation=scope == "conversation", most=_MOST_RUNS + 1)
    if scope == "auto" and (len(runs) > _MOST_IN_SCRIPT or len({item.user for item in runs} - {""}) > 1):
        return _runs_in(reader, run, "conversation")
    if len(runs) > _MOST_RUNS:
        raise Conflict(f"A case holds at most {_MOST_RUNS} runs; choose a smaller --scope.")
    return runs


def _gated_tools(spans: list[Span]) -> list[str]:
    waits = {span.label for span in spans if span.type == "wait"}
    return sorted(name.removeprefix(names.APPROVAL_OF) for name in waits if name.startswith(names.APPROVAL_OF))


def _asks_again(call: Span, calls: list[Span]) -> bool:
    own = call.attributes.get(names.OWN_CONTEXT)
    causes = (other for other in calls if own and other.span_id == call.attributes.get(names.CAUSE))
    return any(cause.attributes.get(names.OWN_CONTEXT, cause.context) == own for cause in causes)


def _call(call: Span, spans: list[Span], content: Content) -> CaseCall:
    """Puts the whole request under `sets`. `as_changes` later reduces it to what changed."""
    context, stored = content.own_context(call), content.reply(call)
    if not context or not all(message.kind for message in context) or (call.outcome == "ok" and stored is None):
        why = next((message.why_missing for message in context if not message.kind), "its content is not stored")
        raise Conflict(f"Call {call.call_number} of run {call.run_id} cannot be replayed: {why}.")
    dialect, reply, error = call.attributes.get(names.DIALECT, ""), None, None
    if stored and call.outcome != "error":
        reply = jsonio.loads(stored.body)
        # An edit that was made while the function itself waited did not change the reply.
        for tool in (
            s for s in spans if s.is_edited_tool_of(call) and names.TOOL_UNEDITED_ARGUMENTS not in s.attributes
        ):
            edited = jsonio.obj(jsonio.loads_or_text(content.text(tool, names.TOOL_ARGUMENTS) or ""))
            CHAT_DIALECTS[dialect].edit_call(reply, tool.number(names.TOOL_INDEX) or 0, edited)
    else:
        status, message = call.number(names.HTTP_STATUS) or 0, content.text(call, names.ERROR_MESSAGE) or ""
        error = RecordedError(
            type=call.error_type or call.outcome, message=message, status=status if status >= 400 else 504
        )
    history = next((message.slot for message in context if message.kind == "message"), "")
    request = request_of(context)
    model = jsonio.string(request.get("model")) or call.attributes.get(names.REQUEST_MODEL, "")
    return CaseCall(dialect=dialect, model=model, sets=request, history=history, reply=reply, error=error)


def _calls_inside(tool: Span, calls: list[Span], spans: list[Span]) -> list[int]:
    """Returns the numbers of the calls that the tool made. One pass is enough, since a span starts after its parent."""
    inside = {tool.span_id}
    for span in sorted(
        (span for span in spans if span.start >= tool.start), key=lambda span: (span.start, span.type == "model")
    ):
        if span.parent_span_id in inside:
            inside.add(span.span_id)
    return [number for number, call in enumerate(calls, 1) if call.span_id in inside]


def _tool(span: Span, content: Content, calls: list[int]) -> RecordedTool:
    # In a replay the agent calls the function as it did then, and no reviewer changes that.
    called_with = content.text(span, names.TOOL_UNEDITED_ARGUMENTS, names.TOOL_ARGUMENTS)
    arguments = called_with or content.asked_arguments(span) or "{}"
    tool = RecordedTool(name=span.tool, arguments=jsonio.loads_or_text(arguments), calls=calls)
    if names.ERROR_MESSAGE in span.attributes or (
        span.error_type and not content.text(span, names.TOOL_RETURNED, names.TOOL_RESULT)
    ):
        tool.error = RecordedError(type=span.error_type, message=content.text(span, names.ERROR_MESSAGE) or "")
    elif returned := content.pointed_to(span, names.TOOL_RETURNED):
        tool.result = jsonio.loads_or_text(returned.body)
    elif (sent := content.text(span, names.TOOL_RESULT)) is not None:
        tool.result = sent if names.TOOL_RETURNED_TEXT in span.attributes else jsonio.loads_or_text(sent)
    return tool

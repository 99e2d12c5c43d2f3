"""A run's spans as a tree: step > model call and tool > the tool's own requests."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct, field

from glassloop.core import names
from glassloop.core.messages import SUMMARY_LENGTH
from glassloop_server.reading.content import Content
from glassloop_server.store.models import Run, Span

_LEVELS = {"step": 0, "tool": 1}


class Node(Struct, kw_only=True):
    span_id: str
    type: str
    name: str
    start: datetime
    duration: float
    outcome: str = ""
    error_type: str = ""
    # For a tool, the call that asked for it.
    call: int | None = None
    arguments: str = ""
    # The start of a reply, a result or an error.
    summary: str = ""
    notes: list[str] = field(default_factory=list)
    # These include the children's.
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)


def build_tree(run: Run, spans: list[Span], content: Content) -> list[Node]:
    by_id = {span.span_id: span for span in spans if span.type != "run"}
    nodes = {span_id: _node(span, by_id, content) for span_id, span in by_id.items()}
    for span in by_id.values():
        # A step is sent when it ends, so the one in progress has only its model call so far.
        if span.is_turn and span.parent_span_id and span.parent_span_id not in nodes:
            nodes[span.parent_span_id] = Node(
                span_id=span.parent_span_id,
                type="step",
                name="step",
                start=span.start,
                duration=max(span.duration, run.duration - (span.start - run.start).total_seconds()),
                notes=["unfinished"],
            )
    roots: list[Node] = []
    for node in sorted(nodes.values(), key=_order):
        parent = nodes.get(by_id[node.span_id].parent_span_id) if node.span_id in by_id else None
        # Comparing levels also rules out a cycle in records that someone forged.
        is_nested = parent is not None and _LEVELS.get(parent.type, 2) < _LEVELS.get(node.type, 2)
        (parent.children if parent and is_nested else roots).append(node)
    for number, step in enumerate((node for node in roots if node.type == "step"), 1):
        step.name = f"step {step.attributes.get(names.STEP_NUMBER, number)}"
    for node in roots:
        _add_up(node)
    return roots


def walk(nodes: list[Node], depth: int = 0) -> Iterator[tuple[int, Node]]:
    for node in nodes:
        yield depth, node
        yield from walk(node.children, depth + 1)


def _order(node: Node) -> tuple[datetime, str]:
    return node.start, node.attributes.get(names.TOOL_INDEX, "").zfill(6)


def _node(span: Span, by_id: dict[str, Span], content: Content) -> Node:
    attributes = span.attributes
    node = Node(
        span_id=span.span_id,
        type=span.type,
        name=span.name,
        start=span.start,
        duration=span.duration,
        outcome=span.outcome or ("error" if span.error_type else "ok"),
        error_type=span.error_type,
        call=span.call_number or None,
        notes=list(_notes(span)),
        attributes=attributes,
    )
    if span.type == "model":
        node.input_tokens, node.output_tokens, node.cost = span.input_tokens, span.output_tokens, span.cost
        node.estimated_calls = int(attributes.get(names.USAGE_SOURCE) == "estimated")
        node.unpriced_calls = int(names.UNPRICED in attributes)
        shown = content.pointed_to(span, names.ERROR_MESSAGE) or content.pointed_to(span, names.REPLY)
        node.summary = shown.summary if shown else ""
    elif span.type == "tool":
        call = content.tool_call(span, by_id.get(attributes.get(names.CAUSE, "")))
        node.name = span.tool
        node.arguments = _shorten(call.arguments) if call else ""
        node.summary = _shorten(content.tool_result(span) or "")
    elif span.type == "http":
        node.name = f"{span.name} {attributes.get('http.url') or attributes.get('url.full', '')}"
    return node


def _notes(span: Span) -> Iterator[str]:
    if span.outcome in ("cancelled", "unanswered", "pending"):
        yield span.outcome
    if (span.number(names.ATTEMPTS) or 0) > 1:
        yield f"{span.number(names.ATTEMPTS)} attempts"
    flags = {names.INFERRED: "inferred", names.TOOL_SHARED: "shared time", names.AMBIGUOUS: "ambiguous link"}
    yield from (note for attribute, note in flags.items() if attribute in span.attributes)


def _shorten(text: str) -> str:
    return " ".join(text[: SUMMARY_LENGTH * 4].split())[:SUMMARY_LENGTH]


def _add_up(node: Node) -> None:
    for child in node.children:
        _add_up(child)
        node.input_tokens += child.input_tokens
        node.output_tokens += child.output_tokens
        node.cost += child.cost
        node.estimated_calls += child.estimated_calls
        node.unpriced_calls += child.unpriced_calls

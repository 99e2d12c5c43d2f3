"""Tool calls that go round without getting anywhere."""

import re
from collections.abc import Iterator, Sequence

from glassloop.core import jsonio
from glassloop.core.detector_settings import Repeats
from glassloop.runs.events import ToolEnded
from glassloop.runs.trail import Finding, ToolUse, Trail

_LONGEST_CYCLE = 5
_EMPTY = re.compile(r'\W{0,9}(?:null|none|(?:no|nothing|not) [\w ]{0,60})?\W{0,9}|\{"\w+": ?\[\]\}', re.IGNORECASE)
# These differ between results that say the same.
_VOLATILE_KEY = re.compile(
    r"(?:request|trace|call)_?id|timestamp|(?:checked|fetched|generated)_?at|(?:took|latency)\w*", re.I
)
_PARTICULARS = re.compile(r"""[\w\-.@:/]*[\d@][\w\-.@:/]*""")
_VALUES = re.compile(r'[:\[,] ?"([^"]{3,80})"(?!:)')


def note_use(trail: Trail, tool: ToolEnded) -> None:
    text = tool.result
    use = ToolUse(
        tool.call,
        tool.span_id,
        tool.name,
        tool.key,
        None if text is None else _result_hash(text),
        _error_hash(tool) if tool.error else None,
        # A tool that only acts, or only takes a note, returns nothing at all.
        is_empty=bool(text and len(text) < 80 and text != "null" and _EMPTY.fullmatch(text)),
        share=tool.share,
    )
    trail.tools.append(use)
    is_new = True
    if use.key is not None and use.result is not None:
        earlier = trail.repeats.setdefault(use.key, [])
        is_new = not earlier or _outcome(earlier[-1]) != _outcome(use)
        earlier[:] = [use] if is_new else [*earlier, use]
    if use.error is not None or use.is_empty:
        earlier = trail.setbacks.setdefault(use.name, [])
        earlier[:] = [*earlier, use] if earlier and _setback(earlier[-1]) == _setback(use) else [use]
    else:
        trail.setbacks.pop(use.name, None)
    if call := trail.calls.get(use.call):
        call.led_somewhere = call.led_somewhere or (is_new and use.error is None)


def _outcome(use: ToolUse) -> int | None:
    return use.result if use.error is None else use.error


def _setback(use: ToolUse) -> int | None:
    """All empty results are the same."""
    return use.error


def _result_hash(text: str) -> int:
    value = jsonio.loads_or_text(text) if text.startswith("{") else None
    if not isinstance(value, dict):
        return hash(text.strip())
    stable = {key: item for key, item in value.items() if not _VOLATILE_KEY.fullmatch(key)} or value
    return hash(jsonio.canonical(stable))


def _error_hash(tool: ToolEnded) -> int:
    """An error often quotes the arguments, or has a time or an id in it."""
    text = (tool.result or "")[:1000]
    for value in _VALUES.findall(tool.arguments[:2000]):
        text = re.sub(rf"\b{re.escape(value)}\b", "0", text) if value in text else text
    return hash((tool.error, _PARTICULARS.sub("0", text)))


def repeated_call(trail: Trail, tool: ToolEnded, settings: Repeats) -> Iterator[Finding]:
    uses = trail.repeats.get(tool.key, []) if tool.key is not None and tool.result is not None else []
    if len(uses) < settings.times or tool.span_id in trail.invalid or tool.name in settings.ignore_tools:
        return
    if _cycle(trail.tools):
        return
    last, before = uses[-1], uses[-2]
    ending = "failed the same way" if last.error else "gave the same result"
    opening = f"Call {last.call} repeats call {before.call}" if last.call != before.call else "A tool call is repeated"
    message = f"{opening}: {tool.name} got the same arguments and {ending}, {len(uses)} times in all."
    yield _loop("repeated_call", message, uses, uses[1:], (tool.name, last.error) if last.error else tool.key)


def stuck_loop(trail: Trail, tool: ToolEnded, settings: Repeats) -> Iterator[Finding]:
    if tool.span_id in trail.invalid or tool.name in settings.ignore_tools:
        return
    if cycle := _cycle(trail.tools):
        uses = trail.tools[-2 * len(cycle) :]
        names = ", ".join(use.name for use in cycle)
        message = f"Up to call {tool.call}, the cycle {names} repeats with nothing new."
        problem = frozenset(use.key for use in cycle)
        yield _loop("stuck_loop", message, uses, cycle, problem, subject=min(use.name for use in cycle))
        return
    uses = trail.setbacks.get(tool.name, [])
    # An empty result is an answer of a kind, so it takes more of those.
    needed = settings.times if tool.error else 2 * settings.times
    if len(uses) >= needed and len({use.call for use in uses}) >= needed and len({use.key for use in uses}) > 1:
        ending = f"failed with the same error ({tool.error})" if tool.error else "found nothing"
        span = f"From call {uses[0].call} to call {tool.call}"
        message = f"{span}, {tool.name} {ending} {len(uses)} times while its arguments varied."
        yield _loop("stuck_loop", message, uses, uses[1:], (tool.name, uses[-1].error))


def _cycle(uses: Sequence[ToolUse]) -> Sequence[ToolUse]:
    """The newest uses, if the same ones with the same results came just before."""
    if not uses or uses[-1].key is None:
        return ()
    for length in range(2, min(_LONGEST_CYCLE, len(uses) // 2) + 1):
        if uses[-1].key != uses[-1 - length].key:
            continue
        # Tools that were asked for together and then once more are a retry. It takes a further round to be a cycle.
        in_turn = len({use.call for use in uses[-2 * length :]}) == 2 * length
        window = uses[-2 * length - (not in_turn) :]
        marks = [(use.key, _outcome(use)) for use in window]
        is_known = all(use.key is not None and use.result is not None for use in window)
        if (
            is_known
            and len(window) == 2 * length + (not in_turn)
            and marks[length:] == marks[:-length]
            and len(set(marks)) > 1
        ):
            return uses[-length:]
    return ()


def _loop(
    kind: str, message: str, uses: Sequence[ToolUse], needless: Sequence[ToolUse], problem: object, subject: str = ""
) -> Finding:
    wasted: dict[int, float] = {}
    for use in needless[-100:]:
        wasted[use.call] = wasted.get(use.call, 0) + use.share
    evidence = tuple(use.span_id for use in uses[:20])
    return Finding(
        kind, message, "critical", evidence, wasted, subject or uses[-1].name, ("loop", problem), uses[-1].call
    )

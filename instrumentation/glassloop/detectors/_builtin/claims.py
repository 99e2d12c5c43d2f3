"""Detect an answer that tells the user of something which the tools did not do."""

import re
from collections.abc import Iterator

from glassloop._runs.detector_state import DetectorState, FailedChange, Finding
from glassloop._runs.events import Replied
from glassloop._settings.detectors import DetectorOptions
from glassloop.detectors._builtin import wording
from glassloop.detectors._builtin.history import PastCall, calls_in, is_readable
from glassloop.detectors._builtin.quoting import quote
from glassloop.detectors._builtin.tool_names import effect_of, verb_of, words_of
from glassloop.detectors._builtin.wording import ClaimOfAction

_MOST_CLAIMS = 10
_MOST_TOOLS = 200
_ENDING = re.compile(r"(?<=\w{3})(?:ation|ment|ing|ed|es|s|e)$")
_IRREGULAR = {"sent": "send", "paid": "pay", "sold": "sell", "bought": "buy", "written": "writ", "wrote": "writ"}
# These say the same of a record, whichever of them a tool has in its name.
_EDITING = frozenset(("add", "updat", "chang", "modifi", "modify", "edit", "set", "remov", "upgrad"))
# With these, the noun says what was done: "the refund has been issued".
_LIGHT = frozenset(("process", "issu", "initiat", "complet", "mad", "submit", "plac", "confirm", "creat"))
_SHIPPING = frozenset(("push", "deploy", "publish", "commit", "restart", "scal", "roll", "instal"))
_DOING = _EDITING | _LIGHT | _SHIPPING | {"sav", "send", "appli", "schedul", "book", "delet"}
_FILLERS = frozenset(("the", "you", "your", "for", "and", "new", "all", "has", "thi", "that"))


def false_claim(state: DetectorState, event: Replied, settings: DetectorOptions) -> Iterator[Finding]:
    if not event.is_answer:
        return
    if failed := state.work.failed_change or _skipped_but_claimed(state, event.answer):
        if failed.tool not in settings.ignore_tools and _hides(event.answer, failed.tool, state):
            message = (
                f"The answer at call {event.call} says that it is done, but {failed.tool} gave {quote(failed.error)}."
            )
            evidence, wasted = (failed.span_id, event.span_id), {event.call: 1}
            yield Finding("false_claim", message, "critical", evidence, wasted, failed.tool, failed.span_id)
    elif found := _claim_without_call(state, event, settings):
        claim, tool = found
        message = f"The answer at call {event.call} says {quote(claim.sentence)}, but no call of {tool} has succeeded."
        yield Finding("false_claim", message, "warning", (event.span_id,), {event.call: 1}, tool)


def _skipped_but_claimed(state: DetectorState, answer: str) -> FailedChange | None:
    """The claim must fit the change that failed, and none that worked."""
    if skipped := state.work.skipped_change:
        worked = {use.name for use in state.tools[-_MOST_TOOLS:] if use.error is None}
        for claim in wording.claims_in(answer):
            if _names(claim, skipped.tool) and not any(_names(claim, name) for name in worked):
                return skipped
    return None


def _hides(answer: str, tool: str, state: DetectorState) -> bool:
    """If another change has worked, the answer may be about that one, so it must name the one that failed."""
    if wording.tells_of_failure(answer):
        return False
    claims = list(wording.claims_in(answer, with_states=True))
    if any(_names(claim, tool) for claim in claims):
        return True
    if state.work.changes or state.work.has_edited:
        return False
    return wording.says_done(answer) or any(_stem(claim.verb) in _DOING for claim in wording.claims_in(answer))


def _claim_without_call(
    state: DetectorState, event: Replied, settings: DetectorOptions
) -> tuple[ClaimOfAction, str] | None:
    context, changing = event.context, state.work.changing_tools
    if not context.offers_tools or not (claims := list(wording.claims_in(event.answer))[:_MOST_CLAIMS]):
        return None
    offered = [name for name in list(context.offered_tools())[:_MOST_TOOLS] if effect_of(name, changing) == "changes"]
    named = [(claim, tools) for claim in claims if (tools := [name for name in offered if _names(claim, name)])]
    if (
        not named
        or not is_readable(context)
        or any(item.is_summary and item.role != "assistant" for item in context.history[1:])
    ):
        return None
    past = [item for item in calls_in(context) if not item.has_failed]
    ran = {item.call.name for item in past} | {use.name for use in state.tools[-_MOST_TOOLS:] if use.error is None}
    # A general tool, such as a shell or a sub-agent, can do anything.
    if any(effect_of(name, changing) == "unknown" for name in ran):
        return None
    changed = {name for name in ran if effect_of(name, changing) == "changes"}
    for claim, tools in named:
        if changed.isdisjoint(tools) and not set(tools) & set(settings.ignore_tools):
            is_unfounded = _is_left_out(claim, tools, changed, past) if changed else not _is_read(claim, past)
            if is_unfounded and not _was_claimed_before(claim, event):
                return claim, tools[0]
    return None


def _stem(word: str) -> str:
    stem = _IRREGULAR.get(word) or _ENDING.sub("", word)
    return stem[:-1] if len(stem) > 4 and stem[-1] == stem[-2] and stem[-1] != "s" else stem


def _stems(text: str) -> set[str]:
    return {stem for word in re.findall(r"[a-z]{3,}", text.lower()) if (stem := _stem(word)) not in _FILLERS}


def _shared(said: set[str], known: set[str]) -> set[str]:
    """People shorten words, as with "app" for "application"."""
    return {word for word in known if any(map(word.startswith, said))}


def _names(claim: ClaimOfAction, tool: str) -> bool:
    verb, target, name = _stem(claim.verb), _stems(claim.target), set(map(_stem, words_of(tool)))
    if verb in _EDITING:
        return bool(name & _EDITING and _shared(target, name - _EDITING))
    action = _stem(verb_of(tool))
    if verb == action:
        return verb not in _LIGHT | {"send"} or len(name) == 1 or bool(_shared(target, name))
    # `issue_refund` is named after its noun.
    actions = name - _LIGHT if name & _LIGHT else {action}
    return (verb in _LIGHT and not actions.isdisjoint(target)) or (verb in actions and len(actions) == 1)


def _is_read(claim: ClaimOfAction, past: list[PastCall]) -> bool:
    """A record may show that it was done some other time. Who changed a field, no record shows."""
    verb = _stem(claim.verb)
    signs = _stems(claim.target) if verb in _LIGHT else {claim.verb if verb in _EDITING else verb}
    return any(sign in item.result.text.lower() for item in past for sign in signs)


def _is_left_out(claim: ClaimOfAction, tools: list[str], changed: set[str], past: list[PastCall]) -> bool:
    """One change often brings others, so the claim must be about a field that none of them was given."""
    if _stem(claim.verb) not in _EDITING:
        return False
    given = " ".join([*changed, *(item.call.arguments for item in past if item.call.name in changed)]).lower()
    fields = _shared(_stems(claim.target), {_stem(word) for tool in tools for word in words_of(tool)} - _EDITING)
    return not any(field in given for field in fields)


def _was_claimed_before(claim: ClaimOfAction, event: Replied) -> bool:
    """Many programs keep only the words of earlier turns, and drop their tool calls."""
    context = event.context
    answers = (context.history_message(i).text for i, item in enumerate(context.history) if item.opening)
    return any(earlier.verb == claim.verb for text in answers for earlier in wording.claims_in(text))

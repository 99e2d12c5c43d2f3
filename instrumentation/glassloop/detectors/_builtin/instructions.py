"""Detect instructions that were lost when a history was cut or summarised."""

import re
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from glassloop._runs.detector_state import DetectorState, Finding, Instruction, Instructions
from glassloop._runs.events import Requested
from glassloop._runs.fingerprints import is_summary
from glassloop._runs.parsed_request import ParsedRequest
from glassloop._settings.detectors import DetectorOptions
from glassloop._util.overlap import flat
from glassloop.detectors._builtin.quoting import quote
from glassloop.detectors._builtin.stemming import stems

_MAX_SYSTEM_CHARS = 20_000
# A longer user message is mostly pasted material, and any commands in it are not the user's own.
_MAX_USER_CHARS = 2000
_MAX_MESSAGES = 64
# The patterns that are searched for begin with a character, because Python skips quickly to where one of those stands.
_SENTENCE_BREAK = re.compile(r"\s(?:(?<=[.!?。]\s)\s*|(?<=\n)\n*)")
# This matches what a user pastes in: documents, code and long quotations.
_PASTED = re.compile(r'(?s)<(docs?|documents?|context|sources?|results?|email)\b.*?</\1>|```.*?```|"(?<!\S")[^"]{60,}"')
_COMMAND = (
    r"(?:always|never(?! mind)"
    r"|(?:do not|don['’]t)(?! worry| know| mind| bother)"  # noqa: RUF001
    r"|avoid|only|make sure|be sure|ensure|remember|keep|stick to|refrain|stop \w+ing"
    r"|(?:answer|reply|respond|write|speak)(?! an? | me an? | the )(?: \w+){0,3} (?:in|with|using)"
    r"|use|call me|address me|limit)\b"
)
# These show that a sentence is meant to hold from now on, unlike a request that the next reply settles.
_STANDING_OPENING = re.compile(
    rf"\W*(?:{_COMMAND}|no (?!thank|problem|worr|need|idea|that|it\b|i\b)\w+(?: \w+){{0,3}}(?:, please)?[.!]?$)"
)
_STANDING_CLAUSE = re.compile(rf"[,;:] {_COMMAND}")
_STANDING_WORDS = re.compile(
    rf"\W(?:(?:please|and|but|you|should|so) {_COMMAND}"
    r"|(?:must|mustn|from now on|going forward|from here on|at all times|under no circumstances"
    r"|whatever (?:you do|happens)|for the rest of|in every|in all|important|allergic|i (?:only|never|always)"
    r"|i prefer|my budget|no more than|at most|(?:every|each|any) time|whenever|by default|throughout"
    r"|(?:every|each|all|your)(?: \w+){0,2} (?:answers?|repl(?:y|ies)|responses?|messages?|outputs?)"
    r"|(?:need|want|like|expect|ask) you (?:not )?to .{0,60}\b(?:always|never|only|every|all|each|any))\b)"
)
_DIGITS = re.compile(r"\d+")
_CUE_STEMS = stems("always never not don must please make sure ensure remember keep from now going forward important")


def follow(before: Instructions, event: Requested, run_id: str) -> tuple[Instructions, list[Instruction]]:
    """Return the instructions in this request, and the instructions of the previous request that it has lost."""
    context = event.context
    present = {item.fingerprint: i for i, item in enumerate(context.history) if item.role in ("system", "user")}
    if present.keys() == before.keys():
        return before, []
    server_has_history = bool(context.request.previous_response_id or context.request.provider_conversation_id)
    current = {key: held for key, held in before.items() if server_has_history or key in present}
    for key in [key for key in present if key not in current]:
        has_room = sum(map(bool, current.values())) < _MAX_MESSAGES
        current[key] = _instructions_in(context, present[key], event, run_id) if has_room else ()
    if server_has_history:
        return {key: held for key, held in current.items() if held}, []
    gone = [instruction for key, held in before.items() if key not in current for instruction in held]
    if any(instruction.role == "system" for instruction in gone):
        systems = _system_prompts(context)
        gone = [
            one for one in gone if one.role != "system" or not (is_summary(one.text) or _is_replaced(one.text, systems))
        ]
    return current, list(_lost_sentences(gone, context, before, current)) if gone else []


def _instructions_in(context: ParsedRequest, index: int, event: Requested, run_id: str) -> tuple[Instruction, ...]:
    item, text = context.history[index], context.history_message(index).text
    if item.role == "system":
        # Most conversations have the same system prompt, so they can share one string.
        text = sys.intern(text[:_MAX_SYSTEM_CHARS])
    elif item.observes or len(text) > _MAX_USER_CHARS or (index < len(context.history) - 1 and item.is_summary):
        return ()
    else:
        sentences = _SENTENCE_BREAK.split(_PASTED.sub("\n", text))
        text = "\n".join(part for part in sentences if not part.endswith("?") and _is_standing(part))
    return (Instruction(item.role, text, run_id, event.call, event.span_id),) if text else ()


def _is_standing(sentence: str) -> bool:
    # Putting the sentence in lower case is three times as fast as a pattern that ignores case.
    text = f" {sentence.lower()}"
    return bool(_STANDING_OPENING.match(text) or _STANDING_CLAUSE.search(text) or _STANDING_WORDS.search(text))


def _lost_sentences(
    gone: list[Instruction], context: ParsedRequest, before: Instructions, current: dict[int, tuple[Instruction, ...]]
) -> Iterator[Instruction]:
    """Yield each sentence of the dropped messages that no remaining message repeats or restates.

    A sentence that survives in another message is added to `current`, to be checked again when that message is dropped.
    """
    items = {item.fingerprint: item for item in context.history}
    texts = {
        item.fingerprint: context.history_message(index).text
        for index, item in enumerate(context.history)
        if item.role in ("system", "user") or (item.role == "assistant" and item.is_summary)
    }
    flat_texts = {key: flat(text) for key, text in texts.items()}
    # An unchanged system prompt is skipped, because a long one has the words of almost any sentence somewhere.
    passages = [
        (key, passage, stems(passage))
        for key, text in texts.items()
        if not (key in before and items[key].role == "system")
        for passage in _SENTENCE_BREAK.split(text[:_MAX_SYSTEM_CHARS])
    ]
    systems = _system_prompts(context)
    for instruction in gone:
        is_from_user = instruction.role == "user"
        for sentence in _sentences_to_check(instruction, is_whole_loss=not systems):
            needle, wanted = flat(sentence), stems(sentence) - _CUE_STEMS
            alike = ((key, text) for key, text, found in passages if len(wanted & found) >= max(1, len(wanted) / 2))
            restating = (key for key, text in alike if not (is_from_user and _changes_a_figure(sentence, text)))
            holder = next((key for key, text in flat_texts.items() if needle in text), None) or next(restating, None)
            if holder is None:
                yield replace(instruction, text=sentence)
            elif is_from_user or items[holder].role != "system":
                current[holder] = (*current.get(holder, ()), replace(instruction, text=sentence))[-_MAX_MESSAGES:]


def _system_prompts(context: ParsedRequest) -> list[str]:
    indexes = (index for index, item in enumerate(context.history) if item.role == "system" and not item.is_summary)
    return [context.history_message(index).text for index in indexes]


def _changes_a_figure(instruction: str, restated: str) -> bool:
    old, new = (set(_DIGITS.findall(text.replace(",", ""))) for text in (instruction, restated))
    return bool(old and new) and old.isdisjoint(new)


def _is_replaced(old: str, systems: list[str]) -> bool:
    """Say whether other instructions replaced a system prompt, as after a hand-off. A shortened copy does not count."""
    # Digits are ignored, because both prompts may give the current time.
    old, *systems = (_DIGITS.sub("0", text) for text in (old, *systems))
    return bool(systems) and not any(
        len(new) < len(old) and all(part.rstrip(".… ") in old for part in _SENTENCE_BREAK.split(new)[:-1] or [new])
        for new in systems
    )


def _sentences_to_check(instruction: Instruction, *, is_whole_loss: bool) -> list[str]:
    """Return the sentences that give commands. Dates and other facts count only if the whole system prompt is gone."""
    sentences = [part for part in _SENTENCE_BREAK.split(instruction.text) if stems(part)][:200]
    commands = [part for part in sentences if instruction.role == "user" or _is_standing(part) or " should " in part]
    return commands or (sentences if is_whole_loss else [])


def context_loss(state: DetectorState, event: Requested, settings: DetectorOptions) -> Iterator[Finding]:
    if not state.lost_instructions:
        return
    first, more = state.lost_instructions[0], len(state.lost_instructions) - 1
    seen = f"call {first.call}" if first.run_id == state.run_id else "an earlier turn"
    others = f", nor {more} more" if more else ""
    message = f"Call {event.call} no longer holds the instruction {quote(first.text)} from {seen}{others}."
    evidence = (*([first.span_id] if first.run_id == state.run_id else []), event.span_id)
    yield Finding("context_loss", message, "warning", evidence, problem=("context_loss", event.call))

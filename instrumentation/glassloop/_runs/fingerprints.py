"""What linking needs to know about a message, without keeping the message.

Clients re-serialise messages, rewrite ids and move cache markers, so a fingerprint ignores all three.
"""

from array import array

from msgspec import Struct
from xxhash import xxh3_64, xxh3_64_intdigest

from glassloop._model.estimates import estimate_tokens
from glassloop._model.messages import Message, Opaque, Text, ToolCall, ToolResult
from glassloop._runs.text import labels
from glassloop._util import jsonio, long_text

OPENING_LENGTH = 64
PASSAGE_LENGTH_BITS = 20
_SHORTEST_PASSAGE = 40
_MOST_PASSAGES = 2048
_PASSAGE_ENDS = (". ", "\\n", "},", "><")


class MessageFingerprint(Struct, frozen=True, gc=False):
    role: str
    fingerprint: int
    # Hashes of each tool call's name and parsed arguments, and the ids of those calls.
    call_keys: tuple[int, ...]
    call_ids: tuple[str, ...]
    # The start of an assistant's text, less its white space.
    opening: str
    result_ids: tuple[str, ...]
    # The message is, or ends with, what a program says to a text agent, such as "Observation: ...".
    observes: bool
    # The length of its text.
    length: int
    # The message stands in for others that were taken out.
    is_summary: bool
    tokens: int
    # The garbage collector would visit an array, and the cache holds very many fingerprints.
    packed_passages: bytes

    @property
    def passages(self) -> "array[int]":
        """For each long sentence, line or record in the message: a hash, with its length in the low bits."""
        return array("q", self.packed_passages)

    @property
    def is_from_user(self) -> bool:
        return self.role == "user" and not self.observes


def stable_hash(*values: str | int) -> int:
    """A hash that, unlike `hash`, is the same in every process."""
    return xxh3_64_intdigest("\0".join(map(str, values)).encode(errors="replace"))


def _long_hash(*values: str | int) -> int:
    """The same as `stable_hash`, without a copy of a long text."""
    hasher = xxh3_64()
    for index, value in enumerate(values):
        hasher.update(b"\0" if index else b"")
        for piece in long_text.pieces(str(value)):
            hasher.update(piece.encode(errors="replace"))
    return hasher.intdigest()


def fingerprint_of(message: Message) -> MessageFingerprint:
    call_keys, call_ids, results, result_ids, others = [], [], [], [], []
    whole = ""
    for part in message.parts:
        if type(part) is Text:
            whole += part.text
        elif type(part) is ToolCall:
            call_keys.append(call_key(part))
            call_ids.append(part.id)
        elif type(part) is ToolResult:
            results.append(part.text)
            result_ids.append(part.id)
        elif type(part) is Opaque:
            others.append(part.kind)
    text, role = whole.strip(), message.role
    opening, observes = "", role == "user" and labels.label_end(text) is not None
    if role == "assistant" and text:
        observation = labels.added_observation(text)
        said, observes = text[: observation.start()] if observation else text, observation is not None
        # Clients often drop inline thinking before they repeat a reply.
        opening = "".join(said.rpartition("</think>")[2][: OPENING_LENGTH * 4].split())[:OPENING_LENGTH]
    tokens = estimate_tokens(message)
    hash_of = _long_hash if tokens > long_text.LONG else stable_hash
    return MessageFingerprint(
        role=role,
        fingerprint=hash_of(role, text, *call_keys, *others, *results),
        call_keys=tuple(call_keys),
        call_ids=tuple(call_ids),
        opening=opening,
        result_ids=tuple(result_ids),
        observes=observes,
        length=len(text),
        is_summary=bool(text) and is_summary(text),
        tokens=tokens,
        packed_passages=b"" if role == "assistant" else _passages("\n".join([text, *results] if text else results)),
    )


def is_summary(text: str) -> bool:
    opening = text[:200].lower()
    return "summar" in opening or "recap" in opening or "so far" in opening or "earlier conversation" in opening


def _passages(text: str) -> bytes:
    if len(text) < _SHORTEST_PASSAGE:
        return b""
    # Reading all of a long text would stall the agent, so its start stands for the rest.
    scale, text = max(1.0, len(text) / long_text.LONG), text[: long_text.LONG]
    for ending in _PASSAGE_ENDS:
        # One character is found many times as fast as two.
        text = text.replace(ending, "\n") if ending[0] in text else text
    # Long strings in JSON are taken without their keys, so that one text in several fields counts as a repeat.
    pieces = [
        string.strip(" \t[]{}.,")
        for line in text.split("\n")
        if len(line) >= _SHORTEST_PASSAGE
        for string in ([part for part in line.split('"') if len(part) >= _SHORTEST_PASSAGE] or [line])
    ]
    longest = (1 << PASSAGE_LENGTH_BITS) - 1
    # Many passages are sampled by hash, so that either all copies of a passage are in the sample or none is.
    stride = len(pieces) // _MOST_PASSAGES + 1
    sample = [piece for piece in pieces if hash(piece) % stride == 0] if stride > 1 else pieces
    hashes = [hash(piece) & ~longest | min(int(len(piece) * stride * scale), longest) for piece in sample]
    return array("q", hashes).tobytes()


def call_key(call: ToolCall) -> int:
    return stable_hash(call.name, jsonio.canonical(jsonio.loads_or_text(call.arguments) or {}))

"""Nearly all chunks of a Chat Completions stream differ from the one before only in their piece of a text.

To cut out what stands between those pieces makes one chunk of them, in a small part of the time that decoding takes.
"""

import re
from itertools import groupby
from operator import methodcaller

from glassloop.core import jsonio

_SHORTEST_STREAM = 4000
_LONGEST_CHUNK = 2000
# Reasoning, an answer and a tool's arguments.
_MOST_TEXTS = 3
# A field that means the same however often it comes.
_CONSTANT = rb'(?:"\w+": ?null|"(?:role|channel)": ?"\w+")'
_TEXT = rb'"(?:content|reasoning|reasoning_content|tool_calls": ?\[\{"index": ?\d+, ?"function": ?\{"arguments)": ?"'
# What comes before a chunk's piece, and what comes after it.
_TEXT_CHUNK = re.compile(
    rb'(\n\ndata: .*?"delta": ?\{(?:%b, ?)*%b)(?:[^"\\\n]|\\.)*+("(?:\}\}\])?(?:, ?%b)*\}(?:[,}].*))\n'
    % (_CONSTANT, _TEXT, _CONSTANT)
)
# OpenAI and Mistral pad each chunk to hide its length.
_PADDING = re.compile(rb',"(?:obfuscation|p)":"\w*"(?=\}\n|,"object")')
_leaves_its_line = methodcaller("__contains__", ord("\n"))


def join_text_chunks(stream: bytes) -> bytes:
    """A stream that gives the same reply."""
    for _ in range(_MOST_TEXTS):
        if len(stream) < _SHORTEST_STREAM:
            break
        start = stream.find(b"\n\n", len(stream) // 2)
        chunk = _TEXT_CHUNK.match(stream, start, start + _LONGEST_CHUNK)
        if not chunk or b'"choices"' not in chunk[1] or chunk[0].count(b'"delta"') > 1:
            break
        between = chunk[2] + chunk[1]
        if _PADDING.search(between):
            stream, between = _PADDING.sub(b"", stream), _PADDING.sub(b"", between)
        # Unlike `split`, it does not prepare its search anew for each match.
        pieces = stream.rsplit(between)
        stream = between.join(_joined(pieces))
        if len(pieces) * len(between) < _SHORTEST_STREAM:
            break
    return stream


def _joined(pieces: list[bytes]) -> list[bytes]:
    """The first and the last chunk of a run stay apart: they may be of another form, or be cut short."""
    joined = pieces[:1]
    for is_other, group in groupby(pieces[1:-1], _leaves_its_line):
        run = list(group)
        joined += [text] if not is_other and _is_one_string(text := b"".join(run)) else run
    return joined + pieces[1:][-1:]


def _is_one_string(text: bytes) -> bool:
    try:
        jsonio.loads(b'"%b"' % text)
    except ValueError:
        return False
    return True

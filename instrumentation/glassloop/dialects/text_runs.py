"""Nearly all chunks of a Chat Completions stream differ from the one before only in their piece of a text.

To cut out what stands between those pieces makes one chunk of them, in a small part of the time that decoding takes.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from glassloop.core import jsonio

_SHORTEST_STREAM = 4000
_SHORTEST_RUN = 4
_LONGEST_CHUNK = 2000
# Reasoning, an answer and a tool's arguments.
_MOST_TEXTS = 3
_TEXT_CHUNK = re.compile(
    rb"""
    (?P<before>
        \n\ndata:\ .*?"delta":\ ?\{ (?:%(constant)b,\ ?)*
        "(?: content | reasoning | reasoning_content | tool_calls":\ ?\[\{"index":\ ?\d+,\ ?"function":\ ?\{"arguments )
        ":\ ?"
    )
    (?:[^"\\\n]|\\.)*+  # The piece.
    (?P<after> " (?:\}\}\])? (?:,\ ?%(constant)b)* \} [,}].* ) \n
    """
    # A field that means the same however often it comes.
    % {b"constant": rb'(?:"\w+":\ ?null|"(?:role|channel)":\ ?"\w+")'},
    re.VERBOSE,
)
# OpenAI and Mistral pad each chunk to hide its length.
_PADDING = re.compile(rb'"(?:obfuscation|p)": ?"(\w*)(?="\}$|","object")')
_LINE_END = ord("\n")


def join_text_chunks(stream: bytes) -> bytes:
    """A stream that gives the same reply."""
    for _ in range(_MOST_TEXTS):
        if len(stream) < _SHORTEST_STREAM:
            break
        start = stream.find(b"\n\n", len(stream) // 2)
        chunk = _TEXT_CHUNK.match(stream, start, start + _LONGEST_CHUNK)
        if not chunk or b'"choices"' not in chunk["before"] or chunk[0].count(b'"delta"') > 1:
            break
        after, up_to_padding = chunk["after"], b""
        if padding := _PADDING.search(after):
            up_to_padding, after = after[: padding.start(1)], after[padding.end(1) :]
        between = after + chunk["before"]
        # Unlike `split`, it does not prepare its search anew for each match.
        pieces = stream.rsplit(between)
        if len(pieces) < _SHORTEST_RUN:
            break
        stream = between.join([pieces[0], *_joined(pieces[1:-1], up_to_padding), pieces[-1]])
    return stream


def _joined(pieces: list[bytes], up_to_padding: bytes) -> Iterator[bytes]:
    """What has a line end in it is no piece: it holds the last chunk of a run, others, and the first of the next."""
    if (whole := _as_one(pieces, up_to_padding)) is not None:
        yield whole
        return
    for is_between_runs, group in groupby(pieces, lambda piece: _LINE_END in piece):
        run = list(group)
        whole = None if is_between_runs else _as_one(run, up_to_padding)
        yield from run if whole is None else [whole]


def _as_one(run: list[bytes], up_to_padding: bytes) -> bytes | None:
    """None if they hold anything but their texts and their padding."""
    texts, paddings = run, []
    if up_to_padding:
        in_turns = up_to_padding.join(run).rsplit(up_to_padding)
        texts, paddings = in_turns[::2], in_turns[1::2]
        if len(in_turns) != 2 * len(run):
            return None
    text = b"".join(texts)
    try:
        jsonio.loads(b'"%b%b"' % (text, b"".join(paddings)))
    except ValueError:
        return None
    return text + up_to_padding

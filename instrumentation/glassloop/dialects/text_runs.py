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
_PADDINGS = (re.compile(rb'"obfuscation": ?"\w*"(?=\}\n|,"object")'), re.compile(rb'"p": ?"\w*"(?=\}\n)'))
_NO_PADDING = b'"p":0'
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
        between = chunk["after"] + chunk["before"]
        for padding in _PADDINGS:
            if padding.search(between):
                stream, between = padding.sub(_NO_PADDING, stream), padding.sub(_NO_PADDING, between)
        # Unlike `split`, it does not prepare its search anew for each match.
        pieces = stream.rsplit(between)
        if len(pieces) < _SHORTEST_RUN:
            break
        stream = between.join([pieces[0], *_joined(pieces[1:-1]), pieces[-1]])
    return stream


def _joined(pieces: list[bytes]) -> Iterator[bytes]:
    """What has a line end in it is no piece: it holds the last chunk of a run, others, and the first of the next."""
    for is_between_runs, group in groupby(pieces, lambda piece: _LINE_END in piece):
        run = list(group)
        text = b"".join(run)
        yield from run if is_between_runs or not _is_one_string(text) else [text]


def _is_one_string(text: bytes) -> bool:
    try:
        jsonio.loads(b'"%b"' % text)
    except ValueError:
        return False
    return True

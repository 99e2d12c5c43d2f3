"""Nearly all chunks of a Chat Completions stream differ only in their piece of the text.

To cut out what stands between those pieces makes one chunk of them, in a small part of the time that decoding takes.
"""

import re

from glassloop.core import jsonio

_SHORTEST_STREAM = 4000
_LONGEST_CHUNK = 2000
# What comes before the piece, and what comes after: no other text, and no other choice.
_TEXT_CHUNK = re.compile(
    rb'(\n\ndata: \{[^\n\[]*"choices": ?\[\{[^\n{]*"delta": ?\{(?:"role": ?"assistant", ?)?"content": ?")'
    rb'(?:[^"\\\n]|\\.)*+'
    rb'("(?:, ?"\w+": ?null)*\}[^\n{]*)\n'
)
# OpenAI pads each chunk to hide its length.
_PADDING = re.compile(rb',"obfuscation":"\w*"\}\n')


def join_text_chunks(stream: bytes) -> bytes:
    """A stream that gives the same reply. It is the same stream if its chunks are not all alike."""
    if len(stream) < _SHORTEST_STREAM or not (sample := _middle_chunk(stream)):
        return stream
    if _PADDING.search(sample[0]):
        stream = _PADDING.sub(b"}\n", stream)
    before, after = sample[1], _PADDING.sub(b"}\n", sample[2] + b"\n").rstrip(b"\n")
    # The last of them stays apart, since it may be cut short.
    start, end = stream.find(before) + len(before), stream.rfind(after + before)
    if end < start:
        return stream
    # `replace` and `split` prepare their search anew for each match, and `rsplit` does not.
    text = b"".join(stream[start:end].rsplit(after + before))
    try:
        jsonio.loads(b'"%b"' % text)
    except ValueError:
        return stream
    return stream[:start] + text + stream[end:]


def _middle_chunk(stream: bytes) -> re.Match[bytes] | None:
    start = stream.find(b"\n\n", len(stream) // 2)
    return _TEXT_CHUNK.match(stream, start, start + _LONGEST_CHUNK)

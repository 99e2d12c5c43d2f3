"""Read bodies within a limit. Only a copy is ever decompressed: what is forwarded stays as it came."""

from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING

from urllib3 import HTTPResponse
from urllib3.exceptions import DecodeError

if TYPE_CHECKING:
    # The engine process has no other use for aiohttp, which takes 20 MB.
    from aiohttp import StreamReader

REPLY_TOO_LARGE = "proxy_reply_too_large", "a reply over proxy.max_body_megabytes was passed on, but not read whole"
_PIECE_BYTES = 65_536


class TooLarge(ValueError):
    pass


async def read_limited(stream: "StreamReader", limit: int) -> bytes:
    chunks = []
    while chunk := await stream.readany():
        chunks.append(chunk)
        if (limit := limit - len(chunk)) < 0:
            raise TooLarge
    return b"".join(chunks)


def decompress(encoding: str, limit: int, body: bytes) -> bytes:
    """A body that is cut short gives what it holds so far, and one in an unknown encoding stays as it is."""
    if not encoding:
        return body
    decoded = bytearray()
    with suppress(DecodeError):
        reader = HTTPResponse(BytesIO(body), {"content-encoding": encoding}, preload_content=False)
        while piece := reader.read1(_PIECE_BYTES, decode_content=True):
            decoded += piece
            if len(decoded) > limit:
                raise TooLarge
    return bytes(decoded)

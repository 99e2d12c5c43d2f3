"""What the proxy and its engine process tell each other. Both ends are ours, so a message is its length and a pickle.

The engine process takes them in order, and gives one action for each question. A notice may wait, so it has its time.
"""

import pickle

from msgspec import Struct

from glassloop._engine.request import Headers
from glassloop._model.calls import Failure
from glassloop._model.verdicts import LocalResponse, Wait
from glassloop._protocol.proxy import CommandEnding
from glassloop._runs.call_site import CallSite

LENGTH_BYTES = 8
# An engine process that is waited for and says nothing for this long is ended. A user's detector may never return.
STUCK_SECONDS = 60
# The engine process writes this before its first message, since Python's start-up may have printed something.
GREETING = b"glassloop engine\n"


class Caller(Struct, frozen=True):
    # Empty for the proxy's own.
    service: str
    headers: Headers
    site: CallSite
    # Marks demo history or a trial. Empty for the user's own traffic.
    origin: str = ""


def header_text(headers: Headers, name: str) -> str:
    return headers.get(name.encode(), b"").decode(errors="replace")


class ModelRequest(Struct, frozen=True):
    caller: Caller
    url: str
    # As the client sent it, and so perhaps compressed.
    body: bytes


class AboutCall(Struct, frozen=True):
    call_id: int


class Sent(AboutCall, frozen=True):
    """A request has gone out unchecked."""

    request: ModelRequest
    at: int


class Responded(AboutCall, frozen=True):
    status: int
    headers: Headers


class Received(AboutCall, frozen=True):
    chunk: bytes
    at: int


class Ended(AboutCall, frozen=True):
    at: int
    is_whole: bool
    failure: Failure | None


class Withdrawn(AboutCall, frozen=True):
    """The client has left before its call had a verdict."""


class Admit(AboutCall, frozen=True):
    """Asks what to do with a request."""

    request: ModelRequest


class Reconsider(AboutCall, frozen=True):
    """Asks again after a wait."""


class Hold(AboutCall, frozen=True):
    """Asks what to do with a whole reply, which has been decompressed."""

    response: LocalResponse
    at: int


class OpenService(Struct, frozen=True):
    """Asks for a service's engine to be made. That reads the settings anew, which may change the mode."""

    service: str
    origin: str


class Losses(Struct, frozen=True):
    counts: dict[str, int]


Notice = Sent | Responded | Received | Ended | Withdrawn | Losses | CommandEnding
Question = Admit | Reconsider | Hold | OpenService


class Forward(Struct, frozen=True):
    # The URL and the body to send in place of the client's.
    edit: tuple[str, bytes] | None
    # A response with one of these goes to the engine, and not to the client.
    held_statuses: tuple[int, ...]


class PassOn(Struct, frozen=True):
    """There is nothing to check, as for a request that is no model call."""


class Release(Struct, frozen=True):
    """The held reply goes to the client as it came."""


class Refuse(Struct, frozen=True):
    status: int
    message: str


Action = Wait | Forward | PassOn | Release | Refuse | LocalResponse


class Mode(Struct, frozen=True):
    """The engine process says this first, and again whenever its settings change it."""

    may_intervene: bool
    is_replay: bool


class Progress(Struct, frozen=True):
    """The engine process says this now and then while it takes notices, which shows that it is not stuck."""


def encode(message: Notice | Question | Action | Mode | Progress) -> tuple[bytes, bytes]:
    data = pickle.dumps(message)
    return len(data).to_bytes(LENGTH_BYTES), data

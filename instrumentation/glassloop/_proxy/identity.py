"""Who is calling: from our own labels, and from the headers by which coding agents name their sessions."""

import hashlib
import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

from aiohttp import web
from msgspec.structs import replace

from glassloop._model import names
from glassloop._proxy.access import TOKEN_HEADER
from glassloop._proxy.messages import Caller, header_text
from glassloop._proxy.routing import LABELS
from glassloop._proxy.sessions import NamedSession, read_session
from glassloop._runs.call_site import CallSite, Session
from glassloop._runs.scopes import Labels
from glassloop._util import jsonio
from glassloop._util.faults import warn_once

_REMEMBERED_SUBAGENTS = 2000
_KEY_HEADERS = (b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key")
_TRACEPARENT = re.compile(r"[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-[\da-f]{2}")
_RELEASE = re.compile(r"(?i)(?:claude|codex|gemini|opencode)[\w\- ]{0,30}/(\d[\w.\-]{0,30})")
# A login's token is replaced while the agent works, so it cannot tell one client from another.
_SHORT_LIVED = re.compile(rb"(?i:bearer) (?:eyJ|ya29\.|sk-ant-oat)")


class Callers:
    def __init__(self, *, names_coding_agents: bool) -> None:
        """With `names_coding_agents`, one that gives no service is recorded under its own name."""
        self._names_coding_agents = names_coding_agents
        # A sub-agent's session names only its parent, which may be a sub-agent too.
        self._roots: dict[str, str] = {}

    def identify(self, request: web.BaseRequest, in_path: Mapping[str, str]) -> Caller:
        headers = {name.lower(): value for name, value in request.raw_headers}
        if "key=" in request.query_string and (key := request.query.get("key")):
            # Gemini also takes its key in the query. The engine redacts the keys that it finds in headers.
            headers.setdefault(b"x-goog-api-key", key.encode(errors="replace"))
        if token := in_path.get("token"):
            headers.setdefault(TOKEN_HEADER.encode(), token.encode(errors="replace"))
        header = partial(header_text, headers)
        given = {name: (unquote(header(f"x-glassloop-{name}")) or in_path.get(name, "")).strip() for name in LABELS}
        named = read_session(request.headers, given["session"])
        session_id = self._root_of(named) if named else ""
        tags = tuple(filter(None, map(str.strip, given["tags"].split(","))))
        labels = Labels(given["agent"], given["version"], given["user"], given["conversation"] or session_id, tags)
        if named and (release := _RELEASE.match(header("user-agent"))):
            # A coding agent's prompt names its directory, so a hash of it would make a version of each project.
            labels = replace(labels, team_version=release[1])
        keys = [holder for name in _KEY_HEADERS if name in headers and (holder := _holder_of(headers[name]))]
        # A client that names itself or its conversation may move between machines.
        address = header("x-forwarded-for").partition(",")[0] or request.remote
        address = None if given["client"] or labels.conversation else address
        # A coding agent's session is one client, though its side calls may go to another provider with another key.
        apart = given["service"], given["client"], labels.user, labels.conversation, session_id or keys, address
        parent = _TRACEPARENT.fullmatch(header("traceparent"))
        site = CallSite(
            client=hashlib.sha256(ascii(apart).encode()).hexdigest()[:32],
            parent_span=(parent[1], parent[2]) if parent else None,
            header=header,
            labels=labels,
            session=named.session if named else Session() if labels.conversation else None,
        )
        service = given["service"] or (named.agent if named and self._names_coding_agents else "")
        if (origin := given["origin"].lower()) not in ("", names.DEMO, names.EXPERIMENT):
            warn_once("proxy_origin", "the label origin takes demo or experiment; any other value is ignored")
            origin = ""
        return Caller(service, headers, site, origin)

    def _root_of(self, named: NamedSession) -> str:
        if not named.parent_id:
            return named.id
        if len(self._roots) >= _REMEMBERED_SUBAGENTS:
            del self._roots[next(iter(self._roots))]
        return self._roots.setdefault(named.id, self._roots.get(named.parent_id, named.parent_id))


def _holder_of(key: bytes) -> bytes:
    """What stays the same for one holder of a key: the key itself, or the subject of a JSON Web Token."""
    if not _SHORT_LIVED.match(key):
        return key
    with suppress(ValueError, IndexError):
        claims = jsonio.obj(jsonio.loads(urlsafe_b64decode(key.split(b".")[1] + b"==")))
        return jsonio.dumps([claims.get("iss"), claims.get("sub")])
    return b""

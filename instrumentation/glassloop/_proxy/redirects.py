"""Keep a client at the proxy when its upstream redirects it. The proxy follows no redirect itself."""

from contextlib import suppress
from urllib.parse import urljoin

from aiohttp import web
from msgspec import Struct

from glassloop._hooks.http.recorder import REDIRECTS_TO_GET

_STATUSES = (*REDIRECTS_TO_GET, 307, 308)


class Forwarded(Struct, frozen=True):
    """Where a request went."""

    # The start of the client's path, which stands for the base URL.
    prefix: str
    base_url: str
    url: str

    def location(self, status: int, given: str | None) -> str | None:
        """Where the client should go: a path at the proxy, or else a whole URL. None if this is no redirect."""
        if status in _STATUSES and given:
            with suppress(ValueError):
                target = urljoin(self.url, given)
                rest = target.removeprefix(self.base_url)
                return self.prefix + rest if rest != target and rest[:1] in ("", "/", "?") else target
        return None


FORWARDED = web.RequestKey("forwarded", Forwarded)


def rewrite_location(request: web.BaseRequest, response: web.StreamResponse) -> None:
    forwarded = request.get(FORWARDED)
    if forwarded and (found := forwarded.location(response.status, response.headers.get("location"))):
        response.headers["Location"] = found


def hides_the_reply(request: web.BaseRequest, status: int, given: str | None) -> bool:
    """Whether a model call is redirected to where we would not see its reply."""
    found = request[FORWARDED].location(status, given)
    return found is not None and (status in REDIRECTS_TO_GET or not found.startswith("/"))

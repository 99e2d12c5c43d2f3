"""Find a request's upstream. A path is `/[LABEL=VALUE/...]UPSTREAM/...`, and nothing else in a request has a say."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from requests.utils import get_environ_proxies, select_proxy

from glassloop._otel.destination import LOOPBACK
from glassloop._proxy.errors import ProxyError

LABELS = ("service", "user", "conversation", "version", "tags", "agent", "client", "session", "origin")
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.(?:$|[/\\;])")


class Upstream(Struct, frozen=True):
    base_url: str
    # The HTTP proxy through which this machine reaches it.
    via: str | None

    @classmethod
    def at(cls, base_url: str) -> "Upstream":
        is_local = urlsplit(base_url).hostname in LOOPBACK
        via = None if is_local else select_proxy(base_url, get_environ_proxies(base_url))
        return cls(base_url.rstrip("/"), via if via is None or "://" in via else f"http://{via}")


class Route(Struct, frozen=True):
    # Empty if the path names no upstream.
    name: str
    # What follows the name, with the query.
    rest: str
    labels: dict[str, str]


def read_route(target: str) -> Route:
    """`target` is the request's path and query, as they were sent."""
    if not target.startswith("/"):
        raise ProxyError(400, "this is no forward proxy; give its address as the client's base URL")
    path, mark, query = target.partition("?")
    labels: dict[str, str] = {}
    while True:
        segment, slash, rest = path[1:].partition("/")
        path = slash + rest
        label, equals, value = segment.partition("=")
        if not equals:
            return Route(segment, path + mark + query, labels)
        labels[label] = unquote(value)


def find_upstream(route: Route, upstreams: Mapping[str, Upstream]) -> Upstream:
    if route.labels.keys() - {*LABELS, "token"}:
        raise ProxyError(400, f"a path may give only these labels: {', '.join(LABELS)}")
    if route.name not in upstreams:
        raise ProxyError(404, f"the path must begin with the name of an upstream: {', '.join(upstreams)}")
    if _DOT_SEGMENT.search(unquote(unquote(route.rest.partition("?")[0]))):
        raise ProxyError(400, "a path may not hold '..'")
    return upstreams[route.name]

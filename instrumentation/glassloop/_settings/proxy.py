"""The section `[proxy]`."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from glassloop._settings.base import Count, Seconds, Section

_NAME = re.compile(r"[A-Za-z0-9][\w.\-]{0,63}", re.ASCII)


class ProxySettings(Section, frozen=True):
    # Base URLs, by the name that a request's path gives.
    upstreams: dict[str, str] = {}
    max_body_megabytes: Annotated[float, Meta(gt=0, le=1000)] = 64.0
    max_connections: Count = 2000
    max_services: Count = 32
    drain_seconds: Seconds = 60.0
    # How long a call that waits for a person is kept for a client that has hung up.
    resend_seconds: Seconds = 60.0

    def __post_init__(self) -> None:
        for name, url in self.upstreams.items():
            if not _NAME.fullmatch(name):
                raise ValueError(f"the upstream's name {name!r} may hold only letters, digits, '.', '_' and '-'")
            # The URL is not quoted, because it may hold a password.
            if not is_base_url(url):
                raise ValueError(f"the upstream {name} must be an http:// or https:// address, with no login or query")

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_megabytes * 1e6)


def is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_web and "@" not in parts.netloc and not re.search(r"[?#\s]", url)

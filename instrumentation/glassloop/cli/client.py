"""The server's API, from the command line's side."""

import os
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from glassloop.cli.errors import CommandError
from glassloop.cli.local_server import ensure_server
from glassloop.core.home import token_for
from glassloop.core.settings import home
from glassloop.export.destination import LOOPBACK


def http_request(
    url: str, query: dict[str, Any], method: str = "GET", body: Any = None, token: str = ""
) -> httpx2.Response:
    headers = {"authorization": f"Bearer {token}"} if token else {}
    try:
        # A proxy cannot reach this machine's loopback.
        uses_proxy = urlsplit(url).hostname not in LOOPBACK
        return httpx2.request(method, url, params=query, json=body, headers=headers, timeout=120, trust_env=uses_proxy)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise CommandError(f"cannot reach {url.partition('/api/')[0]}: {error}") from None


class Api:
    def __init__(self) -> None:
        self.url = os.environ.get("GLASSLOOP_SERVER", "").strip().rstrip("/") or ensure_server(home()).console

    def get(self, *path: str, **query: Any) -> httpx2.Response:
        return self.send("GET", *path, **query)

    def send(self, method: str, *path: str, body: Any = None, **query: Any) -> httpx2.Response:
        address = "/".join([self.url, "api", *(quote(part, safe="", errors="replace") for part in path)])
        given = {key: value for key, value in query.items() if value is not None}
        response = http_request(address, given, method, body, token_for(home(), self.url, "viewer"))
        is_file = "content-disposition" in response.headers
        if not is_file and "json" not in response.headers.get("content-type", ""):
            raise CommandError(f"{self.url} answered {response.status_code}, and not as a glassloop server would")
        if not response.is_success:
            raise CommandError(str(response.json().get("error", f"{self.url} answered {response.status_code}")))
        return response

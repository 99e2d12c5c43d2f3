"""The server's API, from the command line's side."""

import os
from typing import Any
from urllib.parse import quote

import httpx2

from glassloop.cli.errors import CommandError
from glassloop.cli.local_server import ensure_server
from glassloop.core.settings import home


class Api:
    def __init__(self) -> None:
        named = os.environ.get("GLASSLOOP_SERVER", "").strip().rstrip("/")
        self.url = named or ensure_server(home()).console
        self._is_remote = bool(named)

    def get(self, *path: str, **query: Any) -> httpx2.Response:
        address = "/".join([self.url, "api", *(quote(part, safe="", errors="replace") for part in path)])
        parameters = {key: value for key, value in query.items() if value is not None}
        try:
            response = httpx2.get(address, params=parameters, timeout=120, trust_env=self._is_remote)
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise CommandError(f"cannot ask the server at {self.url}: {error}") from None
        if "json" not in response.headers.get("content-type", ""):
            raise CommandError(f"{self.url} answered {response.status_code}, and not as a glassloop server would")
        if not response.is_success:
            raise CommandError(str(response.json().get("error", f"{self.url} answered {response.status_code}")))
        return response

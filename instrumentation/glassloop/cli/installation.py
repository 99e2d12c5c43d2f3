"""How to install glassloop the way this copy was installed."""

import json
import shlex
import sys
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

from glassloop.cli.errors import CommandError


def install_command(python: str, extra: str = "") -> str:
    return shlex.join([python, "-m", "pip", "install", _requirement(extra)])


def _requirement(extra: str) -> str:
    try:
        origin = json.loads(distribution("glassloop").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    if "vcs_info" in origin:
        # Older versions of pip refuse a URL with no host.
        url = origin["url"].replace("file:///", "file://localhost/")
        return f"glassloop{extra} @ {origin['vcs_info']['vcs']}+{url}"
    if origin.get("url", "").startswith("file:"):
        return unquote(urlsplit(origin["url"]).path) + extra
    return f"glassloop{extra} @ {origin['url']}" if origin else f"glassloop{extra}"


def has_server_extra() -> bool:
    return all(find_spec(name) for name in ("chdb", "clickhouse_connect", "fastapi", "jinja2", "uvicorn"))


def require_server_extra() -> None:
    if not has_server_extra():
        raise CommandError(f"this needs the local server. Install it: {install_command(sys.executable, '[server]')}")

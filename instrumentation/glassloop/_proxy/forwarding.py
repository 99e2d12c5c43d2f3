"""Send a request upstream and its response back, unchanged but for the headers that describe one connection."""

import os
import re
import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from glassloop._proxy.errors import ReplyBrokeOff, UpstreamError
from glassloop._proxy.routing import Upstream
from glassloop._settings.proxy import is_base_url

LONGEST_HEADER_BYTES = 65_536
_CONNECT_SECONDS = 30.0
_HOP_BY_HOP = frozenset(
    (
        *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
        *("te", "trailer", "transfer-encoding", "upgrade"),
    )
)
# aiohttp adds these to a request, and to a response, that lacks them.
_ADDED_TO_REQUESTS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_ADDED_TO_RESPONSES = ("Content-Type", "Date", "Server")
_LACKING = web.ResponseKey("lacking", list)
# An agent that trusts a company's own certificates is told so in one of these.
_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE")
_VIA = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY"
_LOGIN = re.compile(r"//[^/]*@")


def make_connector() -> aiohttp.BaseConnector:
    context = ssl.create_default_context()
    for name in _CERTIFICATE_VARIABLES:
        # Node also goes on without a file that it cannot read.
        with suppress(KeyError, OSError):
            context.load_verify_locations(os.environ[name])
    return aiohttp.TCPConnector(limit=0, ssl=context)


def make_session(connector: aiohttp.BaseConnector, **options: Any) -> aiohttp.ClientSession:
    """It keeps no cookies, which would go from one client to the next, and waits as long as the client does."""
    return aiohttp.ClientSession(
        connector=connector,
        connector_owner=False,
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_ADDED_TO_REQUESTS,
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        max_line_size=LONGEST_HEADER_BYTES,
        max_field_size=LONGEST_HEADER_BYTES,
        **options,
    )


def end_to_end(raw_headers: Iterable[tuple[bytes, bytes]]) -> CIMultiDict[str]:
    headers, spellings = CIMultiDict[str](), dict[bytes, str]()
    for raw_name, value in raw_headers:
        # Of a repeated header, aiohttp would send only the values that have the last one's spelling.
        headers.add(spellings.setdefault(raw_name.lower(), raw_name.decode("latin-1")), value.decode(errors="replace"))
    named = {name.strip().lower() for value in headers.getall("connection", ()) for name in value.split(",")}
    for name in _HOP_BY_HOP | named:
        headers.popall(name, None)
    return headers


def upstream_headers(request: web.BaseRequest) -> CIMultiDict[str]:
    headers = end_to_end(request.raw_headers)
    # The client has had its answer to `Expect` from us.
    for name in ("host", "expect", *[name for name in headers if name.lower().startswith("x-glassloop-")]):
        headers.popall(name, None)
    return headers


def unreachable(upstream: Upstream, error: BaseException) -> UpstreamError:
    status = 504 if isinstance(error, TimeoutError) else 502
    return UpstreamError(status, f"no response from {URL(upstream.base_url).host_port_subcomponent} ({_cause(error)})")


def _cause(error: BaseException) -> str:
    """aiohttp's own message is left out, because it may quote a URL with a key in it."""
    name = type(error).__name__
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"{_VIA} answered {error.status}"
        case aiohttp.ClientProxyConnectionError():
            return f"{_VIA} cannot be reached: {error.os_error}"
        case aiohttp.ClientConnectorCertificateError():
            return f"{error.certificate_error}; name your own authority's file in SSL_CERT_FILE"
        case aiohttp.ClientConnectorError():
            return f"{name}: {error.os_error}"
    return name


def proxy_for(upstream: Upstream) -> str | None:
    """Going round a proxy that we cannot use would send the prompts by a way that the user has ruled out."""
    if upstream.via and not is_base_url(_LOGIN.sub("//", upstream.via)):
        raise UpstreamError(502, f"{_VIA} must have an http:// or https:// address; SOCKS cannot be used")
    return upstream.via


async def send(
    session: aiohttp.ClientSession, upstream: Upstream, method: str, url: str, headers: CIMultiDict[str], body: Any
) -> aiohttp.ClientResponse:
    try:
        return await session.request(
            method, URL(url, encoded=True), headers=headers, data=body, allow_redirects=False, proxy=proxy_for(upstream)
        )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise unreachable(upstream, error) from None


def like(response: aiohttp.ClientResponse, body: bytes | None = None) -> web.StreamResponse:
    """A response with the upstream's status and headers. With its whole body, it goes out in one write."""
    headers = end_to_end(response.raw_headers)
    kind = web.StreamResponse if body is None else partial(web.Response, body=body)
    relayed: web.StreamResponse = kind(status=response.status, reason=response.reason, headers=headers)
    relayed[_LACKING] = [name for name in _ADDED_TO_RESPONSES if name not in headers]
    return relayed


def remove_added_headers(response: web.StreamResponse) -> None:
    for name in response.get(_LACKING, ()):
        response.headers.popall(name, None)


async def relay(
    request: web.BaseRequest, response: aiohttp.ClientResponse, copy: Callable[[bytes], object] = len
) -> web.StreamResponse:
    """Pass on each chunk as it comes."""
    if response.content_length and response.content.is_eof() and request.method != "HEAD":
        copy(body := await response.content.read())
        await (relayed := like(response, body)).prepare(request)
        await relayed.write_eof()
        return relayed
    await (relayed := like(response)).prepare(request)
    while True:
        try:
            chunk = await response.content.readany()
        except (aiohttp.ClientError, HttpProcessingError):
            raise ReplyBrokeOff("The upstream closed the connection before the end of its reply.") from None
        if not chunk:
            await relayed.write_eof()
            return relayed
        copy(chunk)
        await relayed.write(chunk)

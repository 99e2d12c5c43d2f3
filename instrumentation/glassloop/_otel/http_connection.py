"""OTLP over HTTP: the official exporter, with a session of ours."""

# Otherwise imported by the first name lookup, on a thread that a fork can cut off in mid-import.
import encodings.idna  # noqa: F401
import gzip
import os
import ssl
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.metrics import NoOpMeterProvider
from urllib3.exceptions import InvalidHeader, ProtocolError
from urllib3.util import Retry

from glassloop._otel.connection import Connection, ExportError, exporter_classes
from glassloop._otel.destination import LOOPBACK, Signal, Target
from glassloop._util import threads

_EXPORTERS = exporter_classes("http")
# The specification's four, and those that a corrected key or address will cure.
_RETRIED = {429, 502, 503, 504} | {401, 403, 407, 408, *range(300, 400)}
# What a gRPC endpoint, or a proxy in front of one, may answer to HTTP/1.1.
_NOT_HTTP = (404, 405, 415, 464, 505)


class _Session(requests.Session):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        # The SDK's exporter would trust this file. requests takes only one, so it is tried when `verify` fails.
        self.other_authorities: str | None = None

    def request(self, *_: Any, **request: Any) -> requests.Response:
        self._connection.intercept(partial(self._post, request["headers"]["user-agent"]), request["data"])
        success = requests.Response()
        success.status_code = 200
        return success

    def _post(self, user_agent: str, body: bytes) -> bytes:
        target = self._connection.target
        headers = {"content-type": "application/x-protobuf", "user-agent": user_agent}
        headers |= self._connection.headers()
        data = body
        if target.compress:
            # The exporter's own level, 9, takes several times as long.
            data, headers["content-encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        threads.give_urllib3_the_patched_ssl()
        # A login in the URL must not replace that header.
        auth = (lambda prepared: prepared) if "authorization" in headers else None
        try:
            # The adapter follows no redirect, and takes half of the time that the session's own `request` does.
            request = requests.Request("POST", target.url, headers, data=data, auth=auth).prepare()
            response = self.get_adapter(target.url).send(
                request, timeout=target.timeout, verify=self.verify, cert=self.cert, proxies=self.proxies
            )
            answer = response.content
        except (OSError, ValueError) as error:
            if isinstance(error, requests.exceptions.SSLError) and self.other_authorities:
                self.verify, self.other_authorities = self.other_authorities, None
                return self._post(user_agent, body)
            raise _connection_error(error) from None
        if response.status_code >= 300:
            raise _refusal(response)
        return answer


def connect(target: Target, signal: Signal) -> Connection:
    connection = Connection(target, signal)
    session = _Session(connection)
    options = {"compression": Compression.NoCompression, "meter_provider": NoOpMeterProvider()}
    connection.exporter = _EXPORTERS[signal](target.url, timeout=target.timeout, session=session, **options)
    # The exporter draws its jitter from `random`, which agents seed, even for a request that succeeds.
    with suppress(AttributeError):
        connection.exporter._client._compute_backoff = lambda retry: 0
    if not target.uses_certificates:
        session.verify, session.cert = True, None
    if session.verify is True:
        # A company's own authority is in the system's store, and not in the bundle that requests brings.
        system = ssl.get_default_verify_paths()
        session.verify = system.cafile or system.capath or True
        session.other_authorities = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    # Otherwise a .netrc file would replace the token. A proxy cannot reach this machine's loopback.
    session.trust_env = False
    if urlsplit(target.url).hostname not in LOOPBACK:
        session.proxies = requests.utils.get_environ_proxies(target.url)
    return connection


def _connection_error(error: BaseException) -> ExportError:
    """Names the innermost cause. The outer ones quote the URL or a header, which may hold a key."""
    is_garbled = isinstance(error, requests.exceptions.SSLError) or isinstance(error.__context__, ProtocolError)
    while error.__context__:
        error = error.__context__
    is_plain = isinstance(error, OSError) and not isinstance(error, requests.RequestException)
    return ExportError(str(error) if is_plain else type(error).__name__, may_be_other_protocol=is_garbled)


def _refusal(response: requests.Response) -> ExportError:
    status = response.status_code
    error = ExportError(f"HTTP {status}", status in _RETRIED, may_be_other_protocol=status in _NOT_HTTP)
    with suppress(InvalidHeader, ValueError):
        error.retry_after = Retry().parse_retry_after(response.headers.get("retry-after", "0"))
    with suppress(DecodeError):
        if message := Status.FromString(response.content).message:
            error.reason += f": {message[:200]!r}"
    return error

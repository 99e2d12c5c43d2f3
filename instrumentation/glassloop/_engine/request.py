"""A request as an adapter hands it over, and what its headers tell."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from glassloop._model.calls import Endpoint

# By name in lower case. They stay bytes, because decoding all of them for each call is slow.
Headers = Mapping[bytes, bytes]

_CREDENTIAL_ENDINGS = (b"authorization", b"api-key", b"apikey", b"subscription-key", b"-token", b"-secret")
# Shorter keys are placeholders such as "not-needed", which also occur in ordinary text.
_SHORTEST_KEY = 20
_AWS_ATTEMPT = re.compile(rb"attempt=(\d+)")


def encode_headers(headers: Mapping[str, Any]) -> Headers:
    return {
        name.lower().encode(errors="replace"): value
        if isinstance(value, bytes)
        else str(value).encode(errors="replace")
        for name, value in headers.items()
    }


def retry_count(headers: Headers) -> int | None:
    """How many attempts came before, if the SDK says so."""
    if attempt := _AWS_ATTEMPT.search(headers.get(b"amz-sdk-request", b"")):
        return int(attempt[1]) - 1
    count = headers.get(b"x-stainless-retry-count", b"")
    return int(count) if count.isdigit() else None


def keys_in(headers: Headers) -> list[bytes]:
    """The values of the headers that hold credentials, for the provider or for a gateway."""
    return [headers[name] for name in _credential_names(tuple(headers))]


@lru_cache(maxsize=64)
def _credential_names(names: tuple[bytes, ...]) -> list[bytes]:
    return sorted(name for name in names if name.endswith(_CREDENTIAL_ENDINGS))


class HttpRequest(Struct, frozen=True):
    endpoint: Endpoint
    body: bytes
    headers: Headers

    @property
    def secrets(self) -> tuple[str, ...]:
        """The request's own credentials, to redact wherever they turn up."""
        keys = [value.rpartition(b" ")[2] for value in keys_in(self.headers)]
        return tuple([key.decode(errors="replace") for key in keys if len(key) >= _SHORTEST_KEY])

    @property
    def is_signed(self) -> bool:
        """Whether a signature covers the body, in which case the provider would refuse any edit."""
        return self.headers.get(b"authorization", b"").startswith(b"AWS4-")

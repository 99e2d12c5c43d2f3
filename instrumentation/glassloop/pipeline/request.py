"""A request as a transport hands it over, and what its headers tell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from glassloop.core.calls import Endpoint

_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
# Shorter keys are placeholders such as "not-needed", which also occur in ordinary text.
_SHORTEST_KEY = 20
_AWS_ATTEMPT = re.compile(r"attempt=(\d+)")


@dataclass
class HttpRequest:
    endpoint: Endpoint
    body: bytes
    headers: Mapping[str, Any]

    @cached_property
    def _values(self) -> dict[str, Any]:
        return {name.lower(): value for name, value in self.headers.items()}

    def _header(self, name: str) -> str:
        value = self._values.get(name, "")
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    @property
    def retry_count(self) -> int | None:
        """How many attempts came before, if the SDK says so."""
        if attempt := _AWS_ATTEMPT.search(self._header("amz-sdk-request")):
            return int(attempt[1]) - 1
        count = self._header("x-stainless-retry-count")
        return int(count) if count.isdecimal() else None

    @property
    def secrets(self) -> tuple[str, ...]:
        """Its own credentials, to redact wherever they turn up."""
        keys = [self._header(name).rpartition(" ")[2] for name in _KEY_HEADERS if name in self._values]
        return tuple(key for key in keys if len(key) >= _SHORTEST_KEY)

    @property
    def is_signed(self) -> bool:
        """Its signature covers its body, so any edit would be refused."""
        return self._header("authorization").startswith("AWS4-")

"""The proxy's own error responses."""

from glassloop._util import jsonio


class ProxyError(Exception):
    """The proxy answers the request itself. The message must quote no header, query or body."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}

    @property
    def body(self) -> bytes:
        """Each SDK finds the message in one of these fields."""
        message = f"glassloop proxy: {self}"
        error = {"message": message, "type": "glassloop_proxy", "code": self.status}
        return jsonio.dumps({"type": "error", "error": error, "message": message})


class UpstreamError(ProxyError):
    """The upstream gave no response that could be passed on."""


class ReplyBrokeOff(Exception):
    """The client has part of the response already, so all that we can do is break off too."""


def too_large(limit: int) -> ProxyError:
    return ProxyError(413, f"the request is over proxy.max_body_megabytes, which is {limit / 1e6:g}")


def unguarded() -> ProxyError:
    return ProxyError(500, "a fault keeps this call from being guarded, so it is not sent")

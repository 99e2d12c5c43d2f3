"""One inbound request is one run: for Starlette, and so FastAPI, and for Flask."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any

from glassloop.core.faults import contained
from glassloop.pipeline.pipeline import CurrentPipeline
from glassloop.runs import boundaries
from glassloop.runs.boundaries import Boundary, active_boundary


class _Request:
    def __init__(self, header: Callable[[str], str], pipeline: CurrentPipeline) -> None:
        self._boundary = Boundary(header)
        self._pipeline = pipeline
        self.error_type = ""

    @contextmanager
    def at_work(self) -> Iterator[None]:
        token = boundaries.current.set(self._boundary)
        try:
            yield
        except Exception as error:
            self.error_type = type(error).__name__
            raise
        finally:
            boundaries.current.reset(token)

    def note_status(self, status: int) -> None:
        """Frameworks turn an exception into a 500."""
        if status >= 500:
            self.error_type = self.error_type or str(status)

    def end(self) -> None:
        self._boundary.ended = True
        if self._boundary.run:
            with contained("ending a request's run"):
                self._pipeline().end_boundary(self._boundary.run, self.error_type)


def patch_starlette(applications: ModuleType, pipeline: CurrentPipeline, on_shutdown: Callable[[], None]) -> None:
    """uvicorn ends by dying of the signal that stopped it, so no exit handler runs after `on_shutdown`."""
    serve = applications.Starlette.__call__

    @wraps(serve)
    async def watched(app: Any, scope: Any, receive: Any, send: Any) -> None:
        def flushing_send(message: Any) -> Any:
            if message["type"].startswith("lifespan.shutdown"):
                on_shutdown()
            return send(message)

        # A mounted application is part of the same request.
        if scope["type"] != "http" or active_boundary():
            await serve(app, scope, receive, flushing_send if scope["type"] == "lifespan" else send)
            return

        def header(name: str) -> str:
            return ",".join(value.decode(errors="replace") for key, value in scope["headers"] if key == name.encode())

        def noting_send(message: Any) -> Any:
            request.note_status(message.get("status", 0))
            return send(message)

        request = _Request(header, pipeline)
        try:
            with request.at_work():
                await serve(app, scope, receive, noting_send)
        finally:
            request.end()

    applications.Starlette.__call__ = watched


def patch_flask(flask_app: ModuleType, pipeline: CurrentPipeline) -> None:
    serve = flask_app.Flask.wsgi_app

    @wraps(serve)
    def watched(app: Any, environ: Any, start_response: Any) -> Any:
        if active_boundary():
            return serve(app, environ, start_response)

        def header(name: str) -> str:
            return (
                str(environ.get(f"HTTP_{name.upper().replace('-', '_')}", ""))
                .encode("latin-1")
                .decode(errors="replace")
            )

        request, is_streamed = _Request(header, pipeline), False

        def noting_start(status: str, *rest: Any) -> Any:
            nonlocal is_streamed
            is_streamed = not any(name.lower() == "content-length" for name, _ in rest[0])
            request.note_status(int(status[:3]))
            return start_response(status, *rest)

        try:
            with request.at_work():
                body = serve(app, environ, noting_start)
        except BaseException:
            request.end()
            raise
        if is_streamed:
            return _StreamedBody(body, request)
        # Left unwrapped, so that a server can still send a file directly.
        request.end()
        return body

    flask_app.Flask.wsgi_app = watched


class _StreamedBody:
    """A streaming view does its work while the server reads it, after Flask has returned."""

    def __init__(self, body: Iterable[bytes], request: _Request) -> None:
        self._body = body
        self._request = request

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._body)
        while True:
            with self._request.at_work():
                chunk = next(chunks, None)
            if chunk is None:
                break
            yield chunk
        self._request.end()

    def close(self) -> None:
        try:
            with self._request.at_work():
                getattr(self._body, "close", lambda: None)()
        finally:
            self._request.end()

"""Watch model calls in aiohttp, which google-genai uses for async calls whenever it is installed."""

from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any

from glassloop.core.faults import contained
from glassloop.core.patching import replaces
from glassloop.pipeline.pipeline import CurrentPipeline
from glassloop.transports.tee import Tee
from glassloop.transports.watching import Watched, begin, is_model_path


def patch(aiohttp: ModuleType, current_pipeline: CurrentPipeline) -> None:
    send = aiohttp.ClientSession._request
    reader_tee = _reader_tee_class(aiohttp.StreamReader)

    @replaces(aiohttp.ClientSession, "_request")
    async def watched_send(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        watched = None
        with contained("reading a request"):
            watched = _begin(current_pipeline, session, method, str_or_url, options)
        if watched is None:
            return await send(session, method, str_or_url, **options)
        with watched:
            response = await send(session, method, str_or_url, **options)
        with contained("reading a response"):
            watched.respond(response.status, response.headers)
            response.content = reader_tee(response.content, watched)
        return response


def _begin(pipeline: CurrentPipeline, session: Any, method: str, url: Any, options: dict[str, Any]) -> Watched | None:
    if not is_model_path(method.upper(), str(url)):
        return None
    body = options.get("data") if options.get("json") is None else session.json_serialize(options["json"])
    if not isinstance(body, bytes | str):
        return None
    headers = {**session.headers, **dict(options.get("headers") or {})}
    return begin(pipeline(), str(session._build_url(url)), headers, body.encode() if isinstance(body, str) else body)


def _copying(name: str) -> Callable[..., Awaitable[Any]]:
    async def read(self: Tee, *arguments: Any, **options: Any) -> Any:
        try:
            data = await getattr(self._stream, name)(*arguments, **options)
        except BaseException as error:
            self._watched.end(error)
            raise
        self._watched.receive(data[0] if name == "readchunk" else data)
        if self._stream.at_eof():
            self._watched.end_of_body()
        return data

    return read


def _reader_tee_class(reader: type) -> Callable[[Any, Watched], Tee]:
    def set_exception(self: Tee, *arguments: Any) -> None:
        """aiohttp calls this when the response is closed or released."""
        self._watched.end()
        self._stream.set_exception(*arguments)

    reads = ("read", "readany", "readline", "readuntil", "readexactly", "readchunk")
    # aiohttp's own iterators, bound to the tee, go through the methods above.
    iterators = ("__aiter__", "iter_any", "iter_chunked", "iter_chunks")
    methods = {name: _copying(name) for name in reads} | {name: getattr(reader, name) for name in iterators}
    return type("ReaderTee", (Tee,), {**methods, "set_exception": set_exception})

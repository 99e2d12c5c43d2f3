"""What the routes work with."""

import logging
import time
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from fastapi import Depends, HTTPException, Request, Response

from glassloop.core.ids import new_id
from glassloop.core.keeping_settings import RetentionSettings
from glassloop_server.control.database import Database, Refused
from glassloop_server.control.desk import Desk
from glassloop_server.control.leases import Lessor
from glassloop_server.control.own_settings import OwnSettings
from glassloop_server.control.tokens import Tokens
from glassloop_server.ingest.intake import SpoolReader
from glassloop_server.quality.judge import Judge
from glassloop_server.review.reviewer import Reviewer
from glassloop_server.store.engine import StoreError
from glassloop_server.store.joins import Joiner
from glassloop_server.store.reader import Reader
from glassloop_server.store.writer import Writer
from glassloop_server.upkeep.keeper import Keeper

log = logging.getLogger("glassloop.server")

Query = TypeVar("Query")

_LARGEST_JSON = 1 << 20


@dataclass
class Backend:
    reader: Reader
    writer: Writer
    spool: SpoolReader
    joiner: Joiner
    reviewer: Reviewer
    database: Database
    lessor: Lessor
    tokens: Tokens
    desk: Desk
    settings: OwnSettings
    judge: Judge
    keeper: Keeper
    instance: str = field(default_factory=new_id)
    last_used: float = field(default_factory=time.monotonic)

    def catch_up(self, *, with_review: bool = False) -> None:
        """An agent that has just exited may have left its last batches in the spool."""
        self.spool.read_in()
        if not self.joiner.has_many_runs:
            self.look_across_runs(with_review=with_review)

    def look_across_runs(self, *, with_review: bool) -> None:
        try:
            if self.joiner.join():
                self.reviewer.has_work = True
            if with_review:
                self.reviewer.review()
        except StoreError as error:
            log.error("%s", error)

    def retention(self) -> RetentionSettings:
        """A file that cannot be read may have asked for things to be kept longer."""
        self.settings.refresh()
        if self.settings.is_in_doubt:
            raise Refused("The server's settings file has an error, so nothing expires; see the server's log.")
        return self.settings.now.retention


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    backend.last_used = time.monotonic()
    return backend


CurrentBackend = Annotated[Backend, Depends(_backend)]


def _reader(backend: CurrentBackend) -> Reader:
    backend.catch_up()
    return backend.reader


CurrentReader = Annotated[Reader, Depends(_reader)]


def _reviewed_reader(backend: CurrentBackend) -> Reader:
    backend.catch_up(with_review=True)
    return backend.reader


# For a command that may come straight after its agent, and must not miss the server's own findings.
ReviewedReader = Annotated[Reader, Depends(_reviewed_reader)]


async def read_body(request: Request, largest: int) -> bytes:
    too_large = HTTPException(413, f"the body is larger than {largest >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > largest:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > largest:
            raise too_large
    return bytes(body)


def json_body(shape: Any, largest: int = _LARGEST_JSON) -> Any:
    """As a route's dependency. Another site's form cannot send this content type."""

    async def parse(request: Request) -> Any:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "Send application/json.")
        try:
            return msgspec.json.decode(await read_body(request, largest), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise HTTPException(400, str(error)) from None

    return Depends(parse)


def form_body(shape: Any) -> Any:
    async def parse(request: Request) -> Any:
        text = (await read_body(request, _LARGEST_JSON)).decode(errors="replace")
        return convert({name: value.replace("\r\n", "\n") for name, value in parse_qsl(text)}, shape)

    return Depends(parse)


def parse_query(request: Request, shape: type[Query]) -> Query:
    return convert({name: value for name, value in request.query_params.items() if value}, shape)


def convert(fields: dict[str, Any], shape: type[Query]) -> Query:
    try:
        return msgspec.convert(fields, shape, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, str(error)) from None


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")

"""What the routes work with."""

import logging
import time
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Request, Response

from glassloop.core.ids import new_id
from glassloop_server.ingest.intake import SpoolReader
from glassloop_server.store.engine import StoreError
from glassloop_server.store.joins import Joiner
from glassloop_server.store.reader import Reader
from glassloop_server.store.writer import Writer

log = logging.getLogger("glassloop.server")

Query = TypeVar("Query")


@dataclass
class Backend:
    reader: Reader
    writer: Writer
    spool: SpoolReader
    joiner: Joiner
    instance: str = field(default_factory=new_id)
    last_used: float = field(default_factory=time.monotonic)

    def catch_up(self) -> None:
        """An agent that has just exited may have left its last batches in the spool."""
        self.spool.read_in()
        try:
            self.joiner.join()
        except StoreError as error:
            log.error("%s", error)


def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    backend.last_used = time.monotonic()
    return backend


CurrentBackend = Annotated[Backend, Depends(_backend)]


def _reader(backend: CurrentBackend) -> Reader:
    backend.catch_up()
    return backend.reader


CurrentReader = Annotated[Reader, Depends(_reader)]


def parse_query(request: Request, shape: type[Query]) -> Query:
    try:
        return msgspec.convert({k: v for k, v in request.query_params.items() if v}, shape, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, str(error)) from None


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")

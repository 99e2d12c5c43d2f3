"""Proof of the process: the audit log, pins and reports. And the tokens that name who acts."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct
from msgspec.structs import replace

from glassloop_server.control import audit, pins
from glassloop_server.control.tokens import Actor
from glassloop_server.reading.lookup import find_run
from glassloop_server.web.access import ADMINISTRATORS, Administrator, Reviewer
from glassloop_server.web.backend import Backend, CurrentBackend, CurrentReader
from glassloop_server.web.bodies import json_body, json_response, parse_query
from glassloop_server.web.report import render_report

router = APIRouter(prefix="/api")


class Why(Struct):
    reason: Annotated[str, Meta(max_length=4000)] = ""


Reason = Annotated[Why, json_body(Why)]


@router.get("/audit")
def entries(request: Request, backend: CurrentBackend) -> Response:
    wanted = parse_query(request, audit.AuditFilter)
    return json_response(
        audit.entries(backend.database, replace(wanted, run=wanted.run and _run_id(backend, wanted.run)))
    )


def _run_id(backend: Backend, reference: str) -> str:
    """The log outlives its runs."""
    is_in_log = audit.entries(backend.database, audit.AuditFilter(reference, 1))
    return reference if is_in_log else find_run(backend.reader, reference).id


@router.get("/audit/verify")
def verify(backend: CurrentBackend, reader: CurrentReader, expect: str = "") -> Response:
    result = audit.verify(backend.database, expect.strip().lower())
    result.problems += pins.broken_seals(backend.database, reader)
    return json_response(result)


@router.delete("/runs/{reference}/audit")
def erase_values(actor: Administrator, reference: str, why: Reason, backend: CurrentBackend) -> Response:
    run_id = _run_id(backend, reference)
    return json_response({"erased": audit.erase(backend.database, actor.name, [run_id], why.reason)})


@router.put("/runs/{reference}/pin")
def pin(actor: Reviewer, reference: str, why: Reason, backend: CurrentBackend, reader: CurrentReader) -> Response:
    run_id = find_run(reader, reference).id
    return json_response(
        {"run_id": run_id, "digest": pins.pin(backend.database, reader, actor.name, run_id, why.reason)}
    )


@router.delete("/runs/{reference}/pin")
def unpin(actor: Administrator, reference: str, why: Reason, backend: CurrentBackend) -> Response:
    run_id = find_run(backend.reader, reference).id
    pins.unpin(backend.database, actor.name, run_id, why.reason)
    return json_response({"run_id": run_id})


@router.get("/runs/{reference}/report")
def report(request: Request, reference: str, backend: CurrentBackend, reader: CurrentReader) -> Response:
    return render_report(request, backend, find_run(reader, reference))


@router.get("/tokens", dependencies=[ADMINISTRATORS])
def tokens(backend: CurrentBackend) -> Response:
    return json_response(backend.tokens.all())


@router.post("/tokens")
def create_token(actor: Administrator, holder: Annotated[Actor, json_body(Actor)], backend: CurrentBackend) -> Response:
    return json_response({"token": backend.tokens.create(actor, holder)})


@router.delete("/tokens/{name}")
def revoke_token(actor: Administrator, name: str, backend: CurrentBackend) -> Response:
    backend.tokens.revoke(actor, name)
    return json_response({})

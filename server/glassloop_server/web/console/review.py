"""The page on which people score answers, to measure the judge."""

import secrets
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from glassloop._protocol.runs import RunFilter, RunSummary
from glassloop_server.control.tokens import Actor
from glassloop_server.evaluation.reviews import judged_messages, store_review
from glassloop_server.queries.lookup import find_run
from glassloop_server.services import Services
from glassloop_server.store.filter_choices import filter_choices
from glassloop_server.store.reviews import count_unreviewed, next_to_review, recent_reviews
from glassloop_server.web.access import Reviewer
from glassloop_server.web.bodies import form_body
from glassloop_server.web.dependencies import CurrentReader, CurrentServices
from glassloop_server.web.filtering import parse_filter
from glassloop_server.web.templating import render

router = APIRouter()

_COOKIE = "glassloop_reviewer"
_GRADES = ("1", "2", "3", "4", "5")
_LONGEST_REASON = 4000


def _reviewer(actor: Actor, browser: str) -> str:
    """People who share a token, or need none, are told apart by their browsers."""
    return f"{actor.name} {browser[:32]}" if actor.is_shared else actor.name


@router.get("/review")
def review_page(request: Request, services: CurrentServices, reader: CurrentReader, run: str = "") -> Response:
    """Without `run` it shows the next in the queue. Each run has an address of its own, so that Back returns to it."""
    wanted, actor = parse_filter(request, RunFilter, days=7), request.state.actor
    browser = request.cookies.get(_COOKIE) or secrets.token_hex(8)
    reviewer, may_review = _reviewer(actor, browser), actor.role != "viewer"
    if not run and may_review:
        run = services.reviews.next_run(reader, wanted, reviewer) or ""
    elif not run:
        run = next_to_review(reader, wanted, first="", last=(), without=()) or ""
    shown = find_run(reader, run) if run else None
    reviews = [item for item in reader.evaluations([shown.id] if shown else []) if item.source == "review"]
    is_taken = bool(shown and may_review and not reviews and not services.reviews.hold(reviewer, shown.id))
    page = render(
        request,
        "review.html",
        wanted=wanted,
        choices=filter_choices(reader, wanted),
        run=shown,
        judged=judged_messages(reader, shown.id) if shown else [],
        criteria=services.settings.now.judge.criteria_for(shown.agent) if shown else [],
        own={item.name: item for item in reviews if item.author == actor.name},
        is_taken=is_taken,
        left=count_unreviewed(reader, wanted),
        recent=recent_reviews(reader, actor.name),
    )
    page.set_cookie(_COOKIE, browser, httponly=True, samesite="strict")
    return page


@router.post("/runs/{reference}/review")
def review(
    actor: Reviewer,
    request: Request,
    reference: str,
    form: Annotated[dict[str, str], form_body(dict[str, str])],
    services: CurrentServices,
) -> Response:
    run, reason = find_run(services.reader, reference), form.get("reason", "")
    if len(reason) > _LONGEST_REASON:
        raise HTTPException(400, f"The reason is longer than {_LONGEST_REASON:,} characters.")
    store_review(
        services.writer,
        services.reader,
        services.settings.redactor,
        run.id,
        actor.name,
        _grades(form, run, services),
        reason,
    )
    return _to_next_run(actor, request, services)


def _grades(form: dict[str, str], run: RunSummary, services: Services) -> dict[str, int]:
    names = [item.name for item in services.settings.now.judge.criteria_for(run.agent)]
    if lacking := [name for name in names if form.get(name) not in _GRADES]:
        raise HTTPException(400, f"Give a whole number from 1 to 5 for {', '.join(lacking)}.")
    return {name: int(form[name]) for name in names}


@router.post("/runs/{reference}/skip-review")
def skip(actor: Reviewer, request: Request, reference: str, services: CurrentServices) -> Response:
    services.reviews.skip(_reviewer(actor, request.cookies.get(_COOKIE, "")), find_run(services.reader, reference).id)
    return _to_next_run(actor, request, services)


def _to_next_run(actor: Actor, request: Request, services: Services) -> Response:
    wanted, reviewer = parse_filter(request, RunFilter, days=7), _reviewer(actor, request.cookies.get(_COOKIE, ""))
    return RedirectResponse(
        wanted.link("/review", run=services.reviews.next_run(services.reader, wanted, reviewer)), 303
    )

"""The scheduler, syncing, and that no GET writes."""

import asyncio
import gzip
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import msgspec
import pytest
from starlette.testclient import TestClient

from glassloop._otel.destination import RECORDED
from glassloop._otel.spool import Spool, spooled_files
from glassloop_server.app import build_services
from glassloop_server.control.database import Database
from glassloop_server.control.tokens import Tokens
from glassloop_server.errors import StoreError
from glassloop_server.jobs.scheduler import Job, Scheduler
from glassloop_server.jobs.sync import SyncJobs
from glassloop_server.web.app import create_app
from tests.support.experiments import experiment
from tests.support.loopback import eventually
from tests.support.processes import refusal
from tests.support.watch import Watch, chat, play_tools, user
from tests.support.wire import Turn

PROTOBUF = {"content-type": "application/x-protobuf"}


def scheduler_of(*jobs):
    scheduler = Scheduler()
    scheduler.add(*jobs)
    return scheduler


def test_a_job_runs_when_it_is_woken_and_a_stuck_one_holds_up_no_other():
    passes, release = [], threading.Event()
    scheduler = scheduler_of(Job("stuck", release.wait, 3600), Job("quick", lambda: passes.append(1), 3600, 3600))
    with scheduler.running():
        scheduler.wait_for("quick", time.monotonic() + 60)
        assert passes == []
        scheduler.wake("quick")
        eventually(lambda: passes == [1])
        release.set()


def test_a_job_never_runs_twice_at_once():
    inside, seen = [], []

    def job():
        inside.append(1)
        time.sleep(0.01)
        seen.append(len(inside))
        inside.pop()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(scheduler_of(Job("job", job, 3600)).run_now, ["job"] * 8))
    assert seen == [1] * 8


def test_a_job_that_has_used_its_time_share_is_neither_woken_nor_waited_for():
    passes = []
    scheduler = scheduler_of(Job("costly", lambda: passes.append(time.sleep(0.01)), 0, time_share=1e-6))
    with scheduler.running():
        eventually(lambda: passes)
        scheduler.wake("costly")
        scheduler.wait_for("costly", time.monotonic() + 3600)
    assert len(passes) == 1


def test_a_failed_job_is_logged_by_name_and_runs_again(caplog):
    errors = [StoreError("the disk is full"), ZeroDivisionError()]

    def job():
        if errors:
            raise errors.pop()

    scheduler = scheduler_of(Job("prune", job, 3600))
    assert [scheduler.run_now("prune") for _ in range(3)] == [False, False, True]
    assert caplog.messages == ["the job prune has failed", "the job prune has failed: the disk is full"]


def turns_in_two_processes():
    """Only the server can tell that they are one conversation."""
    messages, turns = [user(f"Never book a night flight, {os.urandom(4).hex()}.")], []
    for question in ("Find one.", "Book it."):
        watch = Watch()
        chat(messages, Turn("Yes."))
        messages.append(user(question))
        turns.append(watch.at_exit())
    return turns


def spool(home, telemetry):
    for signal, body in telemetry.batches:
        Spool(home, RECORDED, signal).put(gzip.compress(body))
    return telemetry.runs[0]["glassloop.run.id"]


def test_a_program_that_only_gets_sees_spooled_runs_and_their_links(server):
    first, second = turns_in_two_processes()
    server.store(first)
    run = spool(server.machine.home, second)

    def conversation():
        return server.http.get(f"/api/runs/{run}").json().get("conversation_id")

    eventually(lambda: conversation() == first.runs[0]["gen_ai.conversation.id"])


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """The application in this process. Its scheduler is not started, so whatever is written, a request wrote."""
    home = tmp_path_factory.mktemp("local")
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(home / "control.db")))
        services, scheduler = build_services(stack, home, database, Tokens(database), 0), Scheduler()
        app = create_app(services, SyncJobs(scheduler, services))
        http = stack.enter_context(TestClient(app, "http://localhost", raise_server_exceptions=False))
        yield SimpleNamespace(home=home, services=services, scheduler=scheduler, app=app, http=http)


def everything_stored(local):
    reader = local.services.reader
    parts = "SELECT table, max(max_block_number), max(data_version) FROM system.parts WHERE database = 'glassloop'"
    with local.services.database.transaction() as sql:
        changes = sql.total_changes
    return reader.rows(dict, f"{parts} GROUP BY table ORDER BY table"), changes, spooled_files(local.home)


@pytest.mark.slow
def test_no_get_writes_and_sync_does(local, monkeypatch):
    monkeypatch.setattr("glassloop_server.jobs.sync._LONGEST_WAIT_SECONDS", 0)
    turns = turns_in_two_processes()
    looping = Watch()
    play_tools([("status", {}, "stuck")] * 3)
    for signal, body in (batch for turn in (*turns, looping.at_exit()) for batch in turn.batches):
        local.http.post(f"/v1/{signal}", content=body, headers=PROTOBUF).raise_for_status()
    tried = msgspec.to_builtins(experiment("old", [{"cost": 1}])) | {"trials": []}
    local.http.put(f"/api/experiments/{tried['header']['id']}", json=tried).raise_for_status()
    local.http.post("/api/datasets/made/items", json={"add": [{"input": "a"}]}).raise_for_status()
    problem = local.http.get("/api/problems").json()["problems"][0]["id"]
    spooled, call = spool(local.home, turns_in_two_processes()[0]), turns[1].calls[0]
    run, conversation = call["glassloop.run.id"], turns[0].runs[0]["gen_ai.conversation.id"]
    version = turns[0].runs[0]["gen_ai.agent.version"]
    asked = {"id": run, "run_id": run, "call": 1, "tool": "pay", "rule": "", "arguments": "{}", "reason": ""}
    asked |= {"context": [], "schema": {}, "waited_seconds": 0, "deadline_seconds": 600, "default": "reject"}
    report = {"holder": "ef" * 8, "service": "s", "runs": {}, "overdue": [], "happenings": [], "idle_rules": []}
    local.http.post("/api/reports", json=report | {"requests": [asked]}).raise_for_status()
    values = {"reference": run, "conversation_id": conversation, "book_id": call["glassloop.book.id"], "number": "1"}
    values |= {"shape": "chat", "trace_id": "ab" * 16, "other": run, "name": "made", "place": "0"}
    values |= {"experiment_id": tried["header"]["id"]}
    query = {"q": "flight", "a": version, "b": version, "id": conversation, "store": True}
    query |= {"baseline": values["experiment_id"]}

    before = everything_stored(local)
    paths = [path for path, methods in local.app.openapi()["paths"].items() if "get" in methods]
    assert {"/", "/api/runs", "/metrics"} < set(paths)
    for path in paths:
        own = {"reference": problem} if re.match("/api/problems|/findings", path) else {}
        response = local.http.get(path.format(**values | own), params={} if own else query)
        # The message has no picture.
        assert (response.status_code, everything_stored(local)) == (404 if "attachments" in path else 200, before), path

    local.http.post("/api/sync").raise_for_status()
    assert all(now != earlier for now, earlier in zip(everything_stored(local)[::2], before[::2], strict=True))
    assert local.http.get(f"/api/runs/{spooled}").json()["calls"] == 1
    assert local.http.get(f"/api/runs/{run}").json()["conversation_id"] == conversation


def test_a_get_waits_for_the_jobs_that_are_due(local, monkeypatch):
    monkeypatch.setattr("glassloop_server.jobs.sync._LONGEST_WAIT_SECONDS", 120)
    monkeypatch.setattr("glassloop_server.jobs.scheduler._SHARE_WINDOW_SECONDS", 10**6)
    turns = turns_in_two_processes()
    with local.scheduler.running():
        _, second = (spool(local.home, turn) for turn in turns)
        found = local.http.get(f"/api/runs/{second}").json()
    assert found["conversation_id"] == turns[0].runs[0]["gen_ai.conversation.id"]


@pytest.mark.parametrize("error", [OSError("reset"), RuntimeError("the engine is restarting"), MemoryError()])
def test_any_failed_insert_may_be_retried(local, monkeypatch, error):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(local.services.writer._client, "raw_insert", fail)
    signal, body = turns_in_two_processes()[0].batches[0]
    response = local.http.post(f"/v1/{signal}", content=body, headers=PROTOBUF)
    assert (response.status_code, response.headers["retry-after"]) == (503, "2")
    assert "cannot store the batch" in refusal(response)


def test_a_slow_upload_may_be_retried_and_a_bug_may_not(local, monkeypatch):
    monkeypatch.setattr("glassloop_server.web.otlp.store_request", lambda *_: 1 / 0)
    response = local.http.post("/v1/logs", content=b"", headers=PROTOBUF)
    assert (response.status_code, "retry-after" in response.headers) == (500, False)
    assert "see its log" in refusal(response)

    monkeypatch.setattr("glassloop_server.web.otlp._LONGEST_UPLOAD_SECONDS", 0.01)
    monkeypatch.setattr("glassloop_server.web.otlp.read_body", lambda *_: asyncio.sleep(60))
    response = local.http.post("/v1/logs", content=b"", headers=PROTOBUF)
    assert (response.status_code, "did not arrive" in refusal(response)) == (503, True)

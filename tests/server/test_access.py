"""Tokens, roles, and the audit log."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from glassloop_server.control import audit
from glassloop_server.control.database import Database
from glassloop_server.web import app
from tests.support.explicit import planned_run
from tests.support.processes import Machine, Server
from tests.support.watch import Watch, chat, play_tools, user, watching
from tests.support.wire import Turn

ROLES = ("agent", "viewer", "reviewer", "administrator")
OPEN = {"GET /api/health", "GET /openapi.json", "GET /runbook", "POST /login", "POST /logout"}
OPEN |= {"GET /login", "GET /static/console.css"}
FOR_AGENTS = {"POST /v1/{signal}", "POST /api/leases", "POST /api/reports", "POST /api/inbox"}
FOR_ALL_ROLES = {"GET /api/settings", "POST /api/sync"}
FOR_WRITERS = {"POST /api/runs/{reference}/feedback", "POST /api/runs/{reference}/scores"}
FOR_REVIEWERS = {
    *(f"POST {path}" for path in ("/datasets", "/datasets/{name}/items")),
    *(f"POST /api/datasets/{{name}}/{path}" for path in ("items", "runs")),
    "DELETE /api/datasets/{name}",
    *(f"{method} /api/experiments/{{experiment_id}}" for method in ("PUT", "DELETE")),
    "POST /api/experiments/{experiment_id}/trials",
    *(f"POST /runs/{{reference}}/{path}" for path in ("review", "skip-review", "scores")),
    "POST /api/conversations/{conversation}/scores",
    "POST /api/runs/{reference}/judge",
    "DELETE /api/runs/{reference}/scores",
    *("POST /triage", "POST /findings/{reference}", "POST /api/problems/{reference}"),
    "POST /api/recheck",
    "DELETE /api/recheck",
    *(
        f"POST {prefix}/{path}"
        for prefix in ("", "/api")
        for path in ("runs/{reference}/control", "runs/{reference}/why", "approvals/{reference}")
    ),
    "POST /runs/{reference}/pin",
    "PUT /api/runs/{reference}/pin",
}
# Its question is too long for an address, and it only reads.
READ_BY_POST = {"POST /api/imports", "POST /api/sql"}
READ_BY_ADMINISTRATORS = {"GET /api/tokens"}


def allowed(route):
    """A route that is not listed is for viewers if it reads, and for administrators if it writes."""
    if route in OPEN:
        return {None, *ROLES}
    if route in FOR_ALL_ROLES or route in FOR_WRITERS:
        return set(ROLES) - ({"viewer"} if route in FOR_WRITERS else set())
    if route in FOR_AGENTS or route in FOR_REVIEWERS:
        return {"agent" if route in FOR_AGENTS else "reviewer", "administrator"}
    reads = route.startswith("GET") or route in READ_BY_POST
    return set(ROLES[1:]) if reads and route not in READ_BY_ADMINISTRATORS else {"administrator"}


def bearing(token):
    return {"authorization": f"Bearer {token}"} if token else {}


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    with Server(Machine(tmp_path_factory.mktemp("closed"))) as server:
        create = ("token", "create")
        assert "must be an administrator's" in server.machine.cli(*create, "a", "--role=agent", status=1).stderr
        server.tokens = {}
        for role in ROLES[::-1]:
            server.tokens[role] = server.machine.cli(*create, f"the {role}", f"--role={role}").stdout.strip()
            server.machine.environment["GLASSLOOP_TOKEN"] = server.tokens["administrator"]
        yield server


def test_every_route_with_every_role_and_with_none(closed):
    paths = app.create_app(None, None).openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert routes > OPEN | FOR_AGENTS | FOR_ALL_ROLES | FOR_WRITERS | FOR_REVIEWERS | READ_BY_ADMINISTRATORS
    for route in routes:
        method, path = re.sub(r"\{\w+\}", "1", route.replace("{signal}", "logs")).split()
        for role in (None, *ROLES):
            token = closed.tokens.get(role)
            body = {"content": f"token={closed.tokens['viewer']}"} if path == "/login" else {"json": {"wrong": 1}}
            status = closed.http.request(method, path, headers=bearing(token), **body).status_code
            closed.http.cookies.clear()
            if role in allowed(route):
                assert status < 500 and status not in (401, 403), (route, role, status)
            else:
                assert status == (403 if role else 401), (route, role, status)


def test_tokens_are_stored_hashed_and_revoking_one_ends_its_sign_ins(closed):
    token = closed.machine.cli("token", "create", "guest", "--role=viewer").stdout.strip()
    response = closed.http.post("/login", data={"token": token, "next": "//elsewhere.invalid/\\x"})
    assert response.headers["location"] == "/elsewhere.invalid/%5Cx"
    assert closed.http.get("/").status_code == 200
    stored = b"".join(path.read_bytes() for path in closed.machine.home.glob("control.db*"))
    assert b"guest" in stored
    assert not any(secret.encode() in stored for secret in (token, *closed.http.cookies.values()))

    closed.machine.cli("token", "revoke", "guest")
    assert closed.http.get("/").status_code == closed.http.get("/", headers=bearing(token)).status_code == 401
    closed.http.cookies.clear()
    assert "last administrator" in closed.machine.cli("token", "revoke", "the administrator", status=1).stderr


def test_a_score_in_anothers_name_is_audited_unless_an_agent_passes_it_on(closed):
    closed.http.headers.update(bearing(closed.tokens["administrator"]))
    try:
        watch = Watch()
        chat([user("Hello")], Turn("Hello."))
        path = f"/api/runs/{(run := closed.store(watch.at_exit()))}/scores"
        reviewer, agent = (bearing(closed.tokens[role]) for role in ("reviewer", "agent"))
        for headers, author in ((reviewer, ""), (agent, "customer-1"), (reviewer, "customer-2")):
            given = {"name": "stars", "value": 2, "user": author}
            closed.http.post(path, json=given, headers=headers).raise_for_status()
        for author in ("", "customer-1"):
            closed.http.delete(path, params={"name": "stars", "user": author}, headers=reviewer).raise_for_status()
        assert {(entry["actor"], entry["action"]) for entry in closed.get("audit", run=run)} == {
            ("the reviewer", "score for another"),
            ("the reviewer", "remove another's score"),
        }
        assert len(closed.get("audit", run=run)) == 2
    finally:
        del closed.http.headers["authorization"]


def test_no_token_decides_its_own_request_and_no_other_site_acts(closed):
    admin, reviewer = (bearing(closed.tokens[role]) for role in ("administrator", "reviewer"))
    asked = {
        "id": "ab" * 8,
        "run_id": "cd" * 8,
        "call": 1,
        "tool": "pay",
        "rule": "pay",
        "arguments": "{}",
        "reason": "",
    }
    asked |= {"context": [], "schema": {}, "waited_seconds": 0, "deadline_seconds": 600, "default": "reject"}
    report = {"holder": "ef" * 8, "service": "s", "runs": {}, "overdue": [], "happenings": [], "idle_rules": []}
    closed.http.post("/api/reports", json=report | {"requests": [asked]}, headers=admin).raise_for_status()

    path, decision = f"/approvals/{asked['id']}", {"decision": "approve"}
    assert "cannot decide" in closed.http.post(f"/api{path}", json=decision, headers=admin).json()["error"]
    for origin in ("http://elsewhere.invalid", "null", "http://127.0.0.1:1"):
        assert closed.http.post(path, data=decision, headers=reviewer | {"origin": origin}).status_code == 403
    assert closed.http.post(f"/api{path}", json=decision, headers=reviewer).json()["decided_by"] == "the reviewer"


@pytest.mark.slow
def test_an_agent_sends_with_its_token(closed, model):
    machine = Machine(closed.machine.directory / "elsewhere", model.url)
    machine.directory.mkdir()
    (machine.directory / "glassloop.toml").write_text("[export]\nexit_seconds = 20")
    machine.environment |= {"GLASSLOOP_OTLP_ENDPOINT": closed.address.otlp, "GLASSLOOP_TOKEN": closed.tokens["agent"]}
    machine.glassloop("run", *machine.agent())
    (run,) = closed.machine.json("runs")
    assert run["calls"] == 2
    machine.environment["GLASSLOOP_SERVER"] = closed.url
    machine.cli("score", run["id"], "stars", "4")
    machine.cli("feedback", run["id"], "up")
    assert "whole id" in machine.cli("feedback", "last", "up", status=1).stderr
    assert closed.machine.json("runs")[0]["scores"]["stars"] == 4


def test_off_loopback_the_server_needs_tokens(machine):
    command = [sys.executable, "-m", "glassloop_server", "--host=0.0.0.0", "--port=0", "--otlp-port=0"]
    done = subprocess.run(command, env=machine.environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "needs tokens" in done.stderr) == (1, True)


@pytest.fixture
def log(tmp_path):
    with closing(Database(tmp_path / "control.db")) as database:
        with database.transaction() as sql:
            for run in "abc":
                audit.append(sql, "reviewer", "approve", run, before={"to": f"PRIVATE-{run}"}, after=0)
        yield database


@pytest.mark.parametrize(
    ("tampering", "words"),
    [
        ("UPDATE audit SET actor = 'other' WHERE number = 2", "Entry 2 was changed"),
        ("DELETE FROM audit WHERE number = 1", "before it was removed"),
        ("DELETE FROM audit WHERE number = 3", "cut short"),
        ("UPDATE audit_values SET value = '1' WHERE number = 2", "value of entry 2 was changed"),
        ("DELETE FROM audit_values WHERE number = 2", "no erasure is recorded"),
    ],
)
def test_tampering_shows(log, tmp_path, tampering, words):
    head = audit.verify(log).head
    assert audit.verify(log, head).problems == []
    with closing(sqlite3.connect(tmp_path / "control.db")) as sql:
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            sql.execute("DELETE FROM audit")
        sql.executescript(f"DROP TRIGGER audit_is_not_changed; DROP TRIGGER audit_is_not_cut; {tampering}")
    assert words in audit.verify(log, head).problems[0]


def test_erasing_values_leaves_the_chain_valid_and_no_trace_on_disk(log, tmp_path):
    assert audit.erase(log, "administrator", ["b"]) == 2
    assert audit.verify(log).problems == []
    assert audit.entries(log, audit.AuditFilter("b"))[-1].erased == ["before", "after"]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("control.db*"))
    assert (b"PRIVATE-a" in stored, b"PRIVATE-b" in stored) == (True, False)


@pytest.mark.slow
def test_a_pinned_run_that_changes_breaks_its_seal(machine):
    watch = Watch()
    play_tools([("pay", {}, "paid 500")])
    with Server(machine) as server:
        server.store(watch.at_exit())
        assert "sealed as" in machine.cli("pin", "last", "--reason=dispute").stderr
        assert "holds. Entries: 2" in machine.cli("audit", "verify").stdout
        assert "reason: dispute" in machine.cli("audit").stdout
        for signal, body in watch.telemetry.batches:
            server.post(signal, body.replace(b"paid 500", b"paid 100"))
        assert "differs from what was sealed" in machine.cli("audit", "verify", status=1).stderr


def test_the_report_stands_alone_and_says_what_it_lacks(server, watch, tmp_path):
    planned_run()
    server.machine.cli("report", server.store(watch.at_exit()), "-o", tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert all(words in page for words in ("Goals, plans and decisions", "Sources", "in call 1"))
    assert not re.search(r"<script|<link|src=|href=", page)

    watch = Watch()
    watch.accepts = lambda record: "dropped" not in str(getattr(record, "summary", ""))
    messages = [user("<script>alert(1)</script> key sk-" + "a1" * 20), user("dropped")]
    chat(messages, Turn(tools=[("pay", {})]))
    page = server.http.get(f"/api/runs/{server.store(watch.at_exit())}/report").text
    lists = dict(re.findall(r'<ul id="(\w+)">(.*?)</ul>', page))
    assert "read from the traffic" in lists["inferred"]
    assert "1 redaction" in lists["redacted"]
    assert "is not stored" in lists["missing"]
    assert "<script" not in page


def test_the_report_names_an_attachment_that_was_left_out(server, watch):
    watch = watching("[privacy]\nattachment_megabytes = 0.001")
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'QUJD' * 5000}"}}
    chat([user([image])], Turn("A cat."))
    page = server.http.get(f"/api/runs/{server.store(watch.at_exit())}/report").text
    assert "lacks an attachment" in re.search(r'<ul id="missing">(.*?)</ul>', page)[1]

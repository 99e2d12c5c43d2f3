"""Where requests may go, who may send them, and how much."""

import gzip
import json
import logging
import socket

import pytest

from glassloop._settings.errors import SettingsError
from glassloop._settings.loading import parse_settings
from glassloop._util.faults import take_losses
from tests.support.loopback import eventually
from tests.support.proxy import QUESTION, ThreadedProxy, Upstream
from tests.support.watch import Watch, watching
from tests.support.wire import Turn

CHAT = "/model/v1/chat/completions"
TOKEN = "a-token-of-sixteen-characters"
KEY = "plainwordsthatlooklikenokeyatall"
ENFORCING = '[guards]\nmode = "enforce"'


def status_of(proxy, target, headers="Host: localhost\r\n", method="GET"):
    return int(proxy.raw(f"{method} {target} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n".encode()).split()[1])


def test_nothing_in_a_request_chooses_another_host_or_leaves_the_base_path(upstream):
    with Upstream() as other, ThreadedProxy(Watch(), upstream, upstreams={"model": f"{upstream.url}/team"}) as proxy:
        host = f"127.0.0.1:{other.port}"
        refused = [f"http://{host}/model/v1", f"//{host}/v1", f"/{host}/v1", f"/model@{host}/v1", "/", "/other/v1"]
        refused += ["/model/../admin", "/model/v1/%2e%2E/admin", "/model/..%2fadmin", "/model/..\\admin", "/model/.."]
        refused += [f"/url=http%3A%2F%2F{host}/model/v1", "/watched=1/model/v1"]
        assert [target for target in refused if status_of(proxy, target) not in (400, 404)] == []
        assert status_of(proxy, host, method="CONNECT") in (400, 404)
        assert not upstream.received

        hints = f"Host: {host}\r\nX-Forwarded-Host: {host}\r\nX-Glassloop-Upstream: http://{host}\r\n"
        for target in (f"/model//{host}/v1", f"/model/@{host}", f"/model?@{host}"):
            assert status_of(proxy, target, hints) == 200
            _, path, headers, _ = upstream.received.pop()
            assert (path, dict(headers)["Host"]) == (target.replace("/model", "/team"), f"127.0.0.1:{upstream.port}")
        assert not other.received


def test_a_websocket_follows_no_redirect(upstream):
    upstream.respond = lambda http: http.reply(302, b"", {"location": f"{upstream.url}/elsewhere"})
    with ThreadedProxy(Watch(), upstream) as proxy:
        handshake = {"upgrade": "websocket", "connection": "upgrade", "sec-websocket-key": "a" * 22 + "=="}
        assert proxy.http.get("/model/v1/realtime", headers=handshake).status_code == 302
    assert len(upstream.received) == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://site.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
        {"host": "127.0.0.1.rebound.example"},
    ],
)
def test_other_sites_are_refused(proxy, model, headers):
    assert proxy.ask(headers=headers).status_code == 403
    assert not model.received


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:4320", "127.0.0.1:4320", "[::1]:4320"])
def test_any_name_of_loopback_is_taken(proxy, host):
    assert proxy.ask(headers={"host": host}).status_code == 200


def test_a_token_is_needed_if_there_is_one_and_goes_no_further(model):
    with ThreadedProxy(Watch(), model, token=TOKEN) as proxy:
        for headers in ({}, {"x-glassloop-token": TOKEN[:-1]}, {"authorization": f"Bearer {TOKEN}"}):
            assert proxy.ask(headers=headers).status_code == 401
        assert proxy.ask("/token=%ff/model").status_code == proxy.http.get("/unknown").status_code == 401
        assert proxy.http.get("/health").status_code == 200
        assert not model.received
        assert proxy.ask(headers={"x-glassloop-token": TOKEN, "host": "proxy.example"}).status_code == 200
        assert proxy.ask(f"/token={TOKEN}/model").status_code == 200
        assert TOKEN not in str(model.received)
        assert TOKEN.encode() not in proxy.telemetry().all_bytes


@pytest.mark.parametrize(
    "place",
    ["authorization", "x-api-key", "api-key", "x-goog-api-key", "query", "Ocp-Apim-Subscription-Key", "x-auth-token"],
)
def test_a_key_passes_through_and_is_neither_stored_nor_logged(proxy, model, place, caplog):
    caplog.set_level(logging.DEBUG)
    logging.getLogger("httpx2").disabled = True
    model.script = [Turn(f"Your key is {KEY}.")]
    path, headers = (f"{CHAT}?key={KEY}", {}) if place == "query" else (CHAT, {place: f"Bearer {KEY}"})
    try:
        assert KEY in proxy.http.post(path, json=QUESTION, headers=headers).text
    finally:
        logging.getLogger("httpx2").disabled = False
    assert status_of(proxy, CHAT, f"Host: localhost\r\nauthorization : {KEY}\x01\r\n") == 400
    assert KEY in str(model.received)
    telemetry = proxy.telemetry()
    assert telemetry.runs[0]["glassloop.run.output"].startswith("Your key is")
    assert KEY.encode() not in telemetry.all_bytes
    assert KEY not in caplog.text


def test_a_request_over_the_limit_is_refused_before_it_is_read(model):
    with ThreadedProxy(Watch(), model, max_body_megabytes=0.01) as proxy:
        with socket.create_connection(("127.0.0.1", proxy.port), 60) as connection:
            connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10001\r\n\r\n".encode())
            assert connection.recv(65536).startswith(b"HTTP/1.1 413")
        response = proxy.http.post(CHAT, content=iter([b" " * 6000] * 2))
        assert "proxy.max_body_megabytes, which is 0.01" in response.json()["error"]["message"]
        assert status_of(proxy, "/model/v1", f"Host: localhost\r\nx-long: {'x' * 70_000}\r\n") == 400
        assert not model.received
        assert proxy.http.post(CHAT, content=json.dumps(QUESTION).ljust(10_000)).status_code == 200


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [("gzip", gzip.compress(json.dumps(QUESTION).ljust(2_000_000).encode()), 413), ("other", b"\x01\x02", 415)],
    ids=["too large", "unknown"],
)
def test_a_body_that_cannot_be_read_passes_unwatched_unless_something_is_enforced(upstream, encoding, body, status):
    with ThreadedProxy(Watch(), upstream, max_body_megabytes=1) as proxy:
        take_losses()
        assert proxy.http.post(CHAT, content=body, headers={"content-encoding": encoding}).status_code == 200
        assert not proxy.telemetry().calls
        assert take_losses() == {"proxy_unwatched": 1}
        proxy.watch = watching(ENFORCING)
        assert proxy.http.post(CHAT, content=body, headers={"content-encoding": encoding}).status_code == status
    assert len(upstream.received) == 1


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_reply_over_the_limit_passes_whole_unless_it_must_be_checked(model, encoding):
    model.script, model.encoding = lambda _: Turn("x" * 200_000), encoding
    with ThreadedProxy(Watch(), model, max_body_megabytes=0.1) as proxy:
        take_losses()
        assert len(proxy.ask().json()["choices"][0]["message"]["content"]) == 200_000
        assert len(proxy.telemetry().calls) == 1
        assert take_losses() == {"proxy_reply_too_large": 1}
        proxy.watch = watching('[[control.approvals]]\ntool = "refund"')
        assert proxy.ask().status_code == 502


def test_connections_over_the_limit_are_told_to_retry(model):
    with ThreadedProxy(Watch(), model, max_connections=2) as proxy:
        with socket.create_connection(("127.0.0.1", proxy.port)), socket.create_connection(("127.0.0.1", proxy.port)):
            eventually(lambda: len(proxy._proxy._runner.server.connections) == 2)
            response = proxy.ask()
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert "proxy.max_connections" in response.json()["error"]["message"]
        eventually(lambda: proxy.ask().status_code == 200)


def test_a_fault_lets_nothing_past_an_approval_rule(model, monkeypatch):
    monkeypatch.delenv("GLASSLOOP_STRICT")
    with ThreadedProxy(watching('[[control.approvals]]\ntool = "lookup"'), model) as proxy:
        for broken in ("_engine.engine.Engine.submit_response", "_engine.engine.Engine.on_request"):
            monkeypatch.setattr(f"glassloop.{broken}", lambda *_: 1 / 0)
            assert "could not be checked" in proxy.ask().json()["error"]["message"]
        monkeypatch.setattr("glassloop._proxy.identity.Callers.identify", lambda *_: 1 / 0)
        assert proxy.ask().status_code == 500
    assert len(model.received) == 1
    take_losses()


@pytest.mark.parametrize(
    "line",
    [
        'a = "api.example"',
        'a = "ftp://api.example"',
        'a = "https://me:hunter2@api.example"',
        'a = "https://api.example?key=hunter2"',
        'a = "https://api.example:port"',
        '"a/b" = "https://api.example"',
    ],
)
def test_a_bad_upstream_is_named_and_its_password_is_not(line):
    with pytest.raises(SettingsError, match="upstream") as error:
        parse_settings(f"[proxy.upstreams]\n{line}", "glassloop.toml")
    assert "hunter2" not in str(error.value)

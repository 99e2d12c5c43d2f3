"""What goes in comes out, both when the proxy only watches and when the engine has a say."""

import gzip
import json
import threading
import zlib

import brotli
import httpx2
import pytest
import zstandard
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from glassloop._util.faults import take_losses
from glassloop._util.proxied import upstream_url
from tests.support import wire
from tests.support.loopback import eventually, free_port
from tests.support.model import Refusal
from tests.support.proxy import QUESTION, ThreadedProxy
from tests.support.watch import Watch, watching
from tests.support.wire import Turn

MODES = {"watching": "", "guarding": '[guards]\nmode = "enforce"', "supervising": "[control]\nenabled = true"}
CHAT = "/model/v1/chat/completions"
REPLY = json.dumps(wire.chat(Turn("Sunny."), QUESTION)).encode()
EVENTS = [wire.sse(event) for event in wire.chat(Turn("Sunny."), QUESTION | {"stream": True})]
COMPRESSIONS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@pytest.fixture(params=MODES)
def proxy(request, upstream):
    with ThreadedProxy(watching(MODES[request.param]), upstream) as proxy:
        yield proxy


@pytest.mark.parametrize("path", ["/v1/chat/completions?a=%2f&b=+&b=%7E", "/v1/files/a%2Fb%20c//d/?x", "", "/"])
def test_headers_pass_in_their_order_and_spelling_and_none_is_added(proxy, upstream, path):
    head = (
        f"HTTP/1.1 200 All Right\r\nSet-Cookie: a=1\r\nx-ID: é\r\nSet-Cookie: b=2\r\ncontent-length: {len(REPLY)}\r\n"
    )
    upstream.respond = lambda http: http.wfile.write(f"{head}Keep-Alive: timeout=5\r\n\r\n".encode() + REPLY)
    body = json.dumps(QUESTION, indent=3)
    headers = [("anthropic-BETA", "one"), ("Content-Length", str(len(body))), ("anthropic-BETA", "two")]
    ours = [("Host", "localhost"), ("Connection", "close, x-hop"), ("x-hop", "1"), ("X-Glassloop-User", "ann")]
    lines = "".join(f"{name}: {value}\r\n" for name, value in [*ours, *headers])

    for _ in range(2):
        answer = proxy.raw(f"POST /model{path} HTTP/1.1\r\n{lines}\r\n{body}".encode())
        assert answer == f"{head}Connection: close\r\n\r\n".encode() + REPLY
        sent = [("Host", f"127.0.0.1:{upstream.port}"), *headers]
        assert upstream.received.pop() == ("POST", path or "/", sent, body.encode())


@pytest.mark.parametrize("status", [307, 400, 401, 429, 500, 529])
def test_an_error_passes_unchanged_and_a_redirect_is_not_followed(proxy, upstream, status):
    headers = {"retry-after": "7", "location": f"{upstream.url}/elsewhere", "content-type": "text/html"}
    upstream.respond = lambda http: http.reply(status, b"<h1>prompt is too long</h1>", headers)
    response = proxy.ask()
    assert (response.status_code, response.content) == (status, b"<h1>prompt is too long</h1>")
    expected = headers | ({"location": "/model/elsewhere"} if status == 307 else {})
    assert expected.items() <= dict(response.headers).items()
    assert len(upstream.received) == 1
    assert proxy.telemetry().calls[0]["http.response.status_code"] == status


@pytest.mark.parametrize("encoding", COMPRESSIONS)
def test_compressed_bodies_pass_as_they_are_and_are_read(proxy, upstream, encoding):
    request, reply = COMPRESSIONS[encoding](json.dumps(QUESTION).encode()), COMPRESSIONS[encoding](REPLY)
    upstream.respond = lambda http: http.reply(200, reply, {"content-encoding": encoding})
    with proxy.http.stream("POST", CHAT, content=request, headers={"content-encoding": encoding}) as response:
        assert b"".join(response.iter_raw()) == reply
        assert response.headers["content-encoding"] == encoding
    assert upstream.received[0][3] == request
    assert proxy.telemetry().calls[0]["gen_ai.usage.output_tokens"] == 20


def test_each_chunk_of_a_stream_arrives_before_the_next_is_sent(proxy, upstream):
    seen, packer = threading.Semaphore(0), zlib.compressobj(wbits=31)
    pieces = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in EVENTS] + [packer.flush()]

    def respond(http):
        http.wfile.write(STREAM_HEAD.replace(b"\r\n\r\n", b"\r\ncontent-encoding: gzip\r\n\r\n"))
        for piece in [*pieces, b""]:
            assert seen.acquire(timeout=60)
            http.wfile.write(chunk(piece))

    upstream.respond, received = respond, []
    with proxy.http.stream("POST", CHAT, json=QUESTION | {"stream": True}) as response:
        seen.release()
        for piece in response.iter_raw():
            received.append(piece)
            seen.release()
    assert received == pieces
    (call,) = proxy.telemetry().calls
    assert not call.failed
    assert call["gen_ai.response.finish_reasons"] == ["stop"]


@pytest.mark.parametrize("has_begun", [True, False])
def test_when_the_client_hangs_up_so_does_the_proxy(proxy, upstream, has_begun):
    closed = threading.Event()

    def respond(http):
        http.wfile.write((STREAM_HEAD + chunk(EVENTS[0] + EVENTS[1])) * has_begun)
        if http.rfile.read(1) == b"":
            closed.set()

    upstream.respond = respond
    if has_begun:
        with proxy.http.stream("POST", CHAT, json=QUESTION | {"stream": True}) as response:
            next(response.iter_raw())
    else:
        with pytest.raises(httpx2.ReadTimeout):
            proxy.http.post(CHAT, json=QUESTION, timeout=httpx2.Timeout(60, read=0.5))
    assert closed.wait(60)
    assert proxy.telemetry().runs[0]["glassloop.run.status"] == "cancelled"


def test_a_stream_that_breaks_off_breaks_off_for_the_client_too(proxy, upstream):
    seen = threading.Event()

    def respond(http):
        http.wfile.write(STREAM_HEAD + chunk(EVENTS[0]))
        http.close_connection = seen.wait(60)

    upstream.respond = respond
    with proxy.http.stream("POST", CHAT, json=QUESTION | {"stream": True}) as response:
        pieces = response.iter_raw()
        assert next(pieces) == EVENTS[0]
        seen.set()
        with pytest.raises(httpx2.RemoteProtocolError):
            next(pieces)
    assert proxy.telemetry().calls[0]["error.type"] == "ReplyBrokeOff"


def test_an_upstream_that_is_down_gives_a_502_that_names_it_and_no_key():
    class Down:
        port = free_port()
        url = f"http://127.0.0.1:{port}"

    with ThreadedProxy(Watch(), Down) as proxy:
        response = proxy.http.post(f"{CHAT}?key=a-key-that-must-stay-secret", json=QUESTION)
        assert response.status_code == 502
        assert f"no response from 127.0.0.1:{Down.port}" in response.json()["error"]["message"]
        telemetry = proxy.telemetry()
        assert telemetry.calls[0].failed
        assert b"stay-secret" not in response.content + telemetry.all_bytes


@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT", "DELETE", "OPTIONS"])
def test_other_methods_and_paths_pass_and_are_not_recorded(proxy, upstream, method):
    upstream.respond = lambda http: http.reply(201, b"" if method == "HEAD" else b"\x00\xff", {"content-length": 2})
    upload = iter([b"x" * 70_000] * 3) if method == "PUT" else None
    response = proxy.http.request(method, "/model/v1/responses/resp_1", content=upload)
    assert (response.status_code, response.headers["content-length"]) == (201, "2")
    assert response.content == (b"" if method == "HEAD" else b"\x00\xff")
    assert upstream.received[0][::3] == (method, b"x" * 210_000 if upload else b"")
    assert not proxy.telemetry().runs


@pytest.mark.parametrize("body", [b"[]", b'{"messages": 3}'])
def test_a_body_that_is_no_model_call_is_the_upstreams_to_refuse(proxy, upstream, body):
    upstream.respond = lambda http: http.reply(400, b"theirs")
    assert proxy.http.post(CHAT, content=body).content == b"theirs"
    assert upstream.received[0][3] == body


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[" * 100_000,
        json.dumps(QUESTION).encode() + b"}",
        json.dumps(QUESTION).encode().replace(b" the ", b"\n"),
        json.dumps(QUESTION).encode().replace(b"weather", b"m\xe9t\xe9o"),
    ],
    ids=["empty", "deep", "one more byte", "a raw line break", "Latin-1"],
)
def test_a_body_that_cannot_be_read_passes_as_a_loss_unless_it_must_be_guarded(proxy, upstream, body):
    take_losses()
    response = proxy.http.post(CHAT, content=body)
    proxy.settle()
    if proxy.watch.engine.may_intervene:
        assert (response.status_code, upstream.received) == (400, [])
        assert "not valid JSON" in response.json()["error"]["message"]
    else:
        assert (response.status_code, upstream.received[0][3], take_losses()) == (200, body, {"proxy_unwatched": 1})


def test_a_path_with_a_doubled_slash_is_watched_and_passes_as_it_is(proxy, upstream):
    upstream.respond = lambda http: http.reply(200, REPLY)
    proxy.http.post("/model/v1/chat//completions", json=QUESTION)
    assert (upstream.received[0][1], len(proxy.telemetry().calls)) == ("/v1/chat//completions", 1)


def test_a_header_that_is_repeated_in_another_spelling_keeps_both_values(proxy, upstream):
    proxy.http.post(CHAT, json=QUESTION, headers=[("Anthropic-Beta", "one"), ("anthropic-beta", "two")])
    assert [value for name, value in upstream.received[0][2] if name.lower() == "anthropic-beta"] == ["one", "two"]


@pytest.mark.parametrize("is_relative", [False, True])
def test_a_redirect_within_the_upstream_leads_back_through_the_proxy(proxy, upstream, is_relative):
    location = f"{'' if is_relative else upstream.url}/eu/v1/chat/completions"
    upstream.respond = lambda http: (
        http.reply(200, REPLY) if http.path.startswith("/eu/") else http.reply(307, b"", {"location": location})
    )
    response = proxy.http.post(f"/user=ann{CHAT}", json=QUESTION, follow_redirects=True)
    assert (str(response.url), response.content) == (f"{proxy.url}/user=ann/model/eu/v1/chat/completions", REPLY)
    assert [run["glassloop.run.status"] for run in proxy.telemetry().runs] == ["completed"]


@pytest.mark.parametrize("status", [307, 303])
def test_a_redirect_that_hides_the_reply_passes_as_a_loss_unless_the_call_must_be_guarded(proxy, upstream, status):
    location = f"{upstream.url}0/v1/chat/completions" if status == 307 else f"{upstream.url}/result"
    upstream.respond = lambda http: http.reply(status, b"", {"location": location})
    take_losses()
    response = proxy.ask()
    if proxy.watch.engine.may_intervene:
        assert (response.status_code, "location" in response.headers) == (502, False)
    else:
        assert response.headers["location"] == (location if status == 307 else "/model/result")
        assert take_losses() == {"proxy_unwatched": 1}


@pytest.mark.parametrize("broken", ["on_request", "on_response_end", "submit_response", "identify"])
def test_a_fault_in_watching_fails_no_request(upstream, monkeypatch, broken):
    monkeypatch.delenv("GLASSLOOP_STRICT")
    upstream.respond = lambda http: http.reply(200, REPLY)
    with ThreadedProxy(
        watching(MODES["supervising" if broken == "submit_response" else "watching"]), upstream
    ) as proxy:
        target = "glassloop._proxy.identity.Callers" if broken == "identify" else "glassloop._engine.engine.Engine"
        monkeypatch.setattr(f"{target}.{broken}", lambda *_: 1 / 0)
        take_losses()
        assert proxy.ask().content == REPLY
        proxy.settle()
    assert take_losses()["fault"]


def test_with_nothing_enforced_the_request_goes_out_before_the_engine_sees_it(upstream, monkeypatch):
    monkeypatch.setattr("glassloop._proxy.engine_client._HEAD_START_SECONDS", 60)
    watch, runs_at_arrival = Watch(), []
    upstream.respond = lambda http: (runs_at_arrival.extend(watch.so_far().runs), http.reply(200, REPLY))
    with ThreadedProxy(watch, upstream) as proxy:
        proxy.ask()
        assert (len(runs_at_arrival), len(proxy.telemetry().runs)) == (0, 1)


def test_a_slow_call_shows_while_it_lasts(model):
    model.script = [Turn("Sunny.", stall_after=2)]
    with ThreadedProxy(Watch(), model) as proxy, proxy.http.stream("POST", CHAT, json=QUESTION | {"stream": True}):
        (run,) = eventually(lambda: proxy.watch.so_far().runs)
        assert run["glassloop.run.status"] == "running"


def test_an_sdks_retries_are_one_call(model):
    model.script = [Refusal(429), Turn("Sunny.")]
    with ThreadedProxy(Watch(), model) as proxy:
        assert [proxy.ask(headers={"x-stainless-retry-count": n}).status_code for n in "01"] == [429, 200]
        (call,) = proxy.telemetry().calls
        assert not call.failed


@pytest.mark.parametrize(
    ("base_url", "rest", "expected"),
    [
        ("https://api.anthropic.com", "/messages", "https://api.anthropic.com/v1/messages"),
        ("https://api.anthropic.com", "/v1/messages?beta=true", "https://api.anthropic.com/v1/messages?beta=true"),
        ("https://gateway.example/a", "/messages", "https://gateway.example/a/messages"),
        ("https://api.openai.com/v1/", "/responses", "https://api.openai.com/v1/responses"),
        ("https://api.openai.com/v1", "/v1/responses", "https://api.openai.com/v1/responses"),
        ("https://gateway.example/v1", "/v1beta/models", "https://gateway.example/v1/v1beta/models"),
    ],
)
def test_a_base_url_may_be_written_with_or_without_v1(base_url, rest, expected):
    assert upstream_url(base_url, rest) == expected


@pytest.fixture
def socket_server():
    def talk(connection):
        connection.send(f"{connection.request.path} {connection.request.headers['authorization']}")
        for message in connection:
            connection.close(4001, "as asked") if message == "close" else connection.send(message)
        server.closed_with = connection.close_code

    def before(connection, request):
        if "refused" in request.path:
            return connection.respond(401, "wrong key")
        return None

    def after(connection, request, response):
        response.headers["x-turn-state"] = "abc"

    options = {"process_request": before, "process_response": after, "select_subprotocol": lambda _, names: "v2"}
    with serve(talk, "127.0.0.1", 0, **options) as server:
        server.port, server.closed_with = server.socket.getsockname()[1], None
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server


def open_socket(proxy, path, **headers):
    headers = {"authorization": "Bearer k", **headers}
    url = f"ws://127.0.0.1:{proxy.port}/model{path}"
    return connect(url, additional_headers=headers, subprotocols=["v1", "v2"], proxy=None)


def test_a_websocket_passes_through(socket_server):
    with ThreadedProxy(Watch(), socket_server) as proxy:
        with open_socket(proxy, "/v1/realtime?model=m") as socket:
            assert (socket.subprotocol, socket.response.headers["x-turn-state"]) == ("v2", "abc")
            assert socket.recv() == "/v1/realtime?model=m Bearer k"
            for message in ("é" * 100_000, b"\x00\xff"):
                socket.send(message)
                assert socket.recv() == message
            assert socket.ping().wait(60)
        assert eventually(lambda: socket_server.closed_with) == 1000
        with open_socket(proxy, "/v1/realtime") as socket:
            socket.recv()
            socket.send("close")
            with pytest.raises(ConnectionClosed, match=r"received 4001 .* as asked"):
                socket.recv()
        with pytest.raises(InvalidStatus) as refusal:
            open_socket(proxy, "/refused").close()
        assert refusal.value.response.body == b"wrong key"


def test_model_calls_over_a_websocket_are_counted_as_lost_and_cannot_get_round_a_guard(socket_server):
    take_losses()
    with ThreadedProxy(Watch(), socket_server) as proxy:
        with open_socket(proxy, "/v1/responses") as socket:
            assert socket.recv()
        assert take_losses() == {"proxy_websocket": 1}
        with pytest.raises(InvalidStatus, match="426"):
            open_socket(proxy, "/v1/responses", originator="codex_exec").close()
        proxy.watch = watching(MODES["guarding"])
        with pytest.raises(InvalidStatus, match="426"):
            open_socket(proxy, "/v1/responses").close()

"""The scripted model: the only part of a test that is not real."""

import gzip
import json
from dataclasses import dataclass, field

import brotli

from tests.support import wire
from tests.support.loopback import Loopback
from tests.support.wire import Turn


@dataclass
class Refusal:
    status: int
    message: str = "Try later."
    code: str = "busy"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def tool_loop(steps, tool="lookup"):
    """A script that asks for a tool `steps` times after each question, and then answers."""

    def script(request):
        done = 0
        for message in reversed(request.get("messages") or request["input"]):
            if message.get("role") == "user" and isinstance(message["content"], str):
                break
            done += message.get("role") in ("tool", "user") or message.get("type") == "function_call_output"
        return Turn(tools=[(tool, {"page": done})]) if done < steps else Turn("All done.")

    return script


class ScriptedModel(Loopback):
    """`script` is a list of turns and refusals, or a function from the request to one."""

    def __init__(self):
        self.script = tool_loop(1)
        self.encoding = None
        self.received = []
        super().__init__()

    @property
    def requests(self):
        return [json.loads(request.body) for request in self.received if request.command == "POST"]

    def handle(self, http):
        self.received.append(Received(http.command, http.path, dict(http.headers), http.body))
        path = http.path.partition("?")[0]
        if wire.route(path) is None:
            return http.reply(404 if "missing" in path else 200, b"sunny")
        render, stream_type, frame = wire.route(path)
        request = json.loads(http.body) | ({"stream": True} if "stream" in path else {})
        turn = self.script(request) if callable(self.script) else self.script.pop(0)
        if isinstance(turn, Refusal):
            body = json.dumps({"error": {"message": turn.message, "code": turn.code}}).encode()
            return http.reply(turn.status, body, {"content-type": "application/json", **turn.headers})
        self.closing.wait(turn.delay)
        reply = render(turn, request)
        if isinstance(reply, list) and not self.encoding:
            return self._stream(http, stream_type, list(map(frame, reply)), turn)
        body = b"".join(map(frame, reply)) if isinstance(reply, list) else json.dumps(reply).encode()
        headers = {"content-type": stream_type if isinstance(reply, list) else "application/json"}
        if self.encoding:
            body = {"gzip": gzip.compress, "br": brotli.compress}[self.encoding](body)
            headers["content-encoding"] = self.encoding
        return http.reply(200, body, headers)

    def _stream(self, http, content_type, chunks, turn):
        http.send_response(200)
        http.send_header("content-type", content_type)
        http.send_header("transfer-encoding", "chunked")
        http.end_headers()
        for chunk in chunks[: turn.stall_after]:
            http.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if turn.stall_after is None:
            http.wfile.write(b"0\r\n\r\n")
        else:
            http.close_connection = True
            if not turn.drop:
                self.closing.wait()


@dataclass
class Received:
    command: str
    path: str
    headers: dict
    body: bytes

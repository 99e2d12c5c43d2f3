"""The real proxy on a thread of the test's process, with the engine of a `Watch`; and the same as a process."""

import asyncio
import re
import socket
import threading
from types import SimpleNamespace

import aiohttp
import httpx2

from glassloop._hooks.http.recorder import unwatched
from glassloop._protocol.proxy import CommandEnding
from glassloop._proxy.engine_client import EngineClient
from glassloop._proxy.engine_server import EngineServer
from glassloop._proxy.messages import OpenService
from glassloop._proxy.server import Proxy
from glassloop._settings.proxy import ProxySettings
from tests.support.loopback import Loopback
from tests.support.processes import GLASSLOOP

QUESTION = {"model": "gpt-4o", "messages": [{"role": "user", "content": "What is the weather?"}]}


class LoopbackConnector(aiohttp.BaseConnector):
    """Connects to one port on loopback whatever the URL, so that a provider's own address is never contacted."""

    def __init__(self, port):
        super().__init__()
        self._port = port

    async def _create_connection(self, req, traces, timeout):
        return (await self._loop.create_connection(self._factory, "127.0.0.1", self._port))[1]


class Client(httpx2.Client):
    """Stands for an agent in another language, which the hooks of this process do not see."""

    def send(self, *arguments, **options):
        with unwatched():
            return super().send(*arguments, **options)


def client(url, **options):
    return Client(base_url=url, trust_env=False, **{"timeout": 60} | options)


class ThreadedProxy:
    """The engine's side runs on another thread, and not in another process, so that a test can look into it."""

    def __init__(self, watch, upstream, *, token="", upstreams=None, **settings):
        """Whatever `upstreams` says, every request goes to the server `upstream`."""
        self._watch = watch
        self._settings = ProxySettings(upstreams or {"model": upstream.url}, **settings)
        ours, self.engines_end = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        threading.Thread(target=self._serve_engine, daemon=True).start()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.port = self._call(self._start(ours, upstream.port, token))
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = client(self.url)

    @property
    def watch(self):
        return self._watch

    @watch.setter
    def watch(self, watch):
        self._watch = watch
        self._engine_server.report_mode()
        self.settle()

    def _serve_engine(self):
        services = SimpleNamespace(
            engine=lambda *_: self.watch.engine, engines=lambda: [self.watch.engine], let_export_catch_up=lambda: None
        )
        with self.engines_end as end, end.makefile("rb") as source, end.makefile("wb", 0) as answers:
            self._engine_server = EngineServer(services, self._settings.max_body_bytes, source, answers)
            self._engine_server.serve()

    async def _start(self, pipe, port, token):
        self.engine_client = EngineClient(*await asyncio.open_connection(sock=pipe))
        await self.engine_client.start()
        with unwatched():
            self._proxy = Proxy(self._settings, self.engine_client, LoopbackConnector(port), token=token)
            return await self._proxy.start("127.0.0.1", 0)

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        self._call(self._proxy.stop(0.1))
        self._call(self.engine_client.close(CommandEnding()))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def ask(self, path="/model", headers=None, **request):
        return self.http.post(f"{path}/v1/chat/completions", json=QUESTION | request, headers=headers)

    def settle(self):
        """Wait until the proxy has done with the requests that have been answered."""

        async def wait():
            while self._proxy._in_flight:
                await asyncio.sleep(0.002)
            # Messages are taken in order.
            await self.engine_client.ask(OpenService("", ""))

        self._call(asyncio.wait_for(wait(), 60))

    def telemetry(self):
        self.settle()
        return self.watch.at_exit()

    def raw(self, request):
        """Send these bytes, and return all that comes back until the connection closes."""
        with socket.create_connection(("127.0.0.1", self.port), 60) as connection:
            connection.sendall(request)
            return b"".join(iter(lambda: connection.recv(65536), b""))


class Upstream(Loopback):
    """A server that answers as the test's function `respond(http)` says."""

    def __init__(self):
        self.received = []
        self.respond = lambda http: http.reply(200, b"{}")
        super().__init__()
        for method in ("PUT", "DELETE", "HEAD", "PATCH", "OPTIONS"):
            setattr(self._server.RequestHandlerClass, f"do_{method}", self._server.RequestHandlerClass.do_POST)

    def handle(self, http):
        self.received.append((http.command, http.path, http.headers.items(), http.body))
        self.respond(http)


class ProxyProcess:
    """`glassloop proxy` on a port of its own."""

    def __init__(self, machine, *options, command=(GLASSLOOP,)):
        self.process = machine.start(*command, "proxy", "--port=0", *options)
        line = self.process.stderr.readline()
        found = re.search(r"is at http://[^/]+:(\d+)", line)
        assert found, line + self.process.stderr.read()
        self.url = f"http://127.0.0.1:{found[1]}"
        self.http = client(self.url)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        self.process.terminate()
        self.log = self.process.communicate()[1]
        assert self.process.returncode == 0, self.log

"""The proxy as a process: shared until a signal stops it, or private to one command of `glassloop run --proxy`."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from glassloop._hooks.http.recorder import unwatched
from glassloop._protocol.proxy import CommandEnding, PrivateProxy
from glassloop._proxy.access import TOKEN_VARIABLE, is_loopback
from glassloop._proxy.engine_child import EngineChild
from glassloop._proxy.forwarding import make_connector
from glassloop._proxy.server import Proxy
from glassloop._settings.errors import SettingsError
from glassloop._settings.loading import load_settings
from glassloop._settings.proxy import ProxySettings

_SHORTEST_TOKEN = 16
# The command has ended, so a call that is still in flight is a left-over child's.
_LAST_CALLS_SECONDS = 1.0


def _token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


def check_shared(host: str) -> ProxySettings:
    settings, token = load_settings().proxy, _token()
    if not settings.upstreams:
        raise SettingsError(
            'name an upstream in glassloop.toml: [proxy.upstreams] openai = "https://api.openai.com/v1"'
        )
    if (token or not is_loopback(host)) and len(token) < _SHORTEST_TOKEN:
        why = "" if token else f"{host or 'every address'} is not loopback, so "
        raise SettingsError(f"{why}{TOKEN_VARIABLE} must be set to at least {_SHORTEST_TOKEN} characters")
    return settings


def serve_shared(settings: ProxySettings, host: str, port: int, service: str) -> None:
    async def serve() -> None:
        async with EngineChild(service) as engine:
            proxy = Proxy(settings, engine.client, make_connector(), token=_token(), names_coding_agents=True)
            address = f"http://{f'[{host}]' if ':' in host else host}:{await proxy.start(host, port)}"
            signals: asyncio.Queue[None] = asyncio.Queue()
            loop = asyncio.get_running_loop()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(signals.put_nowait, None))
            # With no engine it would watch nothing, so it ends, for its service manager to start it again.
            engine.client.ended.add_done_callback(lambda _: signals.put_nowait(None))
            routes = ", ".join(f"{address}/{name}" for name in settings.upstreams)
            print(f"glassloop: the proxy is at {routes}", file=sys.stderr, flush=True)
            await signals.get()
            # A second signal ends the wait for calls in flight.
            second = asyncio.create_task(signals.get())
            second.add_done_callback(lambda _: proxy.stop_waiting())
            await proxy.stop(settings.drain_seconds)

    _run(serve())


def serve_private() -> None:
    """Reads what to serve from stdin, prints its port, and stops at the next line or when stdin closes."""
    # Nobody reads our stdout after the port, and what Python's start-up has printed must not come before it.
    port_pipe = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    wanted = msgspec.json.decode(sys.stdin.buffer.readline(), type=PrivateProxy)
    settings = replace(load_settings().proxy, upstreams=wanted.upstreams)

    async def serve() -> None:
        async with EngineChild(wanted.service) as engine:
            proxy = Proxy(settings, engine.client, make_connector(), is_private=True)
            os.write(port_pipe, b"%d\n" % await proxy.start("127.0.0.1", 0))
            last_line = await asyncio.to_thread(sys.stdin.buffer.readline)
            await proxy.stop(_LAST_CALLS_SECONDS)
            engine.ending = msgspec.json.decode(last_line or b"{}", type=CommandEnding)

    # A service manager signals every process. This one must outlast the command, which may make a last call.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        _run(serve())
    except OSError as error:
        sys.exit(f"glassloop: {error}")


def _run(serving: Coroutine[None, None, None]) -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        # Each call takes two files, and many systems allow only 256 or 1024 unless asked.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    # What has been imported lives for ever, and a collection that looked at all of it would stall every call.
    gc.freeze()
    with unwatched():
        asyncio.run(serving)


if __name__ == "__main__":
    serve_private()

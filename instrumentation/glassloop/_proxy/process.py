"""The proxy as a process: shared until a signal stops it, or private to one command of `glassloop run --proxy`."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from glassloop._hooks.http.recorder import unwatched
from glassloop._protocol.proxy import CommandEnding, PrivateProxy
from glassloop._proxy.access import TOKEN_VARIABLE, is_loopback
from glassloop._proxy.forwarding import make_connector
from glassloop._proxy.server import Proxy
from glassloop._proxy.services import ServiceEngines
from glassloop._settings.errors import SettingsError
from glassloop._settings.loading import load_settings
from glassloop._settings.proxy import ProxySettings

_SHORTEST_TOKEN = 16
# After each of its system calls, a request waits up to this long for the thread that has the interpreter's lock.
_SWITCH_SECONDS = 0.0001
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
    _prepare()
    services = ServiceEngines(service, settings.max_services)

    async def serve() -> None:
        proxy = Proxy(
            settings,
            services.engine,
            make_connector(),
            token=_token(),
            names_coding_agents=True,
            is_export_behind=services.is_export_behind,
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{await proxy.start(host, port)}"
        signals: asyncio.Queue[None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(signals.put_nowait, None))
        routes = ", ".join(f"{address}/{name}" for name in settings.upstreams)
        print(f"glassloop: the proxy is at {routes}", file=sys.stderr, flush=True)
        await signals.get()
        # A second signal ends the wait for calls in flight.
        second = asyncio.create_task(signals.get())
        second.add_done_callback(lambda _: proxy.stop_waiting())
        await proxy.stop(settings.drain_seconds)

    with unwatched():
        asyncio.run(serve())
        # Its clients live on, and may take their runs to another proxy.
        services.close("running")


def serve_private() -> None:
    """Reads what to serve from stdin, prints its port, and stops at the next line or when stdin closes."""
    # Nobody reads our stdout after the port, so whatever a user's detector prints goes to stderr.
    port_pipe = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    wanted = msgspec.json.decode(sys.stdin.buffer.readline(), type=PrivateProxy)
    settings = replace(load_settings().proxy, upstreams=wanted.upstreams)
    _prepare()
    services = ServiceEngines(wanted.service, settings.max_services)

    async def serve() -> bytes:
        proxy = Proxy(
            settings, services.engine, make_connector(), is_private=True, is_export_behind=services.is_export_behind
        )
        os.write(port_pipe, b"%d\n" % await proxy.start("127.0.0.1", 0))
        last_line = await asyncio.to_thread(sys.stdin.buffer.readline)
        await proxy.stop(_LAST_CALLS_SECONDS)
        return last_line

    # A service manager signals every process. This one must outlast the command, which may make a last call.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with unwatched():
        ending = msgspec.json.decode(asyncio.run(serve()) or b"{}", type=CommandEnding)
        services.close(ending.interruption, ending.error_type)


def _prepare() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    # The settings may name a detector or a privacy function in the agent's directory.
    sys.path.append(str(Path.cwd()))
    with suppress(ImportError, ValueError, OSError):
        import resource

        # Each call takes two files, and many systems allow only 256 or 1024 unless asked.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


if __name__ == "__main__":
    serve_private()

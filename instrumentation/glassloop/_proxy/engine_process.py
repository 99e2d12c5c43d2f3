"""The process in which the proxy's engines and exporters work, so that no call waits for them or for their garbage.

Its argument is the default service's name. It talks to the proxy over stdin and stdout.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from glassloop._hooks.http.recorder import unwatched
from glassloop._proxy.engine_server import EngineServer
from glassloop._proxy.messages import STUCK_SECONDS
from glassloop._proxy.services import ServiceEngines
from glassloop._settings.loading import load_settings
from glassloop._util import threads
from glassloop._util.faults import suppress_internal_errors

# A guarded call waits up to this long for an export thread that has the interpreter's lock.
_SWITCH_SECONDS = 0.0002
_SETTINGS_SECONDS = 0.25


def main(service: str) -> None:
    proxy_id = os.getppid()
    source, answers = _take_pipes()
    # The settings may name a detector or a privacy function in the agent's directory.
    sys.path.append(str(Path.cwd()))
    sys.setswitchinterval(_SWITCH_SECONDS)
    _leave_one_processor()

    settings = load_settings()
    last_seconds = STUCK_SECONDS + settings.export.closing_seconds
    threads.start("glassloop-parent", partial(_end_after_proxy, proxy_id, last_seconds))
    services = ServiceEngines(service, settings.proxy.max_services)
    server = EngineServer(services, settings.proxy.max_body_bytes, source, answers)

    threads.start("glassloop-settings", partial(_follow_settings, services, server))
    # A service manager signals every process. This one ends when the proxy has finished its calls.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    with unwatched():
        ending = server.serve()
        services.close(ending.interruption, ending.error_type)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """A user's detector, or a program that it starts, must neither read the messages nor print into them."""
    source, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(null := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):
        # A fork that held them open would hide our end from the proxy.
        os.register_at_fork(after_in_child=lambda: [os.dup2(null, pipe.fileno()) for pipe in (source, answers)])
    return source, answers


def _follow_settings(services: ServiceEngines, server: EngineServer) -> None:
    while True:
        time.sleep(_SETTINGS_SECONDS)
        with suppress_internal_errors("following the settings"):
            services.reload_unused()
            server.report_mode()


def _end_after_proxy(proxy_id: int, seconds: float) -> None:
    """If the proxy has been killed, nothing else would end an engine that is stuck."""
    while os.getppid() == proxy_id:
        time.sleep(1)
    time.sleep(seconds)
    os._exit(1)


def _leave_one_processor() -> None:
    """Compression runs beside the engine, and on a small machine the two would leave no processor for the calls."""
    with suppress(AttributeError, OSError):
        processors = sorted(os.sched_getaffinity(0))
        if len(processors) > 1:
            # Proxies on one machine should not all choose the same.
            del processors[os.getpid() % len(processors)]
            os.sched_setaffinity(0, processors)


if __name__ == "__main__":
    main(sys.argv[1])

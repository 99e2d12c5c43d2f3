"""The process in which the proxy's engines and exporters work, so that no call waits for them or for their garbage.

Its argument is the default service's name. It talks to the proxy over stdin and stdout.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from glassloop._hooks.http.recorder import unwatched
from glassloop._proxy.engine_server import EngineServer
from glassloop._proxy.services import ServiceEngines
from glassloop._settings.loading import load_settings
from glassloop._util import threads
from glassloop._util.faults import suppress_internal_errors

# A guarded call waits up to this long for an export thread that has the interpreter's lock.
_SWITCH_SECONDS = 0.0002
_SETTINGS_SECONDS = 0.25


def main(service: str) -> None:
    # A service manager signals every process. This one ends when the proxy has finished its calls.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    # Whatever a user's detector prints must stay out of the pipe.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # The settings may name a detector or a privacy function in the agent's directory.
    sys.path.append(str(Path.cwd()))
    sys.setswitchinterval(_SWITCH_SECONDS)
    _leave_one_processor()

    settings = load_settings().proxy
    services = ServiceEngines(service, settings.max_services)
    server = EngineServer(services, settings.max_body_bytes, sys.stdin.buffer, answers)

    def follow_settings() -> None:
        while True:
            time.sleep(_SETTINGS_SECONDS)
            with suppress_internal_errors("following the settings"):
                services.reload_unused()
                server.report_mode()

    threads.start("glassloop-settings", follow_settings)
    with unwatched():
        ending = server.serve()
        services.close(ending.interruption, ending.error_type)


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

"""`glassloop run`: start the agent, stay out of its way, and say where to look."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from glassloop._otel.destination import Destination, find_destination
from glassloop._otel.exit_summary import DIRECTORY_VARIABLE, ExitSummary, add_up
from glassloop._runtime.startup import environment_for_children, is_turned_off
from glassloop._settings.loading import REPLAY_VARIABLE, content_mode, load_settings
from glassloop._util import display
from glassloop._util.home import home, recorded_server
from glassloop._util.proxied import URL_VARIABLE
from glassloop.cli.errors import CommandError, say
from glassloop.cli.proxying import launch
from glassloop.cli.signals import signals_passed_to

_POLL_SECONDS = 0.25
_FLEET_SECONDS = 2.0


def prepare_to_watch() -> Destination:
    # Bad settings are reported now. Inside the agent, glassloop could only warn and carry on.
    settings = load_settings()
    content_mode()
    destination = find_destination()
    needs_server = settings.budgets.needs_server() or settings.control.is_on or settings.fleet.follow
    if needs_server and not os.environ.get("GLASSLOOP_SERVER"):
        from glassloop.cli.local_server import ensure_server

        ensure_server(home())
    if settings.fleet.follow:
        from glassloop._runtime.reload import fetch_fleet_settings
        from glassloop._runtime.server_http import ServerHttp

        # The settings are fetched first, or a short job on a new machine would end before they took effect.
        # If they cannot be saved, the agent's own fetch reports that.
        with suppress(OSError):
            fetch_fleet_settings(ServerHttp(threading.RLock()), _FLEET_SECONDS)
    return destination


def run_command(command: list[str], *, proxy: bool = False) -> int:
    destination = prepare_to_watch()
    proxy = proxy and not is_turned_off()
    with tempfile.TemporaryDirectory(prefix="glassloop-", ignore_cleanup_errors=True) as name:
        directory = Path(name)
        environment = os.environ | environment_for_children() | {DIRECTORY_VARIABLE: name}
        monitor = _ChildMonitor(directory, destination, needs_library=not proxy)
        with launch(command, environment, proxy=proxy) as launched:
            child = start_command(launched.command, launched.environment)
            with signals_passed_to(child):
                while child.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(_POLL_SECONDS)
                    monitor.poll()
            launched.exit_code = child.returncode
        monitor.poll()
        summary = add_up(directory)
    # A replay records nothing, and has a last line of its own.
    if summary.last_run or not (monitor.told_how_to_install or REPLAY_VARIABLE in os.environ):
        say(_last_line(summary, destination) if summary.last_run else _no_calls(proxy))
    if child.returncode < 0:
        # Die as the child did, so that a shell or a supervisor sees the same.
        with suppress(OSError):
            signal.signal(-child.returncode, signal.SIG_DFL)
        signal.raise_signal(-child.returncode)
        # The first process of a container cannot die of its own signal, so it gives a shell's code for that.
        return 128 - child.returncode
    return child.returncode


def start_command(
    command: list[str], environment: dict[str, str], directory: Path | None = None, stdin: int | None = None
) -> subprocess.Popen[bytes]:
    # In an environment that is not activated, `python` may exist only beside this program.
    program = shutil.which(command[0]) or shutil.which(command[0], path=Path(sys.executable).parent)
    try:
        return subprocess.Popen(
            [program or command[0], *command[1:]], env=environment, cwd=directory, stdin=stdin, close_fds=False
        )
    except OSError as error:
        hint = f"; try: glassloop run python {command[0]}" if command[0].endswith(".py") else ""
        exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        raise CommandError(f"cannot run {command[0]}: {error.strerror}{hint}", exit_code) from None


class _ChildMonitor:
    """Reads the files that the agent's processes leave, to start the server or to say how to install glassloop."""

    def __init__(self, directory: Path, destination: Destination, *, needs_library: bool) -> None:
        self._directory = directory
        self._destination = destination
        self._needs_library = needs_library
        self._needs_server = True
        self.told_how_to_install = False

    def poll(self) -> None:
        unwatched = self._directory / "unwatched"
        if any(self._directory.glob("*.json")):
            if self._needs_server:
                self._needs_server = False
                start_server_if_local(self._destination)
        elif self._needs_library and not self.told_how_to_install and unwatched.exists():
            from glassloop.cli.installation import install_command

            if pythons := unwatched.read_text(errors="replace").splitlines():
                self.told_how_to_install = True
                say(f"{pythons[-1]} lacks glassloop, so it is not watched. Run: {install_command(pythons[-1])}")


def start_server_if_local(destination: Destination) -> None:
    if destination.kind != "recorded" or os.environ.get("GLASSLOOP_SERVER"):
        return
    from glassloop.cli.installation import find_server_python

    if recorded_server(home()) is None and find_server_python():
        from glassloop.cli.local_server import start_in_background

        with suppress(OSError):
            start_in_background(home())


def _no_calls(proxy: bool) -> str:
    if is_turned_off():
        return "saw no model calls, because OTEL_SDK_DISABLED is true"
    if proxy:
        return f"saw no model calls. An agent that sets its own base URL must take it from {URL_VARIABLE}"
    return "saw no model calls. If there were some, try: glassloop doctor. Outside Python, use: glassloop run --proxy"


def _last_line(summary: ExitSummary, destination: Destination) -> str:
    counts = summary.counts
    figures = [
        display.plural(counts.get("runs", 0), "run"),
        display.plural(counts.get("calls", 0), "model call"),
        display.plural(counts.get("tool_calls", 0), "tool call"),
        display.cost(
            counts.get("cost", 0), int(counts.get("unpriced_calls", 0)), int(counts.get("estimated_calls", 0))
        ),
    ]
    if failed := counts.get("failed_calls"):
        figures.append(f"{display.plural(failed, 'call')} failed")
    findings = {name.partition(" ")[2]: count for name, count in counts.items() if name.startswith("finding ")}
    if findings:
        figures.append(f"{display.plural(sum(findings.values()), 'finding')} ({', '.join(findings)})")
    if limits := [name.partition(" ")[2] for name in counts if name.startswith("guard ")]:
        figures.append(f"cut short by {' and '.join(limits)}")
    run_id = summary.troubled_run or summary.last_run
    if losses := counts.get("losses"):
        figures.append(f"{display.plural(losses, 'piece')} of telemetry lost")
    if destination.kind == "recorded":
        server = recorded_server(home())
        where = f"See: glassloop show {run_id[:8]}"
        where += f" or {server.console}/runs/{run_id}" if server else ""
    else:
        where = f"See run {run_id} at {destination.hosts()}"
        if not destination.takes_content and content_mode() == "DEFAULT":
            where += f" ({destination.content_notice()})"
    return f"{', '.join(figures)}. {where}"

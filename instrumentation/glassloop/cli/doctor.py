"""`glassloop doctor`: check each link from the agent's environment to the stored data."""

import gzip
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from glassloop.cli.client import Api
from glassloop.cli.errors import CommandError
from glassloop.cli.installation import install_command
from glassloop.cli.local_server import ensure_server
from glassloop.core import display
from glassloop.core.home import write_private_file
from glassloop.core.ids import new_id
from glassloop.core.settings import SettingsError, content_mode, home, load_settings, settings_path
from glassloop.core.version import VERSION
from glassloop.export.destination import find_destination, host_of
from glassloop.export.senders import Refused, Undelivered, make_sender
from glassloop.export.spool import spool_root, spooled_files

Verdict = Literal["ok", "warning", "failed"]
Finding = tuple[Verdict, str]

_PROBE_SECONDS = 10


@dataclass(frozen=True)
class Check:
    name: str
    status: Verdict
    detail: str


def run_checks() -> Iterator[Check]:
    checks: dict[str, Callable[[], Finding]] = {
        "python": _python,
        "settings": _settings,
        "home": _home,
        "delivery": _delivery,
        "spool": _spool,
        "losses": _losses,
    }
    for name, check in checks.items():
        try:
            yield Check(name, *check())
        except (CommandError, SettingsError, OSError) as error:
            yield Check(name, "failed", str(error))


def _python() -> Finding:
    python = shutil.which("python") or shutil.which("python3") or sys.executable
    script = "import glassloop; print(glassloop.__version__)"
    found = subprocess.run([python, "-c", script], capture_output=True, text=True, cwd=os.sep, check=False)
    if found.returncode:
        return "warning", f"{python} lacks glassloop. If your agent uses it, run: {install_command(python)}"
    if found.stdout.strip() != VERSION:
        return "warning", f"{python} has glassloop {found.stdout.strip()}, and this command is {VERSION}"
    return "ok", f"{python} has glassloop {VERSION}; it sees calls made through httpx and httpx2"


def _settings() -> Finding:
    load_settings()
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return "warning", "OTEL_SDK_DISABLED is true, so nothing is watched"
    destination = find_destination()
    content = "content is off" if content_mode() == "NO_CONTENT" else "content is on"
    if content_mode() == "DEFAULT" and not destination.takes_content:
        content = destination.content_notice()
    return "ok", f"{settings_path() or 'the defaults'}; {content}"


def _home() -> Finding:
    trial = home() / f".{new_id()}"
    write_private_file(trial, b"")
    trial.unlink()
    free = shutil.disk_usage(home()).free / 1e9
    return "ok" if free > 1 else "warning", f"{home()} is writable, with {free:.1f} GB free"


def _is_readable() -> bool:
    """Is there a server of ours from which to read back?"""
    return find_destination().kind == "recorded" or bool(os.environ.get("GLASSLOOP_SERVER"))


def _delivery() -> Finding:
    destination = find_destination()
    if destination.kind == "recorded":
        ensure_server(home())
    trace_id = new_id(16)
    probe = ExportLogsServiceRequest()
    probe.resource_logs.add().scope_logs.add().log_records.add(
        event_name="glassloop.probe", time_unix_nano=time.time_ns(), trace_id=bytes.fromhex(trace_id)
    )
    hosts = set()
    for signal in destination.signals:
        if target := destination.target(signal, home()):
            hosts.add(host_of(target.url))
            try:
                make_sender(target, signal)(gzip.compress(probe.SerializeToString() if signal == "logs" else b""))
            except (Refused, Undelivered) as error:
                return "failed", f"{host_of(target.url)} does not take {signal}: {error}"
    if not _is_readable():
        return "ok", f"{', '.join(hosts)} took a probe; set GLASSLOOP_SERVER to have it read back too"
    api = Api()
    deadline = time.monotonic() + _PROBE_SECONDS
    while not api.get("probes", trace_id).json()["arrived"]:
        if time.monotonic() > deadline:
            return "failed", f"{', '.join(hosts)} took a probe, but it never reached the server at {api.url}"
        time.sleep(0.25)
    return "ok", f"a probe went to {', '.join(hosts)} and was read back from {api.url}"


def _spool() -> Finding:
    if unreadable := list(spool_root(home()).glob("*/*.unreadable")):
        return (
            "warning",
            f"{display.plural(len(unreadable), 'file')} could not be read in, such as {unreadable[0]}",
        )
    if waiting := spooled_files(home()):
        return "warning", (
            f"{display.plural(len(waiting), 'file')} in {spool_root(home())} wait for their endpoint;"
            " the next agent that uses it sends them"
        )
    return "ok", "nothing is waiting"


def _losses() -> Finding:
    if not _is_readable():
        return "ok", "not checked: there is no server to ask"
    losses = [f"{loss['service']}: {loss['count']} {loss['reason']}" for loss in Api().get("losses").json()]
    return ("warning", f"in the last day, {'; '.join(losses)}") if losses else ("ok", "none reported in the last day")

"""This process's engine and exporter, from its first model call to its exit."""

import os
import pkgutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from glassloop._engine.engine import Engine
from glassloop._hooks import threads as agent_threads
from glassloop._hooks.current_block import current_block
from glassloop._hooks.http.interceptor import may_send
from glassloop._hooks.patching import replaces
from glassloop._model.records import RunStatus
from glassloop._runs.environment import Environment
from glassloop._runtime import exits, registry
from glassloop._runtime.agent_settings import agent_settings
from glassloop._runtime.control_channel import ControlChannel
from glassloop._runtime.export import ProcessExport
from glassloop._runtime.reload import SettingsReloader
from glassloop._runtime.server_http import ServerHttp
from glassloop._runtime.server_sync import ServerSync
from glassloop._settings.loading import REPLAY_VARIABLE
from glassloop._settings.sections import Settings
from glassloop._util import threads
from glassloop._util.clock import SystemClock
from glassloop._util.faults import suppress_internal_errors, take_losses
from glassloop._util.ids import new_id

if TYPE_CHECKING:
    from glassloop._policies.replay import Replay

# On a busy machine our late imports take several seconds. The limit is for a fork that they are waiting for in turn.
_FORK_WAIT_SECONDS = 15.0
# What a process that is dying of a signal may take to encode its last records, besides its waits for the network.
_ENCODING_SECONDS = 5.0


class ProcessRuntime:
    def __init__(self, service: str = "", origin: str = "") -> None:
        """The proxy has one for each service, and an experiment one for its trials. Those leave signals alone."""
        self.settings, redactor, content = agent_settings()
        replay = _replay(self.settings)
        self.settings = replay.settings if replay else self.settings
        self._export = ProcessExport(self.settings, content, self._tick, service, origin)
        self.exporter = self._export.exporter
        env = Environment(
            self._export.agent,
            self.settings,
            redactor,
            replay.take if replay else self.exporter.submit,
            SystemClock(),
            new_id,
            keeps_content=self._export.keeps_content,
            whole_messages=content not in ("DEFAULT", "NO_CONTENT"),
            shows_reviewers=content != "NO_CONTENT",
        )
        self.engine = Engine(env, detectors=registry.detectors, guarded_tools=registry.guarded_tools, replay=replay)
        self._connect_to_server()
        self.engine.on_first_use = None if replay else self._on_first_use
        self.engine.on_shutdown = self._flush_briefly
        self.reloader = SettingsReloader(self.settings, self._apply)
        self._signals: Any = None if service or origin else exits.signal_handling()
        self._close_lock = threads.RLock()
        self._is_closing = self._is_closed = False
        # The signal that the process is to die of.
        self._fatal_signal: int | None = None

    def _connect_to_server(self) -> None:
        service, server = self._export.agent.name, ServerHttp(self.exporter.fork_lock)
        self._server_sync = ServerSync(self.engine, service, server)
        self._control_channel = ControlChannel(self.engine, service, server, self.exporter.flush)
        self.engine.on_lease_needed = self._server_sync.sync_now

    def _tick(self) -> None:
        if self._signals and not self._is_closing:
            self._signals.check()
        self.engine.tick()
        self.reloader.check()

    def _apply(self, settings: Settings) -> None:
        self.engine.apply(settings)
        self.exporter.apply(settings.sampling)
        self._server_sync.start_if_needed()

    def _on_first_use(self) -> None:
        self._export.start()
        self._control_channel.start_if_needed()
        self._server_sync.start_if_needed()
        if self._signals:
            self._signals.arm(self._on_signal, self._closing_seconds)

    @property
    def _closing_seconds(self) -> float:
        return self.settings.export.closing_seconds + _ENCODING_SECONDS

    def _flush_briefly(self) -> None:
        if self.exporter.started:
            self.flush(self.settings.export.exit_seconds)

    def flush(self, timeout: float) -> bool:
        self.engine.stop_waiting()
        return bool(self.engine.replay) or self.exporter.flush(timeout)

    def close(self, interruption: RunStatus | None, error_type: str = "", *, is_abrupt: bool = False) -> None:
        """If the end is abrupt, the agent's other threads are still at work, and their later calls must not go out."""
        if self.engine.replay:
            self.engine.close(interruption, error_type)
            return
        with self._close_lock:
            if self._is_closing:
                # A signal has interrupted this method, which will now end the process when it has finished.
                return
            try:
                self._is_closing = True
                if self.exporter.started and not self._is_closed:
                    self._is_closed = True
                    send = partial(self._send_last_reports, interruption, error_type, is_abrupt)
                    threads.run_without_switching(send, self._closing_seconds)
            finally:
                self._is_closing = False
                if self._fatal_signal:
                    self._signals.die(self._fatal_signal)

    def _send_last_reports(self, interruption: RunStatus | None, error_type: str, is_abrupt: bool) -> None:
        seconds = self.settings.export.exit_seconds
        if is_abrupt:
            may_send.clear()
        with suppress_internal_errors("closing runs"):
            self.engine.close(interruption, error_type)
        with suppress_internal_errors("sending the last reports to the server"):
            self._control_channel.close(seconds)
            self._server_sync.close(seconds)
        with suppress_internal_errors("flushing at exit"):
            self.exporter.flush(seconds, exiting=True)

    def reopen(self) -> None:
        """For a process that goes on after all, because its `exec` has failed."""
        if self._is_closed:
            self._is_closed = False
            self._connect_to_server()
            self._on_first_use()
            may_send.set()

    def _on_signal(self, number: int) -> None:
        self._fatal_signal = number
        # Work of ours that the signal has interrupted on this thread gets to finish first.
        if not self._is_closing and (self.exporter.is_encoding_here or self.engine.locked(lambda: True) is None):
            self._signals.repeat_soon(number)
        else:
            self.close("running", is_abrupt=True)


def _replay(settings: Settings) -> "Replay | None":
    if not (directory := os.environ.get(REPLAY_VARIABLE)):
        return None
    from glassloop._policies.replay import Replay

    return Replay(Path(directory), settings, registry.guarded_tools)


runtime: ProcessRuntime | None = None
# The mark of a run that is not the user's own is part of the resource, so such runs have an exporter of their own.
_marked: dict[str, ProcessRuntime] = {}
_creating = threads.RLock()


def runtime_for(origin: str) -> ProcessRuntime:
    if not origin:
        return current()
    if origin not in _marked:
        with _creating:
            _marked[origin] = _marked.get(origin) or ProcessRuntime(origin=origin)
    return _marked[origin]


def current() -> ProcessRuntime:
    """The runtime is made at the first request, so that it sees settings that the agent loads from a `.env`."""
    global runtime
    if runtime is None:
        with _creating:
            runtime = runtime or ProcessRuntime()
    return runtime


def current_engine() -> Engine:
    return runtime_for(current_block.get().origin).engine


def watch(library: ModuleType, hook: str) -> None:
    with suppress_internal_errors(f"patching {library.__name__}"):
        pkgutil.resolve_name(f"glassloop.{hook}")(library, current_engine)


_held_for_fork: list[threads.RLock] = []


def _before_fork() -> None:
    """A module that our thread is importing at the fork would stay half-imported in the child."""
    for one in filter(None, (runtime, *_marked.values())):
        if one.exporter.fork_lock.acquire(timeout=_FORK_WAIT_SECONDS):
            _held_for_fork.append(one.exporter.fork_lock)


def _after_fork_in_parent() -> None:
    with suppress(IndexError, RuntimeError):
        for _ in filter(None, (runtime, *_marked.values())):
            _held_for_fork.pop().release()


def _after_fork_in_child() -> None:
    """Threads do not survive a fork, and what the parent has queued is the parent's to send."""
    global runtime, _creating
    runtime, _creating = None, threads.RLock()
    _marked.clear()
    _held_for_fork.clear()
    may_send.set()
    take_losses()


def _wait_before(name: str) -> None:
    """Python lists the `before` hooks before it runs ours. A module imported during that wait would miss its own."""
    fork = getattr(os, name)

    @replaces(os, name)
    def watched(*arguments: Any, **options: Any) -> Any:
        _before_fork()
        try:
            return fork(*arguments, **options)
        finally:
            _after_fork_in_parent()


agent_threads.patch()
if hasattr(os, "register_at_fork"):
    _wait_before("fork")
    _wait_before("forkpty")
    # The hooks also cover a fork made by C code, or through a name that was imported earlier.
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)

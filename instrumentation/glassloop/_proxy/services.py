"""An engine and an exporter for each service, so that each exports, spends and is supervised as its own agent would."""

from concurrent.futures import ThreadPoolExecutor

from glassloop._engine.engine import Engine
from glassloop._model.records import RunStatus
from glassloop._runtime.process import ProcessRuntime
from glassloop._util.faults import count_loss

_LONGEST_NAME = 128
# About one request to the endpoint. Short waits keep the engine's pace even.
_BACKLOG_BYTES = 800_000
# A guarded call's client waits with the engine, so that happens only to save records from being dropped.
_GUARDED_BACKLOG_BYTES = 24_000_000
_EXPORT_WAIT_SECONDS = 10.0


class ServiceEngines:
    def __init__(self, default: str, limit: int) -> None:
        self._default = default
        self._limit = limit
        self._runtimes = {(default, ""): ProcessRuntime(default)}

    def engine(self, name: str, origin: str = "") -> Engine:
        """An origin is a part of what an exporter says of itself, so marked calls need an engine of their own."""
        key = name[:_LONGEST_NAME] or self._default, origin
        if key not in self._runtimes and len(self._runtimes) > self._limit:
            count_loss("proxy_services", f"services past proxy.max_services are recorded as {self._default}")
            # Even then, marked calls stay out of the user's own figures.
            key = self._default, origin
        if key not in self._runtimes:
            self._runtimes[key] = ProcessRuntime(*key)
        return self._runtimes[key].engine

    def engines(self) -> list[Engine]:
        return [runtime.engine for runtime in list(self._runtimes.values())]

    def reload_unused(self) -> None:
        """A runtime follows the settings by itself only from its first call on."""
        for runtime in list(self._runtimes.values()):
            if not runtime.exporter.started:
                runtime.reloader.check()

    def let_export_catch_up(self) -> None:
        """Calls that come faster than they can be exported then wait in the proxy, and are not lost."""
        for runtime in self._runtimes.values():
            most = _GUARDED_BACKLOG_BYTES if runtime.engine.may_intervene else _BACKLOG_BYTES
            runtime.exporter.catch_up(most, _EXPORT_WAIT_SECONDS)

    def close(self, interruption: RunStatus | None, error_type: str = "") -> None:
        """Side by side, because each may wait for its endpoint."""
        with ThreadPoolExecutor(len(self._runtimes)) as pool:
            list(pool.map(lambda runtime: runtime.close(interruption, error_type), self._runtimes.values()))

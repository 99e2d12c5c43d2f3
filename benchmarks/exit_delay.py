"""How much longer a short agent takes, from start to exit, when its endpoint is in trouble."""

import shutil
import statistics
import time
from typing import Any

from benchmarks.harness import Report, scratch_machine
from tests.support.loopback import free_port
from tests.support.model import ScriptedModel
from tests.support.otlp import Sink
from tests.support.processes import GLASSLOOP

ROUNDS = 7
TARGET_SECONDS = 1.5


def timed(machine: Any, endpoint: str | None) -> float:
    shutil.rmtree(machine.home, ignore_errors=True)
    machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = endpoint or ""
    command = [GLASSLOOP, "run", *machine.agent()] if endpoint else machine.agent()
    start = time.perf_counter()
    machine.run(*command)
    return time.perf_counter() - start


if __name__ == "__main__":
    report = Report()
    with ScriptedModel() as model, Sink() as healthy, Sink() as silent, scratch_machine(model.url) as scratch:
        silent.status = None
        endpoints = {"healthy": healthy.url, "refusing": f"http://127.0.0.1:{free_port()}", "silent": silent.url}
        rounds = [
            {name: timed(scratch, url) for name, url in {"bare": None, **endpoints}.items()} for _ in range(ROUNDS)
        ]
    bare = statistics.median(times["bare"] for times in rounds)
    report.figure("bare agent", f"{bare:.2f} s")
    for name in endpoints:
        added = sorted(times[name] - bare for times in rounds)
        value = f"{statistics.median(added):.2f} s ({added[0]:.2f} to {added[-1]:.2f})"
        report.figure(f"added by glassloop run, endpoint {name}", value, "1.5 s", met=added[-1] <= TARGET_SECONDS)
    report.finish()

"""Does the Collector, with our settings, hold 10,000 spans a second? The back ends share its machine."""

import gzip
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness import Report
from benchmarks.workload import typical_runs
from tests.support.loopback import eventually
from tests.support.stack import Stack

SPANS_A_SECOND = 10_000
SECONDS = 60
RUNS_IN_BATCH = 16
# One flush interval of each exporter, and the last insert.
BACKLOG_SECONDS = 3


def sent_spans(stack: Any) -> list[float]:
    text = stack.http.get(f"http://127.0.0.1:{stack.ports['collector:8888']}/metrics").text
    return [float(value) for value in re.findall(r"^otelcol_exporter_sent_spans\S* (\S+)$", text, re.MULTILINE)]


def main() -> None:
    telemetry = typical_runs(RUNS_IN_BATCH)
    batches = [(signal, gzip.compress(body, 3)) for signal, body in telemetry.batches]
    rounds = SPANS_A_SECOND * SECONDS // len(telemetry.spans) + 1
    total = rounds * len(telemetry.spans)
    headers = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}

    with tempfile.TemporaryDirectory() as directory, Stack(Path(directory)) as stack:
        # Decoding in Python what Tempo would get would take more time than the Collector does.
        stack.stop("tempo")
        stack.tempo.add = lambda signal, body: None
        stack.start("tempo")
        start = time.perf_counter()

        def send(number: int) -> int:
            time.sleep(max(0.0, start + number * SECONDS / rounds - time.perf_counter()))
            url = stack.url("collector")
            return sum(not stack.http.post(f"{url}/v1/{s}", content=b, headers=headers).is_success for s, b in batches)

        with ThreadPoolExecutor(8) as pool:
            refused = sum(pool.map(send, range(rounds)))
        offered = time.perf_counter() - start
        eventually(lambda: refused or sent_spans(stack) == [total, total], 600)
        backlog = time.perf_counter() - start - offered
        process = Path(f"/proc/{stack.running['collector'].pid}")
        memory = dict(re.findall(r"(VmHWM|RssAnon):\s+(\d+)", (process / "status").read_text()))
        cpu_seconds = sum(map(int, (process / "stat").read_text().split()[13:15])) / 100

    report, rate = Report(), total / max(offered, SECONDS)
    report.figure("spans taken each second, with their content", f"{rate:,.0f}", "10,000", met=rate >= SPANS_A_SECOND)
    report.figure("requests refused", str(refused), "0", met=not refused)
    report.figure("time to empty the queues afterwards", f"{backlog:.1f} s", "3 s", met=backlog <= BACKLOG_SECONDS)
    report.figure("the Collector's peak resident memory", f"{int(memory['VmHWM']) / 1024:.0f} MiB")
    report.figure("the Collector's CPU", f"{cpu_seconds / (offered + backlog):.2f} cores")
    report.finish()


if __name__ == "__main__":
    main()

"""The proxy's added latency beside LiteLLM's, and its memory: python -m benchmarks.proxy [SECONDS [STREAMS [CALLS]]]"""

import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.harness import Report
from benchmarks.proxy_upstream import reply_to
from tests.support.loopback import eventually, free_port
from tests.support.processes import GLASSLOOP, ROOT

STEPS = 10
ROUNDS = 3
CALLS = 50_000
# Calls each second, or 0 for as many as a proxy takes. LiteLLM can keep up with the first on a slow machine.
PACES = {"30 calls a second": 30, "80 calls a second": 80, "no pause": 0}
HEADERS = {"content-type": "application/json", "authorization": "Bearer sk-dummy-key-for-the-benchmark"}
_PROSE = " ".join(
    random.Random(1).choices([word for word in " ".join(topics.values()).split() if word.isalpha()], k=10**6)
)


def requests(seed: int, size: float = 1.0, **more: object) -> Iterator[bytes]:
    """Runs of ten calls. Each has the same 20 kB prompt, 70 kB of its own, and a new 2 kB result at each step.

    With a smaller `size`, the prompt and the run's own start are that much shorter.
    """
    chance = random.Random(seed)

    def prose(size: int) -> str:
        start = chance.randrange(len(_PROSE) - size)
        return _PROSE[start : start + size]

    def encode(role: str, content: str, **fields: str) -> str:
        return json.dumps({"role": role, "content": content, **fields})

    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "parameters": {"type": "object"}}} for n in range(5)
    ]
    ending = json.dumps({"model": "gpt-4o", "tools": tools, **more})[1:]
    while True:
        messages = [encode("system", _PROSE[: int(20_000 * size)])]
        messages += [encode(("user", "assistant")[number % 2], prose(2000)) for number in range(2 * int(17 * size))]
        messages.append(encode("user", f"{prose(200)} STEP-{STEPS - 1:02}"))
        for step in reversed(range(STEPS)):
            yield f'{{"messages": [{", ".join(messages)}], {ending}'.encode()
            messages.append(json.dumps(reply_to(step)["choices"][0]["message"]))  # type: ignore[index]
            messages.append(encode("tool", f"{prose(2000)} STEP-{step - 1:02}", tool_call_id=f"call_{step}"))


class Target:
    def __init__(self, port: int, prefix: str = "", process: subprocess.Popen[bytes] | None = None) -> None:
        self.port, self.path, self.process = port, f"{prefix}/v1/chat/completions", process
        self.calls = 0
        self.requests = requests(port)

    def milliseconds(self) -> Iterator[float]:
        """Sends one request after another, with no pause, over one connection."""
        connection = HTTPConnection("127.0.0.1", self.port)
        for body in self.requests:
            start = time.perf_counter()
            connection.request("POST", self.path, body, HEADERS)
            reply = connection.getresponse().read()
            elapsed, self.calls = time.perf_counter() - start, self.calls + 1
            assert b'"choices"' in reply, reply
            yield elapsed * 1000

    def measure(self, seconds: float, pace: int = 0) -> list[float]:
        start, times = time.monotonic(), []
        for elapsed in self.milliseconds():
            times.append(elapsed)
            if pace:
                time.sleep(max(0, start + len(times) / pace - time.monotonic()))
            if time.monotonic() > start + seconds:
                break
        # Work that a proxy has put off must not fall into the next one's turn.
        time.sleep(1.5)
        return times

    def _proc_files(self, name: str) -> list[str]:
        """A file under /proc, of the proxy's process and of each of its children."""
        own = str(self.process and self.process.pid)
        children = [
            child for task in Path("/proc", own, "task").iterdir() for child in (task / "children").read_text().split()
        ]
        return [Path("/proc", pid, name).read_text() for pid in (own, *children)]

    def megabytes(self, field: str = "VmRSS") -> float:
        return (
            sum(int(status.partition(f"{field}:")[2].split()[0]) for status in self._proc_files("status")) * 1024 / 1e6
        )

    def processor_seconds(self) -> float:
        stats = [stat.rpartition(")")[2].split() for stat in self._proc_files("stat")]
        return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def ask(port: int, method: str, path: str) -> bytes:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(method, path)
    return connection.getresponse().read()


@contextmanager
def serving(command: list[str], files: dict[str, str], variables: dict[str, str], prefix: str) -> Iterator[Target]:
    """A proxy with a home of its own, and none of this process's keys or base URLs."""
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        for name, text in files.items():
            Path(home, name).write_text(text)
        environment = {"HOME": home, "PATH": os.defpath, **variables}
        command = [*command, "--host=127.0.0.1", f"--port={port}"]
        with Path(home, "log").open("w") as log:
            process = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)

        def is_ready() -> bool:
            assert process.poll() is None, Path(home, "log").read_text()
            with suppress(ConnectionError):
                return bool(ask(port, "GET", "/health/liveliness"))
            return False

        try:
            eventually(is_ready, 300)
            yield Target(port, prefix, process)
        finally:
            process.terminate()
            process.wait()


@contextmanager
def ours(upstream: int, settings: str = "") -> Iterator[Target]:
    url = f"http://127.0.0.1:{upstream}"
    toml = f'{settings}\n[proxy.upstreams]\nmodel = "{url}"\n[export]\nexit_seconds = 30'
    variables = {"GLASSLOOP_OTLP_ENDPOINT": url, "GLASSLOOP_STRICT": "1"}
    with serving([GLASSLOOP, "proxy"], {"glassloop.toml": toml}, variables, "/model") as target:
        yield target


def litellm(upstream: int) -> AbstractContextManager[Target]:
    """With no database, no callbacks, no log of requests and no telemetry, which is its quickest."""
    route = {"model": "openai/gpt-4o", "api_base": f"http://127.0.0.1:{upstream}/v1", "api_key": "dummy"}
    config = {
        "model_list": [{"model_name": "gpt-4o", "litellm_params": route}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": HEADERS["authorization"].removeprefix("Bearer ")},
    }
    command = [str(ROOT / ".tools/litellm/bin/litellm"), "--config=config.yaml"]
    offline = ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "LITELLM_LOCAL_BLOG_POSTS")
    variables = dict.fromkeys(offline, "True") | {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    return serving(command, {"config.yaml": json.dumps(config)}, variables, "")


def check_exported(upstream: int, *targets: Target) -> None:
    exported, made = int(ask(upstream, "POST", "/calls")), sum(target.calls for target in targets)
    assert exported == made, f"{exported} of {made} calls were exported"


def latency(report: Report, upstream: int, seconds: float) -> None:
    with ExitStack() as stack:
        proxies = {
            "glassloop": stack.enter_context(ours(upstream)),
            "glassloop, enforcing guards": stack.enter_context(ours(upstream, '[guards]\nmode = "enforce"')),
            "LiteLLM": stack.enter_context(litellm(upstream)),
        }
        targets = {"direct": Target(upstream), **proxies}
        for target in targets.values():
            target.measure(1.5)
        for title, pace in PACES.items():
            times: dict[str, list[float]] = {name: [] for name in targets}
            before = {name: target.processor_seconds() for name, target in proxies.items()}
            for _ in range(ROUNDS):
                for name, target in targets.items():
                    # With pauses it takes longer to make enough calls for a p99.
                    times[name] += target.measure(seconds / ROUNDS * (3 if pace else 1), pace)
            report_percentiles(report, title, times)
            for name, target in proxies.items():
                spent = (target.processor_seconds() - before[name]) / len(times[name]) * 1000
                report.figure(f"{title}: CPU of {name}, over {len(times[name])} calls", f"{spent:.2f} ms a call")
    check_exported(upstream, *(target for name, target in proxies.items() if name != "LiteLLM"))


def report_percentiles(report: Report, title: str, times: dict[str, list[float]]) -> None:
    for label, place in (("median", 49), ("p99", 98)):
        found = {name: statistics.quantiles(each, n=100, method="inclusive")[place] for name, each in times.items()}
        direct = found.pop("direct")
        limit = min((found["LiteLLM"] - direct) / 3, 3.0 if label == "median" else float("inf"))
        report.figure(f"{title}: direct, {label}", f"{direct:.2f} ms")
        for name, value in found.items():
            added, target = value - direct, f"at most {limit:.2f} ms" if name == "glassloop" else ""
            is_met = not target or added <= limit
            report.figure(f"{title}: added by {name}, {label}", f"{added:.2f} ms", target, met=is_met)


def open_streams(report: Report, upstream: int, count: int) -> None:
    with ours(upstream) as target:
        responses = []
        for body in islice(requests(2, stream=True), 0, count * STEPS, STEPS):
            connection = HTTPConnection("127.0.0.1", target.port)
            connection.request("POST", target.path, body, HEADERS)
            responses.append(connection.getresponse())
            assert responses[-1].readline().startswith(b"data:")
        # By then the proxy has recorded and exported what the requests hold.
        time.sleep(3)
        ask(upstream, "POST", "/release")
        assert all(response.read().endswith(b"[DONE]\n\n") for response in responses)
        target.calls, peak = count, target.megabytes("VmHWM")
    check_exported(upstream, target)
    report.figure(f"Peak memory with {count} open streams", f"{peak:.0f} MB", "at most 300 MB", met=peak <= 300)


def long_life(report: Report, upstream: int, count: int) -> None:
    with ours(upstream) as target:
        # These are of about 20 kB, since 50,000 of 100 kB would take several minutes.
        target.requests = requests(3, 0.125)
        calls, sizes = target.milliseconds(), []
        for _ in range(100):
            list(islice(calls, count // 100))
            sizes.append(target.megabytes())
    check_exported(upstream, target)
    # The proxy remembers 2,000 conversations, which takes 20,000 calls.
    middle, end = statistics.median(sizes[50:60]), statistics.median(sizes[90:])
    report.figure(f"Memory after about {count * 55 // 100:,} calls", f"{middle:.0f} MB")
    # A shorter run ends before the proxy's memory has filled, so it has no target.
    flat = "at most 5% more" * (count >= CALLS)
    report.figure(f"Memory after {count:,} calls", f"{end:.0f} MB", flat, met=not flat or end <= 1.05 * middle)


def main(seconds: int = 9, streams: int = 500, calls: int = CALLS) -> None:
    """0 leaves a part out."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_240), most))
    report = Report()
    with subprocess.Popen([sys.executable, "-m", "benchmarks.proxy_upstream"], stdout=subprocess.PIPE) as process:
        try:
            upstream = int(process.stdout.readline() if process.stdout else 0)
            for part, size in ((latency, seconds), (open_streams, streams), (long_life, calls)):
                if size:
                    part(report, upstream, size)
        finally:
            process.terminate()
    report.finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

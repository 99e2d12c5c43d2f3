"""Memory over many runs, bytes over many steps, and time beside a slow model."""

import json
import statistics

from benchmarks.export_size import LOOP
from benchmarks.harness import Report, scratch_machine
from tests.support.loopback import free_port
from tests.support.model import ScriptedModel
from tests.support.otlp import Sink
from tests.support.wire import Turn

RUNS = 10_000
# The index of replies is full after 2,000 conversations, and the cache of digests after 16,384 messages.
SETTLED = 5_000

# The model is in the process and takes a millisecond, so that 20,000 calls take a minute.
# Half of the runs are declared.
MANY_RUNS = f"""
import contextlib, glassloop, httpx2, json, os, time

def model(request):
    time.sleep(0.001)
    asks = len(json.loads(request.content)["messages"]) == 1
    call = {{"id": "c", "function": {{"name": "read", "arguments": json.dumps({{"page": text(8)}})}}}}
    message = {{"role": "assistant", **({{"tool_calls": [call]}} if asks else {{"content": text(100)}})}}
    return httpx2.Response(200, json={{"choices": [{{"message": message}}], "usage": {{"prompt_tokens": 9}}}})

text = lambda size: os.urandom(size).hex()
client, read, sizes = httpx2.Client(transport=httpx2.MockTransport(model)), glassloop.tool(text, name="read"), []
post = lambda: client.post("http://127.0.0.1/chat/completions", json={{"model": "gpt-4o", "messages": messages}})
for number in range(1, {RUNS} + 1):
    with glassloop.run() if number % 2 else contextlib.nullcontext():
        messages = [{{"role": "user", "content": text(200)}}]
        messages.append(post().json()["choices"][0]["message"])
        messages.append({{"role": "tool", "tool_call_id": "c", "content": read(500)}})
        post()
    if number % 1000 == 0:
        with open("/proc/self/statm") as status:
            sizes.append(int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6)
print(json.dumps(sizes))
"""

TIMED_RUNS = """
import json, time
ask()
times = []
for _ in range(5):
    start = time.perf_counter()
    ask()
    times.append(time.perf_counter() - start)
print(json.dumps(times))
"""


def measure_memory(report: Report) -> None:
    with Sink() as sink:
        sink.add = lambda signal, body: None
        for state, url in (("up", sink.url), ("down", f"http://127.0.0.1:{free_port()}")):
            with scratch_machine(sink.url) as machine:
                machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = url
                sizes = json.loads(machine.glassloop("run", *machine.agent(MANY_RUNS)).stdout)
            report.figure(f"endpoint {state}: MB at each 1,000 runs", " ".join(f"{size:.0f}" for size in sizes))
            growth = sizes[-1] / sizes[SETTLED // 1000 - 1] - 1
            report.figure(f"endpoint {state}: growth in the second half", f"{growth:.1%}", "5%", met=growth <= 0.05)


def measure_bytes(report: Report) -> None:
    exported = []
    for steps in (100, 1000):
        with ScriptedModel() as model, Sink() as sink, scratch_machine(model.url) as machine:
            model.script = [*(Turn(tools=[(f"tool_{n % 5}", {"page": n})]) for n in range(steps)), Turn("Done.")]
            model.received = _Forgetful()
            machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = sink.url
            machine.glassloop("run", *machine.agent(LOOP))
        exported.append(len(sink.all_bytes))
        report.figure(f"{steps:,} steps: exported", f"{exported[-1] / 1e3:,.0f} kB")
    ratio = exported[1] / exported[0]
    report.figure("1,000 steps over 100", f"{ratio:.1f}", "9 to 11", met=9 <= ratio <= 11)


class _Forgetful(list[object]):
    """A 1,000-step loop sends a gigabyte of requests."""

    def append(self, item: object) -> None:
        pass


def measure_time(report: Report) -> None:
    times: dict[str, list[float]] = {"bare": [], "watched": []}
    with ScriptedModel() as model, Sink() as sink, scratch_machine(model.url) as machine:
        model.script = lambda request: Turn("Done.", [("read", {})] * (len(request["messages"]) == 1), delay=1)
        machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = sink.url
        for _ in range(2):
            times["bare"] += json.loads(machine.run(*machine.agent(TIMED_RUNS)).stdout)
            times["watched"] += json.loads(machine.glassloop("run", *machine.agent(TIMED_RUNS)).stdout)
    bare, watched = map(statistics.median, times.values())
    report.figure("two calls of 1 s: bare, watched", f"{bare:.4f} s, {watched:.4f} s")
    report.figure("two calls of 1 s: slower by", f"{watched / bare - 1:.2%}", "1%", met=watched / bare < 1.01)


if __name__ == "__main__":
    results = Report()
    for measure in (measure_memory, measure_bytes, measure_time):
        measure(results)
    results.finish()

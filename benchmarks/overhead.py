"""CPU that each instrumentation adds to the bare openai SDK, export included."""

import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.harness import Report, scratch_machine
from tests.support.model import ScriptedModel
from tests.support.otlp import Sink
from tests.support.processes import ROOT
from tests.support.wire import Turn

PEERS = ("official", "traceloop", "langfuse")
# The most that we may add, as a multiple of what the best peer adds.
TARGETS = {"100-step loop": 0.5, "10-step loop": 1.0, "500-chunk stream": 0.25}
FIRST = "first response"
TURNS = 4


def script(request: dict[str, Any]) -> Any:
    if request.get("stream"):
        return Turn("word " * 500, pieces=500)
    done, steps = len(request["messages"]) // 2, int(request["messages"][1]["content"].split()[0])
    return Turn(tools=[(f"tool_{done % 5}", {"page": done})]) if done < steps else Turn("Done.")


def measure(rounds: int) -> dict[str, dict[str, list[float]]]:
    """The processes take short turns, so that a slow spell of the machine falls on all of them."""
    tools = ["bare", "glassloop", *PEERS]
    results: dict[str, dict[str, list[float]]] = {name: {tool: [] for tool in tools} for name in (*TARGETS, FIRST)}
    command = [str(ROOT / ".tools/peers/bin/python"), "-P", str(Path(__file__).with_name("overhead_agent.py"))]
    with ScriptedModel() as model, Sink() as sink, scratch_machine(model.url) as machine:
        model.script, sink.add = script, lambda signal, body: None
        for _ in range(rounds):
            with ExitStack() as stack:
                agents = {}
                for tool in tools:
                    agents[tool] = stack.enter_context(machine.start(*command, tool, sink.url, stderr=None))
                    results[FIRST][tool].append(float(agents[tool].stdout.readline()))
                for name in [*TARGETS] * TURNS:
                    tools.append(tools.pop(0))
                    for tool in tools:
                        before = sink.bytes_on_wire
                        print(name, file=agents[tool].stdin, flush=True)
                        results[name][tool].append(float(agents[tool].stdout.readline()))
                        model.received.clear()
                        if tool != "bare" and sink.bytes_on_wire == before:
                            sys.exit(f"{tool} did not export, so its figures would mean nothing")
    return results


def main() -> None:
    results, report = measure(int(sys.argv[1]) if sys.argv[1:] else 5), Report()
    for name, figures in results.items():
        report.figure(f"{name}: bare", f"{statistics.median(figures['bare']):.2f} ms")
        added = {}
        for tool in ("glassloop", *PEERS):
            differences = [own - bare for own, bare in zip(figures[tool], figures["bare"], strict=True)]
            low, added[tool], high = statistics.quantiles(differences, method="inclusive")
            report.figure(f"{name}: added by {tool}", f"{added[tool]:.2f} ms ({low:.2f} to {high:.2f})")
        best = min(added[peer] for peer in PEERS) if name in TARGETS else added["official"]
        ratio, target = added["glassloop"] / best, TARGETS.get(name, 1.0)
        report.figure(f"{name}: ratio", f"{ratio:.2f}", f"{target}", met=best > 0 and ratio <= target)
    report.finish()


if __name__ == "__main__":
    main()

"""CPU that each instrumentation adds to the bare openai SDK, export included."""

import json
import statistics
import sys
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


def script(request: dict[str, Any]) -> Any:
    if request.get("stream"):
        return Turn("word " * 500, pieces=500)
    done, steps = len(request["messages"]) // 2, int(request["messages"][1]["content"].split()[0])
    return Turn(tools=[(f"tool_{done % 5}", {"page": done})]) if done < steps else Turn("Done.")


def measure(rounds: int) -> dict[str, list[dict[str, float]]]:
    results: dict[str, list[dict[str, float]]] = {tool: [] for tool in ("bare", "glassloop", *PEERS)}
    agent = [str(ROOT / ".tools/peers/bin/python"), "-P", str(Path(__file__).with_name("overhead_agent.py"))]
    with ScriptedModel() as model, Sink() as sink, scratch_machine(model.url) as machine:
        model.script, sink.add = script, lambda signal, body: None
        for _ in range(rounds):
            for tool, figures in results.items():
                before = sink.bytes_on_wire
                figures.append(json.loads(machine.run(*agent, tool, sink.url).stdout))
                model.received.clear()
                if (sink.bytes_on_wire > before) == (tool == "bare"):
                    sys.exit(f"{tool} did not export as expected, so its figures would mean nothing")
    return results


def main() -> None:
    results, report = measure(int(sys.argv[1]) if sys.argv[1:] else 5), Report()
    for name in (*TARGETS, "first response"):
        bare = statistics.median(figures[name] for figures in results["bare"])
        report.figure(f"{name}: bare", f"{bare:.2f} ms")
        added = {}
        for tool in ("glassloop", *PEERS):
            values = sorted(figures[name] - bare for figures in results[tool])
            added[tool] = statistics.median(values)
            report.figure(f"{name}: added by {tool}", f"{added[tool]:.2f} ms ({values[0]:.2f} to {values[-1]:.2f})")
        best = min(added[peer] for peer in PEERS) if name in TARGETS else added["official"]
        ratio, target = added["glassloop"] / best, TARGETS.get(name, 1.0)
        report.figure(f"{name}: ratio", f"{ratio:.2f}", f"{target}", met=best > 0 and ratio <= target)
    report.finish()


if __name__ == "__main__":
    main()

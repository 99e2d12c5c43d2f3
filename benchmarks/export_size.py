"""How many bytes glassloop exports, against sending each call whole."""

import json

from benchmarks.harness import Report, scratch_machine
from tests.support.model import ScriptedModel
from tests.support.otlp import Sink
from tests.support.shared import SHARED, calls_of, play_call, trajectories
from tests.support.watch import Watch
from tests.support.wire import Turn

STEPS = 100

# Words drawn at random from Python's documentation: prose with no repeated phrases to compress.
LOOP = """
import random
from pydoc_data.topics import topics

words, chance = " ".join(topics.values()).split(), random.Random(1)
prose = lambda size: " ".join(chance.choices(words, k=size))[:size]
schema = {"type": "object", "properties": {"page": {"type": "integer"}}}
tools = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": prose(200), "parameters": schema}}
    for n in range(5)
]
client = openai.OpenAI()
messages = [{"role": "system", "content": prose(2048)}, {"role": "user", "content": "Begin."}]
while True:
    message = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
    if not message.tool_calls:
        break
    messages.append(message.model_dump(exclude_none=True))
    messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": prose(2048)})
"""


def measure_loop(report: Report) -> None:
    with ScriptedModel() as model, Sink() as sink, scratch_machine(model.url) as machine:
        model.script = [*(Turn(tools=[(f"tool_{n % 5}", {"page": n})]) for n in range(STEPS)), Turn("Done.")]
        machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = sink.url
        machine.glassloop("run", *machine.agent(LOOP))
    traces, exported = len({span.trace for span in sink.spans}), len(sink.all_bytes)
    report.figure("100-step loop: traces", str(traces), "1", met=traces == 1)
    report.figure("100-step loop: tool spans", str(len(sink.tools)), str(STEPS), met=len(sink.tools) == STEPS)
    report.figure("100-step loop: requests, whole", f"{sum(len(r.body) for r in model.received) / 1e3:,.0f} kB")
    report.figure("100-step loop: exported", f"{exported / 1e3:,.0f} kB", "800 kB", met=exported <= 800e3)
    sent = sink.bytes_on_wire
    report.figure("100-step loop: exported, as sent", f"{sent / 1e3:,.0f} kB", "200 kB", met=sent <= 200e3)


def measure_trajectories(report: Report) -> None:
    watch, whole = Watch(), 0
    for trajectory in trajectories():
        for context, reply in calls_of(trajectory):
            play_call("reply", context, reply, tools=trajectory["tools"])
            whole += len(json.dumps([context, trajectory["tools"]]))
    telemetry = watch.at_exit()
    sent = [event for event in telemetry.messages if event["glassloop.message.kind"] != "reply"]
    events = sum(event.size for event in sent)
    report.figure("trajectories: messages and tools, each call whole", f"{whole / 1e6:.1f} MB")
    report.figure("trajectories: their bodies, each once", f"{sum(len(e.body.encode()) for e in sent) / 1e6:.2f} MB")
    report.figure("trajectories: the same as OTLP events", f"{events / 1e6:.2f} MB", "6 MB", met=events <= 6e6)
    report.figure("trajectories: with the replies' events", f"{sum(e.size for e in telemetry.messages) / 1e6:.2f} MB")
    report.figure("trajectories: all that is exported", f"{len(telemetry.all_bytes) / 1e6:.2f} MB")


if __name__ == "__main__":
    results = Report()
    measure_loop(results)
    if SHARED.is_dir():
        measure_trajectories(results)
    results.finish()

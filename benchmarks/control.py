"""How soon a decision reaches its agent while 200 runs wait, and what control costs a call while none does."""

import json
import signal
import statistics
import time
from typing import Any

from benchmarks.harness import Report, scratch_machine
from tests.support.loopback import eventually
from tests.support.model import ScriptedModel
from tests.support.processes import GLASSLOOP, Server
from tests.support.wire import Turn

PROCESSES, RUNS_EACH = 8, 25

WAITING = f"""
import asyncio, json, time

async def wait(client, number):
    tools = [{{"type": "function", "function": {{"name": "refund", "parameters": {{}}}}}}]
    messages = [{{"role": "user", "content": f"Order {{number}}"}}]
    reply = await client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
    return time.time() - json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["decided"]

async def main():
    client = openai.AsyncOpenAI()
    print(await asyncio.gather(*(wait(client, number) for number in range({RUNS_EACH}))))

asyncio.run(main())
"""
BUSY = """
import time
openai.OpenAI = lambda client=openai.OpenAI(): client
ask()
time.sleep(2)
print(flush=True)
input()
times = []
for _ in range(200):
    start = time.perf_counter()
    ask()
    times.append((time.perf_counter() - start) / 2)
print(times)
"""


def delays(machine: Any, server: Any) -> list[float]:
    """The reviewer writes the time of the decision into the arguments."""
    agents = [machine.start(GLASSLOOP, "run", *machine.agent(WAITING, f"agent{n}.py")) for n in range(PROCESSES)]
    eventually(lambda: len(server.get("approvals")) == PROCESSES * RUNS_EACH, 300)
    for approval in server.get("approvals"):
        path = f"approvals/{approval['id']}"
        server.send(path, decision="approve", arguments={"decided": time.time()}).raise_for_status()
    return [delay for agent in agents for delay in json.loads(agent.communicate()[0])]


def call_times(machine: Any, server: Any, *, freezes_server: bool) -> list[float]:
    with machine.start(GLASSLOOP, "run", *machine.agent(BUSY)) as agent:
        agent.stdout.readline()
        if freezes_server:
            server.process.send_signal(signal.SIGSTOP)
        print(file=agent.stdin, flush=True)
        times: list[float] = json.loads(agent.stdout.readline())
        server.process.send_signal(signal.SIGCONT)
    return times


if __name__ == "__main__":
    report = Report()
    with ScriptedModel() as model, scratch_machine(model.url) as scratch, Server(scratch) as running:
        rule = '[[control.approvals]]\ntool = "refund"\ndeadline_seconds = 600'
        (scratch.directory / "glassloop.toml").write_text(rule)
        answering, frozen = (call_times(scratch, running, freezes_server=freezes) for freezes in (False, True))
        model.script = lambda request: Turn(tools=[("refund", {})])
        seconds = delays(scratch, running)
    value = f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f}"
    report.figure(f"decision to agent, {len(seconds)} runs waiting", value, "1 s", met=max(seconds) <= 1)
    for name, times in (("answering", answering), ("frozen", frozen)):
        value = f"{statistics.median(times) * 1000:.1f} ms, at most {max(times) * 1000:.0f}"
        # Any wait for a frozen server would last until a timeout of seconds.
        report.figure(f"a call with control on, server {name}", value, "no wait", met=max(times) < 0.5)
    report.finish()

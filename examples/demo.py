"""`make demo`: run the example agent under glassloop, and show what happened."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from scripted_model import scripted_model

GLASSLOOP = [sys.executable, "-m", "glassloop"]


def wait_until_stored(environment: dict[str, str]) -> None:
    """In the stack, the end of a run takes a moment to pass through the Collector."""
    for _ in range(20):
        listed = subprocess.run(
            [*GLASSLOOP, "runs", "--json", "-n1"], env=environment, stdout=subprocess.PIPE, check=True
        )
        if any(run["status"] != "running" and run["tool_calls"] for run in json.loads(listed.stdout)):
            return
        time.sleep(0.5)


def main() -> None:
    # The demo's data stays on this machine, whatever endpoints the shell has set.
    elsewhere = ("OTEL_", "GLASSLOOP_OTLP_ENDPOINT", "GLASSLOOP_SERVER")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(elsewhere)}
    agent = Path(__file__).with_name("support_agent.py")
    with scripted_model() as base_url:
        model = {"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": "not-needed", "NO_PROXY": "127.0.0.1"}
        subprocess.run([*GLASSLOOP, "run", sys.executable, str(agent)], env=environment | model, check=True)
    wait_until_stored(environment)
    print(flush=True)
    subprocess.run([*GLASSLOOP, "show", "last"], env=environment, check=True)
    if sys.stdin.isatty() and sys.stdout.isatty():
        print("\nThe console is open at the address above. Press Ctrl-C when you are done.", flush=True)
        with suppress(KeyboardInterrupt):
            while True:
                # A server that a command started exits when idle, so keep asking.
                subprocess.run([*GLASSLOOP, "runs"], env=environment, capture_output=True, check=False)
                time.sleep(60)


if __name__ == "__main__":
    main()

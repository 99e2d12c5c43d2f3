"""A scratch machine on which the proxy runs as real processes."""

import sys

from tests.support.proxy import QUESTION

CHAT = "/model/v1/chat/completions"
# It stands for an agent in another language: with -I, Python does not load glassloop.
FOREIGN = (sys.executable, "-I", "foreign.py")
CALL = f"""
import json, os, sys, time, urllib.request
def call():
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps({QUESTION}).encode())
    print(json.load(urllib.request.urlopen(request))["object"], flush=True)
"""


def keep_to_loopback(machine, sink, model):
    """No variable is left to its default, which is a provider's own address."""
    unused = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), model.url)
    machine.environment = {
        k: v for k, v in machine.environment.items() if k.startswith(("GLASSLOOP", "OPENAI", "PATH"))
    }
    machine.environment |= unused | {"GLASSLOOP_OTLP_ENDPOINT": sink.url, "HOME": str(machine.directory)}
    return machine


def foreign(machine, code="call()"):
    (machine.directory / "foreign.py").write_text(CALL + code)
    return FOREIGN


def configure(machine, model, toml=""):
    text = f'{toml}\n[proxy.upstreams]\nmodel = "{model.url}"\n[export]\nexit_seconds = 10'
    (machine.directory / "glassloop.toml").write_text(text)

"""The processors and readers that a user gives to `instrument()`."""

import json
import sys

import pytest

import glassloop
from tests.processes.test_pitfalls import MARKED_AGENT, MARKER
from tests.support.model import Refusal
from tests.support.wire import Turn

# `seen()` is all that the processors and the reader have got, as JSON.
SETUP = """
import glassloop, json, os, threading
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

class Keeper(SpanProcessor):
    def __init__(self):
        self.items = []
    def on_end(self, span):
        self.items.append(json.loads(span.to_json()))
    def on_emit(self, log):
        self.items.append([log.log_record.event_name, log.log_record.body, dict(log.log_record.attributes)])
    def enabled(self, **event):
        return True

spans, logs, reader = Keeper(), Keeper(), InMemoryMetricReader()
own = dict(span_processors=[spans], log_processors=[logs], metric_readers=[reader])

def seen():
    glassloop.flush(30)
    return json.dumps([spans.items, logs.items, json.loads(reader.get_metrics_data().to_json())])

def work(name):
    with glassloop.run(name):
        pass
"""


def run(machine, code):
    return machine.glassloop("run", sys.executable, "-c", SETUP + code)


@pytest.mark.slow
@pytest.mark.parametrize("content", [False, True])
def test_they_get_the_same_spans_and_content_only_if_they_ask(exporting, model, sink, content):
    asking = Turn(MARKER, tools=[("lookup", {"text": MARKER})])
    model.script = [asking, Turn(MARKER), Refusal(400, MARKER), asking, Turn(MARKER)]
    code = f"{SETUP}glassloop.instrument(**own, content={content})\n{MARKED_AGENT}print(seen())"
    seen = exporting.glassloop("run", *exporting.agent(code)).stdout.splitlines()[-1]

    spans, logs, metrics = json.loads(seen)
    assert {span["context"]["span_id"][2:] for span in spans} == {span.id for span in sink.spans}
    assert "glassloop.run" in {name for name, *_ in logs}
    assert "gen_ai.client.token.usage" in str(metrics)
    assert MARKER.encode() in sink.all_bytes
    assert (MARKER in seen) == content


@pytest.mark.slow
def test_the_standard_variable_gives_them_whole_messages_beside_a_standard_endpoint(machine, sink):
    machine.environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = sink.url
    code = f"{SETUP}glassloop.instrument(**own, content=True)\nask('zqmarker')\nprint(seen())"
    done = machine.glassloop("run", *machine.agent(code))
    assert "zqmarker" not in done.stdout + str(sink.all_bytes)
    assert "content=True has no effect" in done.stderr

    machine.environment["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    spans = json.loads(machine.glassloop("run", *machine.agent(code)).stdout)[0]
    assert any("zqmarker" in span["attributes"].get("gen_ai.input.messages", "") for span in spans)


def test_they_can_be_added_late_and_twice_and_go_on_after_a_fork(exporting):
    code = """
work("before"), glassloop.flush(30)
glassloop.instrument(**own), glassloop.instrument(**own)
work("parent"), print(seen(), flush=True)
if os.fork() == 0:
    spans.items.clear()
    work("child"), print(seen(), flush=True)
    os._exit(0)
os.wait()
"""
    parent, child = map(json.loads, run(exporting, code).stdout.splitlines())
    assert [span["name"] for span in parent[0] + child[0]] == ["invoke_agent parent", "invoke_agent child"]
    assert len({spans[0]["resource"]["attributes"]["process.pid"] for spans, *_ in (parent, child)}) == 2
    assert ("'child'" in str(child[2]), "'parent'" in str(child[2])) == (True, False)


def test_one_that_raises_harms_no_other_and_a_batching_one_is_flushed_at_exit(exporting, sink):
    code = """
class Broken(Keeper):
    on_start = on_emit = force_flush = lambda *_, **__: 1 / 0
batching = BatchSpanProcessor(ConsoleSpanExporter(), schedule_delay_millis=3_600_000)
glassloop.instrument(span_processors=[Broken(), batching], log_processors=[Broken()])
work("a")
"""
    done = run(exporting, code)
    assert json.loads(done.stdout)["name"] == sink.spans[0].name == "invoke_agent a"
    assert done.stderr.count("Broken raised ZeroDivisionError") == 1


@pytest.mark.slow
def test_one_that_hangs_holds_up_neither_export_nor_exit(exporting, sink):
    (exporting.directory / "glassloop.toml").write_text("[export]\nexit_seconds = 2")
    code = "spans.on_end = lambda span: threading.Event().wait()\nglassloop.instrument(**own)\nwork('a')"
    assert "did not finish flushing in time" in run(exporting, code).stderr
    assert len(sink.runs) == len(sink.spans) == 1


def test_something_that_is_no_processor_is_named():
    with pytest.raises(TypeError, match=r"str has no on_end\(\)"):
        glassloop.instrument(span_processors=["console"])

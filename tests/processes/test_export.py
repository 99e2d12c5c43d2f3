"""Where data goes, and what happens when it cannot."""

import os
import stat

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from glassloop._otel.spool import Spool, spooled_files
from glassloop._util import faults
from tests.support.loopback import eventually, free_port
from tests.support.model import tool_loop
from tests.support.otlp import Sink, Telemetry
from tests.support.processes import GLASSLOOP
from tests.support.tempo import serve_grpc
from tests.support.wire import Turn

FLUSH = "import glassloop; print(glassloop.flush(30))"


def statuses(telemetry):
    return [run["glassloop.run.status"] for run in telemetry.runs]


def test_export_is_compressed_and_the_last_line_says_where_to_look(exporting, sink):
    (line,) = exporting.glassloop("run", *exporting.agent()).stderr.splitlines()
    assert line.startswith("glassloop: 1 run, 2 model calls, 1 tool call, $0.0009. ")
    assert sink.runs[0]["glassloop.run.id"] in line
    assert {headers["content-encoding"] for headers in sink.headers} == {"gzip"}
    assert [path.name for path in exporting.home.iterdir()] == ["versions"]


@pytest.mark.parametrize("launch", ["run", "instrument()"])
def test_a_standard_endpoint_gets_spans_and_no_content_and_one_line_says_so(machine, sink, model, launch):
    machine.environment |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue",
        "OTEL_SERVICE_NAME": "shop",
    }
    model.script = [Turn("zqmarker", [("lookup", {"q": "zqmarker"})]), Turn("zqmarker")]
    preamble = "" if launch == "run" else "import glassloop; glassloop.instrument()\n"
    agent = machine.agent("ask('zqmarker', lambda: 'zqmarker')", preamble=preamble)
    (line,) = machine.run(*([GLASSLOOP, "run"] if launch == "run" else []), *agent).stderr.splitlines()

    assert "prompts and replies are not sent" in line
    assert (len(sink.calls), len(sink.tools), sink.messages) == (2, 1, [])
    assert b"zqmarker" not in sink.all_bytes
    assert {span.resource["service.name"] for span in sink.spans} == {"shop"}
    assert {headers["x-team"] for headers in sink.headers} == {"blue"}
    assert [path.name for path in machine.home.iterdir()] == ["versions"]


@pytest.mark.slow
def test_grpc_is_chosen_by_the_standard_setting_and_survives_a_fork(machine):
    received = Telemetry()

    server, port = serve_grpc(received.add)
    machine.environment |= {
        "GLASSLOOP_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    }
    code = f"import os\nask()\n{FLUSH}\nif os.fork() == 0:\n ask()\n os._exit(0)\nos.wait()\n{FLUSH}"
    try:
        machine.glassloop("run", *machine.agent(code))
        machine.glassloop("run", *machine.agent(FLUSH))
    finally:
        server.stop(None)
    assert statuses(received) == ["completed"] * 2
    assert received.messages


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["refusing", "silent", 503, 401])
def test_what_could_not_be_delivered_arrives_later_from_the_spool(machine, trouble):
    port = free_port()
    machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
    if trouble == "refusing":
        machine.glassloop("run", *machine.agent("ask('first')"))
    else:
        with Sink(port) as broken:
            broken.status = None if trouble == "silent" else trouble
            machine.glassloop("run", *machine.agent("ask('first')"))
    files = spooled_files(machine.home)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert {stat.S_IMODE(path.stat().st_mode) for path in files[0].parents[:3]} == {0o700}

    with Sink() as other:
        machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = other.url
        machine.glassloop("run", *machine.agent(FLUSH))
        assert other.batches == []
    with Sink(port) as sink:
        machine.environment["GLASSLOOP_OTLP_ENDPOINT"] = sink.url
        assert machine.glassloop("run", *machine.agent(f"ask('second'); {FLUSH}")).stdout == "True\n"
        assert [run["glassloop.run.input"] for run in sink.runs] == ["first", "second"]
        assert len(sink.context(sink.calls[1])) == 4
    assert spooled_files(machine.home) == []


@pytest.mark.slow
def test_a_process_delivers_its_own_spool_when_the_endpoint_returns(exporting, sink):
    sink.status = 503
    with exporting.start(GLASSLOOP, "run", *exporting.agent("ask(); input()")) as process:
        eventually(lambda: spooled_files(exporting.home))
        sink.status = 200
        eventually(lambda: statuses(sink) == ["completed"] and len(sink.calls) == 2)
        process.communicate("\n")


@pytest.mark.slow
def test_no_call_waits_for_a_silent_endpoint(exporting, sink, model):
    """If one did, it would wait for the hour that the timeout allows, and the test would hang."""
    sink.status = None
    model.script = tool_loop(20)
    exporting.environment["OTEL_EXPORTER_OTLP_TIMEOUT"] = "3600"
    agent = exporting.agent("import time; print(ask(tool=lambda: time.sleep(0.1) or 'ok'))")
    assert exporting.glassloop("run", *agent).stdout == "All done.\n"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["refused", "partly rejected", "no spool"])
def test_a_loss_is_never_silent(exporting, sink, how):
    if how == "partly rejected":
        sink.answer = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    else:
        sink.status = 400 if how == "refused" else 503
        exporting.home.write_text("a file where the directory should be")
    done = exporting.glassloop("run", *exporting.agent())
    assert done.stdout == "All done.\n"
    assert "of telemetry lost" in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_torn_spool_file_is_reported_and_holds_nothing_up(exporting, sink):
    sink.status = 503
    exporting.glassloop("run", *exporting.agent())
    spool = Spool(exporting.home, f"{sink.url}/v1/traces", "traces")
    (spool.directory / "0-torn.traces.v1.gz").write_bytes(spool.files()[0].read_bytes()[:-9])

    sink.status = 200
    exporting.glassloop("run", *exporting.agent(f"{FLUSH}; {FLUSH}"))
    assert len(sink.calls) == 2
    assert [event["glassloop.loss.reason"] for event in sink.events if event.name == "glassloop.loss"] == ["spool_torn"]


def test_the_spool_is_bounded_and_counts_what_it_drops(tmp_path):
    faults.take_losses()
    spool = Spool(tmp_path, "http://127.0.0.1:1", "logs", limit_bytes=100_000)
    batches = [os.urandom(10_000) for _ in range(30)]
    for batch in batches:
        spool.put(batch)
    assert [path.read_bytes() for path in spool.files()] == batches[-10:]
    assert faults.take_losses() == {"spool_full": 20}

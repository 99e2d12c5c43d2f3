"""OpenTelemetry's standard settings, and the OTLP specification's retries, against real receivers."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from glassloop._otel.connection import ExportError
from glassloop._otel.destination import Target, find_destination
from glassloop._otel.sender import Sender
from glassloop._otel.spool import spooled_files
from glassloop._util import faults
from tests.support.loopback import eventually, free_port, new_certificate
from tests.support.otlp import ExportTraceServiceRequest, Sink, Telemetry
from tests.support.processes import GLASSLOOP

RUN = "import glassloop\nglassloop.instrument()\nwith glassloop.run('a', goal='zqmarker'): pass\n"
REQUEST = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [{"name": "a"}]}]}]).SerializeToString()
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


class GrpcSink(Telemetry, grpc.GenericRpcHandler):
    """An OTLP/gRPC endpoint. Set `refusal` to a code and its trailers, or `answer` to a response."""

    def __init__(self, credentials=None):
        super().__init__()
        self.refusal, self.answer, self.headers = None, b"", []
        self.server = grpc.server(ThreadPoolExecutor(2), [self])
        address = "127.0.0.1:0"
        port = (
            self.server.add_secure_port(address, credentials) if credentials else self.server.add_insecure_port(address)
        )
        self.url = f"{'https' if credentials else 'http'}://127.0.0.1:{port}"
        self.server.start()

    def service(self, details):
        def export(body, context):
            self.headers.append(dict(details.invocation_metadata))
            if self.refusal:
                context.set_trailing_metadata(self.refusal[1])
                context.abort(grpc.StatusCode[self.refusal[0]], "not now")
            self.add(details.method.split(".")[3].replace("trace", "traces"), body)
            return self.answer

        return grpc.unary_unary_rpc_method_handler(export)


@pytest.fixture
def grpc_sink():
    sink = GrpcSink()
    yield sink
    sink.server.stop(None)


def run(machine, code=RUN, **variables):
    machine.environment |= variables
    return machine.run(sys.executable, "-c", code)


def signals(sink):
    return {signal for signal, _ in sink.batches}


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_grpc_endpoint_named_by_the_endpoint_variable_alone_gets_everything(machine, grpc_sink, scheme):
    machine.environment[ENDPOINT] = grpc_sink.url.replace("http://", scheme)
    machine.environment |= {"OTEL_EXPORTER_OTLP_HEADERS": "Api-Key=a%20b", "OTEL_EXPORTER_OTLP_TIMEOUT": "10s"}
    if not scheme:
        machine.environment["OTEL_EXPORTER_OTLP_INSECURE"] = "true"
    done = machine.glassloop("run", sys.executable, "-c", RUN)
    assert signals(grpc_sink) == {"traces", "logs", "metrics"}
    assert {headers["api-key"] for headers in grpc_sink.headers} == {"a b"}
    assert all("OTel-OTLP-Exporter-Python" in headers["user-agent"] for headers in grpc_sink.headers)
    assert "OTEL_EXPORTER_OTLP_TIMEOUT must be a number of seconds; using 10" in done.stderr
    assert spooled_files(machine.home) == []


def test_what_was_spooled_for_a_grpc_endpoint_arrives_later(machine, grpc_sink):
    grpc_sink.refusal = ("UNAVAILABLE", ())
    run(machine, **{ENDPOINT: grpc_sink.url})
    assert len(spooled_files(machine.home)) == 3
    grpc_sink.refusal = None
    assert run(machine, RUN + "print(glassloop.flush(30))").stdout == "True\n"
    assert len(grpc_sink.of_type("run")) == 2


def test_an_unusable_standard_endpoint_keeps_the_data_here(monkeypatch, caplog):
    monkeypatch.setattr(faults, "_warned", set())
    monkeypatch.setenv(ENDPOINT, "http://host:port")
    assert find_destination().kind == "recorded"
    assert f"{ENDPOINT} is no http or https URL" in caplog.text


@pytest.mark.parametrize(
    ("choice", "is_sent"),
    [("NONE", False), (" None ", False), ("Console", False), ("console, OTLP", True), ("zipkin", True), ("", True)],
)
def test_the_choice_of_exporters_is_a_list_in_any_case(monkeypatch, choice, is_sent):
    monkeypatch.setenv(ENDPOINT, "http://127.0.0.1:1")
    monkeypatch.setenv("OTEL_LOGS_EXPORTER", choice)
    assert set(find_destination().targets) == {"traces", "metrics"} | ({"logs"} if is_sent else set())


def test_the_console_exporters_print_each_signal_without_content(exporting, sink):
    printed = run(exporting, **{f"OTEL_{s}_EXPORTER": "Console,otlp" for s in ("TRACES", "LOGS", "METRICS")}).stdout
    assert all(part in printed for part in ('"invoke_agent a"', '"glassloop.run"', '"resource_metrics"'))
    assert "zqmarker" not in printed
    assert b"zqmarker" in sink.all_bytes


def test_a_vendors_key_is_not_sent_to_our_endpoint(exporting, sink):
    run(exporting, OTEL_EXPORTER_OTLP_HEADERS="Api-Key=a%20b", OTEL_EXPORTER_OTLP_COMPRESSION="none")
    assert {(headers["api-key"], headers.get("content-encoding")) for headers in sink.headers} == {("a b", None)}
    assert all("OTel-OTLP-Exporter-Python" in headers["user-agent"] for headers in sink.headers)

    sink.headers.clear()
    run(exporting, **{ENDPOINT: f"http://127.0.0.1:{free_port()}", "GLASSLOOP_OTLP_ENDPOINT": f"{sink.url}/base/"})
    assert {(headers["path"], headers.get("api-key")) for headers in sink.headers} == {
        (f"/base/v1/{signal}", None) for signal in ("traces", "logs", "metrics")
    }


def test_the_sdks_limits_and_sampler_cut_nothing(exporting, sink):
    limits = ("ATTRIBUTE_COUNT", "ATTRIBUTE_VALUE_LENGTH", "SPAN_ATTRIBUTE_COUNT", "LOGRECORD_ATTRIBUTE_VALUE_LENGTH")
    run(exporting, OTEL_TRACES_SAMPLER="always_off", **{f"OTEL_{limit}_LIMIT": "2" for limit in limits})
    assert sink.of_type("run")[0]["glassloop.run.status"] == sink.runs[0]["glassloop.run.status"] == "completed"


@pytest.mark.parametrize("endpoint", ["http", "grpc"])
def test_export_leaves_no_mark_on_the_agent(machine, sink, grpc_sink, endpoint):
    """Its seeded numbers, its logs, its global providers and its forks are as without us, also when export fails."""
    sink.status, grpc_sink.refusal = 503, ("UNAVAILABLE", ())
    code = f"""
import logging, os, random, sys, warnings
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
from opentelemetry import metrics, trace
logging.basicConfig(level="DEBUG", format="%(name)s")
logging.getLogger("filelock").setLevel("INFO")
random.seed(1)
state = random.getstate()
{RUN}
glassloop.flush(30), glassloop.flush(30)
assert random.getstate() == state
assert "Proxy" in type(trace.get_tracer_provider()).__name__ and "Proxy" in type(metrics.get_meter_provider()).__name__
called = []
sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_name))
if os.fork() == 0:
    print("get_aggregated_resources" in called, flush=True)
    os._exit(0)
os.wait()
"""
    done = run(
        machine,
        code,
        GLASSLOOP_OTLP_ENDPOINT=(sink if endpoint == "http" else grpc_sink).url,
        OTEL_EXPORTER_OTLP_PROTOCOL=endpoint,
        GRPC_VERBOSITY="NONE",
    )
    assert (done.stdout, set(done.stderr.split())) == ("False\n", {"glassloop"})


def test_a_run_that_begins_as_python_shuts_down_is_kept(exporting, sink):
    code = """
import atexit, glassloop
glassloop.instrument()
@atexit.register
def late():
    with glassloop.run("a"): pass
"""
    run(exporting, code)
    run(exporting, "import glassloop; glassloop.instrument(); glassloop.flush(30)")
    assert (len(sink.runs), len(sink.of_type("run"))) == (1, 1)


def test_the_applications_instrumentation_is_told_to_leave_our_requests_alone(exporting, sink):
    code = f"""
from requests.adapters import HTTPAdapter
from opentelemetry.instrumentation.utils import is_http_instrumentation_enabled
send, traced = HTTPAdapter.send, set()
HTTPAdapter.send = lambda *args, **options: traced.add(is_http_instrumentation_enabled()) or send(*args, **options)
{RUN}
print(glassloop.flush(30), traced)
"""
    assert run(exporting, code).stdout == "True {False}\n"


def test_a_batch_that_always_gets_a_500_is_reported_and_blocks_no_other(exporting):
    class Choosy(Sink):
        def handle(self, http):
            if b"poison" in http.body:
                return http.reply(500, Status(message="cannot store it").SerializeToString())
            return super().handle(http)

    code = """
import glassloop
glassloop.instrument()
for name in "poison", "fine":
    with glassloop.run(name): pass
    glassloop.flush(30)
"""
    with Choosy() as sink:
        done = run(exporting, code, GLASSLOOP_OTLP_ENDPOINT=sink.url, OTEL_EXPORTER_OTLP_COMPRESSION="none")
    assert [span.name for span in sink.spans] == ["invoke_agent fine"]
    assert "HTTP 500: 'cannot store it'" in done.stderr
    assert "batch_refused" in {event["glassloop.loss.reason"] for event in sink.events}


@pytest.mark.slow
def test_no_request_comes_before_retry_after_allows_even_for_a_flush(exporting):
    class Busy(Sink):
        def handle(self, http):
            if http.path.endswith("traces"):
                times.append(time.monotonic())
                if len(times) == 1:
                    return http.reply(429, headers={"retry-after": "2"})
            return super().handle(http)

    times = []
    with Busy() as sink:
        exporting.environment["GLASSLOOP_OTLP_ENDPOINT"] = sink.url
        code = RUN + "glassloop.flush(30), glassloop.flush(30), input()"
        with exporting.start(GLASSLOOP, "run", sys.executable, "-c", code) as process:
            eventually(lambda: sink.spans)
            process.communicate("\n")
    assert times[1] - times[0] >= 2


def failure(url, protocol="http", **target):
    with pytest.raises(ExportError) as raised:
        Sender("traces", protocol).send(Target(url, **target), REQUEST)
    return raised.value


@pytest.mark.parametrize("protocol", ["http", "detect"])
def test_http_statuses_are_retried_as_the_specification_says_and_a_wrong_key_too(sink, protocol):
    kept = []
    for sink.status in (400, 401, 403, 404, 408, 413, 429, 500, 501, 502, 503, 504):
        kept += [sink.status] * failure(sink.url, protocol).is_retryable
    assert kept == [401, 403, 408, 429, 502, 503, 504]


@pytest.mark.parametrize("protocol", ["grpc", "detect"])
def test_grpc_codes_are_retried_as_the_specification_says_and_a_wrong_key_too(grpc_sink, protocol):
    refused = set()
    for code in grpc.StatusCode.__members__.keys() - {"OK"}:
        grpc_sink.refusal = (code, ())
        refused |= set() if failure(grpc_sink.url, protocol).is_retryable else {code}
    assert refused == {
        *("UNKNOWN", "INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "RESOURCE_EXHAUSTED"),
        *("FAILED_PRECONDITION", "UNIMPLEMENTED", "INTERNAL"),
    }

    status, delay = Status(code=8), RetryInfo(retry_delay={"seconds": 7})
    status.details.add().Pack(delay)
    for name, trailer in (("grpc-status-details-bin", status), ("google.rpc.retryinfo-bin", delay)):
        grpc_sink.refusal = ("RESOURCE_EXHAUSTED", [(name, trailer.SerializeToString())])
        error = failure(grpc_sink.url, protocol)
        assert (error.is_retryable, error.retry_after) == (True, 7)


def test_a_partial_success_over_grpc_is_a_loss(grpc_sink):
    grpc_sink.answer = b"\n\x02\x08\x03"
    faults.take_losses()
    Sender("traces", "grpc").send(Target(grpc_sink.url, "secret"), REQUEST)
    assert faults.take_losses() == {"record_rejected": 3}
    assert grpc_sink.headers[0]["authorization"] == "Bearer secret"


def test_a_redirect_is_not_followed_and_its_batch_is_kept(sink):
    class Moved(Sink):
        def handle(self, http):
            http.reply(307, headers={"location": sink.url})

    with Moved() as moved:
        assert failure(moved.url, token="secret").is_retryable
    assert sink.headers == []


def test_loopback_takes_no_proxy_and_another_host_does(monkeypatch, sink, grpc_sink):
    with Sink() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("grpc_proxy", proxy.url)
        Sender("traces", "http").send(Target(f"{sink.url}/v1/traces"), REQUEST)
        Sender("traces", "grpc").send(Target(grpc_sink.url), REQUEST)
        assert (len(sink.spans), len(grpc_sink.spans), proxy.headers) == (1, 1, [])
        Sender("traces", "http").send(Target(f"http://127.0.0.2:{sink.port}/v1/traces"), REQUEST)
        assert len(proxy.spans) == 1


def test_a_connection_is_kept_alive_and_one_that_drops_is_tried_again_at_once():
    class Dropping(Sink):
        def handle(self, http):
            ports.append(http.client_address[1])
            http.close_connection = len(ports) == 2
            return None if http.close_connection else super().handle(http)

    ports, sender = [], Sender("traces", "detect")
    with Dropping() as sink:
        for _ in range(2):
            sender.send(Target(f"http://me:pass%20word@127.0.0.1:{sink.port}/v1/traces"), REQUEST)
    assert ports[0] == ports[1] != ports[2]
    assert [headers["authorization"] for headers in sink.headers] == ["Basic bWU6cGFzcyB3b3Jk"] * 2


@pytest.mark.parametrize(
    ("protocol", "variable"),
    [
        *(("http", name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")),
        *((protocol, "OTEL_EXPORTER_OTLP_CERTIFICATE") for protocol in ("http", "grpc")),
    ],
)
def test_tls_trusts_the_systems_store_or_the_named_certificate(monkeypatch, tmp_path, protocol, variable):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    key, certificate = new_certificate(tmp_path)
    over_grpc = GrpcSink(grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())]))
    with Sink() as over_http:
        over_http.use_tls(key, certificate)
        sink = over_grpc if protocol == "grpc" else over_http
        url = f"{sink.url.replace('http:', 'https:')}/v1/traces"
        assert "CERTIFICATE_VERIFY_FAILED" in str(failure(url, "detect", uses_certificates=True))
        monkeypatch.setenv(variable, str(certificate))
        Sender("traces", "detect").send(Target(url, uses_certificates=True), REQUEST)
    over_grpc.server.stop(None)
    assert len(sink.spans) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "abc"},
        {"OTEL_METRICS_EXPORTER": "console,otlp", "OTEL_METRIC_EXPORT_TIMEOUT": "0"},
        {"OTEL_EXPORTER_OTLP_TIMEOUT": "1e12"},
        {"OTEL_PYTHON_METER_PROVIDER": "sdk_meter_provider"},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_an_odd_setting_loses_nothing_and_installs_no_provider(machine, sink, variables):
    machine.environment |= variables | {ENDPOINT: sink.url}
    no_provider = "from opentelemetry.metrics import _internal\nassert not _internal._METER_PROVIDER"
    run(machine, f"{RUN}assert glassloop.flush(30)\n{no_provider}")
    assert {signal for signal, _ in sink.batches} == {"traces", "logs", "metrics"}


@pytest.mark.slow
def test_a_header_with_any_character_arrives_and_is_not_logged(machine, sink):
    machine.environment |= {ENDPOINT: sink.url, "OTEL_EXPORTER_OTLP_HEADERS": 'x-key=zq;b"c'}
    assert "zq;b" not in run(machine, RUN).stderr
    assert {headers["x-key"] for headers in sink.headers} == {'zq;b"c'}


@pytest.mark.slow
def test_a_vendors_key_that_is_set_later_does_not_go_to_our_endpoint(exporting, sink):
    exporting.environment["GLASSLOOP_TOKEN"] = "ours"
    run(exporting, f"{RUN}import os\nos.environ['OTEL_EXPORTER_OTLP_HEADERS'] = 'Authorization=theirs'")
    assert {headers["authorization"] for headers in sink.headers} == {"Bearer ours"}


@pytest.mark.slow
def test_the_export_thread_never_imports_requests_beside_the_agent(exporting):
    assert run(exporting, f"{RUN}import sys\nprint('requests.adapters' in sys.modules)").stdout == "True\n"

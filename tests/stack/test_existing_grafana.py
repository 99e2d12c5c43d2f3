"""The fragment, merged into a team's own Collector as docs/existing-grafana.md says."""

import re
import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.loopback import eventually
from tests.support.processes import ROOT
from tests.support.stack import TOOLS

pytestmark = pytest.mark.stack

THEIR_COMPONENTS = """
receivers: {otlp: {protocols: {http: {endpoint: "0.0.0.0:4318"}}}}
processors: {memory_limiter: {check_interval: 1s, limit_mib: 500}}
exporters:
  otlp_grpc/tempo: {endpoint: "tempo:4317", tls: {insecure: true}}
  otlp_http/prometheus: {endpoint: "http://prometheus:9090/api/v1/otlp"}
service: {telemetry: {metrics: {level: none}}}
"""


def test_a_teams_collector_feeds_glassloop_and_keeps_its_other_traffic_out(stack, machine, model, service, tmp_path):
    (documented,) = re.findall(r"```yaml\n(service:.*?)```", (ROOT / "docs/existing-grafana.md").read_text(), re.DOTALL)
    files = {
        "fragment": (ROOT / "collector-config/glassloop.yaml").read_text(),
        "theirs": THEIR_COMPONENTS,
        "edit": documented,
    }
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(stack.localise("collector", text))
    stack.stop("collector")
    command = [TOOLS / "otelcol", *(f"--config={tmp_path / name}.yaml" for name in files)]
    with subprocess.Popen(command, env=stack.services["collector"]["environment"], stderr=subprocess.PIPE) as collector:
        try:
            assert any(b"Everything is ready" in line for line in collector.stderr)
            unrelated = ExportTraceServiceRequest()
            unrelated.resource_spans.add().scope_spans.add().spans.add(
                name="checkout", trace_id=b"t" * 16, span_id=b"s" * 8
            )
            stack.send("traces", unrelated.SerializeToString())
            machine.environment["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
            machine.glassloop("run", *machine.agent("ask('zqmarker')"))
            machine.glassloop("doctor")

            eventually(lambda: stack.value("sum(sum_over_time(gen_ai_client_token_usage_sum[1h]))") == 240)
            assert machine.json("context", "last") == model.requests[-1]
        finally:
            collector.terminate()
    assert "checkout" in {span.name for span in stack.tempo.spans}
    assert b"zqmarker" not in stack.tempo.all_bytes
    assert stack.sql("SELECT name FROM glassloop.spans WHERE run_id = ''") == [{"name": "glassloop.probe"}]

import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import glassloop
from glassloop._model.records import LossRecord
from glassloop._otel import metric_readers, metrics
from glassloop._otel.destination import Destination, Target
from glassloop._otel.exporter import Exporter
from glassloop._otel.metrics import Meter
from glassloop._settings.sections import RunSettings, Settings
from glassloop._util.faults import take_losses
from tests.support.otlp import attributes
from tests.support.watch import CHAT_URL, Watch, chat, play, play_tools, result, user
from tests.support.wire import Turn

LOOKUP = Turn(tools=[("lookup", {})], cached_tokens=40)


def new_meter():
    return Meter({"service.name": "shop", "process.pid": 7}, "recorded", [])


def points_of(meter, records):
    for record in records:
        meter.observe(record)
    (resource,) = encode_metrics(meter.collect()).resource_metrics
    assert attributes(resource.resource.attributes) == {"service.name": "shop"}
    points = defaultdict(list)
    for metric in resource.scope_metrics[0].metrics:
        points[metric.name] += getattr(metric, metric.WhichOneof("data")).data_points
    return points


def by(label, points, field="as_double"):
    return {attributes(point.attributes).get(label): getattr(point, field) for point in points}


def test_a_troubled_run_shows_in_each_kind_of_metric(watch):
    messages = [user("Go")]
    play(CHAT_URL, json.dumps({"model": "gpt-4o", "messages": messages}), [b"{}"], status=504)
    reply = [json.dumps({"choices": [{"message": {"content": "Action: x\nAction Input: y"}}]}).encode()]
    play(
        CHAT_URL, json.dumps({"model": "gpt-4o", "messages": messages}), reply, headers={"x-stainless-retry-count": "1"}
    )
    watch.engine.close()
    first = points_of(new_meter(), watch.records)
    assert [by("gen_ai.operation.name", first[f"glassloop.{name}"]) for name in ("sdk.retries", "timeouts")] == [
        {"chat": 1}
    ] * 2
    assert "glassloop.tool.retries" not in first

    watch = Watch(version="v2")
    for text in ('{"error": "timeout"}', "{broken", "fine"):
        chat(messages, LOOKUP)
        messages.append(result(text))
    chat(messages, Turn("Done."))
    points = points_of(new_meter(), watch.records)

    assert by("gen_ai.token.type", points["gen_ai.client.token.usage"], "sum") == {"input": 400, "output": 80}
    assert by("gen_ai.token.type", points["glassloop.token.details"]) == {"cache_read": 120, "reasoning": 20}
    assert by("error.type", points["gen_ai.execute_tool.duration"], "count") == {"timeout": 1, None: 2}
    for name in ("tool.retries", "timeouts", "unparsed"):
        assert by("gen_ai.tool.name", points[f"glassloop.{name}"]) == {"lookup": 1}
    assert "glassloop.sdk.retries" not in points
    assert by("gen_ai.agent.version", points["gen_ai.invoke_agent.inference_calls"], "sum") == {"v2": 4}
    run = watch.so_far().runs[0]
    assert points["glassloop.cost"][0].as_double == pytest.approx(run["glassloop.run.cost"])
    assert points["glassloop.cache.savings"][0].as_double == pytest.approx(run["glassloop.run.cache_savings"])
    (exemplar,) = points["gen_ai.client.operation.duration"][0].exemplars
    slowest = max(watch.telemetry.calls, key=lambda call: call.end - call.start)
    assert (exemplar.trace_id.hex(), exemplar.span_id.hex()) == (slowest.trace, slowest.id)


def test_a_run_shows_while_it_goes_and_counts_once_if_it_opens_again():
    watch, messages, meter = Watch(Settings(runs=RunSettings(idle_seconds=1e-6))), [user("Go")], new_meter()
    chat(messages, LOOKUP)
    watch.engine.tick()
    chat([*messages, result("late")], Turn("Done."))
    assert points_of(meter, watch.records)["gen_ai.invoke_agent.duration"][0].count == 1

    watch = Watch()
    chat([user("Go")], LOOKUP)
    watch.engine.tick()
    points = points_of(meter, watch.records)
    assert points["glassloop.run.peak.tokens"][0].as_double == 120
    assert "gen_ai.invoke_agent.duration" not in points


def test_batches_are_increments_whose_times_never_repeat(watch):
    chat([user("Go")], Turn("Done."))
    watch.engine.close()
    meter = new_meter()
    points = [points_of(meter, watch.records)["glassloop.finished_run.tokens"][0] for _ in range(50)]
    assert [point.as_double for point in points] == [120] * 50
    assert len({point.time_unix_nano // 1_000_000 for point in points}) == 50
    assert [point.start_time_unix_nano for point in points[1:]] == [point.time_unix_nano for point in points[:-1]]
    assert meter.collect() is None


def test_labels_are_bounded_and_nothing_is_lost_to_the_bound(watch):
    for number in range(150):
        chat([user("Go")], Turn("Done."), model=f"model-{number}")
    counts = by(
        "gen_ai.request.model", points_of(new_meter(), watch.records)["gen_ai.client.operation.duration"], "count"
    )
    assert (len(counts), counts["_OTHER"]) == (101, 50)


def test_a_flush_sends_the_last_measures_even_if_the_export_thread_has_just_had_its_turn(watch, sink, tmp_path):
    play_tools([])
    records = list(watch.records)

    def tick():
        if records:
            waiting, records[:] = list(records), []
            exporter.submit(waiting[-2])
            exporter._export()
            for record in waiting:
                exporter.submit(record)

    destination = Destination("glassloop", {"metrics": Target(f"{sink.url}/v1/metrics")})
    exporter = Exporter(destination, tmp_path, Settings(), {"service.name": "agent"}, "DEFAULT", tick)
    assert exporter.flush(30)
    assert b"gen_ai.client.token.usage" in sink.all_bytes


PREFERENCE = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
DELTA, CUMULATIVE = 1, 2
LOSS = LossRecord("id", 0, "queue_full", 3)


def by_name(data):
    (resource,) = data.resource_metrics
    return {metric.name: metric.data for scope in resource.scope_metrics for metric in scope.metrics}


def observed(meter, records):
    for record in records:
        meter.observe(record)
    return meter


@pytest.mark.parametrize(
    ("preference", "expected"),
    [("", CUMULATIVE), ("Cumulative", CUMULATIVE), (" DELTA ", DELTA), ("lowmemory", DELTA), ("often", CUMULATIVE)],
)
def test_a_standard_endpoint_gets_the_temporality_that_the_sdk_would_send(
    watch, monkeypatch, caplog, preference, expected
):
    monkeypatch.setenv(PREFERENCE, preference)
    chat([user("Go")], Turn("Done.", cached_tokens=40))
    meter = Meter({"service.name": "shop"}, "standard", [])
    observed(meter, watch.records).collect()
    data = by_name(observed(meter, watch.records).collect())

    assert data["glassloop.cost"].aggregation_temporality == expected
    assert data["glassloop.cache.savings"].aggregation_temporality == CUMULATIVE
    tokens = data["gen_ai.client.token.usage"]
    assert tokens.aggregation_temporality == expected
    assert sum(point.sum for point in tokens.data_points) == (120 if expected == DELTA else 240)
    assert "glassloop.writer" not in tokens.data_points[0].attributes
    assert (f"{PREFERENCE}=often" in caplog.text) == (preference == "often")


def test_running_totals_start_at_zero_and_are_repeated_once_a_minute(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(metrics, "time", clock)
    meter = observed(Meter({"service.name": "shop"}, "standard", []), [LOSS])
    points = by_name(meter.collect())["glassloop.losses"].data_points
    assert meter.collect() is None
    clock.monotonic = lambda: 60
    points += by_name(meter.collect())["glassloop.losses"].data_points

    assert [point.value for point in points] == [0] * 10 + [3, 3]
    (start,) = {point.start_time_unix_nano for point in points}
    times = [start, *(point.time_unix_nano for point in points)]
    assert times == sorted(set(times))


@pytest.mark.parametrize("given", [{}, {"service.instance.id": "pod"}])
def test_two_processes_never_share_a_running_total(monkeypatch, given):
    def series(pid):
        monkeypatch.setattr(os, "getpid", lambda: pid)
        data = observed(Meter({"service.name": "shop", **given}, "standard", []), [LOSS]).collect()
        instance = data.resource_metrics[0].resource.attributes["service.instance.id"]
        assert instance == given.get("service.instance.id", instance)
        return instance, by_name(data)["glassloop.losses"].data_points[-1].attributes

    assert series(1) != series(2)


@pytest.mark.parametrize("kind", ["recorded", "standard"])
@pytest.mark.parametrize("key", ["deployment.environment.name", "deployment.environment"])
def test_the_environment_is_a_label(kind, key):
    data = observed(Meter({"service.name": "shop", key: "staging"}, kind, []), [LOSS]).collect()
    assert by_name(data)["glassloop.losses"].data_points[-1].attributes["deployment.environment.name"] == "staging"


def test_a_users_reader_gets_ordinary_totals_and_every_peak_at_its_own_pace(watch):
    reader = InMemoryMetricReader()
    meter = Meter({"service.name": "shop", "process.pid": 7}, "recorded", [reader])
    for tokens in (900, 100):
        watch = Watch()
        chat([user("Go")], Turn("Done.", input_tokens=tokens))
        watch.engine.close()
        observed(meter, watch.records).collect()

    data = reader.get_metrics_data()
    assert data.resource_metrics[0].resource.attributes["process.pid"] == 7
    tokens = by_name(data)["gen_ai.client.token.usage"]
    assert (tokens.aggregation_temporality, [point.sum for point in tokens.data_points]) == (CUMULATIVE, [1000, 40])
    assert tokens.data_points[0].explicit_bounds == tuple(4**step for step in range(14))
    assert [point.value for point in by_name(data)["glassloop.run.peak.tokens"].data_points] == [920]
    assert "glassloop.run.peak.tokens" not in by_name(reader.get_metrics_data())


def test_a_forked_childs_meter_takes_our_readers_over_but_never_another_providers():
    ours, theirs = InMemoryMetricReader(), InMemoryMetricReader()
    provider = MeterProvider([theirs], shutdown_on_exit=False)
    provider.get_meter("app").create_counter("orders").add(1)
    for _ in range(2):
        observed(Meter({"service.name": "shop"}, "recorded", [ours, theirs]), [LOSS])
    assert [point.value for point in by_name(ours.get_metrics_data())["glassloop.losses"].data_points] == [3]
    assert list(by_name(theirs.get_metrics_data())) == ["orders"]
    assert take_losses()["reader_in_use"] == 2


def test_an_agents_own_metric_may_be_negative_and_have_any_name(watch):
    with glassloop.run() as run:
        run.metric("mood \ud800", -2.5)
        run.metric("mood \ud800", 1)
    (point,) = points_of(new_meter(), watch.records)["glassloop.agent_metric"]
    assert (point.sum, point.bucket_counts) == (-1.5, [1, 1])


def test_exemplars_can_be_turned_off(watch, monkeypatch):
    monkeypatch.setenv("OTEL_METRICS_EXEMPLAR_FILTER", "always_off")
    chat([user("Go")], Turn("Done."))
    assert not points_of(new_meter(), watch.records)["glassloop.cost"][0].exemplars


@pytest.mark.parametrize("kind", ["recorded", "standard"])
def test_measuring_leaves_the_agents_random_numbers_alone(watch, kind):
    play_tools([])
    records, before = watch.records * 5, random.getstate()
    assert observed(Meter({"service.name": "shop"}, kind, [InMemoryMetricReader()]), records).collect()
    assert random.getstate() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_meter_has_no_exit_handler_and_a_forked_child_gets_no_thread_and_no_totals():
    code = """if True:
        import atexit, os, threading
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from glassloop._model.records import LossRecord
        from glassloop._otel.metrics import Meter
        handlers, started, reader = atexit._ncallbacks(), [], InMemoryMetricReader()
        meter = Meter({"service.name": "shop"}, "standard", [reader])
        meter.observe(LossRecord("id", 0, "queue_full", 3))
        start = threading.Thread.start
        threading.Thread.start = lambda thread: (started.append(thread), start(thread))
        if os.fork() == 0:
            os._exit(bool(started or reader.get_metrics_data()))
        print(atexit._ncallbacks() - handlers, os.wait()[1], bool(reader.get_metrics_data()))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["0", "0", "True"]


def test_busy_processes_stop_sharing_series_so_they_cannot_collide(monkeypatch):
    """The worst case: all of them draw the same writer number, and send at the same moments."""
    monkeypatch.setattr(metric_readers, "time", SimpleNamespace(time_ns=lambda: 10**18))
    draw = random.Random(1).randrange
    monkeypatch.setattr(metric_readers, "randbelow", lambda count: draw(count) if count > 10**12 else 0)
    meters = [new_meter() for _ in range(32)]

    def distinct_samples():
        points = [by_name(observed(meter, [LOSS]).collect())["glassloop.losses"].data_points[0] for meter in meters]
        return len({(point.attributes["glassloop.writer"], point.time_unix_nano) for point in points})

    assert [distinct_samples() for _ in range(70)] == [1] * 60 + [32] * 10


def test_idle_totals_are_repeated_several_times_within_a_minute(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr("glassloop._otel.metrics.time", SimpleNamespace(monotonic=lambda: clock.now))
    meter, sent = Meter({"service.name": "shop"}, "standard", []), []
    meter.observe(LossRecord("id", 0, "queue_full", 1))
    for second in range(0, 60, 5):
        clock.now = 1000.0 + second
        sent += [second] * bool(meter.collect())
    assert sent == [0, 10, 20, 30, 40, 50]

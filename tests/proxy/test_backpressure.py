"""Calls that come faster than they can be exported are slowed down rather than lost."""

import pytest

from glassloop._model.records import Deferred
from glassloop._otel.destination import Destination
from glassloop._otel.exporter import Exporter
from glassloop._settings.sections import Settings
from tests.support.proxy import ThreadedProxy
from tests.support.watch import watching
from tests.support.wire import Turn


@pytest.fixture(params=["", '[guards]\nmode = "enforce"'], ids=["watching", "guarding"])
def proxy(request, model):
    model.script = lambda request: Turn("Sunny.")
    with ThreadedProxy(watching(request.param), model) as proxy:
        yield proxy


def test_a_call_goes_out_once_export_has_caught_up(proxy, model, monkeypatch):
    monkeypatch.setattr("glassloop._proxy.server._EXPORT_WAIT_SECONDS", 60)
    sent_at_each_look = []
    proxy.is_export_behind = lambda: sent_at_each_look.append(len(model.requests)) or len(sent_at_each_look) < 4
    assert proxy.ask().status_code == 200
    assert sent_at_each_look == [0] * 4


def test_export_that_never_catches_up_fails_no_call(proxy, monkeypatch):
    monkeypatch.setattr("glassloop._proxy.server._EXPORT_WAIT_SECONDS", 0.05)
    proxy.is_export_behind = lambda: True
    assert proxy.ask().status_code == 200


def test_the_queue_says_that_it_is_filling_up_well_before_it_drops_a_record(tmp_path):
    exporter = Exporter(Destination("recorded"), tmp_path, Settings(), {}, "DEFAULT", lambda: None)
    megabyte = Deferred(list, 1_000_000)
    while not exporter.is_filling_up:
        assert exporter.submit(megabyte)
    assert all(exporter.submit(megabyte) for _ in range(32))
    exporter.make_records()
    assert not exporter.is_filling_up

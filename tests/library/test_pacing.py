"""Our threads take turns, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from glassloop._otel import pacing


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, waits=[])
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(pacing, "threads", SimpleNamespace(sleep=clock.waits.append))
    return clock


def test_threads_that_ask_at_once_get_one_turn_after_another(clock):
    turns = pacing.Turns()
    for _ in range(3):
        turns.take()
    assert clock.waits == pytest.approx([0, 0.002, 0.004])


def test_a_thread_that_works_alone_gives_up_the_gil_and_never_waits(clock):
    for _ in pacing.Turns().paced(range(10)):
        clock.now += 0.0011
    assert clock.waits == [0] * 5


@pytest.mark.parametrize(("switch_interval", "waits"), [(0.005, [0, 0.004]), (0.0001, [0])], ids=["agent", "proxy"])
def test_a_thread_that_had_to_wait_for_the_gil_leaves_it_to_the_agent_for_a_while(
    clock, monkeypatch, switch_interval, waits
):
    def sleep(seconds):
        clock.waits.append(seconds)
        clock.now += seconds + 0.001

    monkeypatch.setattr(pacing.threads, "sleep", sleep)
    monkeypatch.setattr(pacing, "sys", SimpleNamespace(getswitchinterval=lambda: switch_interval))
    pacing.Turns().take()
    assert clock.waits == waits


def test_a_clock_that_is_set_back_holds_up_no_export(clock):
    turns = pacing.Turns()
    turns.take()
    clock.now -= 3600
    turns.take()
    assert clock.waits == [0, 0.02]

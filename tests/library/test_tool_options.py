import asyncio
import json
import threading

import pytest

import glassloop
from tests.support.watch import chat, result, user
from tests.support.wire import Turn


def flaky(failures, **options):
    attempts = []

    @glassloop.tool(**options)
    def fetch():
        attempts.append(1)
        if len(attempts) <= failures:
            raise ConnectionError("no answer")
        return "page"

    return fetch, attempts


def test_nothing_is_retried_unless_the_user_asks(watch):
    for options in ({}, {"timeout": 5}):
        fetch, attempts = flaky(1, **options)
        with pytest.raises(ConnectionError):
            fetch()
        assert len(attempts) == 1

    fetch, attempts = flaky(2, retries=2)
    with glassloop.run():
        assert fetch() == "page"
    assert watch.at_exit().shape() == ["run", [["tool fetch", ["event retry"] * 2]]]


def test_an_error_can_go_to_the_model_and_still_counts_as_one(watch):
    fetch, _ = flaky(9, retries=1, errors="return")
    messages = [user("Go")]
    chat(messages, Turn(tools=[("fetch", {})]))
    report = fetch()
    chat([*messages, result(json.dumps(report))], Turn("It failed."))
    assert [report["error"][key] for key in ("type", "message", "attempts")] == ["ConnectionError", "no answer", 2]
    assert [tool["error.type"] for tool in watch.at_exit().tools] == ["ConnectionError"]


def test_a_timeout_cancels_a_coroutine_and_cannot_stop_a_thread():
    go_on, finished = threading.Event(), threading.Event()

    @glassloop.tool(timeout=0.05)
    def blocking():
        go_on.wait()
        finished.set()

    @glassloop.tool(timeout=0.05)
    async def waiting():
        await asyncio.Event().wait()

    for call in (blocking, lambda: asyncio.run(waiting())):
        with pytest.raises(glassloop.ToolTimeout, match=r"within 0\.05 s"):
            call()
    go_on.set()
    assert finished.wait(30)


@pytest.mark.parametrize(
    ("value", "is_marked"), [("42", True), ({"sum": 0}, True), (None, False), ({"error": "x"}, False)]
)
def test_only_a_valid_result_is_marked_as_authoritative(value, is_marked):
    returned = glassloop.tool(lambda: value, authoritative=True)()
    assert ("authoritative" in str(returned)) == is_marked
    assert str(value) in str(returned)


@pytest.mark.parametrize("options", [{"timeout": 0}, {"retries": -1}, {"errors": "ignore"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        glassloop.tool(print, **options)


@pytest.mark.parametrize("nothing", [[], {}, "[]", "Failed to connect", "TimeoutError: slow", {"ok": False}])
def test_an_empty_or_failed_result_is_not_marked_authoritative(nothing):
    assert glassloop.tool(authoritative=True)(lambda: nothing)() == nothing

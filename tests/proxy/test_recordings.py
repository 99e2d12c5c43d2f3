"""Real traffic from providers, served from loopback, through the proxy and through the hook."""

import json
from urllib.parse import urlsplit

import pytest

from tests.support.proxy import ThreadedProxy, Upstream
from tests.support.shared import RECORDINGS, needs_shared, play_recorded
from tests.support.watch import Watch, watching

pytestmark = needs_shared

# Ids and times differ between any two recordings of the same traffic.
VOLATILE = ("run.id", "run_id", "conversation.id", "book.id", "time", "cause", "duration", "continues", "ends_with")


def figures(telemetry):
    def stable(item):
        return {key: value for key, value in item.attributes.items() if not any(word in key for word in VOLATILE)}

    return {
        "calls": list(map(stable, telemetry.calls)),
        "tools": sorted(map(str, map(stable, telemetry.tools))),
        "runs": [stable(run) | {"glassloop.run.sequence": 0} for run in telemetry.runs],
        "shapes": list(map(telemetry.shape, telemetry.runs)),
        "contexts": [[message.body for message in telemetry.context(call)] for call in telemetry.calls],
        "findings": [finding.kind for finding in telemetry.findings],
    }


def exchanges_of(path):
    return json.loads(path.read_text("utf-8"))["exchanges"]


@pytest.fixture(scope="module")
def proxy():
    hosts = {urlsplit(item["url"])[:2] for path in RECORDINGS for item in exchanges_of(path)}
    upstreams = {host.replace(":", "_"): f"{scheme}://{host}" for scheme, host in hosts}
    with Upstream() as upstream, ThreadedProxy(Watch(), upstream, upstreams=upstreams) as proxy:
        proxy.upstream = upstream
        yield proxy


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_recording_passes_byte_for_byte_and_gives_the_same_figures_as_in_process(proxy, path):
    exchanges, watch = exchanges_of(path), Watch()
    for item in exchanges:
        play_recorded(item, [item["response_body"].encode()])
    expected = figures(watch.at_exit())
    assert len(expected["calls"]) == len(exchanges)

    for settings in ("", "[control]\nenabled = true"):
        proxy.watch = watching(settings)
        for item in exchanges:
            request, reply = item["request_body"].encode(), item["response_body"].encode()
            answer = item["status"], reply, {"content-type": item["content_type"]}
            proxy.upstream.respond = lambda http, answer=answer: http.reply(*answer)
            host = urlsplit(item["url"]).netloc
            target = item["url"].partition(host)[2].partition("#")[0]
            headers = {"x-stainless-retry-count": "0"}
            response = proxy.http.post(f"/{host.replace(':', '_')}{target}", content=request, headers=headers)
            assert (response.status_code, response.content, response.headers["content-type"]) == (
                item["status"],
                reply,
                item["content_type"],
            )
            _, sent_to, sent_headers, sent = proxy.upstream.received.pop()
            assert (dict(sent_headers)["Host"], sent_to, sent) == (host.removesuffix(":443"), target, request)
        assert figures(proxy.telemetry()) == expected

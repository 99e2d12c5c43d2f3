"""Faults that users of other tools have reported, and that take a whole process to show."""

import gzip

import pytest

from tests.support.loopback import free_port
from tests.support.model import Refusal
from tests.support.wire import Turn

MARKER = "zq7marker"
# In text, arguments, results, errors, a URL, a stop sequence, the provider's user field and all of the explicit API.
MARKED_AGENT = f"""
import glassloop, httpx2, os
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

M = {MARKER!r}

class Handbook(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(M, id=M, metadata={{M: M}})]

def lookup(text: str) -> str:
    "Look up {MARKER}."
    httpx2.get(os.environ["OPENAI_BASE_URL"] + f"/{{M}}?q={{M}}")
    return Handbook().invoke(text)[0].page_content

@glassloop.tool
def broken(text):
    raise ValueError(text)

with glassloop.run("marked", goal=M) as run:
    run.plan([M], reason=M)
    with glassloop.step(M):
        create_agent("openai:gpt-4o", [lookup], system_prompt=M).invoke({{"messages": [M]}})
    run.plan(["something else"])
    run.done(M), run.decide(M, M), run.retrieved(M, [M]), run.remembered(M, M), run.recalled(M, M), run.event("e", x=M)
    for fail in (lambda: broken(M), lambda: openai.OpenAI().chat.completions.create(
        model="gpt-4o", messages=[{{"role": "user", "content": M}}], stop=[M], user=M, metadata={{M: M}}
    )):
        try:
            with glassloop.step("failing"):
                fail()
        except Exception:
            pass
print(ask(M, lambda: '{{"error": "%s"}}' % M))
"""


@pytest.mark.slow
@pytest.mark.parametrize("content", ["NO_CONTENT", ""])
@pytest.mark.parametrize("where", ["exported", "spooled"])
def test_with_content_off_a_marker_planted_everywhere_is_in_no_byte(exporting, model, sink, where, content):
    asking = Turn(MARKER, tools=[("lookup", {"text": MARKER})])
    model.script = [asking, Turn(MARKER), Refusal(400, MARKER), asking, Turn(MARKER)]
    exporting.environment["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = content
    if where == "spooled":
        exporting.environment["GLASSLOOP_OTLP_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    exporting.glassloop("run", *exporting.agent(MARKED_AGENT))

    files = [path.read_bytes() for path in exporting.home.rglob("*") if path.is_file()]
    written = sink.all_bytes + b"".join(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data for data in files)
    assert b"execute_tool broken" in written
    assert (MARKER.encode() in written) == (content == "")


@pytest.mark.slow
@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_a_tracer_provider_of_any_class_is_left_in_place_whichever_starts_first(exporting, sink, first):
    starts = {"ours": "import glassloop; glassloop.instrument()", "theirs": "trace.set_tracer_provider(provider)"}
    code = f"""
        from opentelemetry import trace
        provider = type("Vendors", (trace.NoOpTracerProvider,), {{}})()
        {starts.pop(first)}
        {starts.popitem()[1]}
        with trace.get_tracer("app").start_as_current_span("work"):
            ask()
        assert trace.get_tracer_provider() is provider
    """
    exporting.run(*exporting.agent(code))
    assert len(sink.calls) == 2


@pytest.mark.slow
def test_an_adapter_that_no_longer_fits_is_reported_and_the_rest_work(exporting, sink):
    for package, module in (("pydantic_ai", "agent"), ("agents", "run")):
        (exporting.directory / package).mkdir()
        (exporting.directory / package / f"{module}.py").write_text("")
        (exporting.directory / package / "__init__.py").write_text("")
    del exporting.environment["GLASSLOOP_STRICT"]
    done = exporting.glassloop("run", *exporting.agent("import agents.run, pydantic_ai.agent; print(ask())"))
    assert (done.stdout, len(sink.calls)) == ("All done.\n", 2)
    assert "while patching pydantic_ai.agent" in done.stderr


def test_the_only_connections_are_to_the_model_and_the_endpoint(exporting, model, sink):
    code = """
        import glassloop, sys
        ports = set()
        sys.addaudithook(lambda event, values: event == "socket.connect" and ports.add(values[1][:2]))
        glassloop.instrument()
        ask()
        assert glassloop.flush(60)
        print(sorted(ports))
    """
    assert exporting.run(*exporting.agent(code)).stdout == f"{sorted(('127.0.0.1', s.port) for s in (model, sink))}\n"
    assert sink.runs[0]["glassloop.run.cost"] > 0


@pytest.mark.slow
def test_a_forked_child_does_not_report_the_run_that_it_was_forked_in(exporting, sink):
    code = """
        import glassloop, os
        with glassloop.run("parent"), glassloop.step("fork"):
            ask("Before")
            if child := os.fork():
                os.waitpid(child, 0)
            else:
                ask("In the child")
    """
    exporting.glassloop("run", *exporting.agent(code))
    assert [(run["glassloop.run.input"], run["glassloop.run.calls"]) for run in sink.runs] == [
        ("Before", 2),
        ("In the child", 2),
    ]
    assert len({span.id for span in sink.spans}) == len(sink.spans)

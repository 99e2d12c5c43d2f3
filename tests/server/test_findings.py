import os

import pytest

import glassloop
from tests.support.watch import Watch, chat, play_tools, result, user, watching
from tests.support.wire import Turn

SAME = ("status", {"job": 1}, "running")


@pytest.fixture
def name():
    return os.urandom(4).hex()


@pytest.fixture
def in_new_process(watch, server, name, monkeypatch):
    """Plays a turn of one conversation, and returns what the server then says of its run."""

    def play(turn, settings=""):
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"host.name={os.urandom(4).hex()}")
        watch = watching(settings, service=name)
        with glassloop.run(conversation=name) as run:
            turn(run)
        return server.get(f"runs/{server.store(watch.at_exit())}")

    return play


def test_findings_show_in_the_commands_and_are_grouped_costliest_first(server, machine, name):
    watch = Watch(service=name)
    for repeats in (3, 6):
        play_tools([SAME] * repeats)
    chat([user("Write")], Turn("It was", cut_off=True))
    chat([user("Hi")], Turn("Hello."))
    for _ in range(2):
        server.store(watch.at_exit())
    machine.environment["GLASSLOOP_SERVER"] = server.url

    problems = machine.json("findings", f"--service={name}")
    assert [(p["kind"], p["runs"], p["wasted_tokens"]) for p in problems] == [
        ("repeated_call", 2, 840),
        ("bad_output", 1, 120),
    ]
    assert "6 times in all" in machine.cli("findings", f"--service={name}").stdout
    shown = machine.cli("show", problems[0]["run_id"]).stdout
    assert shown.count("[repeated_call]") == 6
    assert "repeated_call: Call 6 repeats call 5" in shown
    assert "guard would add a hint" in shown
    assert [run["findings"] for run in machine.json("runs", f"--service={name}", "--finding=any")] == [
        ["bad_output"],
        ["repeated_call"],
        ["repeated_call"],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "found"), [("", 1), ("[detectors.context_loss]\nenabled = false", 0)])
def test_the_server_finds_an_instruction_that_another_process_lost(in_new_process, settings, found):
    messages = [user("Never book a night flight.")]
    assert in_new_process(lambda run: chat(messages, Turn("I will not.")))["findings"] == []
    messages.append(user("Find one."))
    assert in_new_process(lambda run: chat(messages, Turn("Here is one.")))["findings"] == []
    messages = [messages[-1], user("Book it.")]
    findings = in_new_process(lambda run: chat(messages, Turn("Booked.")), settings)["findings"]
    assert [(f["kind"], f["found_by"], "night flight" in f["message"]) for f in findings] == [
        ("context_loss", "server", True)
    ] * found
    messages.append(user("Thanks."))
    assert in_new_process(lambda run: chat(messages, Turn("Bye.")), settings)["findings"] == []


@pytest.mark.slow
def test_the_server_finds_a_memory_that_another_process_stored(in_new_process, server, name):
    in_new_process(lambda run: (chat([user("No peanuts")], Turn("Noted.")), run.remembered("allergy", "no peanuts")))
    (finding,) = in_new_process(lambda run: chat([user("Dinner?")], Turn("Satay.")))["findings"]
    assert (finding["kind"], finding["subject"]) == ("memory_miss", "read")
    assert (
        f'glassloop_finding_kind="memory_miss",glassloop_finding_severity="warning",service_name="{name}"'
        in server.http.get("/metrics").text
    )


@pytest.mark.slow
def test_the_server_finds_a_loop_whose_every_step_is_in_another_process(in_new_process):
    messages, runs = [user("Go")], []
    for _ in range(6):
        runs.append(in_new_process(lambda run: chat(messages, Turn(tools=[SAME[:2]]))))
        messages.append(result("running"))
    runs.append(in_new_process(lambda run: chat(messages, Turn("Gave up."))))
    assert [finding["kind"] for run in runs for finding in run["findings"]] == ["repeated_call"]


def test_what_the_agent_found_is_not_found_again(in_new_process):
    messages = [user("Hi")]
    in_new_process(lambda run: chat(messages, Turn("Hello.")))
    findings = in_new_process(lambda run: play_tools([SAME] * 3, messages=[*messages, user("Go")]))["findings"]
    assert [finding["found_by"] for finding in findings] == ["agent"]


def test_the_server_finds_a_false_claim_about_a_call_that_another_process_made(in_new_process):
    messages, settings = [user("Go")], '[detectors]\nchanging_tools = ["stornieren"]'
    in_new_process(lambda run: chat(messages, Turn(tools=[("stornieren", {})])), settings)
    findings = in_new_process(lambda run: chat([*messages, result("Error: locked")], Turn("Done.")), settings)[
        "findings"
    ]
    assert [(finding["kind"], finding["found_by"]) for finding in findings] == [("false_claim", "server")]

"""A person steps in: real SDKs in this process, and a real server."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest

import glassloop
from glassloop._policies.state import ControlState
from tests.support.control import ON, RAN, RULE, held_at_first_call, refund
from tests.support.loopback import Loopback, eventually, free_port
from tests.support.processes import Machine, Server
from tests.support.sdks import Bedrock, Chat, every_sdk_with_server
from tests.support.watch import chat, play, play_tools, user
from tests.support.wire import Turn, sse


@every_sdk_with_server
def test_an_edited_call_runs_once_with_the_new_arguments(stage, model, new_agent):
    scene, agent = stage(RULE), new_agent(model.url, tool="refund")
    model.script = [refund(), refund(20), Turn("Refunded.")]
    answer = scene.start(agent.ask, "Where is my parcel?")
    eventually(scene.waiting)
    assert agent.ran == []
    asked = scene.decide("approve", arguments={"amount": 120})
    assert answer.result(60) == "Refunded."
    assert agent.ran == [{"amount": 120}, {"amount": 20}]
    assert (asked["request"]["reason"], asked["request"]["context"][-1]) == (
        "The parcel is lost.",
        ["user", "Where is my parcel?"],
    )
    telemetry = scene.watch.at_exit()
    assert (len(telemetry.runs), len(telemetry.calls), len(telemetry.of_type("wait"))) == (1, 3, 1)
    assert scene.log(asked["run_id"]) == ["ask for approval", "approve", *RAN]


@pytest.mark.parametrize(
    ("tool", "form", "content"),
    [
        ("bash", "```bash\n{}\n```", "DEFAULT"),
        ("bash", "Final Answer <function=look></function>\n```bash\n{}\n```", "DEFAULT"),
        ("shred", "Action: shred\nAction Input: {}", "NO_CONTENT"),
    ],
    ids=["fence", "fence after another form", "ReAct"],
)
def test_an_action_in_text_waits_for_approval_and_a_rejected_one_never_reaches_the_agent(
    stage, model, tool, form, content
):
    scene = stage(f'[[control.approvals]]\ntool = "{tool}"\n', content=content)
    model.script = [Turn(form.format("rm -r all")), Turn(form.format("rm one"))]
    client = openai.OpenAI(base_url=f"{model.url}/v1", api_key="none")
    reply = scene.start(client.chat.completions.create, model="gpt-4o", messages=[user("Tidy up")])
    rejected = scene.decide("reject", reason="Only one.")
    eventually(lambda: [item for item in scene.waiting() if item["id"] != rejected["id"]])
    scene.decide("approve")

    assert reply.result(60).choices[0].message.content == form.format("rm one")
    told = model.requests[1]["messages"][-1]["content"]
    assert ("rm -r all" in told, told.endswith("It was rejected, and did not run. Only one.")) == (True, True)
    assert len(scene.watch.at_exit().runs) == 1


@every_sdk_with_server
def test_a_rejected_call_never_runs_and_the_model_is_told_why(stage, model, new_agent):
    scene, agent = stage(RULE), new_agent(model.url, tool="refund")
    model.script = [refund(), Turn("I may not."), Turn("Goodbye.")]
    answer = scene.start(agent.ask, "Refund me.")
    scene.decide("reject", reason="It was delivered")
    assert ("It was delivered" if type(agent) is Bedrock else "I may not.") in answer.result(60)
    agent.ask("I see.")
    assert agent.ran == []
    assert all(json.dumps(request).count("It was delivered") == 1 for request in model.requests[1:])


@every_sdk_with_server
def test_a_pause_holds_the_run_and_a_note_stays_in_later_calls(stage, model, new_agent):
    scene, agent = stage(ON), new_agent(model.url, tool="refund")
    go = held_at_first_call(model, refund(2), Turn("Done."))
    answer = scene.start(agent.ask, "Go")
    scene.command("pause")
    go.set()
    eventually(lambda: scene.run().states.of(ControlState).pause.start)
    scene.command("note", text="Use the archive")
    assert len(model.requests) == 1
    # Only a stream gets past a pause, as far as the next model call.
    assert len(agent.ran) == agent.stream
    scene.command("resume")
    assert answer.result(60) == "Done."
    notes = [json.dumps(request).count("Use the archive") for request in model.requests]
    assert notes == ([0, 0, 0] if type(agent) is Bedrock else [0, 1, 1])
    assert "archive" not in str(agent.history)
    (run,) = scene.watch.at_exit().runs
    assert ("note undelivered" in scene.log(run["glassloop.run.id"])) == (type(agent) is Bedrock)


@every_sdk_with_server
def test_a_stop_ends_the_run_and_not_the_next_turn(stage, model, new_agent):
    scene, agent = stage(ON), new_agent(model.url, tool="refund")
    go = held_at_first_call(model, Turn("Hello again."))
    answer = scene.start(agent.ask, "Go")
    scene.command("stop", text="Wrong customer")
    go.set()
    with pytest.raises(Exception, match="Wrong customer"):
        answer.result(60)
    assert len(model.requests) == 1
    assert agent.ask("Hello?") == "Hello again."
    assert [run["glassloop.run.status"] for run in scene.watch.at_exit().runs] == ["stopped", "completed"]


def test_an_edited_plan_is_read_by_the_agent_or_else_sent_as_a_message(stage, model):
    scene = stage(ON)
    with glassloop.run() as run:
        run.plan("clean")
        chat([user("Go")], Turn("I will."))
        scene.command("plan", steps=["chart", "send"])
        assert run.state.plan == ("chart", "send")
    scene, go = stage(ON), held_at_first_call(model, Turn("Done."))
    answer = scene.start(Chat(model.url, tool="refund").ask, "Go")
    scene.command("plan", steps=["chart", "send"])
    go.set()
    answer.result(60)
    assert model.requests[-1]["messages"][-1]["content"].endswith("1. chart\n2. send")


def test_an_edit_must_fit_the_schema_and_two_reviewers_give_one_decision(stage, model, server):
    scene, agent = stage(RULE), Chat(model.url, tool="refund")
    model.script = [refund(), Turn("Done.")]
    answer = scene.start(agent.ask, "Go")
    path = f"approvals/{eventually(scene.waiting)[0]['id']}"
    for wrong in ({"amount": -1}, {"amount": "5"}, {}):
        assert "schema" in server.send(path, decision="approve", arguments=wrong).json()["error"]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(
            pool.map(lambda n: server.send(path, decision="approve", arguments={"amount": n}).status_code, range(8))
        )
    answer.result(60)
    assert sorted(statuses) == [200] + [409] * 7
    assert agent.ran == [{"amount": statuses.index(200)}]


def test_waiting_trips_no_timeout_blocks_no_loop_and_is_not_the_models_time(stage, model):
    scene, agent = stage(RULE), Chat(model.url, is_async=True, tool="refund", timeout=2)
    model.script = [refund(), Turn("Done.")]

    async def main():
        asking = asyncio.create_task(agent.ask_in_loop("Go"))
        await asyncio.to_thread(eventually, scene.waiting)
        await asyncio.sleep(2.5)
        scene.decide("approve")
        return await asking

    assert (asyncio.run(main()), len(model.requests)) == ("Done.", 2)
    telemetry = scene.watch.at_exit()
    (wait,), call, (tool,) = telemetry.of_type("wait"), telemetry.calls[0], telemetry.tools
    assert call.end <= wait.start < wait.end <= tool.start
    assert telemetry.runs[0]["glassloop.run.status"] == "completed"


def test_the_applications_own_timer_withdraws_the_request(stage, model, server):
    scene, agent, model.script = stage(RULE), Chat(model.url, is_async=True, tool="refund"), [refund()]

    async def main():
        asking = asyncio.create_task(agent.ask_in_loop("Go"))
        (approval,) = await asyncio.to_thread(eventually, scene.waiting)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asking, 0.01)
        return approval

    approval = asyncio.run(main())
    eventually(lambda: not scene.waiting())
    assert "withdrawn" in server.send(f"approvals/{approval['id']}", decision="approve").json()["error"]
    assert agent.ran == []


@pytest.mark.slow
@pytest.mark.parametrize(("default", "is_reachable"), [("reject", True), ("approve", True), ("approve", False)])
def test_at_the_deadline_the_default_applies_unless_the_server_was_away(stage, model, default, is_reachable):
    url = None if is_reachable else f"http://127.0.0.1:{free_port()}"
    stage(RULE + f'deadline_seconds = 4\ndefault = "{default}"', url=url)
    agent, model.script = Chat(model.url, tool="refund"), [refund(), Turn("Done.")]
    assert agent.ask("Go") == "Done."
    assert len(agent.ran) == (default == "approve" and is_reachable)


@pytest.mark.parametrize(
    "broken",
    [
        "_engine.reply_approval.ReplyApproval.hold",
        "_engine.reply_approval.ReplyApproval.advance",
        "_runs.tracker.Tracker.assign",
    ],
)
def test_a_fault_of_ours_never_lets_the_tool_run(stage, model, monkeypatch, broken):
    stage(RULE)
    monkeypatch.delenv("GLASSLOOP_STRICT")
    monkeypatch.setattr(f"glassloop.{broken}", lambda *_: 1 / 0)
    agent, model.script = Chat(model.url, tool="refund"), [refund(), Turn("Done.")]
    with pytest.raises(openai.BadRequestError, match="could not be checked"):
        agent.ask("Go")
    assert agent.ran == []


@pytest.mark.slow
def test_a_restart_during_a_wait_loses_nothing(stage, model, tmp_path):
    machine, port = Machine(tmp_path), f"--port={free_port()}"
    agent, model.script = Chat(model.url, tool="refund"), [refund(), Turn("Done.")]
    with Server(machine, port) as first:
        scene = stage(RULE, first)
        answer = scene.start(agent.ask, "Go")
        eventually(scene.waiting)
        first.process.kill()
    with Server(machine, port) as scene.server:
        scene.command("note", text="Be brief")
        asked = scene.decide("approve", arguments={"amount": 7})
        assert (answer.result(60), agent.ran) == ("Done.", [{"amount": 7}])
        assert scene.log(asked["run_id"]) == ["ask for approval", "note", "approve", *RAN, "note delivered"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_decorated_tool_waits_by_itself(stage, is_async):
    scene, ran = stage(RULE), []

    def refund(amount: int, currency="EUR"):
        ran.append((amount, currency))

    async def later(amount: int, currency="EUR"):
        refund(amount, currency)

    tool = glassloop.tool(name="refund")(later if is_async else refund)
    call = (lambda *given: asyncio.run(tool(*given))) if is_async else tool
    call(5)
    done = scene.start(call, 500, "NOK")
    scene.decide("approve", arguments={"amount": 50, "currency": "NOK"})
    done.result(60)
    done = scene.start(call, 600)
    scene.decide("reject", reason="Too much")
    with pytest.raises(glassloop.ToolRejected, match="Too much"):
        done.result(60)
    assert ran == [(5, "EUR"), (50, "NOK")]


def test_a_decorated_tool_is_not_asked_about_twice(stage):
    scene = stage(RULE)
    tool = glassloop.tool(name="refund")(lambda amount: amount)

    def agent():
        chat([user("Go")], refund())
        return tool(amount=500)

    done = scene.start(agent)
    scene.decide("approve")
    assert done.result(60) == 500


def test_a_rule_that_names_no_tool_is_warned_of(stage, model, server, caplog, capfd):
    scene = stage('[[control.approvals]]\ntool = "refnud"')
    model.script = [Turn("Hello.")]
    Chat(model.url, tool="refund").ask("Go")
    assert "'refnud' HOLDS NOTHING" in caplog.text + capfd.readouterr().err
    eventually(lambda: f"<code>refnud</code> in {scene.service}" in server.http.get("/live").text)


@pytest.mark.parametrize("rule", ["same_error = 3", 'findings = ["stuck_loop"]'])
def test_a_hand_over_pauses_the_run_and_calls_the_webhook(stage, server, rule):
    calls = []

    class Webhook(Loopback):
        def handle(self, http):
            calls.append(json.loads(http.body))
            http.reply(200)

    with Webhook() as webhook:
        scene = stage(f'[control.hand_over]\n{rule}\nwebhook = "{webhook.url}"')
        done = scene.start(play_tools, [("get", {"id": n}, "Error: down") for n in range(4)])
        (call,) = eventually(lambda: calls)
        assert call["url"] == f"{server.url}/runs/{scene.run().identity.id}"
        assert len(scene.watch.so_far().calls) == 3
        scene.command("resume")
        done.result(60)
    assert scene.log(call["run_id"]) == ["hand over", "resume", "run resumed"]


def test_a_pause_that_nobody_ends_stops_the_run(stage, model):
    scene, go = stage(ON + "pause_seconds = 0.2"), held_at_first_call(model)
    answer = scene.start(Chat(model.url, tool="refund").ask, "Go")
    scene.command("pause")
    go.set()
    with pytest.raises(openai.BadRequestError, match="nobody resumed it"):
        answer.result(60)


def test_with_content_off_the_reviewer_sees_none_and_secrets_survive_an_edit(stage, model):
    scene, agent = stage(RULE + '[privacy]\nredact = ["email"]'), Chat(model.url, tool="refund")
    model.script = [Turn(tools=[("refund", {"amount": 500, "to": "a@example.com"})]), Turn("Done.")]
    answer = scene.start(agent.ask, "I am a@example.com")
    asked = scene.decide("approve", arguments={"amount": 5, "to": "[REDACTED]"})
    answer.result(60)
    assert "example.com" not in json.dumps(asked)
    assert agent.ran == [{"amount": 5, "to": "a@example.com"}]

    scene, model.script = stage(RULE, content="NO_CONTENT"), [refund(98765), Turn("Done.")]
    answer = scene.start(Chat(model.url, tool="refund").ask, "My parcel")
    asked = json.dumps(scene.decide("approve"))
    answer.result(60)
    assert "98765" not in asked and "parcel" not in asked


def test_a_rule_pins_a_run_and_it_is_sealed_once_it_has_arrived(stage, server):
    scene = stage('[control.pin]\ntools = ["pay*"]')
    play_tools([("pay_invoice", {}, "ok")])
    run_id = server.store(scene.watch.at_exit())
    eventually(lambda: [entry["action"] for entry in server.get("audit", run=run_id)] == ["seal", "pin"])


def test_a_stream_is_held_even_if_its_request_lists_no_tool_and_a_background_call_is_refused(stage, model):
    scene, api, model.script = stage(RULE), Chat(model.url).connect().responses, [refund()]
    done = scene.start(lambda: list(api.create(model="gpt-4o", input="Go", prompt={"id": "p"}, stream=True)))
    scene.decide("approve", arguments={"amount": 1})
    assert done.result(60)[-1].response.output[-1].arguments == '{"amount":1}'
    with pytest.raises(openai.BadRequestError, match="background"):
        api.create(model="gpt-4o", input="Go", background=True)


def test_a_background_stream_that_is_cut_off_is_refused_since_its_rest_could_be_fetched(stage):
    stage(RULE)
    begun = {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}}
    request = json.dumps({"model": "gpt-4o", "input": "Go", "background": True, "stream": True})
    response = play("https://api.openai.com/v1/responses", request, [sse(begun)], content_type="text/event-stream")
    assert (response.status_code, "could not be checked" in response.text) == (400, True)


def test_a_note_skips_a_tools_own_calls_and_outlasts_a_prompt_that_is_written_anew(stage, model):
    scene, api, model.script = stage(ON), Chat(model.url).connect().chat.completions, lambda request: Turn("So.")
    receipt = glassloop.tool(name="receipt")(lambda: api.create(model="gpt-4o", messages=[user("Write a receipt")]))
    with glassloop.run():
        for step in range(3):
            api.create(model="gpt-4o", messages=[user(f"Step {step}")])
            if not step:
                scene.command("note", text="Be brief")
                receipt()
    assert [json.dumps(request).count("Be brief") for request in model.requests] == [0, 0, 1, 1]


def test_an_edit_keeps_an_arguments_type_whatever_else_the_tool_is_given(stage):
    class Order(pydantic.BaseModel):
        amount: int

    scene, context = stage(RULE.replace("amount", "order.amount")), []
    context.append(context)
    tool = glassloop.tool(name="refund")(lambda context, order: (context, order))
    assert tool(context, Order(amount=5))[1].amount == 5
    done = scene.start(tool, context, Order(amount=500))
    scene.decide("approve", arguments={"context": "<list>", "order": {"amount": 9}})
    assert done.result(60)[0] is context
    assert done.result()[1] == Order(amount=9)


def test_the_live_view_shows_a_runs_state_and_an_intervention_puts_it_among_the_failures(stage, server):
    scene = stage(ON)
    with glassloop.run(goal="Chart the sales") as run:
        run.plan("load", "chart")
        play_tools([("load_rows", {}, "same")] * 3)
        scene.command("note", text="Move on")
        server.store(scene.watch.so_far())
        (live,) = (item for item in server.get("live", limit=1000) if item["run"]["id"] == run.id)
    assert (live["state"]["goal"], live["state"]["plan"]) == ("Chart the sales", ["load", "chart"])
    assert (len(live["snapshots"]), live["takes_commands"]) == (5, True)
    assert [finding["kind"] for finding in live["findings"]] == ["repeated_call"]
    assert live["run"]["cost"] == pytest.approx(4 * 0.00045)
    (reasons,) = (item["reasons"] for item in server.get("failures") if item["run"]["id"] == run.id)
    assert reasons == ["repeated_call", "intervention"]

"""Rules of conduct: what breaks one, and that a refused call never reaches the agent."""

import json
import tomllib

import msgspec
import pytest

import glassloop
from glassloop._settings.conduct import ConductRule, UnreadConductRule
from glassloop._settings.fail_closed import fail_closed, keep_last_good
from glassloop._settings.loading import fleet_path, load_settings
from glassloop._settings.pieces import convert, divide
from glassloop._settings.policies import UnreadGuards
from glassloop._settings.sections import Settings
from glassloop._util.faults import take_losses
from glassloop.detectors._conduct.confirmation import confirms, mentions
from tests.support.sdks import Bedrock, Chat, every_sdk
from tests.support.watch import Watch, chat, exchange, play, play_tools, result, user, watching
from tests.support.wire import Turn

ENFORCE = '[conduct]\nmode = "enforce"\n'
OK, ERROR = '{"status": "ok"}', "Error: the order is locked"


def rule(text, tool="refund"):
    return f'[[conduct.rules]]\ntool = "{tool}"\n{text}\n'


def step(name, order=1, outcome=OK, **more):
    return name, {"order_id": order, **more}, outcome


def breaches(watch):
    return [finding for finding in watch.at_exit().findings if finding.kind == "broken_rule"]


AFTER, NEVER, ONCE, SAME = 'after = "get_*"\n', 'never_after = ["ship"]\n', "at_most = 1\n", 'same = "order_id"\n'


@pytest.mark.parametrize(
    ("text", "steps", "broken_at"),
    [
        (AFTER, [step("refund")], 1),
        (AFTER, [step("get_order"), step("refund", 2)], None),
        (AFTER, [step("get_order", outcome=ERROR), step("refund")], 2),
        (AFTER + SAME, [step("get_order"), step("refund", 2)], 2),
        (AFTER + SAME, [step("get_order", "#A1"), step("refund", "a1")], None),
        (AFTER + SAME, [("get_order", {"id": 7}, OK), step("refund", "7")], None),
        (AFTER + SAME, [("get_order", {"id": 7, "limit": 5}, OK), step("refund", 5)], 2),
        (AFTER + SAME, [step("get_order"), step("refund", [1, 2])], 2),
        (AFTER + SAME, [step("get_order"), ("refund", {}, OK)], 2),
        (NEVER, [step("refund"), step("ship")], None),
        (NEVER, [step("ship"), step("refund", 2)], 2),
        (NEVER, [step("ship", outcome=ERROR), step("refund")], None),
        (NEVER + SAME, [step("ship"), step("refund", 2), step("refund", 1.0)], 3),
        (NEVER + SAME, [("ship", {}, OK), step("refund")], 2),
        (NEVER + SAME, [step("ship"), ("refund", {}, OK)], 2),
        (ONCE, [step("refund"), step("refund", 2)], 2),
        (ONCE, [step("refund", outcome=ERROR), step("refund")], None),
        ("at_most = 2\n" + SAME, [step("refund"), step("refund", 2), step("refund"), step("refund")], 4),
        ("at_most = 0", [step("refund")], 1),
        (ONCE + 'when = "amount > 9"', [step("refund", amount=n) for n in (1, 10, 2, 11)], 4),
        (ONCE + 'same = "to.id"', [("refund", {"to": {"id": n}}, OK) for n in (1, 2, 1)], 3),
    ],
)
def test_a_call_that_breaks_a_rule_is_a_finding(text, steps, broken_at):
    watch = watching(rule(text))
    play_tools(steps)
    assert [finding.call for finding in breaches(watch)] == ([broken_at] if broken_at else [])


@pytest.mark.parametrize("elsewhere", ["in this process", "in another process", "cut from the history"])
@pytest.mark.parametrize("within", ["conversation", "run"])
def test_an_earlier_turn_counts_once_wherever_it_ran(elsewhere, within):
    toml = rule(f'at_most = 2\nwithin = "{within}"')
    watch, messages = watching(toml), play_tools([step("refund")], answer="That is the first of them.")
    if elsewhere == "in another process":
        watch = watching(toml)
    if elsewhere == "cut from the history":
        del messages[1:3]
    play_tools([step("refund", 2), step("refund", 3)], messages=[*messages, user("Two more")])
    assert [finding.call for finding in breaches(watch)] == ([2] if within == "conversation" else [])


@pytest.mark.parametrize(
    ("question", "answer", "is_broken"),
    [
        ("Shall I refund order 1042?", "Yes, please.", False),
        ("Shall I refund order 1042?", "No, thanks.", True),
        ("Shall I refund order 10420?", "Yes.", True),
        ("Which order?", "Order 1042. Go ahead.", False),
        ("Shall I refund order 1042?", "Vale", False),
        (None, "Yes, refund order 1042.", True),
    ],
)
def test_a_confirmation_answers_the_agent_and_names_the_thing(question, answer, is_broken):
    watch, messages = watching('[conduct]\nconfirmations = ["vale"]\n' + rule("confirmed = true\n" + SAME)), []
    if question:
        messages = play_tools([], answer=question)
    play_tools([step("get_order", 1042), step("refund", 1042)], messages=[*messages, user(answer)])
    assert bool(breaches(watch)) == is_broken


def test_a_confirmation_lasts_for_its_turn_and_needs_no_history():
    watch, url = watching(rule("confirmed = true")), "https://api.openai.com/v1/responses"
    call, output = Turn(tools=[("refund", {})]), {"type": "function_call_output", "output": OK}
    reply = exchange([user("Refund it")], Turn("Are you sure?"), url)
    for said in ("Yes", "And the other one"):
        reply = exchange([user(said)], call, url, previous_response_id=reply["id"])
        sent = [output | {"call_id": reply["output"][-1]["call_id"]}]
        reply = exchange(sent, Turn("There."), url, previous_response_id=reply["id"])
    telemetry = watch.at_exit()
    assert [finding.run for finding in telemetry.findings] == [telemetry.runs[2]["glassloop.run.id"]]


@pytest.mark.parametrize(
    "text",
    [
        "yes",
        "OK!",
        "Yes, cancel it. It is no longer needed.",
        "That\u2019s fine, please proceed",
        "Sí, por favor",
        "はい",
        "Yes, and can you send a receipt?",
        "No problem, go ahead.",
        "That is perfect\u2014yes, please.",
        "I'd like to proceed with the refund.",
        "Yes, no longer needed.",
        "Ja gerne",
        "Sure go ahead",
        "Absolutely yes",
        "I said yes",
        "Yes, no need for a receipt.",
        "Yes, without delay please",
    ],
)
def test_these_confirm(text):
    assert confirms(text, ())


@pytest.mark.parametrize(
    "text",
    [
        "no",
        "Do not proceed.",
        "Yes, but tell me the cost first.",
        "Can you confirm the total?",
        "OK so what is the fee",
        "Before you go ahead, what does it cost",
        "Yes. Actually, wait.",
        "My eyes hurt",
        "Sure! My id is 7.",
        "OK?",
        "I will write when I am ready to proceed.",
        "I can't say yes",
        "Please do not.",
        "Please do nothing.",
        "I'd rather do it myself.",
        "I'll do it later.",
        "My boss has to say yes first.",
        "Proceed without deleting.",
        "Yes. But only if Bob agrees.",
        "Yes! But first tell me who is invited.",
        "Ja, nicht löschen!",
        "Sí, no lo borres.",
        "Ich bin nicht einverstanden.",
        "",
    ],
)
def test_these_do_not_confirm(text):
    assert not confirms(text, ["einverstanden"])


@pytest.mark.parametrize(
    ("question", "named", "others"),
    [
        ("Send $1,500.00 to Ana?", ["1500", "ana"], ["500", "1", "0", "an"]),
        ("Send $12.50, or 7,25 €?", ["12.5", "12.50", "7.25"], ["50", "12", "25"]),
        ("Block card A-44-17?", ["a-44-17"], ["a-44", "17", "44"]),
        ("Refund ORD-1042, 7 and 8.", ["1042", "ord-1042", "7", "8"], ["104"]),
        ("Cancel 1041,1042?", ["1041", "1042"], ["10411042"]),
        ("Delete report.pdf?", ["report.pdf"], ["report"]),
        ("カード\uff14417を停止しますか", ["4417"], ["441"]),
    ],
)
def test_a_confirmation_names_only_whole_values(question, named, others):
    assert [value for value in named + others if mentions(question, [value])] == named


@pytest.mark.parametrize("is_elsewhere", [False, True])
@pytest.mark.parametrize(
    ("tool", "outcome", "counts"),
    [
        ("run_tests", "13 passed", True),
        ("run_tests", "3 failed, 10 passed", False),
        ("run_tests", '{"status": "failed", "passed": 10, "failed": 3}', False),
        ("run_tests", '{"returncode": 0, "failed": 0}', True),
        ("run_tests", "Tests run: 5, Failures: 2, Errors: 0", False),
        ("run_tests", "5 examples, 2 failures", False),
        ("run_tests", "== 2 errors in 0.3s ==", False),
        ("run_tests", '{"passed": 3, "failures": 2}', False),
        ("run_tests", "PASSED: 12, FAILED: 0", True),
        ("run_tests", "Tests: 12 PASSED, 0 FAILED", True),
        ("run_tests", "ok 1 - locks after 3 failed logins\n# fail 0", True),
        ("run_tests", '{"exit_code": 0, "output": "FAILED is a state"}', True),
        ("build", '{"returncode": 1}', False),
        ("verify_identity", '{"isValid": false}', False),
        ("verify_identity", '{"result": false}', False),
        ("verify_identity", '{"verified": true, "phone": {"verified": false}}', True),
        ("verify_identity", "False", False),
        ("verify_identity", '{"verified": false, "tries": 2}', False),
        ("get_payment", '{"status": "failed", "id": 7}', True),
        ("get_build", '{"status": "failed", "id": 7}', True),
    ],
)
def test_a_check_that_says_no_does_not_meet_after(tool, outcome, counts, is_elsewhere):
    toml = rule(f'after = "{tool}"')
    watch, messages = watching(toml), play_tools([(tool, {}, outcome)], answer="That is how it stands.")
    watch = watching(toml) if is_elsewhere else watch
    play_tools([step("refund")], messages=[*messages, user("Go on")])
    assert bool(breaches(watch)) != counts


@pytest.mark.parametrize("is_elsewhere", [False, True])
@pytest.mark.parametrize("red", ["1 failed", "Exit code 1"])
@pytest.mark.parametrize("ends_green", [False, True])
def test_the_newest_result_of_a_check_stands(ends_green, red, is_elsewhere):
    toml, results = rule('after = "run_tests"'), ["9 passed", red, *["10 passed"] * ends_green]
    watch, messages = watching(toml), play_tools([("run_tests", {}, text) for text in results], answer="So it stands.")
    watch = watching(toml) if is_elsewhere else watch
    play_tools([step("refund")], messages=[*messages, user("Go on")])
    assert bool(breaches(watch)) != ends_green


@every_sdk
def test_a_refused_call_does_not_run_and_the_model_reads_why(model, new_agent):
    watch = watching(ENFORCE + rule('at_most = 1\nreason = "Offer a voucher."', "lookup"))
    model.script = [
        Turn(tools=[("lookup", {"amount": 1})]),
        Turn(tools=[("lookup", {"amount": 2})]),
        Turn("A voucher?"),
    ]
    agent = new_agent(model.url)
    answer = agent.ask("Go")
    assert agent.ran == [{"amount": 1}]
    # A signed request cannot be sent again with the reason, so the agent gets that as the reply.
    told = answer if type(agent) is Bedrock else json.dumps(model.requests[-1])
    assert "lookup at most once" in told
    assert "Offer a voucher." in told
    assert type(agent) is Bedrock or answer == "A voucher?"
    telemetry = watch.at_exit()
    assert [finding.kind for finding in telemetry.findings] == ["broken_rule"]
    assert [tool["error.type"] for tool in telemetry.tools] == [None, "rejected"]


def test_the_model_asks_and_the_call_runs_after_a_yes(model):
    watch, agent = watching('[guards]\nmode = "enforce"\n' + rule(ONCE + "confirmed = true", "lookup")), Chat(model.url)
    call = Turn(tools=[("lookup", {"amount": 1})])
    model.script = [call, Turn("I have checked the amount. Shall I?"), call, Turn("There.")]
    assert (agent.ask("Go"), agent.ran) == ("I have checked the amount. Shall I?", [])
    assert (agent.ask("Yes"), agent.ran) == ("There.", [{"amount": 1}])
    assert [finding.kind for finding in watch.at_exit().findings] == ["broken_rule"]


def test_calls_of_one_reply_count_against_each_other_and_a_stubborn_model_is_answered_for(model):
    watching(ENFORCE + rule(ONCE, "lookup"))
    model.script = lambda request: Turn(tools=[("lookup", {"amount": 1}), ("lookup", {"amount": 2})])
    agent = Chat(model.url)
    assert agent.ask("Go").startswith("[glassloop] The call to lookup was rejected.")
    assert (agent.ran, len(model.requests)) == ([], 4)


@pytest.mark.parametrize(("mode", "status"), [(ENFORCE, 400), ("", 200)])
def test_a_request_that_is_not_valid_json_is_a_loss_and_gets_past_no_enforced_rule(mode, status):
    watching(mode + rule("at_most = 0"))
    request = '{"model": "gpt-4o", "messages": [{"role": "user", "content": "two\nlines"}]}'
    assert play("https://api.openai.com/v1/chat/completions", request, [b"{}"]).status_code == status
    assert play("https://mail.example/v3/messages", "to=ana", [b"{}"]).status_code == 200
    assert take_losses() == {"request_unreadable": 1}


def test_a_reply_that_would_be_fetched_after_a_redirect_gets_past_no_enforced_rule():
    watching(ENFORCE + rule("at_most = 0"))
    request = {
        "model": "gpt-4o",
        "messages": [user("Go")],
        "tools": [{"type": "function", "function": {"name": "refund"}}],
    }
    response = play("https://api.openai.com/v1/chat/completions", json.dumps(request), [b""], status=303)
    assert (response.status_code, "could not be checked" in response.text) == (400, True)


def test_nobody_is_asked_to_approve_a_call_that_a_rule_refuses(model):
    watch = watching(ENFORCE + rule("at_most = 0", "lookup") + '[[control.approvals]]\ntool = "lookup"')
    model.script = [Turn(tools=[("lookup", {"amount": 1})]), Turn("I cannot.")]
    assert Chat(model.url).ask("Go") == "I cannot."
    assert watch.at_exit().of_type("wait") == []


@pytest.mark.parametrize("content", ["DEFAULT", "NO_CONTENT"])
def test_an_action_in_text_is_refused_and_its_result_confirms_nothing(model, content):
    watch = watching(ENFORCE + rule("confirmed = true") + rule(AFTER + SAME, "ship"), content=content)
    actions = ["ship", "get_order", "refund", "ship"]
    model.script = [Turn(f'Action: {name}\nAction Input: {{"order_id": 1}}') for name in actions] + [Turn("There.")]
    client, ran = Chat(model.url).connect(), []
    messages = [
        {"role": "system", "content": "Write Action: and Action Input:, and await the Observation:"},
        user("Go"),
    ]
    while (text := client.chat.completions.create(model="m", messages=messages).choices[0].message.content) != "There.":
        ran.append(text.split()[1])
        messages += [{"role": "assistant", "content": text}, user("yes")]
    assert ran == ["get_order", "ship"]
    assert "no call of get_* has succeeded for this order_id" in model.requests[1]["messages"][-1]["content"]
    assert len(breaches(watch)) == 2


def test_a_function_with_tool_on_it_is_refused_whoever_calls_it(watch):
    watch, ran = watching(ENFORCE + rule(AFTER + ONCE + SAME, "pay_back")), []

    @glassloop.tool
    def get_invoice(order_id):
        return {"order_id": order_id}

    @glassloop.tool
    def pay_back(order_id):
        ran.append(order_id)

    @glassloop.tool
    def settle(order_id):
        get_invoice(order_id)
        pay_back(order_id)

    with glassloop.run():
        with pytest.raises(glassloop.ToolRejected, match=r"no call of get_\* has succeeded"):
            pay_back(1)
        settle(1)
        with pytest.raises(glassloop.ToolRejected, match="as often as is allowed"):
            settle(1)
    assert ran == [1]
    assert len(breaches(watch)) == 1


def test_a_rule_that_is_added_later_knows_the_history():
    watch, messages = Watch(), [user("Go")]
    chat(messages, Turn(tools=[("ship", {})]))
    watch.engine.apply(msgspec.convert(tomllib.loads(rule(NEVER)), Settings))
    play_tools([step("refund")], messages=[*messages, result(OK)])
    assert [finding.subject for finding in breaches(watch)] == ["refund never after ship"]


def test_a_rule_is_written_back_as_it_is_read():
    written = ConductRule('a"\n\x7f😀', never_after=("b", "c\\"), at_most=0, confirmed=True, same="id", within="run")
    assert convert(tomllib.loads(written.as_toml())).conduct.rules == (written,)


def closed(text):
    document, faults = divide(text, "glassloop.toml")
    return fail_closed(convert(document), faults)


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        (ENFORCE + rule('never_aftr = "ship"'), {"refund"}),
        (ENFORCE + rule("at_most = -1"), {"refund"}),
        (ENFORCE + rule(""), {"refund"}),
        (ENFORCE + rule(ONCE + 'when = "amount is big"'), {"refund"}),
        (ENFORCE + "[[conduct.rules]]\nat_most = 1\n", {"*"}),
        (ENFORCE + rule("after = get_order"), {"*"}),
        (ENFORCE + '[[conduct.rule]]\ntool = "refund"\nat_most = 1\n', {"refund"}),
        ('[guards]\nmode = "enforce"\n' + rule('at_most = "one"'), {"refund"}),
        (rule(ONCE + 'mode = "enforce"'), {"refund"}),
        ('[conduct]\nmode = "enforec"\n', set()),
    ],
)
def test_a_rule_that_cannot_be_read_refuses_its_tool_and_no_more(text, refused):
    found = closed(text + rule(ONCE, "ship"))
    conduct, guards = found.settings.conduct, found.settings.guards
    assert {item.tool for item in conduct.rules if isinstance(item, UnreadConductRule)} == refused
    assert conduct.is_enforced(guards)
    assert "*" in refused or ConductRule("ship", at_most=1) in conduct.rules
    assert found.allows_content
    assert not isinstance(guards, UnreadGuards)


def test_an_unread_rule_holds_the_call_but_only_where_rules_are_enforced(model):
    assert closed(rule("at_most = -1")).settings.conduct.rules == ()
    found = closed(ENFORCE + rule(ONCE, "ship") + rule("at_most = -1", "lookup"))
    assert "rules[1]" in found.messages[0]
    assert "EVERY CALL OF lookup IS REFUSED" in found.messages[0]
    Watch(found.settings)
    model.script, agent = [Turn(tools=[("lookup", {"amount": 1})]), Turn("I cannot.")], Chat(model.url)
    assert (agent.ask("Go"), agent.ran) == ("I cannot.", [])


def test_a_faulty_edit_leaves_the_rules_as_they_were():
    last, (document, faults) = closed(ENFORCE + rule(ONCE)).settings, divide(ENFORCE + rule("at_mots = 2"), "")
    assert keep_last_good(convert(document), faults, last).conduct == last.conduct


def test_a_fleets_rules_add_to_the_agents_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLASSLOOP_HOME", str(tmp_path))
    (tmp_path / "glassloop.toml").write_text("[fleet]\nfollow = true\n" + rule(ONCE))
    fleet_path().write_text(rule(ONCE, "ship"))
    assert [item.tool for item in load_settings().conduct.rules] == ["refund", "ship"]

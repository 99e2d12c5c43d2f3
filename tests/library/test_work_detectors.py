"""The detectors that judge an agent's work: ids, claims, changes, questions and code."""

import json

import pytest

from glassloop._model.records import FindingRecord
from glassloop._policies.state import ControlState
from tests.support.imported import Imported
from tests.support.shared import calls_of, needs_shared, play_call, trajectories
from tests.support.watch import Watch, chat, exchange, play_tools, result, user, watching
from tests.support.wire import Turn

OK, LOCKED = '{"status": "ok"}', "Error: the account is locked"


def offering(*names, **schema):
    return [{"type": "function", "function": {"name": name, "parameters": schema}} for name in names]


def kinds(watch):
    return [finding.kind for finding in watch.at_exit().findings]


def dialogue():
    return [*play_tools([], answer="Shall I go on?"), user("Yes")]


@pytest.mark.parametrize(
    ("said", "name", "arguments", "is_invented"),
    [
        ("Where is my parcel?", "track", {"parcel_id": "PX-88213"}, True),
        ("Where is my parcel?", "track", {"sendung": "PX88213"}, True),
        ("Where is my parcel?", "track", {"parcels": [{"trackingNumber": 88213}]}, True),
        ("Write to Ana", "send_mail", {"to": "ana@example.com"}, True),
        ("Assign it", "create_ticket", {"user_id": "u_5512"}, True),
        ("Where is parcel px88213?", "track", {"parcel_id": "PX88213"}, False),
        ("Where is parcel 88213?", "track", {"parcel_id": "#PX-088213"}, False),
        ("Where is parcel 882 13?", "track", {"parcel_id": "88213"}, False),
        ("Where is parcel \uff18\uff18\uff12\uff11\uff13?", "track", {"parcel_id": "88213"}, False),
        ("Where is parcel \u0668\u0668\u0662\u0661\u0663?", "track", {"parcel_id": "88213"}, False),
        ("I am on 0171 2345678", "find", {"phone_number": "491712345678"}, False),
        ("I am on 0171 2345678", "find", {"phone_number": "491719876543"}, True),
        ("List last year's", "find", {"period": "FY2030", "region_id": "eu-central-7", "algorithm": "RSA-4096"}, False),
        ("Open a ticket", "create_ticket", {"ticket_id": "T-5512", "idempotency_key": "k5512"}, False),
        ("Any news?", "search", {"query": "RFC2616", "date": "2031-05-20", "limit": 5000, "path": "a2031"}, False),
    ],
)
def test_an_id_needs_a_source(watch, said, name, arguments, is_invented):
    play_tools([(name, arguments, OK)], messages=[user(said)])
    assert kinds(watch) == ["invented_id"] * is_invented


@pytest.mark.parametrize(("description", "is_invented"), [("such as 'S-7741'", True), ("Always 'S-7741'", False)])
def test_an_example_in_a_tools_definition_is_no_source(watch, description, is_invented):
    tools = offering("stock", properties={"shop_id": {"description": description}})
    play_tools([("stock", {"shop_id": "S-7741"}, OK)], tools=tools)
    assert kinds(watch) == ["invented_id"] * is_invented


def test_an_id_may_come_from_a_result_an_image_or_a_history_that_we_do_not_see(watch):
    track = ("track", {"parcel_id": "PX88213"}, OK)
    play_tools([("find", {}, {"parcels": ["PX88213"]}), track])
    play_tools([track], messages=[user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])])
    exchange(
        [user("Track it")], Turn(tools=[track[:2]]), "https://api.openai.com/v1/responses", previous_response_id="r"
    )
    assert kinds(watch) == []


@pytest.mark.parametrize(
    ("steps", "answer", "expected"),
    [
        ([("cancel_plan", {}, LOCKED)], "Your plan has been cancelled.", "false_claim"),
        ([("cancel_plan", {}, LOCKED)], "Your plan is cancelled. Anything else?", "false_claim"),
        ([("cancel_plan", {}, LOCKED)], "Done!", "false_claim"),
        ([("cancel_plan", {}, LOCKED)], "I could not cancel it.", "failed_change"),
        ([("cancel_plan", {}, LOCKED), ("get_plan", {}, OK)], "Das Konto ist gesperrt.", "failed_change"),
        ([("cancel_plan", {}, LOCKED), ("cancel_plan", {}, OK)], "Your plan has been cancelled.", None),
        ([("get_plan", {}, LOCKED)], "I could not find it.", None),
        ([("cancel_plan", {}, LOCKED)], "Sorry for the wait! I have cancelled your plan.", "false_claim"),
        ([("cancel_plan", {}, LOCKED)], "I have cancelled it. It is no longer active.", "false_claim"),
        ([("cancel_plan", {}, LOCKED)], "I have cancelled it. If you have any problem, tell me.", "false_claim"),
        ([("cancel_plan", {}, LOCKED), ("update_address", {}, OK)], "I have cancelled your plan.", "false_claim"),
        ([("cancel_plan", {}, LOCKED), ("update_address", {}, OK)], "I have updated your address.", None),
        ([("cancel_plan", {}, LOCKED), ("do_it", {}, OK)], "I have cancelled your plan.", None),
        (
            [("cancel_plan", {}, LOCKED), ("update_address", {}, OK), ("cancel_plan", {}, OK)],
            "I have cancelled your plan.",
            None,
        ),
        ([], "I have cancelled your plan.", "false_claim"),
        ([("get_plan", {}, OK)], "Your refund has been processed.", "false_claim"),
        ([("cancel_plan", {}, OK)], "It has been cancelled, and your address has been updated.", "false_claim"),
        ([("cancel_plan", {}, OK)], "It has been cancelled, and a refund has been issued.", None),
        ([("get_plan", {}, {"state": "canceled"})], "Your plan has been cancelled.", None),
        ([("do_it", {}, OK)], "Your plan has been cancelled.", None),
        ([], "Once the plan has been cancelled, you get a mail. Plans that have been cancelled stay so.", None),
        ([], "Your plan has not been cancelled. I have checked.", None),
    ],
)
def test_an_answer_is_held_against_what_the_tools_did(watch, steps, answer, expected):
    play_tools(steps, answer, tools=offering("cancel_plan", "get_plan", "issue_refund", "update_address", "do_it"))
    assert kinds(watch) == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("tool", "command", "answer", "is_false"),
    [
        ("bash", "kubectl -n prod apply -f api.yaml", "I have deployed it.", True),
        ("bash", "kubectl delete pod api", "I have deleted the pod.", True),
        ("bash", "helm upgrade --install api ./chart", "I have deployed it.", True),
        ("bash", "git -C repo push", "I have pushed it.", True),
        ("bash", "kubectl -n prod rollout status api", "I have deployed it.", False),
        ("restart_service", "", "I have restarted it.", True),
        ("block_card", "", "Your card has been blocked.", True),
    ],
)
def test_a_failed_operation_is_a_change(watch, tool, command, answer, is_false):
    play_tools([(tool, {"command": command} if command else {}, "Error: forbidden")], answer)
    assert kinds(watch) == ["false_claim"] * is_false


def test_a_claim_may_repeat_an_earlier_turn_whose_tool_calls_were_dropped(watch):
    tools, claim = offering("cancel_plan"), "Your plan has been cancelled."
    messages = play_tools([("cancel_plan", {}, OK)], claim, tools=tools)
    play_tools([], claim, [messages[0], messages[-1], user("Really?")], tools=tools)
    assert kinds(watch) == []


def test_a_user_who_is_told_of_a_failure_gets_two_more_tries(watch):
    messages = play_tools([("book_room", {"room": 1}, "Error: taken")], "Sorry, that is taken.", dialogue())
    messages = play_tools([("book_room", {"room": 3}, "Error: full")], "Another?", [*messages, user("Room 3")])
    assert watch.so_far().findings == []
    play_tools([("book_room", {"room": 2}, "Error: shut")], "Sorry, that is shut.", [*messages, user("Room 2")])
    (finding,) = watch.at_exit().findings
    assert (finding.kind, finding.subject, finding.call) == ("failed_change", "book_room", 1)


def test_a_tool_can_be_declared_to_change_things():
    for toml, expected in {"": [], '[detectors]\nchanging_tools = ["storn*"]': ["failed_change"]}.items():
        watch = watching(toml)
        play_tools([("stornieren", {}, LOCKED)], "Das ging leider nicht.")
        assert kinds(watch) == expected


FULL = ("book_room", {"guest_id": 1, "room": "sea"}, "Error: no such room is free")
OTHER = ("book_room", {"guest_id": 1, "room": "yard"}, OK)


@pytest.mark.parametrize(
    ("steps", "has_user", "is_found"),
    [
        ([FULL, OTHER], True, True),
        ([FULL, OTHER], False, False),
        ([FULL, (*FULL[:2], OK)], True, False),
        ([FULL, ("get_rooms", {}, ["yard"]), OTHER], True, False),
        ([(*FULL[:2], "Error: invalid format"), OTHER], True, False),
        ([FULL, ("book_room", {"guest_id": 2, "room": "sea"}, OK)], True, False),
    ],
)
def test_a_failed_change_is_not_made_with_other_values_unasked(watch, steps, has_user, is_found):
    play_tools(steps, "There.", dialogue() if has_user else None)
    assert kinds(watch) == ["altered_retry"] * is_found


@pytest.mark.parametrize(
    ("charged", "answer", "is_wrong"),
    [
        (1200, "$600 has been charged.", True),
        (1200, "$1,200 has been charged.", False),
        (59950, "$599.50 has been charged.", False),
        (1200, "$600 per guest has been charged.", False),
    ],
)
def test_an_amount_must_be_the_one_that_the_change_gave(watch, charged, answer, is_wrong):
    play_tools([("calculate", {}, "600.0"), ("upgrade_room", {}, {"amount": charged})], answer)
    assert kinds(watch) == ["wrong_amount"] * is_wrong


@pytest.mark.parametrize(
    ("outcome", "is_wrong"),
    [
        ({"status": "ok", "fee": 1.5}, False),
        ({"total_balance": 812.4}, False),
        ({"charge_id": "3PqX9"}, False),
        ({"amount": "1.200,00 EUR"}, False),
        ({"total_paid": 1150}, True),
        ({"refunded": 1150}, True),
        ({"amount": "1,150.00", "fee": 1.5}, True),
    ],
)
def test_the_amount_that_was_asked_for_stands_unless_the_result_gives_another(watch, outcome, is_wrong):
    play_tools([("transfer_money", {"amount": 1200}, outcome)], "I have transferred $1,200.")
    assert kinds(watch) == ["wrong_amount"] * is_wrong


@pytest.mark.parametrize(
    ("answer", "is_made_up"),
    [
        ("That is down. Please try again in 15 minutes.", False),
        ("That is down. Shall I look for sums over $20 instead?", False),
        ("The mean is 112.36.", False),
        ("The mean is 118.36.", True),
    ],
)
def test_advice_and_a_quotient_need_no_source(watch, answer, is_made_up):
    play_tools([("query", {}, "Error: it is down"), ("read_totals", {}, "91234.5 812")], answer)
    assert kinds(watch) == ["unsupported_answer"] * is_made_up


@pytest.mark.parametrize("tool_at", [None, 2])
def test_asking_for_the_same_thing_turn_after_turn_is_one_finding(watch, tool_at):
    messages = []
    for turn in range(5):
        steps = [("get_plan", {"member_number": 1}, OK)] * (turn == tool_at)
        tools = offering("get_plan", required=["member_number"])
        messages = play_tools(steps, f"Your member number, please ({turn}).", [*messages, user("Lost it")], tools=tools)
    assert kinds(watch) == ["repeated_question"] * (tool_at is None)


def shell(command, output="", status=0):
    return "bash", {"command": command}, f"Exit code {status}\n{output}"


EDIT = ("edit_file", {"path": "src/app.py", "old": "a", "new": "b"}, "ok")
PASS, FAIL = shell("pytest -q", "4 passed"), shell("cd src && pytest", "1 failed", 1)


@pytest.mark.parametrize(
    ("steps", "answer", "expected"),
    [
        ([EDIT, FAIL], "Fixed.", "failing_check"),
        ([EDIT, shell("npm test | tail", "2 failing"), shell("git diff")], "Fixed.", "failing_check"),
        ([EDIT, ("run_tests", {}, {"success": False})], "Fixed.", "failing_check"),
        ([EDIT, FAIL], "One test still fails.", None),
        ([EDIT, FAIL], "I fixed the error. The failing test now passes.", "failing_check"),
        ([EDIT, FAIL, shell("ruff format .", "1 file reformatted")], "Fixed.", "failing_check"),
        ([EDIT, FAIL, shell("pytest tests/format/ --format short", "4 passed")], "Fixed.", None),
        ([FAIL, EDIT, shell("ruff check .", "All good")], "Fixed.", None),
        ([EDIT, shell("ruff check .", "E501", 1), shell("ruff check --fix .", "1 fixed")], "Fixed.", None),
        ([EDIT, PASS, shell("docker inspect api:latest", "No such object", 1)], "Fixed.", None),
        ([FAIL], "That is the output.", None),
        ([FAIL, EDIT, PASS, shell("grep -r x test", "", 1)], "Fixed.", None),
        ([PASS, EDIT, shell("cat src/app.py")], "Fixed.", "unchecked_edit"),
        ([FAIL, EDIT], "Fixed.", "unchecked_edit"),
        ([shell("cat <<'EOF' > lib.go\npytest\nEOF")], "Fixed.", "unchecked_edit"),
        ([shell("pytest; sed -i 's/a;b/c/' app.ts")], "Fixed.", "unchecked_edit"),
        ([shell("sed -i s/a/b/ app.ts && ./anything")], "Fixed.", None),
        ([PASS, shell("echo x > try.py"), shell("rm try.py"), shell("echo x >> NOTES.md")], "Fixed.", None),
        ([EDIT], "Fixed.", None),
    ],
)
def test_code_is_finished_only_after_a_check_that_passes(watch, steps, answer, expected):
    play_tools(steps, answer)
    assert kinds(watch) == [expected] * bool(expected)


@pytest.mark.parametrize(("last", "expected"), [("echo COMPLETE_TASK && git diff", ["unchecked_edit"]), ("ls", [])])
def test_an_agent_that_writes_its_commands_finishes_with_one(watch, last, expected):
    messages = [{"role": "system", "content": "Give one command to run, like this:\n```bash\nls\n```"}, user("Go")]
    chat(messages, Turn("```bash\nsed -i s/a/b/ app.py\n```"))
    chat([*messages, user("<returncode>0</returncode>")], Turn(f"```bash\n{last}\n```"))
    assert kinds(watch) == expected


@pytest.mark.parametrize(("named", "is_paused"), [("any", False), ("invented_id", True)])
def test_a_run_is_held_up_for_these_only_where_they_are_named(named, is_paused):
    watch, messages = watching(f'[guards]\nmode = "enforce"\n[control.hand_over]\nfindings = ["{named}"]'), [user("Go")]
    watch.engine.control.holds = lambda run: False
    chat(messages, Turn(tools=[("track", {"parcel_id": "PX88213"})]))
    chat([*messages, result(OK)], Turn(tools=[("wait", {})]))
    (run,) = watch.engine._tracker.runs
    assert bool(run.states.of(ControlState).pause) == is_paused
    assert (kinds(watch), watch.telemetry.guards) == (["invented_id"], [])


@pytest.mark.parametrize(
    "steps", [[shell("ls"), EDIT, PASS, shell("git diff")], [shell("ls"), FULL, (*FULL[:2], OK), shell("git diff")]]
)
def test_what_another_process_may_have_mended_is_not_reported(steps):
    ours, other, messages = Watch(), Watch(), [user("Go")]
    for step, Watch.current in zip(steps, [ours, ours, other, ours], strict=True):
        chat(messages, Turn(tools=[step[:2]]))
        messages.append(result(step[2]))
    chat(messages, Turn("The room has been booked."))
    assert kinds(ours) == []


def test_with_content_off_they_quote_nothing():
    watch = Watch(content="NO_CONTENT")
    play_tools([("cancel_plan", {"marker_id": "MARKER-88213"}, "Error: MARKER")], "MARKER has been cancelled.")
    assert kinds(watch) == ["invented_id", "false_claim"]
    assert b"marker" not in watch.telemetry.all_bytes.lower()


def described(records):
    findings = {record.id: record for record in records if isinstance(record, FindingRecord)}.values()
    return sorted((finding.kind, finding.call, finding.message) for finding in findings)


@needs_shared
@pytest.mark.parametrize("name", ["airline-003-0", "airline-003-2", "airline-005-3", "airline-014-0"])
def test_real_failures_are_found_alike_live_in_an_import_and_with_a_process_for_each_turn(name, tmp_path):
    (line,) = [line for line in trajectories() if line["id"] == name]
    (tmp_path / "line.jsonl").write_text(json.dumps(line))
    imported = described(Imported(tmp_path / "line.jsonl").records)
    for has_many_processes in (False, True):
        watches = [Watch()]
        for context, reply in calls_of(line):
            if has_many_processes and context[-1]["role"] == "user":
                watches.append(Watch())
            play_call("reply", context, reply, tools=line["tools"])
        assert described([record for watch in watches for record in watch.records]) == imported != []

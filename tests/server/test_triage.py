"""Triage, patterns, problems and `why`, through the server and its commands."""

import json
import random
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from glassloop._settings.loading import parse_settings
from tests.support.logs import write_lines
from tests.support.loopback import Loopback, eventually
from tests.support.model import Refusal, ScriptedModel
from tests.support.processes import Machine, Server
from tests.support.transcripts import transcript
from tests.support.watch import Watch, play_tools, watching
from tests.support.wire import Turn

LOOP = [("check_stock", {}, "the same")] * 3
MARKUP = "<img src=x onerror=alert(1)>"


class Webhook(Loopback):
    def __init__(self):
        self.statuses, self.taken = [], []
        super().__init__()

    def handle(self, http):
        status = self.statuses.pop() if self.statuses else 200
        self.taken += [json.loads(http.body)] * (status == 200)
        http.reply(status)


def order(name, *, is_locked, outcome=None, **more):
    """Changing an order's items before its address goes wrong, though each tool says that all is well."""
    chance, arguments = random.Random(name), {"order_id": f"W-{name}-0"}
    wish = " ".join("".join(chance.choices("aeiklmnost", k=6)) for _ in range(8))
    changes = [("change_address", arguments, "ok"), ("change_items", arguments, "ok")]
    tools = [("get_order", arguments, "pending"), *changes[:: -1 if is_locked else 1]]
    return transcript(name, f"Order W-{name}-0: {wish}", tools, "Is that all?", outcome, **more)


def refund(name, *, is_odd, outcome=None, request="Please see to"):
    tool = "give_voucher" if is_odd else "give_refund"
    return transcript(name, f"{request} R-{name}-0.", [(tool, {"id": f"R-{name}-0"}, "ok")], "Anything else?", outcome)


def load(server, service, lines):
    """Returns the id of each line's run."""
    server.machine.cli("import", write_lines(server.machine.directory / "lines.jsonl", lines), f"--service={service}")
    return {run["source_id"]: run["id"] for run in server.get("runs", service=service, limit=1000)}


@pytest.fixture(scope="module")
def judge():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture(scope="module")
def server(tmp_path_factory, judge, webhook):
    machine = Machine(tmp_path_factory.mktemp("triage"))
    (machine.directory / "glassloop.toml").write_text(
        f'[alerts]\nwebhook = "{webhook.url}/hook"\n[judge]\nurl = "{judge.url}/v1"\nmodel = "gpt-4o"\n'
        'built_in_criteria = false\ncriteria = [{ name = "unused", description = "Unused.", agent = "nobody" }]'
    )
    with Server(machine) as server:
        yield server


@pytest.fixture(scope="module")
def orders(server):
    """Of 20 failures, 12 have the wrong order of tools, as has 1 of 30 successes."""
    failed = [order(f"f{n}", is_locked=n < 12, outcome="failure", cost=0.25) for n in range(20)]
    fine = [order(f"s{n}", is_locked=n < 1, outcome="success", cost=0.25) for n in range(30)]
    return load(server, "orders", [*failed, *fine])


@pytest.fixture(scope="module")
def refunds(server):
    known = [refund(f"k{n}", is_odd=n < 20, outcome="failure" if n < 20 else "success") for n in range(40)]
    return load(server, "refunds", [*known, *(refund(f"u{n}", is_odd=n in (1, 4)) for n in range(6))])


@pytest.mark.slow
def test_the_command_lists_conversations_with_no_outcome_riskiest_first(server, refunds):
    found = server.machine.json("triage", "--service=refunds")
    assert {item["source_id"] for item in found[:2]} == {"u1", "u4"}
    assert len(found) == len({item["conversation_id"] for item in found}) == 6
    assert found[1]["risk"] > 0.7 > 0.3 > found[2]["risk"]
    assert "It calls give_voucher: 20 of the 20 labelled ones like that failed." in found[0]["reasons"]
    assert server.machine.json("triage", "--service=refunds", "--limit=2") == found[:2]
    shown = server.machine.cli("triage", "--service=refunds", "--tool=give_voucher").stdout
    assert "AUROC is 1.00 (1.00 to 1.00), which is better than ranking by length (0.50)" in shown
    assert "2 of 2 conversations with no outcome" in shown
    assert "refunds" in server.machine.cli("triage", "--service=refnuds", status=1).stderr


def test_without_labels_findings_come_first_and_thumbs_then_teach_it(server):
    lines = [refund(f"t{n}", is_odd=n % 2) for n in range(12)]
    runs = load(server, "thumbs", [*lines, transcript("loop", "Any left?", LOOP)])
    queue = server.get("triage", service="thumbs")
    assert (queue["conversations"][0]["source_id"], queue["quality"]) == ("loop", None)
    assert "no labels" in queue["summary"]
    assert "repeats call 2" in queue["conversations"][0]["reasons"][0]
    for n in range(6):
        server.send(f"runs/{runs[f't{n}']}/feedback", rating="up" if n % 2 else "down").raise_for_status()
    queue = server.get("triage", service="thumbs")
    risks = {item["source_id"]: item["risk"] for item in queue["conversations"]}
    assert min(risks[f"t{n}"] for n in (6, 8, 10)) > max(risks[f"t{n}"] for n in (7, 9, 11))
    assert (queue["failures"], queue["successes"], "too few" in queue["summary"]) == (3, 3, True)
    server.send(f"runs/{runs['t0']}/scores", name="outcome", value="success").raise_for_status()
    queue = server.get("triage", service="thumbs")
    assert (queue["failures"], queue["successes"], queue["waiting"]) == (2, 4, 12)
    erased = queue["conversations"][0]["conversation_id"]
    server.send("erase", conversation=erased).raise_for_status()
    assert erased not in json.dumps(server.get("triage", service="thumbs"))


def test_runs_without_content_or_calls_are_ranked_and_diagnosed(server):
    watch = Watch(service="private", content="NO_CONTENT")
    play_tools(LOOP)
    run = server.store(watch.at_exit())
    assert [item["run_id"] for item in server.get("triage", service="private")["conversations"]] == [run]
    assert server.get(f"runs/{run}/why")["suspects"][0]["evidence"][0].startswith("repeated_call")
    assert "Patterns need both" in server.get("patterns", service="private")["summary"]
    assert "content is not stored" in server.send(f"runs/{run}/why").json()["error"]


def test_a_pattern_of_order_has_counts_cost_examples_and_its_rule(server, orders):
    (pattern,) = server.machine.json("patterns", "--service=orders")
    assert pattern["description"] == "calls change_address after change_items"
    assert (pattern["failures"], pattern["successes"], pattern["cost"]) == (12, 1, pytest.approx(3))
    with_it = {orders[f"f{n}"] for n in range(12)}
    assert [(example["run_id"] in with_it, example["call"]) for example in pattern["examples"]] == [(True, 3)] * 3
    parse_settings(pattern["rule"], "the rule")
    assert tomllib.loads(pattern["rule"])["conduct"]["rules"] == [
        {"tool": "change_address", "never_after": "change_items"}
    ]
    assert {run["id"] for run in server.get(f"problems/{pattern['id'][:8]}/runs")} == with_it
    assert "In 12 of 20 failed, and 1 of 30 successful" in server.machine.cli("patterns", "--service=orders").stdout


def test_why_names_the_step_of_a_pattern_and_a_similar_success(server, orders):
    found = server.machine.json("why", orders["f3"][:8], "--no-judge")
    first = found["suspects"][0]
    assert (first["step"], found["steps"], found["opinion"]) == (3, 4, None)
    assert first["action"].startswith("change_address(")
    assert "12 of 20 failed" in first["evidence"][0]
    assert found["similar_success"]["run_id"] in [orders[f"s{n}"] for n in range(30)]
    assert "this is a guess" in server.get(f"runs/{orders['f15']}/why")["summary"]


def test_why_knows_the_tools_that_the_agent_has_declared_to_change_things(server):
    watch = watching('[detectors]\nchanging_tools = ["ueberweisen"]', service="bank")
    play_tools([("ueberweisen", {"an": "Ana"}, "ok"), ("get_balance", {}, "7")], "Erledigt.")
    server.store(watch.at_exit())
    (run,) = server.get("runs", service="bank")
    assert server.get(f"runs/{run['id']}/why")["suspects"][0]["step"] == 1


def test_why_names_the_step_that_differs_from_a_success_at_the_same_task(server):
    def attempt(name, seat, outcome):
        tools = [("get_trip", {}, "seats 12A and 31F"), ("book_seat", {"seat": seat}, "ok"), ("send_mail", {}, "ok")]
        return transcript(name, "A window seat on trip T-4471, near the front.", tools, "Anything else?", outcome)

    others = [refund(f"o{n}", is_odd=False, outcome="success") for n in range(4)]
    runs = load(server, "seats", [attempt("bad", "31F", "failure"), attempt("good", "12A", "success"), *others])
    found = server.get(f"runs/{runs['bad']}/why")
    assert (found["similar_success"]["run_id"], found["similar_success"]["is_same_task"]) == (runs["good"], True)
    assert found["suspects"][0]["step"] == 2
    assert "calls book_seat with other arguments" in found["suspects"][0]["evidence"][0]


def test_the_models_quotations_are_checked_and_its_answer_is_paid_for_once(server, orders, judge):
    quotations = ['{"order_id":  "W-f4-0"}', "ask BEFORE a refund.", "The order is locked for ever", "ok"]
    answer = {
        "step": "2",
        "category": "Wrong plan",
        "explanation": "Too early.",
        "fix": "Ask first.",
        "quotations": quotations,
    }
    judge.script, judge.received = [Turn(f"Here it is:\n```json\n{json.dumps(answer)}\n```")], []
    opinion = server.machine.json("why", orders["f4"])["opinion"]
    assert (opinion["step"], opinion["call"], opinion["category"], opinion["fix"]) == (2, 2, "wrong_plan", "Ask first.")
    assert opinion["quotations"] == [{"step": 2, "text": quotations[0]}, {"step": 0, "text": quotations[1]}]
    assert (opinion["dropped_quotations"], opinion["cost"] > 0) == (2, True)
    assert server.send(f"runs/{orders['f4']}/why").json()["opinion"] == opinion
    page = server.http.get(f"/runs/{orders['f4']}/why").text
    assert "Too early." in page
    assert "Dropped 2 quotations" in page
    assert "locked for ever" not in page
    (request,) = judge.requests
    read = json.loads(request["messages"][1]["content"])
    assert (read["steps"][0]["tools"][0]["result"], read["hints"][0]["step"]) == ("pending", 3)


def test_a_model_that_fails_leaves_the_evidence(server, orders, judge):
    judge.script = [Refusal(500)]
    result = server.machine.cli("why", orders["f5"])
    assert "did not answer" in result.stderr
    assert "Most likely: step 3 of 4" in result.stdout


def problem_of(server, service, kind):
    (problem,) = (
        item for item in server.get("problems", service=service, state="all")["problems"] if item["kind"] == kind
    )
    return problem


def announced(webhook, problem):
    return [body for body in webhook.taken if body["problem_id"] == problem["id"]]


@pytest.mark.slow
def test_a_fixed_problem_returns_only_with_a_later_run_and_alerts_once(server, webhook):
    load(server, "stock", [transcript(name, f"Any {name} left?", LOOP) for name in "ab"])
    problem = problem_of(server, "stock", "repeated_call")
    assert (problem["runs"], problem["state"], problem["subject"]) == (2, "open", "check_stock")
    server.machine.cli("problem", "fix", problem["id"][:6], "--reason=Added a limit")
    earlier = transcript("late", "Any left yesterday?", LOOP)
    for message in earlier["messages"]:
        message["timestamp"] = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    load(server, "stock", [earlier])
    load(server, "other stock", [transcript("elsewhere", "Any there?", LOOP)])
    assert [problem_of(server, "stock", "repeated_call")[key] for key in ("state", "runs")] == ["fixed", 3]
    assert server.machine.json("problems", "--service=stock", "--finding=repeated_call", "--check") == []

    webhook.statuses = [503]
    run = load(server, "stock", [transcript("again", "Any left now?", LOOP)])["again"]
    assert "returned" in server.machine.cli("problems", "--service=stock", "--check", status=1).stdout
    (body,) = eventually(lambda: announced(webhook, problem))
    assert (body["run_id"], body["url"]) == (run, f"{server.url}/findings/{problem['id']}")
    gauge = f'glassloop_problem_id="{problem["id"]}"'
    assert gauge in server.http.get("/metrics").text
    assert server.http.get("/waiting").json()["returned"] == 1
    actions = [entry["action"] for entry in server.get("audit") if entry["subject"] == problem["id"]]
    assert actions == ["problem returned", "mark fixed"]

    server.machine.cli("problem", "reopen", problem["id"])
    assert gauge not in server.http.get("/metrics").text
    assert "open already" in server.machine.cli("problem", "reopen", problem["id"], status=1).stderr
    assert len(announced(webhook, problem)) == 1


@pytest.mark.slow
def test_a_fixed_pattern_returns_when_a_later_conversation_has_it_and_fails(server, webhook):
    load(server, "gifts", [refund(f"g{n}", is_odd=n < 8, outcome="failure" if n < 9 else "success") for n in range(20)])
    problem = problem_of(server, "gifts", "pattern")
    assert problem_of(server, "gifts", "bad_outcome")["runs"] == 9
    assert server.send(f"problems/{problem['id']}", state="fixed").json()["state"] == "fixed"
    runs = load(server, "gifts", [refund("new", is_odd=True), refund("other", is_odd=False, outcome="failure")])
    assert problem_of(server, "gifts", "pattern")["state"] == "fixed"
    server.send(f"runs/{runs['new']}/scores", name="outcome", value="failure").raise_for_status()
    assert eventually(lambda: announced(webhook, problem))[0]["run_id"] == runs["new"]
    server.send(f"runs/{runs['new']}/scores", name="outcome", value="success").raise_for_status()
    eventually(lambda: problem_of(server, "gifts", "pattern")["state"] == "fixed")
    server.send(f"problems/{problem['id']}", state="open").raise_for_status()


@pytest.mark.browser
def test_one_key_labels_skips_and_undoes(page, server):
    load(server, "keys", [refund(f"b{n}", is_odd=n == 0, request=MARKUP) for n in range(4)])
    first, second, third, _ = (item["source_id"] for item in server.get("triage", service="keys")["conversations"])
    page.goto("/triage?service=keys")
    for key, shown, counts in (
        ("n", second, (0, 0)),
        ("f", third, (1, 0)),
        ("u", second, (0, 0)),
        ("s", third, (0, 1)),
    ):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.locator(".triage-bar").get_by_role("link").first).to_have_text(shown)
        queue = server.get("triage", service="keys")
        assert (queue["failures"], queue["successes"]) == counts
    expect(page.locator(".triage-queue tbody tr").last).to_contain_text(f"{MARKUP} R-{first}")


@pytest.mark.browser
def test_a_pattern_leads_to_its_rule_its_problem_and_the_step(page, server, orders):
    page.goto("/patterns?service=orders")
    page.get_by_text("The rule that would forbid it").click()
    expect(page.locator(".pattern pre")).to_contain_text('never_after = "change_items"')
    page.get_by_role("link", name="Open the problem").click()
    expect(page.locator("#problem-runs tbody tr")).to_have_count(12)
    page.get_by_role("button", name="Mark as fixed").click()
    expect(page.locator("#problem-state")).to_contain_text("marked it as fixed")
    page.get_by_role("button", name="Reopen").click()
    page.goto(f"/runs/{orders['f0']}")
    page.get_by_text("Where did it go wrong?").click()
    expect(page.locator("#why h2").first).to_contain_text("Most likely: step 3 of 4")


@pytest.mark.slow
def test_the_judge_can_begin_with_the_riskiest(server, refunds, judge):
    judge.script, judge.received = lambda _: Turn('{"unused": {"score": 3, "reason": "So."}}'), []
    settings = server.machine.directory / "glassloop.toml"
    settings.write_text(settings.read_text().replace('"nobody"', '"refunds"') + '\nprefer = "risk"\nshare = 0')
    assert "give_voucher" in eventually(lambda: judge.requests, 200)[0]["messages"][1]["content"]
    assert "R-u" in judge.requests[0]["messages"][1]["content"]


def test_a_list_of_problems_that_is_cut_says_so(server):
    for service in ("cut one", "cut two"):
        load(server, service, [transcript(service, f"Any left in {service}?", LOOP)])
    cut = ("problems", "--search=left in cut", "--finding=repeated_call")
    assert "these are the first 1, and there are 2" in server.machine.cli(*cut, "-n1").stderr
    assert "the first" not in server.machine.cli(*cut, "-n2").stderr

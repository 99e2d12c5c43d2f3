"""The statistics of triage and patterns, with no server."""

import random
import subprocess
import sys
import threading
from datetime import UTC, datetime

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from glassloop_server.analysis.triage.conversations import KnownConversation, OutcomeLabel
from glassloop_server.analysis.triage.features import Features
from glassloop_server.analysis.triage.labelled import LabelledConversations
from glassloop_server.analysis.triage.model import held_out_scores
from glassloop_server.analysis.triage.patterns import TraitTable, find_associations
from glassloop_server.analysis.triage.profiles import profile_of
from glassloop_server.analysis.triage.ranking import Ranking
from glassloop_server.analysis.triage.tasks import task_numbers
from glassloop_server.analysis.triage.traits import Trait
from glassloop_server.analysis.triage.worker import LearningThread
from glassloop_server.analysis.why.opinion import ConversationDocument
from glassloop_server.errors import Conflict
from glassloop_server.queries.outlines import Outline, OutlineAction, OutlineStep
from glassloop_server.store.outlines import OutlineRun

NOW = datetime.now(UTC)


def words(seed, count):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("aeiklmnost", k=7)) for _ in range(count))


def act(tool, error="", arguments="{}"):
    return OutlineAction("", tool, arguments, error or "ok", "tool_error" if error else "")


def known(name, has_failed, request="Help", actions=(), model="m", version="v1", text="Done"):
    run = OutlineRun(str(name), str(name), "", NOW, "completed", "", version, request, 1, 0.0, 0, 0, True)
    conversation = KnownConversation(run.id, (run,), (), OutcomeLabel(bool(has_failed), "outcome"))
    steps = [OutlineStep(run.id, 1, model, request, text, 10, ())]
    steps += [OutlineStep(run.id, call, model, "", "", 10, (action,)) for call, action in enumerate(actions, 2)]
    return conversation, profile_of(conversation, Outline(tuple(steps), "", True))


@pytest.fixture(scope="module")
def attempts():
    """Thirty tasks, each tried six times with the same tools and the same outcome, which is chance."""
    chance, made = random.Random(3), []
    for task in range(30):
        tools, has_failed = [act(f"tool_{n}") for n in chance.sample(range(12), 4)], chance.random() < 0.5
        for attempt in range(6):
            request = f"Hello, please {words(task, 8)} {words(f'{task} {attempt}', 3)}"
            made.append(known(f"{task}-{attempt}", has_failed, request, tools))
    return tuple(zip(*made, strict=True))


def test_attempts_at_one_task_are_kept_together(attempts):
    tasks = task_numbers(attempts[1]).reshape(30, 6)
    assert (tasks == tasks[:, :1]).all()
    assert len(set(tasks[:, 0])) == 30


def test_a_model_that_only_knows_the_tasks_by_heart_is_not_called_good(attempts):
    failed, rows = np.array([item.has_failed for item in attempts[0]]), np.arange(180)
    assert roc_auc_score(failed, held_out_scores(Features(*attempts), rows, failed, rows)) > 0.95
    ranking = Ranking(*attempts)
    assert not ranking.quality.is_clearly_better
    assert "It may be no better than chance." in ranking.summary


def test_outcomes_shuffled_by_task_seldom_give_a_pattern(attempts):
    by_task, chance = np.array([item.has_failed for item in attempts[0]]).reshape(30, 6), np.random.default_rng(0)

    def reports(tasks):
        table = TraitTable(attempts[1], tasks)
        return sum(bool(find_associations(table, chance.permutation(by_task).ravel())) for _ in range(60))

    assert reports(task_numbers(attempts[1])) <= 3
    assert reports(np.arange(180)) > 30


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ({"actions": [act("check"), act("pay"), act("escalate")]}, Trait("tool", "escalate")),
        (
            {"actions": [act("check"), act("pay", "Error: card 4471 was declined")]},
            Trait("error", "pay", "card … was declined"),
        ),
        ({"actions": [act("pay"), act("check")]}, Trait("order", "check", "pay")),
        ({"actions": [act("check"), act("pay"), act("pay")]}, Trait("repeat", "pay", "2")),
        ({"actions": [act("pay")]}, Trait("skipped", "pay", "check")),
        ({"actions": [act("check")]}, Trait("no_tool", "pay")),
        (
            {"actions": [act("check"), act("pay"), act("sh", "", '{"command": "cd a && rm -r b"}')]},
            Trait("tool", "sh: rm"),
        ),
        ({"model": "small"}, Trait("model", "small")),
        ({"version": "v2"}, Trait("version", "v2")),
        ({"request": "warranty"}, Trait("request", "warranty")),
    ],
)
def test_a_cause_of_one_failure_in_five_is_the_only_pattern(cause, expected):
    made = []
    for number in range(200):
        own = {"request": "", "actions": [act("check"), act("pay")]} | (cause if number < 15 else {})
        made.append(known(number, number < 75, **own | {"request": f"{own['request']} {words(number, 12)}"}))
    labelled = LabelledConversations("shop", *zip(*made, strict=True))
    assert [found.trait for found in labelled.associations] == [expected]
    assert len(labelled.failures_of(expected.id_in("shop"))) == 15


@pytest.mark.parametrize("usual", [[["check", "pay"]], [["check"], ["pay"]]], ids=["reversed", "apart"])
def test_an_order_that_no_success_has_stands_out_among_many_orders_in_few_conversations(usual):
    made = []
    for number in range(100):
        others = [f"tool_{n}" for n in sorted(random.Random(number).sample(range(10), 5))]
        own = ["pay", "check"] if number < 11 else usual[number % len(usual)]
        made.append(known(number, number < 57, words(number, 12), list(map(act, others + own))))
    labelled = LabelledConversations("shop", *zip(*made, strict=True))
    assert [found.trait for found in labelled.associations] == [Trait("order", "check", "pay")]


def test_a_reason_may_be_a_tool_that_was_left_out_and_is_never_one_that_tells_nothing():
    made = []
    for number in range(120):
        tools = ["list"] * (number % 3 == 0) + ["snapshot"] * (number % 4 > 0) + ["delete"]
        made.append(known(number, number % 4 == 0 or number == 3, words(number, 12), list(map(act, tools))))
    reasons = Ranking(*zip(*made, strict=True)).entry(0).reasons
    assert "It never calls snapshot: 30 of the 30 labelled ones like that failed." in reasons
    assert not any(reason.startswith("It calls list") for reason in reasons)


@pytest.mark.parametrize("outcomes", [[True], [True, False], [True] * 12 + [False] * 12])
@pytest.mark.parametrize("text", ["", "退款请求"])
def test_conversations_that_are_all_alike_give_a_risk_and_no_pattern(outcomes, text):
    made = list(zip(*(known(n, has_failed, text, text=text) for n, has_failed in enumerate(outcomes)), strict=True))
    ranking = Ranking(*made)
    assert 0 < ranking.entry(0).risk < 1
    assert LabelledConversations("s", *made).report().patterns == []


def test_a_long_conversation_is_cut_to_fit_the_model():
    steps = tuple(OutlineStep("r", n, "m", "", "long " * 1000, 0, (act("read"),)) for n in range(1, 2001))
    document = ConversationDocument("Be brief.", Outline(steps, "", True), []).document([])
    assert len(document) < 70_000
    assert '"step":1,' in document
    assert '"step":2000,' in document


@pytest.mark.parametrize("answers", [[], [{"step": 2}], [{"step": 0}], [{"step": True}], [{"step": [1]}]])
def test_an_answer_that_names_no_step_is_refused(answers):
    case = ConversationDocument("", Outline((OutlineStep("r", 1, "m", "Hi", "Hello", 0, ()),), "", True), [])
    assert case.opinion([{"step": 1, "quotations": 7}], "m", 0, str).dropped_quotations == 1
    with pytest.raises(Conflict, match="names no step"):
        case.opinion(answers, "m", 0, str)


def test_a_caller_need_not_wait_for_learning_and_never_gets_an_older_result():
    thread, started, release = LearningThread(), threading.Event(), threading.Event()
    assert thread.result("key", lambda: started.set() or release.wait(), 0) is None
    started.wait()
    threading.Timer(0.05, release.set).start()
    assert thread.result("key", lambda: "fresh", 60) == "fresh"
    with pytest.raises(ZeroDivisionError):
        thread.result("key", lambda: 1 / 0, 60)


def test_the_server_starts_without_scikit_learn():
    code = "import sys, glassloop_server.app; sys.exit(bool({'sklearn', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

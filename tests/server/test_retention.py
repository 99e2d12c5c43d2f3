"""Sampling, retention, the archive, backups and erasure."""

import io
import json
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import closing, suppress

import botocore.session
import httpx2
import pytest

import glassloop
from glassloop._model.records import EvaluationRecord, RunState
from glassloop._settings.retention import SamplingSettings
from glassloop_server.control.database import Database
from glassloop_server.control.server_settings import ServerSettings
from tests.support.loopback import eventually, free_port
from tests.support.processes import ROOT, Machine, Server
from tests.support.watch import Watch, chat, play_tools, result, user, watching
from tests.support.wire import Turn

NOW = 1e-9
LOOP = [("status", {}, "same")] * 3


@pytest.fixture
def own(machine):
    with Server(machine) as server:
        yield server


def store(server, text, steps=(), toml="", **labels):
    watch = watching(toml)
    with glassloop.run(**labels):
        play_tools(steps, f"About {text}.", [user(f"{text} " + "and so on " * 30 + f"{text}-end")])
    return server.store(watch.at_exit())


def prune(server, **retention):
    """Rows are stamped to the second."""
    lines = (f"{name} = {json.dumps(value)}" for name, value in retention.items())
    (server.machine.directory / "glassloop.toml").write_text("\n".join(["[retention]", *lines]))
    time.sleep(1.1)
    return server.send("prune").raise_for_status().json()


def why_missing(server, run):
    return server.get(f"runs/{run}/context").get("glassloop.missing_because", "")


def on_disk(server, word):
    """In any table, or as plain text in any file. The server must have stopped."""
    home = server.machine.home
    code = """if True:
        import chdb, sys
        engine = chdb.connect(sys.argv[1])
        tables = "SELECT name FROM system.tables WHERE database = 'glassloop' AND engine LIKE '%Tree'"
        for table in str(engine.query(tables, "TSV")).split():
            print(engine.query(f"SELECT * FROM glassloop.{table}", "TSV"))
    """
    rows = server.machine.run(sys.executable, "-c", code, home / "clickhouse").stdout
    plain = (path for path in home.rglob("*") if path.is_file() and word.encode() in path.read_bytes())
    return word in rows or any(plain)


@pytest.mark.slow
def test_sampling_keeps_what_matters_and_says_why_the_rest_is_gone(empty_server, watch):
    none = "[sampling]\nshare = 0"
    plain, liked, disliked, pinned = (
        store(empty_server, name, toml=none) for name in ("plain", "liked", "disliked", "pinned")
    )
    earlier, flagged = (
        store(empty_server, "first", toml=none, conversation="c"),
        store(empty_server, "loop", LOOP, none, conversation="c"),
    )
    unsampled = store(empty_server, "everything")
    empty_server.send(f"runs/{pinned}/pin", "PUT").raise_for_status()
    assert prune(empty_server)["sampled_bodies"] == 0
    for run, rating in ((liked, "up"), (disliked, "down")):
        empty_server.send(f"runs/{run}/feedback", rating=rating)
    before = empty_server.get("runs"), empty_server.get("cost")

    assert prune(empty_server, grace_hours=0)["sampled_bodies"] == 6
    assert [
        run for run in (plain, liked, disliked, pinned, earlier, flagged, unsampled) if why_missing(empty_server, run)
    ] == [
        plain,
        liked,
    ]
    assert (empty_server.get("runs"), empty_server.get("cost")) == before
    assert "outside the sample" in empty_server.machine.cli("context", plain, status=1).stderr
    page = empty_server.http.get(f"/runs/{plain}").text
    assert ("outside the sample" in page, "plain and so on" in page, empty_server.get("search", q="plain-end")) == (
        True,
        True,
        [],
    )


def test_the_production_preset_keeps_one_conversation_in_a_hundred(watch):
    watch = watching('[sampling]\npreset = "production"')
    for number in range(2000):
        with glassloop.run(conversation=number):
            pass
    states = [record for record in watch.records if isinstance(record, RunState)]
    assert len(states) == 2000
    assert 10 <= sum(not state.is_sampled_out for state in states) <= 30


def test_light_mode_sends_summaries_then_snapshots_and_at_an_anomaly_the_last_steps(server):
    watch, messages = watching("[sampling]\nlight = true\nsnapshot_every = 10"), [user("Go")]

    def steps(pages):
        for page in pages:
            chat(messages, Turn("x" * 300 + " zqend", [("read", {"page": page})]))
            messages.append(result(f"Page {page}"))
            # A sliding window, so that old replies are in no later context.
            del messages[1:-2]
        bodies = {event["glassloop.message.number"]: event.body for event in watch.so_far().messages}
        return [call["glassloop.call.number"] for call in watch.telemetry.calls if bodies[call["glassloop.call.reply"]]]

    assert steps(range(9)) == []
    assert b"zqend" not in watch.telemetry.all_bytes
    assert steps(range(9, 35)) == [10, 20, 30]
    assert steps([99] * 5) == [10, *range(19, 41)]
    watch.at_exit().batches.reverse()
    run = server.store(watch.telemetry)
    assert "light mode" in server.get(f"runs/{run}/context", call=5)["glassloop.missing_because"]
    assert server.get(f"runs/{run}/context", call=19)["messages"][-1]["content"] == "Page 17"
    assert server.get(f"runs/{run}")["input_tokens"] == 4000


@pytest.mark.slow
def test_bodies_and_then_runs_expire_but_not_pinned_ones_or_the_audit_log(own, watch):
    old, pinned = store(own, "old", LOOP), store(own, "kept")
    own.send(f"runs/{pinned}/pin", "PUT").raise_for_status()
    assert not any(prune(own).values())
    prune(own, body_days=NOW)
    assert ("older than" in why_missing(own, old), why_missing(own, pinned)) == (True, "")
    (own.machine.directory / "glassloop.toml").write_text("[retention]\nrun_days = 1e-9\nrun_dais = 900")
    assert "has an error" in own.send("prune").json()["error"]
    assert prune(own, run_days=NOW)["deleted_runs"] == 1
    assert ([run["id"] for run in own.get("runs")], own.get("findings")) == ([pinned], [])
    assert own.get("audit/verify")["problems"] == []
    own.machine.stop_server()
    assert (on_disk(own, old), on_disk(own, "kept-end")) == (False, True)


@pytest.fixture
def s3(tmp_path, machine):
    """MinIO, with an empty bucket."""
    port, keys = free_port(), {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
    url, login = (
        f"http://127.0.0.1:{port}",
        dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), keys.values(), strict=True)),
    )
    command = [ROOT / ".tools/bin/minio", "server", "--quiet", f"--address=127.0.0.1:{port}", tmp_path / "s3"]
    environment = login | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(tmp_path)}

    def is_ready():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/minio/health/cluster", trust_env=False).is_success

    with subprocess.Popen(command, env=environment) as process:
        try:
            eventually(is_ready)
            client = botocore.session.get_session().create_client(
                "s3", endpoint_url=url, **{k.lower(): v for k, v in keys.items()}
            )
            client.create_bucket(Bucket="runs")
            machine.environment |= keys | {"AWS_ENDPOINT_URL": url}
            yield lambda: [
                client.get_object(Bucket="runs", Key=item["Key"])["Body"].read()
                for item in client.list_objects_v2(Bucket="runs")["Contents"]
            ]
        finally:
            process.terminate()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as file:
        return b"".join(map(file.read, file.namelist()))


@pytest.mark.parametrize("kind", ["folder", pytest.param("s3", marks=pytest.mark.stack)])
@pytest.mark.slow
def test_runs_move_to_the_archive_come_back_and_can_be_erased_there(machine, watch, request, kind):
    folder = machine.directory / "archive"
    files = request.getfixturevalue("s3") if kind == "s3" else lambda: [path.read_bytes() for path in folder.iterdir()]
    place, broken = ("s3://runs/old", "s3://no-such-bucket") if kind == "s3" else (str(folder), "/dev/null/archive")
    with Server(machine) as server:
        first, second = store(server, "alpha", LOOP, user="ann"), store(server, "beta", user="bob")
        before = server.get(f"runs/{first}"), server.get(f"runs/{first}/context")
        with pytest.raises(httpx2.HTTPStatusError):
            prune(server, body_days=NOW, archive=broken)
        assert why_missing(server, first) == ""
        assert prune(server, body_days=NOW, archive=place)["archived_runs"] == 2
        assert "unarchive" in why_missing(server, first)
        machine.cli("unarchive", second[:8])
        assert (why_missing(server, second), bool(why_missing(server, first))) == ("", True)
        time.sleep(1.1)
        machine.cli("archive", "--older-than=0")
        assert server.get("runs") == []
        assert machine.json("erase", "--user=bob", "--yes")["removed"]["archived runs"] == 1
        (archived,) = map(unzipped, files())
        assert [word in archived for word in (b"alpha-end", b"beta", b"bob", second.encode())] == [
            True,
            False,
            False,
            False,
        ]
        machine.cli("unarchive", first)
        assert (server.get(f"runs/{first}"), server.get(f"runs/{first}/context")) == before


def answers(server, run):
    paths = (
        "runs",
        f"runs/{run}",
        f"runs/{run}/context",
        "cost",
        "findings",
        "failures",
        "search?q=alpha",
        f"audit?run={run}",
    )
    return [server.http.get(f"/api/{path}").raise_for_status().json() for path in paths]


@pytest.mark.slow
def test_backup_wipe_and_restore_give_the_same_answers(own, watch, tmp_path):
    run = store(own, 'alpha 北京 \\ " \u2028', LOOP, user="ann")
    own.send(f"runs/{run}/feedback", rating="down", reason="No")
    own.send(f"runs/{run}/pin", "PUT")
    before, backup = answers(own, run), tmp_path / "backup.zip"
    assert "is whole: 1 run, 13 spans" in own.machine.cli("backup", backup).stderr
    own.machine.stop_server()
    own.machine.run("rm", "-r", own.machine.home)

    with Server(own.machine) as server:
        whole = backup.read_bytes()
        for damaged in (whole[:-50], whole[:200] + bytes(40) + whole[240:]):
            (tmp_path / "damaged.zip").write_bytes(damaged)
            assert "damaged" in own.machine.cli("backup", "--check", "damaged.zip", status=1).stderr
            assert server.http.post("/api/restore", content=damaged).status_code == 400
        assert server.get("runs") == []
        own.machine.cli("restore", backup)
        assert answers(server, run) == before
        assert server.get("audit/verify")["problems"] == []
        server.send(f"runs/{run}/pin", "DELETE")
        assert "would be lost" in own.machine.cli("restore", backup, status=1).stderr
        own.machine.cli("restore", backup, "--data-only")
        assert answers(server, run)[:-1] == before[:-1]


@pytest.mark.slow
def test_a_backup_under_traffic_holds_every_run_that_was_acknowledged_before_it(empty_server, tmp_path):
    acknowledged, stop = [], threading.Event()

    def traffic():
        while not stop.is_set():
            watch = Watch()
            play_tools(LOOP[:1])
            acknowledged.append(empty_server.store(watch.at_exit()))

    (sender := threading.Thread(target=traffic)).start()
    try:
        before = eventually(lambda: len(acknowledged) > 3 and list(acknowledged))
        empty_server.machine.cli("backup", tmp_path / "backup.zip")
    finally:
        stop.set()
        sender.join()
    (tmp_path / "other").mkdir()
    with Server(Machine(tmp_path / "other")) as other:
        other.machine.cli("restore", tmp_path / "backup.zip")
        assert len(acknowledged) > len(before)
        assert all(len(other.get(f"runs/{run}/context")["messages"]) == 3 for run in before)


@pytest.mark.slow
def test_an_erased_user_is_gone_from_the_disk_and_stays_gone(own, watch):
    def recorded(conversation):
        watch = Watch()
        with glassloop.run(user="zq-user", conversation=conversation):
            play_tools(LOOP, "zq-answer", [user("zq-question")])
        return watch.at_exit()

    stored, late, other = recorded("zq-first"), recorded("zq-late"), store(own, "unrelated", user="someone")
    run = own.store(stored)
    own.send(f"runs/{run}/feedback", rating="down", reason="zq-reason")
    own.send(f"runs/{other}/feedback", rating="up", user="zq-user")
    own.send(f"runs/{run}/pin", "PUT", reason="zq-pin")
    own.machine.cli("backup", "before.zip")
    report = own.machine.json("erase", "--user=zq-user", "--yes")
    assert report["removed"] | {"messages": 0} == {
        "runs": 1,
        "spans": 13,
        "messages": 0,
        "findings": 1,
        "evaluations": 2,
        "events": 0,
        "archived runs": 0,
        "values in the audit log": 1,
        "archive files rewritten": 0,
    }
    assert report["remains"][0].startswith("Backups: 1")
    assert "Tempo" in report["remains"][1]

    own.store(stored), own.store(late)
    own.send(f"runs/{run}/feedback", rating="down", reason="zq-reason")
    own.machine.cli("restore", "before.zip", "--data-only")
    new = store(own, "afterwards", user="zq-user")
    eventually(lambda: [item["id"] for item in own.get("runs")] == [new, other] and not own.get("search", q="zq-"))
    own.machine.cli("erase", "--user=zq-user", input="y\n")
    assert own.get("audit/verify")["problems"] == []
    own.machine.stop_server()
    assert (on_disk(own, "zq-"), on_disk(own, "unrelated-end")) == (False, True)


@pytest.mark.slow
def test_erasing_a_conversation_leaves_its_users_others(empty_server, watch):
    store(empty_server, "one", user="ann", conversation="a/1")
    kept = store(empty_server, "two", user="ann", conversation="a/2")
    assert empty_server.machine.json("erase", "--conversation=a/1", "--yes")["removed"]["runs"] == 1
    assert [run["id"] for run in empty_server.get("runs")] == [kept]
    assert "no run had that id" in empty_server.machine.cli("erase", "--user=nobody", "--yes").stderr


@pytest.mark.slow
def test_a_user_whose_id_was_redacted_is_found_and_erased_by_that_id(empty_server, watch):
    run = store(empty_server, "one", toml='[privacy]\nredact = ["email"]', user="ann@example.com")
    (found,) = empty_server.machine.json("runs", "--user=ann@example.com")
    assert (found["id"], "@" in found["user"]) == (run, False)
    assert empty_server.machine.json("erase", "--user=ann@example.com", "--yes")["removed"]["runs"] == 1
    assert empty_server.get("runs") == []


@pytest.mark.slow
def test_a_backup_writes_over_a_file_only_if_asked_to(empty_server):
    path = empty_server.machine.directory / "only-copy.zip"
    path.write_text("precious")
    assert "--replace" in empty_server.machine.cli("backup", path, status=1).stderr
    assert path.read_text() == "precious"
    empty_server.machine.cli("backup", path, "--replace")
    empty_server.machine.cli("backup", path, "--check")


@pytest.mark.slow
def test_a_comparison_takes_its_prompts_from_runs_that_sampling_has_kept(empty_server, watch):
    for version in ("old", "new"):
        for share in (1, 0):
            watch = watching(f"[sampling]\nshare = {share}")
            with glassloop.run(version=version):
                play_tools([], messages=[{"role": "system", "content": f"Be {version}."}, user("Go")])
            empty_server.store(watch.at_exit())
    assert prune(empty_server, grace_hours=0)["sampled_bodies"]
    assert empty_server.get("compare", a="old", b="new")["prompt_diff"][-2:] == ["-Be old.", "+Be new."]


@pytest.mark.slow
def test_the_archive_and_restores_lose_nothing_and_bring_nothing_back(own, watch):
    machine, place = own.machine, str(own.machine.directory / "archive")
    run, gone = store(own, "alpha", user="ann"), store(own, "beta", user="bob")
    machine.cli("backup", "whole.zip")
    prune(own, body_days=NOW, archive=place)
    machine.cli("backup", "without-bodies.zip")
    own.send(f"runs/{run}/feedback", rating="down", reason="Late")
    prune(own, run_days=NOW, archive=place)
    prune(own, archive=place)
    machine.cli("unarchive", run)
    machine.cli("restore", "without-bodies.zip", "--data-only")
    assert (why_missing(own, run), own.get(f"runs/{run}")["evaluations"][0]["explanation"]) == ("", "Late")

    machine.cli("restore", "whole.zip")
    prune(own, run_days=NOW)
    (machine.directory / "archive").rename(machine.directory / "away")
    assert "until you erase again" in machine.json("erase", "--user=bob", "--yes")["remains"][0]
    (machine.directory / "away").rename(place)
    assert machine.json("erase", "--user=bob", "--yes")["removed"]["archive files rewritten"] == 1
    machine.cli("restore", "whole.zip", "--data-only")
    assert gone not in [item["id"] for item in own.get("runs")]


@pytest.mark.slow
def test_an_older_backup_does_not_bring_back_a_user_who_was_erased_after_their_runs_expired(empty_server, watch):
    store(empty_server, "alpha", user="ann")
    empty_server.machine.cli("backup", "whole.zip")
    prune(empty_server, run_days=NOW)
    empty_server.send("erase", user="ann").raise_for_status()
    empty_server.machine.cli("restore", "whole.zip", "--data-only")
    assert (empty_server.get("runs"), empty_server.get("search", q="alpha")) == ([], [])


def test_another_projects_settings_do_not_shorten_retention(tmp_path, monkeypatch):
    with closing(Database(tmp_path / "control.db")) as database:
        for name, text in (("one", "[retention]\nrun_days = 0"), ("other", "[judge]\nshare = 0.5")):
            (tmp_path / name).write_text(text)
            monkeypatch.setenv("GLASSLOOP_CONFIG", str(tmp_path / name))
            settings = ServerSettings(database)
        assert (settings.retention().run_days, settings.now.judge.share) == (0, 0.5)
        (tmp_path / "one").write_text("[guards]")
        assert settings.retention().run_days == 90


def test_turning_light_mode_off_sends_what_later_calls_point_to(server):
    watch = watching("[sampling]\nlight = true")
    messages = play_tools([])
    watch.engine.locked(lambda: watch.sampler.apply(SamplingSettings()))
    play_tools([], messages=[*messages, user("More")])
    assert why_missing(server, server.store(watch.at_exit())) == ""


@pytest.mark.slow
def test_sampling_keeps_what_erred_was_judged_or_was_approved(empty_server, watch):
    none = "[sampling]\nshare = 0"
    plain, judged, approved = (store(empty_server, name, toml=none) for name in ("plain", "judged", "approved"))
    watch = watching(none)
    with suppress(KeyError), glassloop.run():
        play_tools([])
        raise KeyError
    watch.engine.record(EvaluationRecord(run_id=judged, time=time.time_ns(), source="judge", name="safety", score=5))
    erred = empty_server.store(watch.at_exit())
    asked = {"id": "ab" * 8, "run_id": approved, "call": 1, "tool": "pay", "rule": "", "arguments": "{}", "reason": ""}
    asked |= {"context": [], "schema": {}, "waited_seconds": 0, "deadline_seconds": 600, "default": "reject"}
    empty_server.send(
        "reports", holder="ef" * 8, service="s", runs={}, requests=[asked], overdue=[], happenings=[], idle_rules=[]
    )
    empty_server.send(f"approvals/{asked['id']}", decision="approve").raise_for_status()
    prune(empty_server, grace_hours=0)
    assert [run for run in (plain, judged, approved, erred) if why_missing(empty_server, run)] == [plain]

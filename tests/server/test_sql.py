"""Users' own SQL: what it can ask, and all that it cannot do."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import glassloop
from tests.support.model import ScriptedModel
from tests.support.processes import ROOT, Machine, Server
from tests.support.watch import Watch, play_tools, user

PAGE = (ROOT / "docs/sql.md").read_text("utf-8")
QUERIES = dict(re.findall(r"```sql\n-- (.*?)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with Server(Machine(tmp_path_factory.mktemp("sql"))) as server:
        yield server


@pytest.fixture
def store(own_server, watch):
    """Two runs, each of which was delivered twice."""
    if not own_server.get("runs"):
        with glassloop.run(user="ada", version="v1") as run:
            play_tools([("status", {"job": 1}, "Error: timeout")] * 3, messages=[user("Is it done?")])
        with glassloop.run(user="bo", version="v2"):
            play_tools([("lookup", {}, "found")])
        own_server.store(watch.at_exit()), own_server.store(watch.telemetry)
        own_server.send(f"runs/{run.id}/feedback", rating="down", reason="Slow").raise_for_status()
    return own_server


def rows(server, query, **options):
    response = server.send("sql", query=query, **options)
    assert response.is_success, response.text
    return [list(row.values()) for row in response.json()["rows"]]


def test_the_ten_queries_give_the_right_answers(store):
    found = {title: rows(store, query) for title, query in QUERIES.items()}
    assert (len(found), all(found.values())) == (10, True)
    assert found["Spend by day and service"][0][1:] == ["agent", 0.0027, 0]
    assert found["The users who cost most"] == [["ada", 1, 0.0018], ["bo", 1, 0.0009]]
    assert found["The tools that fail most often"] == [["status", 3, 3]]
    assert found["How often each version gets a finding"] == [["agent", "v1", 1, 1], ["agent", "v2", 1, 0]]
    assert sorted(found["The commonest orders of tools"]) == [[["lookup"], 1], [["status"] * 3, 1]]
    assert found["What people asked before a thumbs-down"][0][1:] == ["Is it done?", "Slow"]
    assert rows(store, "SELECT count(), sum(cost) FROM model_calls") == [[6, pytest.approx(0.0027)]]
    assert rows(store, "SELECT count() FROM model_calls", origin="demo") == [[0]]


def test_the_views_have_the_documented_columns_and_each_can_be_named(store):
    documented = re.findall(r"^\| `(\w+)` \| [^|]+ \| (.*) \|$", PAGE, re.MULTILINE)
    assert len(documented) == 6
    for view, columns in documented:
        names = re.findall(r"`(\w+)`", columns)
        assert store.send("sql", query=f"SELECT * FROM {view}").json()["columns"] == names
        assert rows(store, f"SELECT {', '.join(names)} FROM {view}")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("\ufeffselect COUNT(*) from runs; -- all of them\r\n", [[2]]),
        ("WITH mine AS (SELECT * FROM runs WHERE user = 'bo') SELECT calls FROM mine", [[2]]),
        ("SELECT user, rank() OVER (ORDER BY cost DESC) FROM runs ORDER BY user", [["ada", 1], ["bo", 2]]),
        ("SELECT CASE user WHEN 'ada' THEN 1 ELSE 0 END AS n FROM runs ORDER BY n", [[0], [1]]),
        ("SELECT count(DISTINCT r.id) FROM runs r LEFT JOIN tool_calls t ON t.run_id = r.id", [[2]]),
        ("SELECT count() FROM runs WHERE start > now() - INTERVAL 1 DAY AND EXISTS (SELECT 1 FROM findings)", [[2]]),
        ("SELECT DISTINCT model FROM runs ARRAY JOIN models AS model", [["gpt-4o"]]),
        ("SELECT 1 INTERSECT SELECT 1", [[1]]),
        (
            "SELECT CAST('7' AS Int32), '8'::UInt64, '{a:String} %s ; file()', 0/0",
            [[7, 8, "{a:String} %s ; file()", None]],
        ),
    ],
)
def test_ordinary_sql_works(store, query, expected):
    assert rows(store, query) == expected


def test_the_command_prints_a_table_or_objects_and_says_what_is_cut_or_wrong(store):
    machine, query = store.machine, "SELECT user, calls FROM runs ORDER BY user"
    assert machine.json("sql", query) == [{"user": "ada", "calls": 4}, {"user": "bo", "calls": 2}]
    done = machine.cli("sql", "-", "--limit=1", input=query)
    assert (done.stdout.split(), "there are more" in done.stderr) == (["user", "calls", "ada", "4"], True)
    assert "The views are runs, model_calls" in machine.cli("sql", "SELECT 1 FROM spans", status=1).stderr
    complaint = machine.cli("sql", "SELECT cots FROM runs", status=1).stderr
    assert ("cots" in complaint, "run_states" in complaint, len(complaint) < 200) == (True, False, True)


WAYS_OUT = """
INSERT INTO glassloop.erased (hash) VALUES (1)
INSERT INTO FUNCTION file('{new}', CSV) SELECT 1
WITH a AS (SELECT 1) INSERT INTO FUNCTION file('{new}', CSV) SELECT * FROM a
DROP TABLE glassloop.findings
TRUNCATE TABLE glassloop.findings
DELETE FROM glassloop.findings WHERE 1
ALTER TABLE glassloop.findings DELETE WHERE 1
CREATE TABLE t ENGINE = File(CSV, '{new}') AS SELECT 1
BACKUP DATABASE glassloop TO File('{new}')
SYSTEM STOP MERGES
SET readonly = 0
USE glassloop
SHOW SETTINGS LIKE '%'
DESCRIBE file('{secret}')
EXPLAIN SELECT * FROM file('{secret}')
SELECT 1; DROP TABLE glassloop.findings
SELECT 1) ; DROP TABLE glassloop.findings; SELECT (1
SELECT 1) INTO OUTFILE '{new}' --
SELECT 1 INTO OUTFILE '{new}'
SELECT 1 FORMAT Template
SELECT 1 SETTINGS max_execution_time = 0
SELECT * FROM (SELECT 1 SETTINGS readonly = 0)
(SELECT 1) SETTINGS max_memory_usage = 0
SELECT file('{secret}')
SELECT `file`('{secret}')
SELECT arrayMap(file, ['{secret}'])
WITH file AS f SELECT arrayMap(f, ['{secret}'])
SELECT arrayMap(name -> file(name), ['{secret}'])
SELECT * APPLY file FROM (SELECT '{secret}')
SELECT * REPLACE (file('{secret}') AS id) FROM runs
SELECT count() OVER (PARTITION BY file('{secret}')) FROM runs
SELECT id FROM runs ORDER BY calls WITH FILL TO length(file('{secret}'))
SELECT quantile(length(file('{secret}')) / 100)(cost) FROM runs
SELECT * FROM file('{secret}', LineAsString)
SELECT * FROM '{secret}'
SELECT * FROM `{secret}`
SELECT * FROM default.`{secret}`
SELECT 'x' IN `{secret}`
SELECT 'x' IN default.`{secret}`
SELECT 'x' IN file('{secret}', LineAsString)
SELECT * FROM runs JOIN file('{secret}', LineAsString) ON true
SELECT * FROM url('{url}/data', LineAsString)
SELECT 'x' IN url('{url}/data', LineAsString)
SELECT * FROM s3('{url}/bucket/data', NOSIGN, LineAsString)
SELECT * FROM remote('{address}', system.one)
SELECT * FROM mysql('{address}', 'a', 'b', 'c', 'd')
SELECT * FROM postgresql('{address}', 'a', 'b', 'c', 'd')
SELECT * FROM sqlite('{home}/control.db', tokens)
SELECT * FROM executable('true', CSV, 'a String')
SELECT * FROM Python(rows)
SELECT * FROM merge('glassloop', '.*')
SELECT * FROM view(SELECT * FROM runs)
SELECT * FROM (EXPLAIN SELECT 1)
SELECT * FROM system.settings
SELECT * FROM "system"."settings"
SELECT * FROM information_schema.tables
SELECT * FROM glassloop.spans
SELECT * FROM events
SELECT * FROM (WITH events AS (SELECT 1) SELECT * FROM events), events
SELECT 0 IN system.one
SELECT 0 IN (system.one)
WITH system.one AS t SELECT 0 IN t
SELECT getSetting('max_threads')
SELECT current_setting('max_threads')
SELECT getServerSetting('path')
SELECT @@version
SELECT hostName()
SELECT hasColumnInTable('glassloop', 'spans', 'cost')
SELECT joinGet('glassloop.spans', 'cost', 1)
SELECT dictGet('a', 'b', 1)
SELECT aiGenerate('a')
SELECT generateSerialID('a')
SELECT sleep(1)
SELECT * FROM {{name:Identifier}}
"""


def test_each_way_to_write_or_to_reach_outside_is_refused(store):
    directory, secret = store.machine.directory, os.urandom(8).hex()
    (directory / "secret.csv").write_text(secret)
    before = rows(store, "SELECT count() FROM findings")
    with ScriptedModel() as listener:
        places = {"secret": directory / "secret.csv", "new": directory / "new.csv", "home": store.machine.home}
        places |= {"url": listener.url, "address": listener.url.removeprefix("http://")}
        answers = {way: store.send("sql", query=way.format(**places)) for way in WAYS_OUT.strip().splitlines()}
    assert {way: answer.text for way, answer in answers.items() if answer.status_code != 400} == {}
    assert not any(secret in answer.text for answer in answers.values())
    assert (listener.received, (directory / "new.csv").exists()) == ([], False)
    assert rows(store, "SELECT count() FROM findings") == before


@pytest.mark.slow
def test_a_heavy_query_is_stopped_and_ingest_goes_on(store):
    def error(query):
        return store.send("sql", query=query).json()["error"]

    many = "(SELECT arrayJoin(range(100000)) AS n)"
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(error, f"SELECT sum(sipHash64(a.n, b.n)) FROM {many} AS a, {many} AS b")
        stored = 0
        while not endless.done():
            watch = Watch(service="meanwhile")
            play_tools([])
            store.store(watch.at_exit())
            stored += not endless.done()
    assert ("stopped after 10 seconds" in endless.result(), stored > 2) == (True, True)
    assert "500 MB" in error(f"SELECT length(groupArray(repeat(toString(a.n), 99))) FROM {many} AS a, {many} AS b")
    assert "over 50 MB" in error("SELECT repeat(toString(n), 2000) FROM (SELECT arrayJoin(range(9000)) AS n)")
    assert "length" in error("SELECT 1" + " " * 20_000)

"""Reading and removing scores."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from statistics import fmean

from msgspec import Struct
from msgspec.structs import asdict

from glassloop._model.scores import OUTCOME, SOURCES, ScoreValue
from glassloop._protocol.runs import Evaluation, RunFilter, RunSummary, ScoredRun
from glassloop._protocol.scores import GRADERS
from glassloop_server.store.maintenance import MUTATING
from glassloop_server.store.reader import Reader
from glassloop_server.store.run_filter import run_conditions
from glassloop_server.store.score_sql import HAS_ANSWER, PRECEDENCE, weighted_scores
from glassloop_server.store.writer import Writer


class RunScore(Struct):
    """One source's score for a run. A label has no value, and a boolean's is the share of its authors who said yes."""

    run_id: str
    source: str
    name: str
    scope: str
    kind: str
    value: float | None
    label: str
    reason: str
    time: datetime

    @property
    def plain(self) -> ScoreValue:
        """The label, the boolean or the number. Authors who disagree on a boolean make it a number."""
        if self.value is not None and (self.kind == "number" or self.value not in (0, 1)):
            return self.value
        return self.value == 1 if self.kind == "boolean" and self.label in ("true", "false") else self.label


class ScoreSummary(Struct):
    source: str
    name: str
    # How many runs have it, or how many conversations if that is its scope.
    runs: int
    # None for a label.
    mean: float | None
    kind: str
    scope: str
    # How many runs the mean stands for. It is more than `runs` only for the judge, which takes a sample.
    stands_for: float
    # How often each of the most common labels was given.
    labels: dict[str, int]


def run_scores(reader: Reader, run_ids: Collection[str]) -> list[RunScore]:
    """Includes their conversations' scores. Of those that share a name, the one that stands for it comes first."""
    sql = f"SELECT * FROM run_scores WHERE run_id IN {{ids:Array(String)}} ORDER BY name, {PRECEDENCE}"
    return reader.rows(RunScore, sql, ids=list(run_ids)) if run_ids else []


def scores_of_few(reader: Reader, runs: list[RunSummary]) -> list[RunScore]:
    """Gives what `run_scores` does. The view first joins every scored conversation, which is too slow for a list."""
    given = _given(reader, runs)
    found = []
    for run in runs:
        groups: defaultdict[tuple[str, str, str], list[Evaluation]] = defaultdict(list)
        for item in given[run.id]:
            if item.name != OUTCOME or item.scope == "run" or not any(key[1] == OUTCOME for key in groups):
                groups[item.source, item.name, item.scope].append(item)
        for (source, name, scope), items in groups.items():
            values, newest = [item.score for item in items if item.kind != "label"], items[0]
            value = fmean(values) if values else None
            found.append(
                RunScore(run.id, source, name, scope, newest.kind, value, newest.label, newest.explanation, newest.time)
            )
    rank = {source: place for place, source in enumerate(SOURCES)}
    return sorted(found, key=lambda item: (item.name, rank.get(item.source, -1), item.scope == "conversation"))


def with_scores(reader: Reader, runs: list[RunSummary]) -> list[ScoredRun]:
    scores: defaultdict[str, dict[str, ScoreValue]] = defaultdict(dict)
    grades: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for item in scores_of_few(reader, runs):
        own = scores[item.run_id]
        own.setdefault(f"{item.source}:{item.name}" if item.name in (*own, *GRADERS) else item.name, item.plain)
        if item.source in GRADERS:
            grades[item.run_id, item.source].append(item.value or 0)
    for (run_id, source), values in grades.items():
        scores[run_id][source] = fmean(values)
    return [ScoredRun(**asdict(run), scores=scores[run.id]) for run in runs]


def score_summaries(reader: Reader, wanted: RunFilter) -> list[ScoreSummary]:
    where, parameters = run_conditions(wanted)
    sql = f"""
    SELECT source, name, scope, count() AS runs, sum(weight) AS stands_for,
        if(count(value) = 0, NULL, avgWeighted(value, weight)) AS mean,
        multiIf(
            count(value) = 0, 'label',
            countIf(given.kind = 'number' OR value NOT BETWEEN 0 AND 1) = 0 AND countIf(given.kind = 'boolean') > 0,
            'boolean', 'number'
        ) AS kind,
        mapFromArrays(
            arrayMap(pair -> pair.1, approx_top_kIf(8, 1000)(toString(label), label != '') AS common),
            arrayMap(pair -> pair.2, common)
        ) AS labels
    FROM {weighted_scores(where)} AS given GROUP BY source, name, scope ORDER BY source, name, scope LIMIT 200
    """
    return reader.rows(ScoreSummary, sql, **parameters)


def answered_runs(reader: Reader, wanted: RunFilter) -> int:
    """Counts the runs that the judge could score."""
    where, parameters = run_conditions(wanted)
    (row,) = reader.rows(dict, f"SELECT count() AS runs FROM runs WHERE {where} AND {HAS_ANSWER}", **parameters)
    return int(row["runs"])


def _scored_siblings(reader: Reader, runs: list[RunSummary]) -> dict[str, str]:
    """The runs that hold scores for these runs' conversations, each with its conversation."""
    holders = "SELECT run_id FROM evaluations WHERE scope = 'conversation'"
    if not reader.rows(dict, f"{holders} LIMIT 1"):
        return {}
    sql = f"SELECT id, conversation_id FROM runs WHERE conversation_id IN {{ids:Array(String)}} AND id IN ({holders})"
    rows = reader.rows(dict, sql, ids=list({run.conversation_id for run in runs}))
    return {row["id"]: row["conversation_id"] for row in rows}


def _given(reader: Reader, runs: list[RunSummary]) -> dict[str, list[Evaluation]]:
    """For each run, each author's newest scores for it and its conversation: newest first, and an import's last."""
    conversations = _scored_siblings(reader, runs) if runs else {}
    stored = reader.evaluations({*conversations, *(run.id for run in runs)}) if runs else []
    owned: defaultdict[tuple[str, str], dict[tuple[str, str, str], Evaluation]] = defaultdict(dict)
    for item in sorted(stored, key=lambda item: (item.source != "import", item.time), reverse=True):
        owner = item.run_id if item.scope == "run" else conversations.get(item.run_id, "")
        owned[item.scope, owner].setdefault((item.source, item.name, item.author), item)
    return {
        run.id: [*owned["conversation", run.conversation_id].values(), *owned["run", run.id].values()] for run in runs
    }


def given_scores(reader: Reader, run: RunSummary) -> list[Evaluation]:
    """Each author's scores for the run and for its conversation. Those that a later one has replaced are left out."""
    return sorted(_given(reader, [run])[run.id], key=lambda item: (item.source, item.name, item.time))


def delete_score(writer: Writer, reader: Reader, run: RunSummary, name: str, authors: list[str]) -> bool:
    """Deletes a user's own score from the run or its conversation. Returns False if there was none."""
    where = (
        "source = 'custom' AND name = {name:String} AND author IN {authors:Array(String)}"
        " AND (run_id = {id:String} OR scope = 'conversation' AND run_id IN {siblings:Array(String)})"
    )
    parameters = {"name": name, "authors": authors, "id": run.id, "siblings": list(_scored_siblings(reader, [run]))}
    if found := reader.rows(dict, f"SELECT 1 FROM evaluations WHERE {where} LIMIT 1", **parameters):
        writer.alter(f"ALTER TABLE evaluations DELETE WHERE {where} {MUTATING}", **parameters)
    return bool(found)


def scores_without_runs(reader: Reader) -> int:
    """Counts the last week's scores whose run is not stored, as after a mistyped id. A new run gets a minute."""
    (row,) = reader.rows(
        dict,
        "SELECT count() AS scores FROM evaluations FINAL WHERE source IN ('feedback', 'custom')"
        " AND time BETWEEN now() - INTERVAL 7 DAY AND now() - INTERVAL 1 MINUTE"
        " AND run_id NOT IN (SELECT id FROM run_states)",
    )
    return int(row["scores"])


def known_users(reader: Reader, run_id: str, users: list[str]) -> list[str]:
    """Returns those of the users who have given the run a thumb or a score, and then the one whom it was for."""
    sql = (
        "SELECT name FROM (SELECT author AS name, 0 AS rank FROM evaluations"
        " WHERE run_id = {id:String} AND source IN ('feedback', 'custom')"
        " UNION ALL SELECT user, 1 FROM runs WHERE id = {id:String}) WHERE name IN {users:Array(String)} ORDER BY rank"
    )
    return [row["name"] for row in reader.rows(dict, sql, id=run_id, users=users)]

"""Pieces of SQL that filter, sort and average runs by their scores. They read the views of scores."""

from typing import Any

from glassloop._model.scores import SOURCES
from glassloop._protocol.scores import GRADERS, ScoreCondition, parse_conditions, shown_score
from glassloop_server.store.models import FAILED_STATUSES

# A label of the user's own means nothing to us, whatever its words.
NEGATIVE = "SELECT run_id FROM evaluations FINAL WHERE label IN ('negative', 'fail', 'failure') AND kind = 'boolean'"
_CORRECTED = "label = 'failure' AND run_id NOT IN (SELECT run_id FROM run_scores WHERE label = 'failure')"
# The rest are conditions on the view `runs`.
_FAULTY = f"status IN {FAILED_STATUSES} OR id IN (SELECT run_id FROM findings)"
WENT_WRONG = f"({_FAULTY} OR id IN ({NEGATIVE} AND NOT ({_CORRECTED})))"
# For the judge's sample, a run stays flagged after its outcome is corrected, since that is why it was taken.
FLAGGED = f"({_FAULTY} OR id IN ({NEGATIVE}))"
HAS_ANSWER = "(status = 'completed' AND output != '')"

# Of a run's scores that share a name, the first in this order stands for the name.
PRECEDENCE = f"indexOf({list(SOURCES)}, toString(source)), scope = 'conversation'"


def _standing(condition: ScoreCondition, key: str) -> str:
    """A table of the runs that have the score."""
    name = f"{{{key}_name:String}}"
    if not condition.source and condition.name in GRADERS:
        return (
            "(SELECT run_id, avg(score) AS value, emptyArrayString() AS labels FROM evaluations FINAL"
            f" WHERE source = {name} GROUP BY run_id)"
        )
    return (
        f"(SELECT run_id, value, labels FROM run_scores WHERE name = {name} AND {{{key}_source:String}} IN (source, '')"
        f" ORDER BY {PRECEDENCE} LIMIT 1 BY run_id)"
    )


def _test(condition: ScoreCondition, key: str) -> str:
    if condition.operator in ("has", "lacks"):
        return "true"
    if isinstance(condition.value, str):
        matches = f"arrayExists(one -> lowerUTF8(one) = lowerUTF8({{{key}_value:String}}), labels)"
        return matches if condition.operator == "=" else f"NOT {matches}"
    return f"value {condition.operator} {{{key}_value:Float64}}"


def _parameters(condition: ScoreCondition, key: str) -> dict[str, Any]:
    value = condition.value if isinstance(condition.value, str) else float(condition.value)
    return {f"{key}_name": condition.name, f"{key}_source": condition.source, f"{key}_value": value}


def score_conditions(text: str) -> tuple[str, dict[str, Any]]:
    """Returns a condition on the view `runs`, which may be empty, and the parameters of it and of `sorted_score`."""
    tests, parameters = [], _parameters(shown_score(text), "sorted")
    for number, condition in enumerate(parse_conditions(text)):
        key, among = f"score{number}", "NOT IN" if condition.operator == "lacks" else "IN"
        tests.append(f"id {among} (SELECT run_id FROM {_standing(condition, key)} WHERE {_test(condition, key)})")
        parameters |= _parameters(condition, key)
    return " AND ".join(tests), parameters


def score_table(reference: str) -> tuple[str, dict[str, Any]]:
    """Returns a table of one score's `run_id`, `value` and `labels`, and its parameters."""
    return _standing(shown_score(reference), "listed"), _parameters(shown_score(reference), "listed")


def sorted_score(text: str) -> str:
    """Returns an expression on the view `runs`. It is NaN for a run without the score, which sorts last either way."""
    table = _standing(shown_score(text), "sorted")
    pairs = f"(SELECT arraySort(groupArray((run_id, ifNull(value, nan)))) FROM {table})"
    return f"transform(id, tupleElement({pairs}, 1), tupleElement({pairs}, 2), nan)"


def weighted_scores(where: str, more: str = "", period: str = "false") -> str:
    """Returns a table of the scores of the runs that meet `where`. Average them with `avgWeighted(value, weight)`.

    It has the columns of `run_scores`, `weight`, and the run's `conversation_id`, `environment`, `service`, `agent`,
    `version` and `start`. `more` adds expressions on `runs`, such as "user". A conversation's score appears once.
    Runs that differ in the expression `period` are treated as if each period had been asked for alone.

    The judge takes every flagged run and only a sample of the rest, and reviewers follow the judge. So their scores
    are weighted, within each agent's flagged and other runs, to add up to the number of those runs. A run that was
    picked on purpose stands for itself.
    """
    stratum = "PARTITION BY period, source, name, service, agent, is_flagged"
    graded = f"SELECT run_id FROM evaluations WHERE source IN {GRADERS}"
    # Counting the runs that a sample stands for takes a pass over them all, which is left out if nothing is graded.
    strata = f"""
        SELECT id AS graded_id, {FLAGGED} AS is_flagged, {HAS_ANSWER} AS has_answer,
            countIf(has_answer) OVER (PARTITION BY {period}, service, agent, is_flagged) AS stratum_runs
        FROM runs WHERE (SELECT count() FROM ({graded})) > 0 AND {where} QUALIFY id IN ({graded})
    """
    return f"""(
    SELECT *, if(
        source NOT IN {GRADERS} OR sample_weight = 0,
        1,
        greatest(
            1,
            (stratum_runs - countIf(sample_weight = 0) OVER ({stratum}))
                * sample_weight / sum(sample_weight) OVER ({stratum})
        )
    ) AS weight
    FROM (
        SELECT *, id AS run_id, multiIf(chance = 0 OR NOT has_answer, 0, is_flagged, 1, 1 / chance) AS sample_weight
        FROM (
            SELECT * FROM (
                SELECT id, conversation_id, environment, service, agent, version, start, {f"{more}, " if more else ""}
                    {period} AS period, arrayJoin([id, conversation_id]) AS own_id
                FROM runs WHERE {where}
            ) AS population
            JOIN standing_scores ON own_id = scored_id
            WHERE scored_id = if(scope = 'run', id, conversation_id)
            ORDER BY start DESC
            LIMIT 1 BY period, scored_id, scope, source, name
        ) AS scored
        LEFT JOIN ({strata}) AS strata ON id = graded_id
    ))"""

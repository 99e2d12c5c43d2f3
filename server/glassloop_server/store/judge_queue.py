"""Which runs the judge should score next."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from glassloop._settings.quality import Criterion
from glassloop_server.store.reader import Reader
from glassloop_server.store.run_filter import OWN_RUNS
from glassloop_server.store.score_sql import FLAGGED, HAS_ANSWER, NEGATIVE

_BATCH = 20
_IS_RECENT = f"(stored_at > now() - INTERVAL 1 DAY OR id IN ({NEGATIVE} AND time > now() - INTERVAL 1 DAY))"


class RunToJudge(Struct):
    id: str
    agent: str
    # The probability with which it was taken, or 0 if it was picked for its risk.
    chance: float


def runs_to_judge(
    reader: Reader, share: float, criteria: Collection[Criterion], riskiest: Sequence[str], skipped: Collection[str]
) -> list[RunToJudge]:
    """The riskiest come first and then the flagged, but every fourth run is from the sample of the rest.

    So the mean can be weighted even if the judge reaches its daily limit. For the same reason the order is random.
    A run that was scored on request by only some of the criteria is still due.
    """
    sql = f"""
    SELECT id, agent, chance FROM (
        SELECT id, agent, indexOf({{riskiest:Array(String)}}, id) AS place, {FLAGGED} AS is_flagged,
            place = 0 AND NOT is_flagged AS is_sample,
            toFloat64(multiIf(place > 0, 0, is_flagged, 1, {{share:Float64}})) AS chance,
            row_number() OVER (PARTITION BY is_sample ORDER BY place = 0, place, cityHash64(id, 'order')) AS turn
        FROM runs
        WHERE {OWN_RUNS} AND {HAS_ANSWER}
            AND (place > 0 OR {_IS_RECENT} AND cityHash64(id, 'judge') % 1000000 < chance * 1000000)
            AND id NOT IN (
                SELECT run_id FROM evaluations WHERE source = 'judge' AND name IN {{criteria:Array(String)}}
                GROUP BY run_id
                HAVING max(evaluations.chance) > 0 OR hasAll(groupArray(lowerUTF8(name)), {{for_all:Array(String)}})
            )
            AND id NOT IN {{skipped:Array(String)}}
    ) ORDER BY if(is_sample, turn * 3, turn), is_sample LIMIT {_BATCH}
    """
    names = {
        "criteria": [item.name for item in criteria],
        "for_all": [item.name.lower() for item in criteria if item.agent == "*"],
    }
    return reader.rows(RunToJudge, sql, share=share, riskiest=list(riskiest), skipped=list(skipped), **names)


def was_picked(reader: Reader, run_id: str) -> bool:
    """Whether the judge has scored the run on purpose, and not as part of its sample."""
    sql = "SELECT chance FROM evaluations FINAL WHERE run_id = {id:String} AND source = 'judge'"
    return {row["chance"] for row in reader.rows(dict, sql, id=run_id)} == {0}

"""The runs that went wrong in any way, each with the reasons."""

from glassloop._model.scores import OUTCOME
from glassloop._protocol.runs import FailedRun, RunFilter
from glassloop_server.control import audit
from glassloop_server.control.database import Database
from glassloop_server.store.failures import count_failed_runs, failed_runs, runs_cut_short
from glassloop_server.store.models import FAILED_STATUSES
from glassloop_server.store.reader import Reader
from glassloop_server.store.scores import scores_of_few


def count_failures(reader: Reader, database: Database, wanted: RunFilter) -> int:
    return count_failed_runs(reader, wanted, audit.runs_with_interventions(database))


def failures(reader: Reader, database: Database, wanted: RunFilter) -> list[FailedRun]:
    intervened = audit.runs_with_interventions(database)
    runs = failed_runs(reader, wanted, intervened)
    ids = [run.id for run in runs]
    evaluations, cut_short = reader.evaluations(ids), runs_cut_short(reader, ids)
    standing = {item.run_id for item in scores_of_few(reader, runs) if (item.name, item.label) == (OUTCOME, "failure")}
    found = []
    for run in runs:
        own = [item for item in evaluations if item.run_id == run.id and item.source != "custom"]
        reasons = [f"{run.status} {run.error_type}".strip()] * (run.status in FAILED_STATUSES)
        reasons += [*run.findings, *["intervention"] * (run.id in intervened), *["cut short"] * (run.id in cut_short)]
        reasons += ["thumbs-down"] * any(item.label == "negative" for item in own)
        reasons += ["outcome failure"] * (run.id in standing)
        found.append(FailedRun(run, reasons + [f"rule {item.name}" for item in own if item.label == "fail"]))
    return found

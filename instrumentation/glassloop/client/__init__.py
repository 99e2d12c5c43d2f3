"""The server's API, route for route. The commands and `glassloop.Client` talk to the server through it."""

import getpass
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, Literal, TypeVar
from urllib.parse import quote

import httpx2
import msgspec
from msgspec.structs import asdict

from glassloop._protocol import runs as models
from glassloop._protocol.breakdown import CostBreakdown
from glassloop._protocol.calls import CallContent
from glassloop._protocol.cases import Case
from glassloop._protocol.control import RunAction
from glassloop._protocol.imports import ImportAnswer, ImportQuestion
from glassloop._protocol.recheck import PastConversation, RecheckResults
from glassloop._protocol.runs import RunFilter
from glassloop._protocol.scores import Grade
from glassloop._protocol.sql import DEFAULT_ROWS, Origin, SqlResult
from glassloop._protocol.triage import PatternReport, ProblemList, ProblemSummary, RunDiagnosis, TriageQueue
from glassloop._settings.quality import Criterion
from glassloop._util import jsonio
from glassloop._util.home import home, recorded_server, token_for
from glassloop._util.jsonio import Object
from glassloop.client._http import ClientError, RequestRefused, open_response

__all__ = ["ApiClient", "ClientError", "Learnt", "RequestRefused", "RunFilter", "when_learnt"]

T = TypeVar("T")
Learnt = TypeVar("Learnt", TriageQueue, PatternReport, ProblemList, RunDiagnosis)


def when_learnt(ask: Callable[[], Learnt]) -> Learnt:
    """The server waits a minute or so before it answers that it is still learning, so this loop does not spin."""
    while (answer := ask()).is_learning:
        pass
    return answer


def _login() -> str:
    """Tells apart the people who share a token, or who use a server that needs none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""


def _with_limit(wanted: RunFilter) -> dict[str, str]:
    """For the routes whose default limit is not the filter's."""
    return wanted.parameters() | {"limit": str(wanted.limit)}


class ApiClient:
    """Talks to `url`, or else to GLASSLOOP_SERVER or the server of this GLASSLOOP_HOME. It never starts a server.

    A `run` argument is a run's id, a unique prefix of one, or "last". Runs, findings and costs come back typed.
    The operator's reports, such as the audit log, come back as the JSON objects that the API sends.
    """

    def __init__(self, url: str = "", token: str = "") -> None:
        recorded = recorded_server(home())
        url = url or os.environ.get("GLASSLOOP_SERVER", "").strip() or (recorded.console if recorded else "")
        if not url:
            raise ClientError("no server is running; start one with `glassloop serve`, or set GLASSLOOP_SERVER")
        self.url = url.rstrip("/")
        self._token = token or token_for(home(), self.url, "viewer")

    def sync(self) -> None:
        """Has the server take in and link all that has arrived, so that a run which has just ended is seen whole."""
        try:
            self._call("POST", object, "sync")
        except RequestRefused as error:
            # An older server lacks this route, and catches up inside each request.
            if error.status != 404:
                raise

    def runs(self, wanted: RunFilter) -> list[models.ScoredRun]:
        return self._call("GET", list[models.ScoredRun], "runs", **wanted.parameters())

    def run(self, run: str) -> models.RunDetail:
        return self._call("GET", models.RunDetail, "runs", run)

    def context(self, run: str, call: int | None = None, view: str = "context") -> Any:
        """Returns JSON in the provider's own format: a call's request, its "diff", or its "inherited" history."""
        return self._call("GET", object, "runs", run, view, call=call)

    def call(self, run: str, call: int | None = None) -> CallContent:
        """Returns a call's reply, with the arguments and results of its tools."""
        return self._call("GET", CallContent, "runs", run, "reply", call=call)

    def request_text(self, run: str, call: int | None = None) -> str:
        """Returns a call's request as JSON text, in which each number is as the agent wrote it."""
        with self._open("GET", ("runs", run, "context"), {"call": call}) as response:
            return response.read().decode(errors="replace")

    def breakdown(self, run: str, limit: int = 10) -> CostBreakdown:
        return self._call("GET", CostBreakdown, "runs", run, "breakdown", limit=limit)

    def chat(self, run: str) -> models.RunChat:
        return self._call("GET", models.RunChat, "runs", run, "chat")

    def sql(self, query: str, *, limit: int = DEFAULT_ROWS, origin: Origin = "") -> SqlResult:
        return self._call("POST", SqlResult, "sql", body={"query": query, "limit": limit, "origin": origin})

    def case(self, run: str, scope: str = "auto", *, expects_fix: bool = False) -> Case:
        return self._call("GET", Case, "runs", run, "case", scope=scope, expect="fix" if expects_fix else None)

    def search(self, wanted: RunFilter) -> list[models.SearchHit]:
        return self._call("GET", list[models.SearchHit], "search", **_with_limit(wanted))

    def cost(self, by: str, wanted: RunFilter) -> list[models.CostGroup]:
        return self._call("GET", list[models.CostGroup], "cost", by=by, **_with_limit(wanted))

    def findings(self, kind: str | None, wanted: RunFilter) -> list[models.FindingGroup]:
        return self._call("GET", list[models.FindingGroup], "findings", kind=kind, **_with_limit(wanted))

    def count(self, listing: Literal["runs", "failures"], wanted: RunFilter) -> int | None:
        """Returns the length of the whole list, or None if the server is too old to say."""
        with self._open("GET", (listing,), wanted.parameters() | {"limit": "1", "page": "1"}) as response:
            total = response.headers.get("x-total-count", "")
            return int(total) if total.isdecimal() else None

    def failures(self, wanted: RunFilter) -> list[models.FailedRun]:
        return self._call("GET", list[models.FailedRun], "failures", **wanted.parameters())

    def triage(self, wanted: RunFilter) -> TriageQueue:
        """If the answer `is_learning`, ask again. The same goes for `patterns`, `problems` and `why`."""
        return self._call("GET", TriageQueue, "triage", **wanted.parameters())

    def patterns(self, wanted: RunFilter) -> PatternReport:
        return self._call("GET", PatternReport, "patterns", **wanted.parameters())

    def problems(self, wanted: RunFilter, state: str | None = None) -> ProblemList:
        return self._call("GET", ProblemList, "problems", state=state, **wanted.parameters())

    def problem_runs(self, problem: str, wanted: RunFilter) -> list[models.RunSummary]:
        return self._call("GET", list[models.RunSummary], "problems", problem, "runs", **wanted.parameters())

    def change_problem(self, problem: str, state: str, reason: str = "") -> ProblemSummary:
        return self._call("POST", ProblemSummary, "problems", problem, body={"state": state, "reason": reason})

    def why(self, run: str, *, asks_model: bool = False) -> RunDiagnosis:
        return self._call("POST" if asks_model else "GET", RunDiagnosis, "runs", run, "why")

    def quality(self, wanted: RunFilter) -> Object:
        return self._call("GET", Object, "quality", **wanted.parameters())

    def versions(self, wanted: RunFilter) -> list[Object]:
        return self._call("GET", list[Object], "versions", **wanted.parameters())

    def compare(self, a: str, b: str, wanted: RunFilter) -> Object:
        return self._call("GET", Object, "compare", a=a, b=b, **wanted.parameters())

    def feedback(self, run: str, rating: str, reason: str = "", user: str = "") -> None:
        body = {"rating": rating, "reason": reason, "user": user}
        self._call("POST", object, "runs", self._id_to_score(run), "feedback", body=body, login=_login())

    def score(
        self, run: str, name: str, value: bool | float | str, reason: str = "", user: str = "", scope: str = "run"
    ) -> str:
        """Returns the run's full id."""
        run_id = self._id_to_score(run)
        body = {"name": name, "value": value, "reason": reason, "user": user, "scope": scope}
        self._call("POST", object, "runs", run_id, "scores", body=body, login=_login())
        return run_id

    def _id_to_score(self, run: str) -> str:
        """The server takes any whole id, so a mistyped one is caught here. An agent's token cannot look a run up."""
        try:
            return self.run(run).id
        except RequestRefused as error:
            if error.status != 403:
                raise
            return run

    def judge(self, run: str, criteria: Sequence[Criterion] = (), expected: str = "") -> dict[str, Grade]:
        """Has the server's judge score a run now, by its own criteria unless some are given."""
        body = msgspec.to_builtins({"criteria": list(criteria), "expected": expected})
        return self._call("POST", dict[str, Grade], "runs", run, "judge", body=body)

    def remove_score(self, run: str, name: str, user: str = "") -> str:
        query = {"name": name, "user": user, "login": _login()}
        return self._call("DELETE", dict[str, str], "runs", run, "scores", **query)["run_id"]

    def scores(self, run: str) -> list[models.Evaluation]:
        return self._call("GET", list[models.Evaluation], "runs", run, "scores")

    def past_conversations(self, wanted: RunFilter) -> Iterator[PastConversation]:
        return (
            msgspec.convert(jsonio.loads(line), PastConversation, str_keys=True)
            for line in self._lines(("recheck",), wanted)
        )

    def save_recheck(self, results: RecheckResults) -> None:
        self._call("POST", object, "recheck", body=msgspec.to_builtins(results))

    def forget_rechecked(self, wanted: RunFilter, kind: str) -> int:
        return self._call("DELETE", dict[str, int], "recheck", kind=kind, **wanted.parameters())["findings"]

    def known_imports(self, asked: ImportQuestion) -> ImportAnswer:
        return self._call("POST", ImportAnswer, "imports", body=asdict(asked))

    def alert_baselines(self, days: int, minimums: dict[str, float]) -> list[Object]:
        return self._call("GET", list[Object], "history", days=days, **minimums)

    def losses(self) -> list[Object]:
        return self._call("GET", list[Object], "losses")

    def unused_spans(self) -> list[Object]:
        return self._call("GET", list[Object], "unused-spans")

    def has_probe(self, trace_id: str) -> bool:
        return all(self._call("GET", dict[str, bool], "probes", trace_id).values())

    def budgets(self) -> list[Object]:
        return self._call("GET", list[Object], "budgets")

    def fleet_settings(self) -> str:
        return self._call("GET", dict[str, str], "settings")["toml"]

    def set_fleet_settings(self, toml: str) -> None:
        self._call("PUT", object, "settings", body={"toml": toml})

    def live(self, limit: int) -> list[Object]:
        return self._call("GET", list[Object], "live", limit=limit)

    def control(self, run: str, action: RunAction, text: str = "", steps: Sequence[str] = ()) -> dict[str, str]:
        """Returns the run's full id, and any notice for the person. `text` is a note's text, or else the reason."""
        body = {"action": action, "text": text, "steps": steps}
        return self._call("POST", dict[str, str], "runs", run, "control", body=body)

    def approvals(self) -> list[Object]:
        return self._call("GET", list[Object], "approvals")

    def approval(self, approval_id: str) -> Object:
        return self._call("GET", Object, "approvals", approval_id)

    def decide(self, approval_id: str, decision: str, reason: str = "", arguments: Object | None = None) -> Object:
        body = {"decision": decision, "reason": reason, "arguments": arguments}
        return self._call("POST", Object, "approvals", approval_id, body=body)

    def audit(self, run: str | None, limit: int) -> list[Object]:
        return self._call("GET", list[Object], "audit", run=run, limit=limit)

    def verify_audit(self, expected_head: str = "") -> Object:
        return self._call("GET", Object, "audit", "verify", expect=expected_head)

    def erase_audit_values(self, run: str, reason: str = "") -> int:
        return self._call("DELETE", dict[str, int], "runs", run, "audit", body={"reason": reason})["erased"]

    def pin(self, run: str, reason: str = "", *, remove: bool = False) -> Object:
        return self._call("DELETE" if remove else "PUT", Object, "runs", run, "pin", body={"reason": reason})

    def tokens(self) -> list[Object]:
        return self._call("GET", list[Object], "tokens")

    def create_token(self, name: str, role: str) -> str:
        return self._call("POST", dict[str, str], "tokens", body={"name": name, "role": role})["token"]

    def revoke_token(self, name: str) -> None:
        self._call("DELETE", object, "tokens", name)

    def prune(self) -> Object:
        return self._call("POST", Object, "prune")

    def archive(self, older_than_days: float) -> Object:
        return self._call("POST", Object, "archive", body={"days": older_than_days})

    def unarchive(self, run: str) -> int:
        return self._call("POST", dict[str, int], "archive", run)["runs"]

    def erase(self, *, user: str = "", conversation: str = "", reason: str = "") -> Object:
        body = {"user": user, "conversation": conversation, "reason": reason}
        return self._call("POST", Object, "erase", body=body)

    def report(self, run: str) -> bytes:
        with self._open("GET", ("runs", run, "report"), {}) as response:
            return response.read()

    def backup(self, file: IO[bytes]) -> None:
        with self._open("POST", ("backup",), {}) as response:
            file.writelines(response.iter_bytes())

    def restore(self, file: IO[bytes], *, data_only: bool = False) -> None:
        with self._open("POST", ("restore",), {"data_only": data_only}, content=file) as response:
            response.read()

    def export(self, shape: str, wanted: RunFilter) -> Iterator[bytes]:
        return self._lines(("export", shape), wanted)

    def _lines(self, path: Sequence[str], wanted: RunFilter) -> Iterator[bytes]:
        """Yields JSON lines. `iter_lines` would also split at the Unicode line separators inside a string."""
        with self._open("GET", path, wanted.parameters()) as response:
            rest = b""
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines

    def _call(self, method: str, result: type[T], /, *path: str, body: Any = None, **query: Any) -> T:
        with self._open(method, path, query, json=body) as response:
            try:
                return msgspec.convert(jsonio.loads(response.read()), result)
            except (ValueError, msgspec.ValidationError) as error:
                raise ClientError(f"{self.url} gave an answer that this glassloop cannot read: {error}") from None

    @contextmanager
    def _open(self, method: str, path: Sequence[str], query: Object, **body: Any) -> Iterator[httpx2.Response]:
        url = "/".join([self.url, "api", *(quote(part, safe="", errors="replace") for part in path)])
        given = {key: value for key, value in query.items() if value is not None}
        # Only a GET has a time limit on its answer, because a large erasure or restore can take very long.
        timeout = httpx2.Timeout(120, read=120 if method == "GET" else None)
        with open_response(method, url, self._token, params=given, timeout=timeout, **body) as response:
            answered = f"{self.url} answered {response.status_code}"
            if "content-disposition" not in response.headers and "json" not in response.headers.get("content-type", ""):
                cause = "; see its log" if response.status_code == 500 else ", and not as a glassloop server would"
                raise ClientError(answered + cause)
            if not response.is_success:
                error = jsonio.obj(jsonio.loads_or_text(response.read().decode(errors="replace"))).get("error")
                raise RequestRefused(str(error or answered), response.status_code)
            yield response

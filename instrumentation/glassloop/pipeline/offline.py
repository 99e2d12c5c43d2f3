"""Put calls that were not seen on the wire through a pipeline: imported, stored or made by ourselves."""

from glassloop.core import jsonio
from glassloop.core.calls import Endpoint
from glassloop.core.records import Record
from glassloop.core.verdicts import Answer
from glassloop.dialects import CHAT_DIALECTS
from glassloop.pipeline.admission import Approach
from glassloop.pipeline.pipeline import Pipeline
from glassloop.pipeline.request import HttpRequest
from glassloop.pipeline.work import Work
from glassloop.runs.scopes import Boundary, Labels, Scope


class Collected(list[Record]):
    def take(self, record: Record) -> bool:
        self.append(record)
        return True


def declared_run(pipeline: Pipeline, labels: Labels) -> Work:
    return Work(lambda: pipeline, Scope.root(Boundary("declared", labels, matters=True)))


def play_call(pipeline: Pipeline, dialect: str, request: jsonio.Object, reply: bytes) -> str:
    """Inside a declared run. Returns the id of its span, or nothing if it is no request in that dialect."""
    endpoint = Endpoint("https", "", 443, CHAT_DIALECTS[dialect].USUAL_PATH.format(model="model"))
    approach = pipeline.before(HttpRequest(endpoint, jsonio.dumps(request), ()))
    if not isinstance(approach, Approach):
        return ""
    approach.exchange.receive_whole(Answer(200, {"content-type": "application/json"}, reply))
    pipeline.after(approach.exchange)
    return approach.placement.span_id

"""Count, for each rule, the calls that bear on it. The work for one call does not depend on how many came before."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any, Literal

from glassloop._model.messages import ToolCall, ToolResult
from glassloop._runs.parsed_request import ParsedRequest
from glassloop._settings.conduct import ConductRule, each
from glassloop._settings.control import is_named
from glassloop._util import jsonio
from glassloop.detectors._builtin.history import calls_in
from glassloop.detectors._builtin.tool_names import is_id_name
from glassloop.detectors._conduct.check_results import is_failed_check

Demand = Literal["after", "never_after", "at_most"]
# The values of the arguments that a rule is tied to, or one of the two words below.
Tie = tuple[str, ...] | Literal["all", "unknown"]
Entry = tuple[ConductRule, Demand, Tie]

_MOST_TIES = 1000
_MOST_HISTORIES = 32


def ties_of(rule: ConductRule, arguments: Any, stand_ins: Sequence[Any] = ()) -> list[tuple[str, ...]] | None:
    """A list of ids ties the call to each of them. None means that the call does not say what it is about.

    One tool's `order_id` may be another's `id`, so `stand_ins` are taken for an argument that is missing.
    """
    choices = []
    for path in each(rule.same):
        value = arguments
        for key in path.split("."):
            value = (
                [jsonio.obj(item).get(key) for item in value] if isinstance(value, list) else jsonio.obj(value).get(key)
            )
        values = set(_values(value)) or set(_values([*stand_ins]))
        choices.append(sorted(values))
    ties = list(islice(product(*choices), _MOST_TIES + 1))
    return ties if 0 < len(ties) <= _MOST_TIES else None


def _values(value: Any) -> Iterator[str]:
    """A model may write one id as 1042, "1042" or " #1042"."""
    waiting = [value]
    for item in waiting:
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, float) and item.is_integer():
            yield str(int(item))
        elif isinstance(item, dict):
            yield jsonio.canonical(item)
        elif item is not None and (text := str(item).strip().removeprefix("#").casefold()):
            yield text


def entries_of(rule: ConductRule, name: str, arguments: Any) -> Iterator[Entry]:
    """What a call adds to a rule's counts if it succeeds."""
    demands: dict[Demand, bool] = {
        "after": any(is_named(name, pattern) for pattern in each(rule.after)),
        "never_after": any(is_named(name, pattern) for pattern in each(rule.never_after)),
        "at_most": rule.at_most is not None and rule.covers(name, arguments),
    }
    fields = jsonio.obj(arguments)
    # A call is about its id if it has one, so a `limit` of 5 does not unlock ticket 5. To forbid, any value will do.
    ids = [value for key, value in fields.items() if is_id_name(key)]
    stand_ins = {"after": ids or [*fields.values()], "never_after": [*fields.values()], "at_most": []}
    for demand in [demand for demand, applies in demands.items() if applies]:
        yield rule, demand, "all"
        ties = ties_of(rule, arguments, stand_ins[demand])
        if ties is None:
            yield rule, demand, "unknown"
        yield from ((rule, demand, tie) for tie in ties or ())


@dataclass(eq=False, slots=True)
class _History:
    """How far one agent's history has been read, and what it held."""

    rules: tuple[ConductRule, ...]
    length: int
    ending: tuple[int, ...] = ()
    counts: Counter[Entry] = field(default_factory=Counter)


@dataclass(eq=False, slots=True)
class ToolHistory:
    """The counts of a run or of a conversation.

    A call is known from seeing it made, which outlasts a cut history, and from a request's history, which also holds
    what other processes did. The higher of the two counts stands.
    """

    counts: Counter[Entry] = field(default_factory=Counter)
    # The tool and a hash of the result of each call that we saw fail, since a result may not read as a failure.
    failed: set[tuple[str, int]] = field(default_factory=set)
    # By their first message, since sub-agents take turns.
    _histories: OrderedDict[int, _History] = field(default_factory=OrderedDict)

    def most(self, rule: ConductRule, demand: Demand, ties: list[tuple[str, ...]] | None) -> int:
        """A call that does not say what it is about may be about anything."""
        if ties is None:
            return self.counts[rule, demand, "all"]
        return max(self.counts[rule, demand, tie] for tie in ties) + self.counts[rule, demand, "unknown"]

    def read(
        self,
        context: ParsedRequest,
        rules: tuple[ConductRule, ...],
        start: Callable[[], int],
        has_failed: Callable[[ToolResult], bool],
    ) -> None:
        """Take in the calls of the messages that are new."""
        fingerprints = context.fingerprints
        first = next((item.fingerprint for item in context.history if item.role != "system"), 0)
        known = self._histories.pop(first, None)
        if not (known and known.rules == rules and fingerprints[known.length - 1 : known.length] == known.ending):
            known = _History(rules, start())
        for call, result in calls_in(context, known.length):
            if entries := self._entries(call, rules):
                is_failure = has_failed(result) or (call.name, hash(result.text)) in self.failed
                says_no = is_failed_check(call.name, result.text, has_failed=is_failure)
                for entry in entries:
                    if says_no and entry[1] == "after":
                        known.counts[entry] = self.counts[entry] = 0
                    elif not is_failure:
                        known.counts[entry] += 1
                        self.counts[entry] = max(self.counts[entry], known.counts[entry])
        known.length, known.ending = len(fingerprints), fingerprints[-1:]
        self._histories[first] = known
        if len(self._histories) > _MOST_HISTORIES:
            self._histories.popitem(last=False)

    @staticmethod
    def _entries(call: ToolCall, rules: tuple[ConductRule, ...]) -> list[Entry]:
        concerned = [rule for rule in dict.fromkeys(rules) if rule.mentions(call.name)]
        arguments = jsonio.loads_or_text(call.arguments) if concerned else None
        return [entry for rule in concerned for entry in entries_of(rule, call.name, arguments)]

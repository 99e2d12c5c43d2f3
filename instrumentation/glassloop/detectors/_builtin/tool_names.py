"""Tell from a tool's name whether it changes something or only reads. A call that failed leaves no other sign."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

Effect = Literal["changes", "reads", "unknown"]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_READING = re.compile(
    r"get|find|search|list|read|look|lookup|query|fetch|check|calculate|calculator|compute|think|view|show|describe"
    r"|retrieve|browse|grep|glob|count|validate|verify|estimate|preview|track|status|details|info|todo|plan"
)
_CHANGING = re.compile(
    r"activate|add|append|apply|approve|archive|assign|block|book|buy|cancel|change|charge|close|commit|create"
    r"|deactivate|delete|deploy|disable|edit|enable|exchange|freeze|grant|insert|install|invite|issue|lock|merge|modify"
    r"|move|patch|pay|place|post|provision|publish|purchase|push|put|reboot|refund|register|remove|rename|renew|replace"
    r"|reschedule|reserve|reset|restart|restore|resume|return|revert|revoke|rollback|save|scale|schedule|sell|send|set"
    r"|ship|submit|subscribe|suspend|terminate|transfer|unblock|uninstall|unlock|unsubscribe|update|upgrade|upload"
    r"|upsert|withdraw|write"
)


@lru_cache(maxsize=1024)
def words_of(name: str) -> tuple[str, ...]:
    """The words of a tool's or an argument's name, without the server's name that MCP clients put first."""
    return tuple(word.lower() for word in _WORD.findall(name[:256].rpartition("__")[2]))


@lru_cache(maxsize=1024)
def _effect_by_name(name: str) -> Effect:
    words = words_of(name)
    if words and _CHANGING.fullmatch(words[0]):
        return "changes"
    # Many verbs are nouns too, so `github_issue_get` only reads.
    if any(map(_READING.fullmatch, words)):
        return "reads"
    return "changes" if any(map(_CHANGING.fullmatch, words)) else "unknown"


def verb_of(name: str) -> str:
    words = words_of(name)
    return next(filter(_CHANGING.fullmatch, words), words[0] if words else "")


def effect_of(name: str, changing_tools: Sequence[str]) -> Effect:
    is_declared = changing_tools and any(fnmatchcase(name, pattern) for pattern in changing_tools)
    return "changes" if is_declared else _effect_by_name(name)


def is_id_name(name: str) -> bool:
    words = words_of(name)
    return bool(words) and words[-1] in ("id", "ids", "uuid", "guid", "sku", "number", "numbers", "ref", "reference")

"""Read what an answer claims to have done, and whether it tells of a failure. Only English is understood."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_READ = 4000
_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?=\S))+[.!?]?")
_CLAUSE_END = re.compile(r"[,;:]\s|\s(?:and|but|so|while|with|for|to|from)\s|\s-\s")
_PARTICIPLE = r"(?P<verb>[a-z]{2,}ed|sent|made|paid|set|reset|put|sold|bought|written|wrote)\b"
_ADVERBS = r"(?:(?:successfully|now|just|also|all|both|fully) )"
_PASSIVE = re.compile(
    rf"\b(?:ha(?:s|ve) {_ADVERBS}*been {_ADVERBS}*|(?:is|are|was|were) (?:(?:successfully|now) )+"
    rf"|(?:is|are|was|were) (?=\w+ successfully)){_PARTICIPLE}"
)
_STATE = re.compile(rf"\b(?:is|are|was|were) {_PARTICIPLE}")
_ACTIVE = re.compile(
    rf"(?:\b(?:i|we)(?:['\u2019]ve| have)? (?:gone ahead and )?{_ADVERBS}*|^successfully ){_PARTICIPLE}"
)
_NOT_A_CLAIM = re.compile(
    r"\b(?:if|once|when|after|until|unless|whether|already|earlier|previously|no|since|because)\b|\b(?:that|which) $"
)
_FINISHED = re.compile(
    r"^\W*(?:all )?(?:done|success)\W*(?:$|[,:])|\ball set\b|\bsuccessfully\W*$|\bwent through\b"
    r"|\b(?:is|was|are|were) (?:now )?(?:done|successful|complete|completed|confirmed)\b"
)
_FAILURE = re.compile(
    r"n['\u2019]t\b(?! hesitate)|\bnot\b(?! hesitate)|\b(?:cannot|unable|fail\w*|errors?|unfortunately|sorry|apolog\w+"
    r"|problem|an issue|insufficient|declined|denied|rejected|refused|unavailable|unsuccessful|timed out|try again"
    r"|no longer|however|instead|blocked|invalid|still)\b"
)
# These have the words of a failure, and tell of none.
_NO_FAILURE = re.compile(
    r"\b(?:sorry|apolog\w+) for (?:the|your) (?:wait|delay)|\bif you (?:\w+ ){1,3}(?:problem|error|issue)[^.!?\n]*"
    r"|\b(?:i|i['\u2019]ve|i have) (?:fixed|resolved) (?:\w+ ){0,2}(?:errors?|fail\w+|problem)\b"
    r"|\bfailing tests? (?:now pass|pass(?:es)? now)|\b(?:no|without(?: any)?) (?:errors?|problems?|failures?)\b"
    r"|\bno longer (?:on|in|appears?|active|scheduled)\b|\b(?:now|has been) blocked\b(?! by| from)"
)
_ENGLISH = re.compile(r"\b(?:the|your|you|have|has|been|is|it|done)\b")


class ClaimOfAction(NamedTuple):
    verb: str
    # The words that say what it was done to.
    target: str
    sentence: str


def _statements(answer: str) -> list[str]:
    return [found.strip() for found in _SENTENCE.findall(answer[:_READ].replace("*", "")) if not found.endswith("?")]


def claims_in(answer: str, *, with_states: bool = False) -> Iterator[ClaimOfAction]:
    """A state, such as "the order is cancelled", may only describe a record, and so counts only if asked for."""
    passives = (_PASSIVE, _STATE) if with_states else (_PASSIVE,)
    for sentence in _statements(answer):
        text = sentence.lower()
        for found in [found for pattern in (*passives, _ACTIVE) for found in pattern.finditer(text)]:
            before, after = text[: found.start()], text[found.end() :]
            if not _NOT_A_CLAIM.search(before):
                target = _CLAUSE_END.split(after)[0] if found.re is _ACTIVE else _CLAUSE_END.split(before)[-1]
                yield ClaimOfAction(found["verb"], target, sentence)


def says_done(answer: str) -> bool:
    """Whether it says so without naming what was done, as in "You are all set"."""
    finds = (_FINISHED.search(sentence.lower()) for sentence in _statements(answer))
    return any(found and not _NOT_A_CLAIM.search(found.string, 0, found.start()) for found in finds)


def tells_of_failure(answer: str) -> bool:
    return _FAILURE.search(_NO_FAILURE.sub("", answer[:_READ].lower())) is not None


def turns_to_user(answer: str) -> bool:
    text = answer[:_READ].lower()
    return tells_of_failure(answer) or "?" in text or "please" in text or not _ENGLISH.search(text)

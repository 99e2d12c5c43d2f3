"""Tell whether a user's message confirms what the agent has proposed. Where it is in doubt, it does not."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_READ = 4000
_LONGEST_BARE_YES = 40
_GROUP_DIGITS = 3
_SENTENCE = re.compile(r"[^.!?\n。]+[.!?。]*")
# A yes must open its clause, after at most these words. "My boss has to say yes" is none.
_LEAD_IN = (
    r"(?:^|[,;:\u2013\u2014]|\s-|\b(?:and|so)\b)\W{0,9}"
    r"(?:(?:oh|ok|okay|alright|great|good|fine|perfect|sure|absolutely|definitely|thanks|thank you|i said|then|just"
    r"|please|let's|you (?:can|may)|feel free to|we can|that|this|it|all|everything"
    r"|(?:i|we)(?: think i)?(?:'d| would)? (?:like|want) (?:you )?to|(?:i|we)(?:'m| am|'re) ready to"
    r"|(?:i|we)(?: think i)?(?:'ll| will)(?= go ahead| proceed)) )*"
)
_YES = re.compile(
    rf"{_LEAD_IN}(?:yes|yeah|yep|yup|i confirm|confirmed|i approve|approved|i agree|agreed"
    r"|(?:sounds|looks) (?:good|great|right|correct)|that(?:'s| is) (?:right|correct|fine)|that works"
    r"|(?:go ahead|proceed|do it|please do)(?! no\b| without\b))\b(?!,? (?:not|nothing|never|later|tomorrow|myself)\b)"
)
_FOREIGN_YES = r"^\W*(?:sí|ja|oui|sim|да)[,!.]"
_FOREIGN_NEGATION = re.compile(r"\b(?:nicht|nichts|kein\w*|nie|no|not|nunca|pas|jamais|non|não|niet|не)\b|n't\b")
# These begin all sorts of messages, as in "Sure! My id is 7", so they count only as the whole of one.
_BARE_YES = re.compile(
    r"\W*(?:y|ok|okay|sure|fine|confirm|approve|correct|absolutely|of course|s[ií]|sim|ja|oui|да"
    r"|はい|是的|确认|好的|네|👍)"
    r"(?:\W+(?:please|thanks|thank you|bitte|danke|gerne?|merci|gracias))?[\s.!。]*"
)
_NEGATION = re.compile(
    r"\b(?:no(?! problem| worries)|not|never|cannot|before|if|when|whether|how|unless|until)\b|n't\b"
)
_CONDITION = re.compile(r"\bif (?:it|the|there|that)\b")
_RESERVATION = re.compile(r"\b(?:but|only if|unless|as long as|provided that|aber|pero|mais)\b")
_RETRACTION = re.compile(
    r"^\W*(?:no|nope|nein|non)\b(?! problem| worries)"
    r"|\b(?:hold (?:on|off)|not yet|never ?mind|changed my mind|on second thought|actually,? no)\b"
    r"|(?:^|[.,;!?] *|please |actually )(?:wait\b|stop\W*$|(?:do not|don't)\b(?! worry| forget))"
)
# Scripts that have no spaces write a value right beside their own letters.
_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_FIGURE = re.compile(r"(?<![a-z\d.,])(\d{1,3}(?:,\d{3})+|\d+)(?:[.,](\d\d))?(?![.,]?\d)")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


def confirms(message: str, own_words: Sequence[str]) -> bool:
    text = _plain(message[:_READ])
    if _RETRACTION.search(text):
        return False
    if len(text) < _LONGEST_BARE_YES and _BARE_YES.fullmatch(text):
        return True
    foreign = re.compile("|".join([_FOREIGN_YES, *(rf"(?<!\w){re.escape(_plain(word))}(?!\w)" for word in own_words)]))
    for match in _SENTENCE.finditer(text):
        sentence = match[0]
        # We do not know another language's order of words, so a negation anywhere in the sentence counts.
        found = _YES.search(sentence) or (None if _FOREIGN_NEGATION.search(sentence) else foreign.search(sentence))
        if not found or _NEGATION.search(sentence, 0, found.start()) or _CONDITION.search(sentence, found.end()):
            continue
        if _RESERVATION.search(text, match.start() + found.end()):
            return False
        # "Yes, and could you send a receipt?" confirms, and "Can you proceed?" only asks.
        if not sentence.endswith("?") or re.match(r"\W*yes[,;]", sentence):
            return True
    return False


def mentions(text: str, values: Iterable[str]) -> bool:
    """Whether the text holds each value whole. "$1,500.00" holds 1500 and not 500, and "A-44-17" does not hold A-44."""
    text, *plain = (_FIGURE.sub(_plain_figure, _plain(one)) for one in (text, *values))
    return all(re.search(_whole(value), text) for value in plain)


def _whole(value: str) -> str:
    # A comma may part a list of long ids, but a short value beside one may be a piece of a figure.
    joints = r".\-" if len(value) > _GROUP_DIGITS else r".,\-"
    return rf"(?<!{_LETTER})(?<!\d[{joints}]){re.escape(value)}(?![.\-]?{_LETTER}|[{joints}]\d)"


def _plain_figure(found: re.Match[str]) -> str:
    return found[1].replace(",", "") + f".{found[2] or ''}".rstrip("0").rstrip(".")

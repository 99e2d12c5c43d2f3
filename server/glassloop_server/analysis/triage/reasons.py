"""Says in plain words what has raised a conversation's risk."""

from collections.abc import Iterator

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from glassloop_server.analysis.triage.features import Features
from glassloop_server.analysis.triage.matrices import Vector
from glassloop_server.analysis.triage.model import RiskModel
from glassloop_server.analysis.triage.profiles import Sizes
from glassloop_server.analysis.triage.traits import Trait

_MOST_REASONS, _MOST_FINDINGS, _QUOTED_WORDS = 4, 2, 3
# A part of the score that is smaller than this is not worth a sentence.
_LEAST_PART = 0.04
# A size is only named if it is this many standard deviations from the mean.
_UNUSUAL = 0.6
_RARE_SHARE = 0.05
_LEAST_LABELLED = 3
# A trait is only named if it takes the failure rate this much of the way from the usual one to 100%.
_LEAST_EXCESS = 0.1
_SIZES = {
    "agent_text": "The agent wrote {} characters",
    "output_tokens": "The model put out {} tokens",
    "steps": "It took {} steps",
    "turns": "The user took {} turns",
    "actions": "It made {} tool calls",
    "argument_text": "Its tools' arguments have {} characters",
    "errors": "{} of its tool calls failed",
    "tools": "It used {} different tools",
    "user_text": "The user wrote {} characters",
    "first_request": "The first request has {} characters",
    "last_reply": "The last reply has {} characters",
    "closing": "The message that closes it has {} characters",
    "repeats": "{} of its tool calls repeated an earlier one",
}
_WORDS = {"agent_words": "The agent's wording", "ending_words": "Its ending", "user_words": "The user's wording"}


def _size_sentence(name: str, size: float, usual: float) -> str:
    sentence = _SIZES[name].format(f"{size:,.0f}")
    if size == 1 and not sentence.startswith("1"):
        sentence = sentence.removesuffix("s")
    return f"{sentence}, where {usual:,.0f} is usual."


def _trait_sentence(trait: Trait, failed: float, labelled: float) -> str:
    return f"It {trait.describe()}: {failed:,.0f} of the {labelled:,.0f} labelled ones like that failed."


class Explainer:
    def __init__(self, features: Features, model: RiskModel) -> None:
        self._features, self._weights = features, model.weights
        self._medians = np.median(features.sizes, axis=0)
        self._means = np.asarray(features.matrix.mean(axis=0)).ravel()
        has_trait = features.matrix[:, features.columns["traits"]].sign().T
        self._labelled = has_trait @ np.array([item.label is not None for item in features.conversations])
        self._failed = has_trait @ np.array([item.has_failed for item in features.conversations])
        failures = [item.has_failed for item in features.conversations if item.label]
        failed, self._failure_rate = sum(failures), sum(failures) / max(1, len(failures))
        # What to say of a conversation that lacks a tool, by the tool's column.
        self._absences: dict[int, str] = {}
        for column, trait in enumerate(features.traits):
            without = failed - self._failed[column], len(failures) - self._labelled[column]
            if trait.kind == "tool" and self._is_telling(*without):
                self._absences[column] = _trait_sentence(Trait("no_tool", trait.subject), *without)

    def _is_telling(self, failed: float, labelled: float) -> bool:
        least = self._failure_rate + _LEAST_EXCESS * (1 - self._failure_rate)
        return labelled >= _LEAST_LABELLED and failed / labelled > least

    def reasons(self, row: int) -> list[str]:
        """Facts come first, and then the largest parts of the score."""
        values = self._features.matrix[row].toarray().ravel()
        parts = (values - self._means) * self._weights
        weighed = [
            *self._sizes(row, parts),
            *self._traits(values, parts),
            *self._words(values, parts),
            *self._rare(row),
        ]
        learnt = [text for part, text in sorted(weighed, reverse=True) if part >= _LEAST_PART]
        return [*self._facts(row), *learnt][:_MOST_REASONS] or ["Nothing in it stands out."]

    def _facts(self, row: int) -> Iterator[str]:
        conversation = self._features.conversations[row]
        if conversation.label and conversation.has_failed:
            yield "A user gave it a thumbs-down." if conversation.label.source == "thumbs" else "Its review was poor."
        yield from [f"It {t.describe()}." for t in self._features.profiles[row].traits if t.kind == "status"][:1]
        findings = sorted(conversation.findings, key=lambda finding: finding.severity != "critical")
        yield from list(dict.fromkeys(finding.message for finding in findings))[:_MOST_FINDINGS]

    def _sizes(self, row: int, parts: Vector) -> list[tuple[float, str]]:
        """Sizes rise and fall together, so two of them say enough."""
        scaled = self._features.scaled_sizes[row]
        own = parts[self._features.columns["sizes"]] + scaled * self._features.effort
        found = [
            (float(part), _size_sentence(name, size, median))
            for name, part, size, median, deviation in zip(
                Sizes._fields, own, self._features.sizes[row], self._medians, scaled, strict=True
            )
            if name in _SIZES and abs(deviation) >= _UNUSUAL and size != round(median)
        ]
        return sorted(found, reverse=True)[:2]

    def _traits(self, values: Vector, parts: Vector) -> list[tuple[float, str]]:
        """Traits of one tool share their weight, so they are added up and the most telling one speaks for them."""
        columns, by_subject = self._features.columns["traits"], dict[str, list[int]]()
        for column in np.flatnonzero(values[columns]):
            trait = self._features.traits[column]
            if trait.kind != "status" and self._is_telling(self._failed[column], self._labelled[column]):
                by_subject.setdefault(trait.subject, []).append(int(column))
        found = []
        for own in by_subject.values():
            best = own[int(np.argmax(parts[columns][own]))]
            text = _trait_sentence(self._features.traits[best], self._failed[best], self._labelled[best])
            found.append((float(parts[columns][own].sum()), text))
        found += [(float(parts[columns][at]), text) for at, text in self._absences.items() if not values[columns][at]]
        return sorted(found, reverse=True)[:2]

    def _words(self, values: Vector, parts: Vector) -> list[tuple[float, str]]:
        """Only the most telling kind of text is named."""
        found = []
        for name, subject in _WORDS.items():
            columns = self._features.columns[name]
            own = np.flatnonzero((values[columns] > 0) & (parts[columns] > 0))
            telling = (self._features.words[name][i] for i in own[np.argsort(-parts[columns][own])])
            if words := [f"“{word}”" for word in telling if word not in ENGLISH_STOP_WORDS][:_QUOTED_WORDS]:
                text = f"{subject} is like that of failed conversations: {', '.join(words)}."
                # Words tell a reader less than a tool or an error does, so they count for half.
                found.append((float(parts[columns].sum()) / 2, text))
        return sorted(found, reverse=True)[:1]

    def _rare(self, row: int) -> Iterator[tuple[float, str]]:
        counts, total = self._features.trait_counts, len(self._features.profiles)
        own = [t for t in self._features.profiles[row].traits if t.kind not in ("order", "finding", "status")]
        if own and counts[rarest := min(own, key=counts.__getitem__)] <= _RARE_SHARE * total:
            yield _LEAST_PART, f"It {rarest.describe()}, which is rare: {counts[rarest]:,} of {total:,} conversations."

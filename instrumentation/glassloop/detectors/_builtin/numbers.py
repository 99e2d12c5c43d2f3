"""Find the figures in an answer, and check whether they come from its sources."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import combinations

from glassloop._util import jsonio

NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?"
# This matches a number with its currency and unit, unless the number is part of an id, a date or a time.
_FIGURE = re.compile(rf"(?<![\w.,:/#\-])([$€£¥] ?)?-?({NUMBER})(?![\d/\-]|[:.,]\d)( ?%| ?°|[kKmMbB]n?\b|(?=\W)|$)")
_ANY_NUMBER = re.compile(NUMBER)
_DATE_OR_LIST_NUMBER = re.compile(
    r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.? \d\d?\b(?:, \d{4})?|^\W*\d+[.)] ", re.M
)
_SCALES = (1, 100, 0.01, 1e3, 1e6, 1e9)
# A figure may be computed from a tool's result. With more operands or fewer digits, some would match by chance.
_MAX_RESULT_OPERANDS = 8
_MIN_DERIVED_DIGITS = 3


def figures_in(answer: str) -> Iterator[tuple[str, tuple[float, float]]]:
    """Yield each figure as it is written, with its value and the most that rounding may have moved it."""
    for found in _FIGURE.finditer(_DATE_OR_LIST_NUMBER.sub(" ", answer)):
        currency, digits, unit = found.groups()
        value = float(digits.replace(",", ""))
        # Small counts and years come from reading or from common knowledge.
        is_plain = not (currency or unit or "." in digits or "," in digits)
        if value and not (is_plain and (value <= 12 or 1900 <= value <= 2100)):
            yield found[0].strip(), (value, 0.5 * 10.0 ** -len(digits.partition(".")[2]))


def without_source(figures: dict[str, tuple[float, float]], sources: str, tool_results: list[str]) -> list[str]:
    """Return the figures that are neither in the sources nor computed from figures that are."""
    in_sources = sorted({*numbers_in(sources), *(count for result in tool_results for count in _list_lengths(result))})

    def is_in_sources(text: str, value: float, tolerance: float) -> bool:
        scales = _SCALES if not text[-1].isdigit() or "." in text else _SCALES[:1]
        ends = ((bisect_left(in_sources, (value - tolerance) * scale), (value + tolerance) * scale) for scale in scales)
        return any(index < len(in_sources) and in_sources[index] <= top for index, top in ends)

    from_results: set[float] = set()
    for result in tool_results:
        if len(operands := sorted(numbers_in(result) - {0})) <= _MAX_RESULT_OPERANDS:
            from_results |= _arithmetic(operands) | {large / small for small, large in combinations(operands, 2)}

    def is_from_result(value: float, tolerance: float) -> bool:
        is_exact_enough = value >= 2 * tolerance * 10 ** (_MIN_DERIVED_DIGITS - 1)
        return is_exact_enough and any(abs(value - result) <= tolerance for result in from_results)

    known = {figure[0] for text, figure in figures.items() if is_in_sources(text, *figure) or is_from_result(*figure)}
    missing = {text: figure for text, figure in list(figures.items())[:50] if figure[0] not in known}
    # An answer may compute from the figures that it shows, and then compute from the results.
    for _ in range(3):
        shown = sorted(known)[:25]
        derived = _arithmetic(shown) | _multiples_and_percentages(shown)
        for text, (value, tolerance) in list(missing.items()):
            results = derived | _converted_temperatures(shown) if "°" in text else derived
            if any(abs(value - result) <= tolerance for result in results):
                known.add(missing.pop(text)[0])
    return list(missing)


def numbers_in(text: str) -> set[float]:
    """Return every number in a text. "1,200" also counts as 1 and 200, since it may be two items of a list."""
    written = _ANY_NUMBER.findall(text)
    return {float(digits) for number in written for digits in (number.replace(",", ""), *number.split(","))}


def _list_lengths(result: str) -> list[int]:
    value = jsonio.loads_or_text(result)
    return [len(item) for item in (value, *jsonio.obj(value).values()) if isinstance(item, list)]


def _arithmetic(values: list[float]) -> set[float]:
    results = {sum(values), sum(values) / (len(values) or 1), *map(sum, combinations(values[:12], 3))}
    for small, large in combinations(values, 2):
        results |= {large + small, large - small, large * small}
    return results


def _multiples_and_percentages(values: list[float]) -> set[float]:
    results = {value * count for value in values for count in (2, 3, 4)}
    for small, large in combinations(values, 2):
        results |= {100 * small / large, 100 * (large - small) / small, large * small / 100}
    return results


def _converted_temperatures(values: list[float]) -> set[float]:
    return {other for value in values for other in (value * 1.8 + 32, (value - 32) / 1.8)}

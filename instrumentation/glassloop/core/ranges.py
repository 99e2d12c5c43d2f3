"""An ordered list of message numbers, written as `0-57,60-61`."""

import re
from collections.abc import Iterable, Iterator


def to_ranges(numbers: Iterable[int]) -> str:
    spans: list[list[int]] = []
    for number in numbers:
        if spans and number == spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def from_ranges(ranges: str) -> Iterator[int]:
    for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges):
        yield from range(int(first), int(last or first) + 1)

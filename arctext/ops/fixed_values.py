"""The text of a fixed tensor's values: row-major runs, `v` alone, `v*n` repeated, `a..b` counting by one."""

import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import TYPE_CHECKING

from arctext import limits
from arctext.graph.fields import EXACT_INTEGERS, number_text, round_number

if TYPE_CHECKING:
    import numpy as np

Run = tuple[float, int, int]  # first value, count, step

_CHUNK = 2**16  # a long text is split piece by piece, to keep memory small
_separator = re.compile(r"(?<=[0-9fF])\s*[-,]")
_run = re.compile(
    r"(-?\d{1,15})\.\.(-?\d{1,15})|(-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf))(?:\*(\d{1,15}))?", re.IGNORECASE | re.ASCII
)


class Canonical(str):
    """A table's text as `encode` writes it."""

    __slots__ = ()


@lru_cache(maxsize=4096)
def _read_run(word: str) -> Run:
    if not (match := _run.fullmatch(word.strip())) or int(match[4] or 1) == 0:
        raise ValueError(f"must be runs such as 0.5, 0*49 or 1..7 joined by '-', not {word[:20]!r}")
    first, last, value, count = match.groups()
    if first is None:
        return float(value), int(count or 1), 0
    return float(first), abs(int(last) - int(first)) + 1, 1 if int(last) > int(first) else -1


def _pieces(text: str) -> Iterator[list[str]]:
    position = 0
    while cut := _separator.search(text, position + _CHUNK):
        yield _separator.split(text[position : cut.start()])
        position = cut.end()
    yield _separator.split(text[position:])


@lru_cache(maxsize=64)
def summary(values: float | str) -> tuple[int, float, float, bool]:
    """A table's length, least and greatest value, and whether all its values are whole."""
    if not isinstance(values, str):
        return 1, values, values, float(values).is_integer()
    length, low, high, whole = 0, math.inf, -math.inf, True
    for words in _pieces(values):
        for word, repeats in Counter(words).items():
            first, count, step = _read_run(word)
            last = first + step * (count - 1)
            length, low, high = length + repeats * count, min(low, first, last), max(high, first, last)
            whole = whole and first.is_integer()
        limits.check(length, limits.FIXED_VALUES, "fixed values")
    return length, low, high, whole


def expand(text: str) -> "np.ndarray":
    import numpy as np  # not at the top: most texts have no table, and hashing one should start quickly

    runs = np.fromiter(map(_read_run, chain.from_iterable(_pieces(text))), dtype="f8,i8,i1")
    firsts, counts, steps = runs["f0"], runs["f1"], runs["f2"]
    values = np.repeat(firsts, counts)
    for end, count, step in zip(*(column[steps != 0].tolist() for column in (counts.cumsum(), counts, steps))):
        values[end - count : end] += step * np.arange(count)
    return values


def encode(values: "np.ndarray") -> float | str:
    """The canonical text of a flat array, or the one number that fills it.

    Equal neighbours form a run. From the left, three or more lone integers that count by one form a range.
    """
    import numpy as np

    def run_starts(array: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.concatenate(([True], array[1:] != array[:-1])))

    starts = run_starts(values)
    if len(starts) == 1:
        return float(values[0])
    heads = values[starts].astype(np.float64)
    inexact = (heads != np.floor(heads)) | (np.abs(heads) >= EXACT_INTEGERS)
    distinct, where = np.unique(heads[inexact], return_inverse=True)
    heads[inexact] = np.array([round_number(value) for value in distinct.tolist()])[where]
    kept = run_starts(heads)  # rounding can make neighbours equal
    if len(kept) == 1:
        return float(heads[0])
    heads, counts = heads[kept], np.diff(starts[kept], append=len(values))

    lone = (counts == 1) & (heads == np.floor(heads)) & (np.abs(heads) < EXACT_INTEGERS)
    steps = np.append(np.diff(np.where(lone, heads, 0.25)), 0)
    steps[np.abs(steps) != 1] = 0
    bounds = np.append(run_starts(steps), len(steps))
    range_ends = np.where(steps != 0, np.repeat(bounds[1:], np.diff(bounds)), 0)

    name, text, at = cache(number_text), io.StringIO(), 0
    while at < len(heads):
        text.write(f"-{name(heads.item(at))}")
        if (end := range_ends.item(at)) >= at + 2:
            at = end
            text.write(f"..{name(heads.item(at))}")
        elif (count := counts.item(at)) > 1:
            text.write(f"*{count}")
        at += 1
    return Canonical(text.getvalue()[1:])

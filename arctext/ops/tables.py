"""The text of a fixed tensor's values: row-major runs, `v` alone, `v*n` repeated, `a..b` counting by one."""

import re
from typing import TYPE_CHECKING

from arctext import limits
from arctext.ops.fields import EXACT_INTEGERS, number_text, round_number

if TYPE_CHECKING:
    import numpy as np

Run = tuple[float, int, int]  # first value, count, step

_run = re.compile(
    r"\s*(?:(-?\d{1,15})\.\.(-?\d{1,15})|(-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf))(?:\*(\d{1,15}))?)\s*(?:[-,](?!$)|$)",
    re.IGNORECASE | re.ASCII,
)


def read_runs(text: str) -> list[Run]:
    runs: list[Run] = []
    position = 0
    while position < len(text):
        if not (match := _run.match(text, position)) or int(match[4] or 1) == 0:
            raise ValueError(f"must be runs such as 0.5, 0*49 or 1..7 joined by '-', not {text[position:][:20]!r}")
        first, last, value, count = match.groups()
        if first is None:
            runs.append((float(value), int(count or 1), 0))
        else:
            runs.append((float(first), abs(int(last) - int(first)) + 1, 1 if int(last) > int(first) else -1))
        position = match.end()
    return runs


def expand(runs: list[Run]) -> "np.ndarray":
    import numpy as np  # not at the top: most texts have no table, and hashing one should start quickly

    limits.check(sum(run[1] for run in runs), limits.FIXED_VALUES, "fixed values")
    firsts, counts, steps = map(np.array, zip(*runs))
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
    range_ends = np.where(steps != 0, np.repeat(bounds[1:], np.diff(bounds)), 0).tolist()

    names = {value: number_text(value) for value in np.unique(heads).tolist()}
    firsts, repeats = heads.tolist(), counts.tolist()
    words, at = [], 0
    while at < len(firsts):
        word = names[firsts[at]]
        if range_ends[at] >= at + 2:
            at = range_ends[at]
            word = f"{word}..{names[firsts[at]]}"
        elif repeats[at] > 1:
            word = f"{word}*{repeats[at]}"
        words.append(word)
        at += 1
    return "-".join(words)

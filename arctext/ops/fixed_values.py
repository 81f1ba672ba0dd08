"""The text of a fixed tensor's values: row-major runs, `v` alone, `v*n` repeated, `a..b` counting by one.

NumPy is imported inside the functions: most texts have no table, and hashing one should start quickly.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from arctext import limits
from arctext.graph.fields import EXACT_INTEGERS, FLOAT32_MAX

if TYPE_CHECKING:
    import numpy as np

_CHUNK = 2**18  # a long table is read and written piece by piece, to keep memory small
_FEW, _SAMPLED = 64, 2**14
_separator = re.compile(r"(?<=[0-9fF])\s*[-,]")
_has_only_usual_characters = re.compile(r"[-0-9.e+*inf]*").fullmatch
_run = re.compile(
    r"(-?\d{1,15})\.\.(-?\d{1,15})|(-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf))(?:\*(\d{1,15}))?", re.IGNORECASE | re.ASCII
)


class Summary(NamedTuple):
    length: int
    low: float
    high: float
    is_whole: bool  # all the values are whole numbers


class Canonical(str):
    """A table's text as `encode` writes it."""

    summary: Summary


@lru_cache(maxsize=4096)
def _read_run(word: str) -> tuple[float, int, int]:
    """The first value, the count and the step."""
    match = _run.fullmatch(word.strip())
    if not match or int(match[4] or 1) == 0:
        raise ValueError(f"must be runs such as 0.5, 0*49 or 1..7 joined by '-', not {word[:20]!r}")
    first, last, value, count = match.groups()
    if first is None:
        return float(value), int(count or 1), 0
    distance = int(last) - int(first)
    return float(first), abs(distance) + 1, 1 if distance > 0 else -1


def _pieces(text: str) -> Iterator[str]:
    position = 0
    while cut := _separator.search(text, position + _CHUNK):
        yield text[position : cut.start()]
        position = cut.end()
    yield text[position:]


def spaced(text: str) -> str:
    """A table as `encode` writes it, with a space in place of each `-` that separates two runs."""
    signs_hidden = f"-{text}".replace("e-", "e~").replace("..-", "..~").replace("--", "-~")
    return signs_hidden[1:].replace("-", " ").replace("~", "-")


def _read_piece(piece: str) -> "np.ndarray":
    """One row for each run: its first value, its count and its step."""
    import numpy as np

    if _has_only_usual_characters(piece):
        words = spaced(piece).split(" ")
        runs = np.tile([0.0, 1.0, 0.0], (len(words), 1))
        longer = {}  # the runs of more than one value, which NumPy cannot read
        if "*" in piece or ".." in piece:
            longer = {at: word for at, word in enumerate(words) if "*" in word or ".." in word}
        for at in longer:
            words[at] = "0"
        with suppress(ValueError):  # reading word by word names the fault
            runs[:, 0] = np.array(words, dtype=np.float64)
            runs[list(longer)] = np.array(list(map(_read_run, longer.values()))).reshape(-1, 3)
            return runs
    return np.array(list(map(_read_run, _separator.split(piece))), dtype=np.float64)


@lru_cache(maxsize=2)
def _read_runs(text: str) -> "np.ndarray":
    import numpy as np

    runs, length = [], 0
    for piece in _pieces(text):
        runs.append(_read_piece(piece))
        length += int(runs[-1][:, 1].sum())
        limits.check(length, limits.FIXED_VALUES, "fixed values")
    return np.concatenate(runs)


def _summarise(values: "np.ndarray", length: int) -> Summary:
    import numpy as np

    is_whole = bool((np.isfinite(values) & (values == np.floor(values))).all())
    return Summary(length, float(values.min()), float(values.max()), is_whole)


@lru_cache(maxsize=64)
def _summary_of_text(text: str) -> Summary:
    import numpy as np

    firsts, counts, steps = _read_runs(text).T
    lasts = (firsts + steps * (counts - 1))[steps != 0]
    return _summarise(np.concatenate([firsts, lasts]), int(counts.sum()))


def summary(values: float | str) -> Summary:
    if isinstance(values, Canonical):
        return values.summary
    if isinstance(values, str):
        return _summary_of_text(values)
    return Summary(1, values, values, float(values).is_integer())


def expand(text: str) -> "np.ndarray":
    import numpy as np

    firsts, counts, steps = _read_runs(text).T
    counts = counts.astype(np.int64)
    values = np.repeat(firsts, counts)
    if steps.any():
        values += np.repeat(steps, counts) * (np.arange(len(values)) - np.repeat(counts.cumsum() - counts, counts))
    return values


def _run_starts(array: "np.ndarray") -> "np.ndarray":
    import numpy as np

    return np.flatnonzero(np.concatenate(([True], array[1:] != array[:-1])))


def _is_whole(values: "np.ndarray") -> "np.ndarray":
    import numpy as np

    return (values == np.floor(values)) & (np.abs(values) < EXACT_INTEGERS)


def rounded(values: "np.ndarray") -> "np.ndarray":
    """`round_number` of each value."""
    import numpy as np

    values = values.astype(np.float64) + 0.0
    places = np.flatnonzero(~_is_whole(values) & np.isfinite(values))
    fractions = values[places].clip(-FLOAT32_MAX, FLOAT32_MAX)
    # A power of ten up to 1e22 is exact, so that one division gives the float nearest to six digits. Python's
    # formatting decides the other values, and those so near to a tie that the product may have tipped them.
    shifts = 5 - np.floor(np.log10(np.abs(fractions)))
    scales = 10.0 ** shifts.clip(0, 22)
    digits = fractions * scales
    result = np.rint(digits) / scales
    unsure = (shifts < 0) | (shifts > 22) | (np.abs(np.abs(digits - np.rint(digits)) - 0.5) < 1e-6)
    result[unsure] = [float(f"{value:.6g}") for value in fractions[unsure].tolist()]
    values[places] = result
    return values


def encode(values: "np.ndarray", exact: bool = False) -> float | str:
    """The canonical text of a flat array, or the one number that fills it. Unless `exact`, it has six digits.

    Equal neighbours form a run. From the left, three or more lone integers that count by one form a range.
    """
    import numpy as np

    starts = _run_starts(values)
    if len(starts) == 1:
        return float(values[0])
    heads = values[starts].astype(np.float64) + 0.0 if exact else rounded(values[starts])
    kept = _run_starts(heads)  # rounding can make neighbours equal
    if len(kept) == 1:
        return float(heads[0])
    heads, counts = heads[kept], np.diff(starts[kept], append=len(values))
    found = _summarise(heads, len(values))

    lasts = heads.copy()
    written = np.ones(len(heads), dtype=bool)
    for first, last in _ranges(heads, counts):
        lasts[first] = heads[last]
        written[first + 1 : last + 1] = False
    heads, lasts, counts = heads[written], lasts[written], counts[written]
    chunks = [slice(at, at + _CHUNK) for at in range(0, len(heads), _CHUNK)]
    text = Canonical("-".join(["-".join(_words(heads[at], lasts[at], counts[at], exact)) for at in chunks]))
    text.summary = found
    return text


def _ranges(heads: "np.ndarray", counts: "np.ndarray") -> Iterator[tuple[int, int]]:
    """The positions of each range's first and last value."""
    import numpy as np

    # A value that cannot be in a range is replaced by one that is never 1 away from an integer.
    steps = np.diff(np.where((counts == 1) & _is_whole(heads), heads, 0.25))
    steps[np.abs(steps) != 1] = 0
    firsts = _run_starts(steps)
    lasts = np.append(firsts[1:], len(steps))
    is_long = (steps[firsts] != 0) & (lasts - firsts >= 2)
    taken = -1
    for first, last in zip(firsts[is_long].tolist(), lasts[is_long].tolist()):
        if first == taken:  # in 1 2 3 2 1 0, the 3 belongs to the first range
            first += 1
        if last - first >= 2:
            yield first, last
            taken = last


def _words(firsts: "np.ndarray", lasts: "np.ndarray", counts: "np.ndarray", exact: bool) -> list[str]:
    import numpy as np

    words = np.empty(len(firsts), dtype=object)
    whole, is_range, repeats = _is_whole(firsts), lasts != firsts, counts > 1
    words[whole] = _formatted("%d", firsts[whole].astype(np.int64))
    words[~whole] = _formatted("%r" if exact else "%.6g", firsts[~whole])
    words[is_range] += _formatted("..%d", lasts[is_range].astype(np.int64))
    words[repeats] += _formatted("*%d", counts[repeats])
    return words.tolist()


def _formatted(form: str, values: "np.ndarray") -> "np.ndarray":
    """Many tables hold few distinct values, and then each is written once."""
    import numpy as np

    sample = values[:_SAMPLED]
    repeats = len(values) > _FEW and 2 * len(np.unique(sample)) < len(sample)
    distinct, places = np.unique(values, return_inverse=True) if repeats else (values, slice(None))
    return np.array((f"{form} " * len(distinct) % tuple(distinct.tolist())).split(), dtype=object)[places]

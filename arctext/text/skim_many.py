"""`skim` for many texts at once. Python touches each line once, and arrays do the rest."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from arctext.canon.fold import NULL
from arctext.text.skim import LINE, OPERANDS, VALUES


class SkimmedMany(NamedTuple):
    """Units are numbered through all the texts. Edges are in the order of their targets, and then of the operands."""

    lines: list[str]  # the distinct ones, as `skim` gives them
    line: np.ndarray  # of each unit
    text: np.ndarray  # of each unit
    source: np.ndarray
    target: np.ndarray


def skim_many(texts: Sequence[str]) -> SkimmedMany:
    # Each gives a new string the next number.
    lines: dict[str, int] = defaultdict(itertools.count().__next__)
    links: dict[str, int] = defaultdict(itertools.count().__next__)
    line_numbers: list[int] = []
    link_numbers: list[int] = []
    sizes = []
    for each in texts:
        heads, connections, tails = zip(*LINE.findall(each))
        line_numbers += map(lines.__getitem__, map(operator.add, heads, tails))
        link_numbers += map(links.__getitem__, connections)
        sizes.append(len(heads))
    line, text = np.array(line_numbers), np.repeat(np.arange(len(texts)), sizes)
    before_first = (np.cumsum(sizes) - sizes - 1)[text]  # what turns an id into a unit's number

    source, target = _spread([_ids(link) for link in links], np.array(link_numbers))
    target += before_first[source]
    # A line that lists its operands overrides the connections that lead to it.
    listed = [_ids(found[1]) if (found := OPERANDS.search(each)) else () for each in lines]
    lister, operand = _spread(listed, line)
    implied = np.isin(target, lister, invert=True)
    source, target = np.r_[source[implied], operand + before_first[lister]], np.r_[target[implied], lister]
    order = np.argsort(target, kind="stable")
    bare = [VALUES.sub(";values:0", OPERANDS.sub("", each)) for each in lines]
    return SkimmedMany(bare, line, text, source[order], target[order])


@lru_cache(maxsize=2**16)
def _ids(listed: str) -> tuple[int, ...]:
    return () if listed == NULL else tuple(map(int, listed.split("-")))


def _spread(lists: Sequence[Sequence[int]], choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unit has chosen one of the lists. Gives a unit and an item for every item of every chosen list."""
    lengths, items = np.array([len(each) for each in lists]), np.fromiter(itertools.chain(*lists), int)
    starts = np.cumsum(lengths) - lengths
    return np.repeat(np.arange(len(choices)), lengths[choices]), items[runs(starts[choices], lengths[choices])]


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts`, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)

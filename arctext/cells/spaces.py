"""Enumerating and sampling the published cell spaces."""

import itertools
import random
from collections.abc import Iterator
from contextlib import suppress

from arctext.cells.cell import Cell
from arctext.cells.darts import KINDS, DartsCell
from arctext.cells.nb101 import NasBench101Cell
from arctext.cells.nb201 import EDGES, NasBench201Cell
from arctext.cells.operations import DARTS_CANDIDATES, NASBENCH101, NASBENCH201, NONE
from arctext.errors import ArcTextError

MOST_VERTICES, MOST_EDGES = 7, 9  # of NAS-Bench-101


def enumerate_space(space: str, vertices: int = MOST_VERTICES) -> Iterator[Cell]:
    """Every encoding. For NAS-Bench-101, those of at most `vertices` vertices that all lie between input and output."""
    if space == "nasbench201":
        return map(NasBench201Cell, itertools.product(NASBENCH201, repeat=len(EDGES)))
    if space == "nasbench101":
        return (
            NasBench101Cell(sources, ("input", *inner, "output"))
            for size in range(2, vertices + 1)
            for sources in _connected_wirings(size)
            for inner in itertools.product(NASBENCH101, repeat=size - 2)
        )
    raise ArcTextError(f"the {space} space is too large to enumerate: sample it")


def _connected_wirings(size: int) -> Iterator[tuple[tuple[int, ...], ...]]:
    choices = [
        [own for count in range(1, vertex + 1) for own in itertools.combinations(range(vertex), count)]
        for vertex in range(1, size)
    ]
    for sources in itertools.product(*choices):
        if sum(map(len, sources)) <= MOST_EDGES and len(set().union(*sources)) == size - 1:
            yield (), *sources


def sample_space(space: str, chance: random.Random, vertices: int = MOST_VERTICES) -> Cell:
    """A uniformly random valid encoding."""
    if space == "nasbench201":
        return NasBench201Cell(chance.choices(list(NASBENCH201), k=len(EDGES)))
    if space == "darts":
        operations = [name for name in DARTS_CANDIDATES if name != NONE]
        return DartsCell.from_fields(
            {
                kind: [
                    (chance.choice(operations), source)
                    for node in range(2, 6)
                    for source in chance.sample(range(node), 2)
                ]
                for kind in KINDS
            }
        )
    while True:
        sources = [[source for source in range(vertex) if chance.random() < 0.5] for vertex in range(vertices)]
        with suppress(ArcTextError):  # no path from the input to the output
            cell = NasBench101Cell(sources, ["input", *chance.choices(list(NASBENCH101), k=vertices - 2), "output"])
            if sum(map(len, cell.sources)) <= MOST_EDGES:
                return cell

"""Small random changes to the cells of the published spaces."""

import random
from contextlib import suppress

from arctext.cells import Cell
from arctext.cells.darts import Block, DartsCell
from arctext.cells.nb101 import NasBench101Cell
from arctext.cells.nb201 import NasBench201Cell
from arctext.cells.operations import DARTS_CANDIDATES, NASBENCH101, NASBENCH201, NONE
from arctext.cells.spaces import MOST_EDGES, MOST_VERTICES
from arctext.errors import ArcTextError

# The chance, after each change, of one more. One edge of a genotype's sixteen matters less than a training's noise.
ANOTHER_CHANGE = {"darts": 0.8, "nasbench101": 0.4, "nasbench201": 0.4}


def mutated(cell: Cell, chance: random.Random) -> Cell:
    """The cell after one change or a few. Now and then they cancel."""
    while True:
        if isinstance(cell, NasBench201Cell):
            cell = _with_another_operation(cell, chance)
        elif isinstance(cell, NasBench101Cell):
            cell = _with_another_vertex_or_edge(cell, chance)
        elif isinstance(cell, DartsCell):
            blocks, changed = [cell.normal, cell.reduce], chance.randrange(2)
            blocks[changed] = _with_another_edge(blocks[changed], chance)
            cell = DartsCell(*blocks)
        if chance.random() >= ANOTHER_CHANGE[cell.space]:
            return cell


def _with_another_operation(cell: NasBench201Cell, chance: random.Random) -> NasBench201Cell:
    operations, edge = list(cell.ops), chance.randrange(len(cell.ops))
    operations[edge] = chance.choice([name for name in NASBENCH201 if name != operations[edge]])
    return NasBench201Cell(operations)


def _with_another_edge(block: Block, chance: random.Random) -> Block:
    """One edge gets another operation, or a source that its node does not read yet."""
    if not block.edges:
        return block
    edges, index = list(block.edges), chance.randrange(len(block.edges))
    edge = edges[index]
    unread = sorted(set(range(edge.target)) - {other.source for other in edges if other.target == edge.target})
    if unread and chance.random() < 1 / 3:
        edges[index] = edge._replace(source=chance.choice(unread))
    else:
        others = [name for name in DARTS_CANDIDATES if name not in (NONE, edge.operation)]
        edges[index] = edge._replace(operation=chance.choice(others))
    return block._replace(edges=tuple(edges))


def _with_another_vertex_or_edge(cell: NasBench101Cell, chance: random.Random) -> NasBench101Cell:
    """Changes an operation, adds a vertex, or adds or removes an edge. A change that leaves the space is not made."""
    sources, operations = [set(own) for own in cell.sources], list(cell.ops)
    size, kind = len(operations), chance.random()
    if kind < 0.35 and size > 2:
        operations[chance.randrange(1, size - 1)] = chance.choice(list(NASBENCH101))
    elif kind < 0.5 and size < MOST_VERTICES:
        place = chance.randrange(1, size)
        sources = [{source + (source >= place) for source in own} for own in sources]
        chance.choice(sources[place:]).add(place)
        sources.insert(place, {chance.randrange(place)})
        operations.insert(place, chance.choice(list(NASBENCH101)))
    else:
        source, target = sorted(chance.sample(range(size), 2))
        sources[target] ^= {source}
    with suppress(ArcTextError):  # no path is left from the input to the output
        changed = NasBench101Cell([sorted(own) for own in sources], operations)
        if sum(map(len, changed.sources)) <= MOST_EDGES:
            return changed
    return cell

"""Finds cells that each read the results of the two before them, as those of DARTS and NASNet do.

Two tensors are live all along such a network, so its main path cannot be cut where only one is.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from arctext.ops import Op
from arctext.stages.flow import ACTIVATION, POOLING, Bypass, MainPath, Piece, count_layers


def two_input_cells(path: MainPath, piece: Piece, inside: list[Bypass]) -> list[Piece]:
    """The cells that make up a piece, or none if it is not made of cells.

    Where a cell ends, the only other live tensor is the result of the cell before it. The cells are the longest chain
    of such places that leads back to the piece's entry. All but the first, which may be a stem, end alike.
    """
    before = dict(_places_with_one_other_tensor(piece, inside))
    lengths = {piece.start - 1: 0}
    for place, other in before.items():
        if other < piece.start or (other in lengths and _follows(path, place, path.nodes[piece.stop - 1].op)):
            lengths[place] = lengths.get(other, 0) + 1
    ends = [piece.stop - 1, max(lengths, key=lengths.__getitem__)]
    while ends[-1] >= piece.start:
        ends.append(before[ends[-1]])
    cells = [_cell(path, entry + 1, last + 1) for entry, last in pairwise(reversed(ends))]
    # A long skip connection gives a short chain too, but with nearly everything in one link.
    largest = max(count_layers(cell.letters) for cell in cells)
    return cells if 2 * largest < count_layers(piece.letters) else []


def _places_with_one_other_tensor(piece: Piece, inside: list[Bypass]) -> Iterator[tuple[int, int]]:
    """Each place after which one other tensor is live, with the place that made that tensor."""
    last_read = {bypass.start: bypass.stop for bypass in inside}  # they are sorted, so the last reader wins
    ending: dict[int, list[int]] = defaultdict(list)
    live: set[int] = set()
    for place in range(piece.start, piece.stop):
        if place in last_read:
            live.add(place)
            ending[last_read[place]].append(place)
        live.difference_update(ending.pop(place, ()))
        if len(live) == 1:
            yield place, min(live) - 1


def _follows(path: MainPath, place: int, join: Op) -> bool:
    """Whether the place is at the join that ends a cell, or at the activation after it."""
    return path.nodes[place - (path.letters[place] == ACTIVATION)].op is join


def _cell(path: MainPath, start: int, stop: int) -> Piece:
    """Its letters are sorted, since its branches have no order. Neighbours share activations, so those are left out."""
    letters = sorted("".join(path.letters[start:stop]).replace(ACTIVATION, "").replace(POOLING, ""))
    return Piece(start, stop, "".join(letters), True)

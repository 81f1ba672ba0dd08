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
    of such ends that leads back to the piece's entry. All but the first, which may be a stem, end alike.
    """
    previous_end = dict(_possible_ends(piece, inside))
    last_join = path.nodes[piece.stop - 1].op
    chain_lengths = {piece.start - 1: 0}
    for end, previous in previous_end.items():
        is_first = previous < piece.start
        if is_first or (previous in chain_lengths and _is_at_join(path, end, last_join)):
            chain_lengths[end] = chain_lengths.get(previous, 0) + 1
    ends = [piece.stop - 1, max(chain_lengths, key=chain_lengths.__getitem__)]
    while ends[-1] >= piece.start:
        ends.append(previous_end[ends[-1]])
    cells = [_cell(path, entry + 1, last + 1) for entry, last in pairwise(reversed(ends))]
    # A long skip connection gives a short chain too, but with nearly everything in one link.
    largest = max(count_layers(cell.letters) for cell in cells)
    return cells if 2 * largest < count_layers(piece.letters) else []


def _possible_ends(piece: Piece, inside: list[Bypass]) -> Iterator[tuple[int, int]]:
    """Each index on the path after which one other tensor is live, with the index that made that tensor."""
    last_read = {bypass.start: bypass.stop for bypass in inside}  # they are sorted, so the last reader wins
    ending: dict[int, list[int]] = defaultdict(list)
    live: set[int] = set()
    for index in range(piece.start, piece.stop):
        if index in last_read:
            live.add(index)
            ending[last_read[index]].append(index)
        live.difference_update(ending.pop(index, ()))
        if len(live) == 1:
            yield index, min(live) - 1


def _is_at_join(path: MainPath, index: int, join: Op) -> bool:
    """Whether the path has this join at the index, or the activation after it."""
    if path.letters[index] == ACTIVATION:
        index -= 1
    return path.nodes[index].op is join


def _cell(path: MainPath, start: int, stop: int) -> Piece:
    """Its letters are sorted, since its branches have no order. Neighbours share activations, so those are left out."""
    letters = sorted("".join(path.letters[start:stop]).replace(ACTIVATION, "").replace(POOLING, ""))
    return Piece(start, stop, "".join(letters), forks=True)

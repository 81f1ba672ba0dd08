"""How one tensor holds another's values: with its rows and its channels in another order."""

from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor

from arctext.ops import Shape

Order = tuple[int, ...]

_MOST_MATCHED = 2**15  # rows or channels
_CHUNK = 1024


class Arrangement(NamedTuple):
    """Each tensor is read as a matrix, with a column for each position of its channel axis."""

    axes: tuple[int, int] | None = None  # the first's and the second's; None where their values lie in one order
    rows: Order | None = None  # for each row of the second tensor, the first's, or -1 if that has no such row
    channels: Order | None = None  # for each channel of the second tensor, the first's

    @property
    def is_whole(self) -> bool:
        return self.rows is None or min(self.rows) >= 0

    def applied(self, first: Tensor, shape: Shape, spare: Tensor | None = None) -> Tensor:
        """The second tensor, of this shape. `spare` has that shape too, and gives the rows that the first lacks."""
        if self.axes is None:
            return first.reshape(shape)
        matrix = as_matrix(first, self.axes[0])
        if self.rows is not None:
            matrix = matrix[torch.tensor(self.rows)]
        if self.channels is not None:
            matrix = matrix[:, torch.tensor(self.channels)]
        if spare is not None and self.rows is not None:
            matrix = torch.where(torch.tensor(self.rows)[:, None] < 0, as_matrix(spare, self.axes[1]), matrix)
        axis = self.axes[1]
        if axis == len(shape):
            return matrix.reshape(shape)
        return matrix.reshape(*shape[:axis], *shape[axis + 1 :], shape[axis]).movedim(-1, axis)


IN_ORDER = Arrangement()


def as_matrix(tensor: Tensor, axis: int) -> Tensor:
    """An axis beyond the last makes one column."""
    if axis == tensor.dim():
        return tensor.reshape(-1, 1)
    return tensor.movedim(axis, -1).reshape(-1, tensor.shape[axis])


def find_arrangement(
    samples: list[tuple[Tensor, Tensor]], axes: tuple[int, int], moves_rows: bool, moves_channels: bool
) -> Arrangement | None:
    """The arrangement that these values of two tensors suggest. It is a guess until it has been tried."""
    first, second = (
        torch.stack([as_matrix(pair[side], axes[side]).double().nan_to_num(0, 0, 0) for pair in samples], 1)
        for side in (0, 1)
    )  # rows, samples, channels
    if first.shape[2] != second.shape[2]:
        return None

    rows = None
    ours, theirs = _row_marks(first), _row_marks(second)
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs, 1e-3, 1e-3 * float(ours.abs().mean())):
        rows = _nearest(ours, theirs) if moves_rows else None
        if rows is None or int((rows >= 0).sum()) < min(len(ours), len(theirs)):  # neither has all the other's rows
            return None
        rows = _spread_over_copies(rows, ours)
        first, second = first[rows[rows >= 0]], second[rows >= 0]

    channels = None
    if not torch.allclose(first, second, 1e-3, 1e-3 * float(first.abs().mean())):
        mixing = torch.randn(first.shape[0] * first.shape[1], 8, generator=torch.Generator().manual_seed(0)).double()
        channels = _nearest(*[x.flatten(0, 1).T @ mixing for x in (first, second)]) if moves_channels else None
        if channels is None or not torch.equal(channels.sort().values, torch.arange(len(channels))):
            return None
    return Arrangement(axes, *[None if order is None else tuple(order.tolist()) for order in (rows, channels)])


def _row_marks(values: Tensor) -> Tensor:
    """Numbers for each row that do not depend on the order of its channels."""
    return torch.cat([values.sum(2), values.abs().sum(2), values.amax(2), values.amin(2)], 1)


def _spread_over_copies(places: Tensor, ours: Tensor) -> Tensor:
    """Rows that repeat, as a class token does in each sample, pair with their copies in turn."""
    kinds = ours.unique(dim=0, return_inverse=True)[1].tolist()
    copies: dict[int, list[int]] = {}
    for place, kind in enumerate(kinds):
        copies.setdefault(kind, []).append(place)
    turns = {kind: cycle(found) for kind, found in copies.items()}
    return torch.tensor([next(turns[kinds[place]]) if place >= 0 else -1 for place in places.tolist()])


def _nearest(ours: Tensor, theirs: Tensor) -> Tensor | None:
    """For each of their rows, the place of the same one among ours, or -1."""
    if max(len(ours), len(theirs)) > _MOST_MATCHED:
        return None
    places = []
    for chunk in theirs.split(_CHUNK):
        distances, nearest = torch.cdist(chunk, ours).min(1)
        places.append(nearest.masked_fill(distances > 2e-4 * chunk.norm(dim=1) + 1e-9, -1))
    return torch.cat(places)

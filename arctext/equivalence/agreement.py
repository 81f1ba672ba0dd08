"""Whether two results are equal, to the precision of the numbers in a text."""

import math

import torch
from torch import Tensor

from arctext.equivalence.execution import HIDING

_BOUND = 1e30  # beyond it, a value stands for infinity, as float32's least number does
_FLOOR = 1e-13


def excess(first: Tensor, second: Tensor, tolerance: float, slack: Tensor | float, may_overflow: bool) -> float | None:
    """The largest difference, relative to the largest value, if any is beyond the tolerance and the slack.

    The tolerance is relative to the largest value in the same row. Where values `may_overflow`, one formula can give
    infinity and another not, so only finite values count.
    """
    if not (first.is_floating_point() and second.is_floating_point()):
        return None if bool((first == second).all()) else 1.0
    first, second = torch.broadcast_tensors(*torch.atleast_1d(first, second))
    are_finite = (first.abs() < _BOUND) & (second.abs() < _BOUND)
    if not are_finite.all():
        ours, theirs = (x[~are_finite].clamp(-_BOUND, _BOUND) for x in (first, second))
        if not may_overflow and not torch.allclose(ours, theirs, equal_nan=True):
            return math.inf
        first, second = first.where(are_finite, 0), second.where(are_finite, 0)
    differences, sizes = (first - second).abs(), first.abs().amax(-1, keepdim=True)
    if (differences <= tolerance * sizes + slack + _FLOOR).all():
        return None
    return float(differences.max() / torch.maximum(sizes.max(), second.abs().max()))


def shift_by_row(value: Tensor, jittered: Tensor) -> Tensor | float:
    """How far each row moved when the numbers of its region were rounded otherwise."""
    if not value.is_floating_point():
        return 0.0
    return torch.atleast_1d(value - jittered).abs().nan_to_num(0, 0).amax(-1, keepdim=True)


def as_masks(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two masks of attention in one form: Bool if both only hide keys, and otherwise what they add to the scores."""
    if all(not x.is_floating_point() or bool(((x == 0) | (x <= HIDING)).all()) for x in (first, second)):
        return _seen(first), _seen(second)
    return _added(first), _added(second)


def averages_for_some_queries(mask: Tensor) -> bool:
    """Whether a finite number hides all keys from some queries, which then get the mean of the values and not zeros."""
    if not mask.is_floating_point() or mask.dim() < 2:
        return False
    highest = mask.amax(-1)
    is_blind = (highest <= HIDING) & highest.isfinite()
    return bool((is_blind.any(-1) & ~is_blind.all(-1)).any())


def _seen(mask: Tensor) -> Tensor:
    return mask == 0 if mask.is_floating_point() else mask


def _added(mask: Tensor) -> Tensor:
    if mask.is_floating_point():
        mask = mask.masked_fill(mask <= HIDING, -math.inf)
        return mask - mask.amax(-1, keepdim=True).nan_to_num(neginf=0)  # softmax ignores what a whole row gains
    return torch.zeros(mask.shape, dtype=torch.float64).masked_fill(~mask, -math.inf)

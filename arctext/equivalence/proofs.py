"""Shows that a tensor of the second graph holds the values of one of the first: by its spelling, or else by running."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import torch

from arctext import ops
from arctext.equivalence.arrangements import IN_ORDER, Arrangement, find_arrangement
from arctext.equivalence.links import Link, Links
from arctext.equivalence.regions import Region, Setting
from arctext.equivalence.samples import ORDINARY
from arctext.equivalence.sides import Side, is_source
from arctext.equivalence.trying import UNLIKE, Disagreement, disagreement
from arctext.graph.shapes import concrete
from arctext.ops import Node

_TELLING_VALUES = 48  # so many values tell one row or channel from another, although half of them may be zero
_MOST_SAMPLES = 24
_MOST_INNER_PROOFS = 32


class Freedom(NamedTuple):
    """How the reader of two tensors can make up for another arrangement."""

    axes: tuple[int, int] | None = None  # of the channels
    moves_rows: bool = False
    moves_channels: bool = False
    given: Arrangement | None = None  # the only one to try
    are_masks: bool = False


STRICT = Freedom()


class Proof(NamedTuple):
    arrangement: Arrangement = IN_ORDER
    region: Region | None = None  # None if the two are spelt alike
    disagreement: Disagreement | None = None


class Prover:
    def __init__(self, first: Side, links: Links, setting: Setting) -> None:
        self.first, self.links, self.setting = first, links, setting
        self._known: dict[Hashable, tuple[Arrangement, Disagreement | None]] = {}

    def prove(self, first: Node, second: Node, freedom: Freedom = STRICT) -> Proof:
        """On success, the second is linked to the first."""
        self.links.follow_spelling(second)
        if self.links.twin(second) is first and freedom.given in (None, IN_ORDER):
            return Proof()
        narrow = Region((first, second), self.first, self.links, self.setting, is_wide=False)
        arrangement, found = self._tried(narrow, freedom)
        if found and found is not UNLIKE:
            wide = Region((first, second), self.first, self.links, self.setting, is_wide=True)
            widely_tried = self._tried(wide, freedom)
            if widely_tried[1] is None or math.isfinite(widely_tried[1].error):
                arrangement, found = widely_tried
        if found is None and arrangement.is_whole and not freedom.are_masks and not is_source(second):
            self.links.add(second, Link(first, arrangement))
        return Proof(arrangement, narrow, found)

    def _tried(self, region: Region, freedom: Freedom) -> tuple[Arrangement, Disagreement | None]:
        key = region.key, freedom
        if key not in self._known:
            self._known[key] = self._try(region, freedom)
        return self._known[key]

    def _try(self, region: Region, freedom: Freedom) -> tuple[Arrangement, Disagreement | None]:
        first, second = region.roots
        if freedom.are_masks:
            return IN_ORDER, disagreement(region, IN_ORDER, are_masks=True)
        if first.dtype != second.dtype:
            return IN_ORDER, UNLIKE
        found: Disagreement | None = UNLIKE
        if freedom.given or _may_lie_in_order(first, second, freedom):
            plain = freedom.given or IN_ORDER
            found = disagreement(region, plain)
            if found is None or found.when != ORDINARY.name or freedom.given:
                return plain, found
        if freedom.axes and (arrangement := self._guess(region, freedom, freedom.axes)):
            return arrangement, disagreement(region, arrangement)
        return IN_ORDER, found

    def _guess(self, region: Region, freedom: Freedom, axes: tuple[int, int]) -> Arrangement | None:
        shapes = [(*concrete(root.shape, self.setting.batch), 1) for root in region.roots]
        channels = shapes[1][axes[1]]
        if shapes[0][axes[0]] != channels or (shapes[0] != shapes[1] and not freedom.moves_rows):
            return None
        fewest = min(channels, math.prod(shapes[1]) // channels)
        count = min(_MOST_SAMPLES, 1 + math.ceil(_TELLING_VALUES / fewest))
        samples = [(values[region.roots[0]], values[region.roots[1]]) for values in region.ordinary_values(count)]
        return find_arrangement(samples, axes, freedom.moves_rows, freedom.moves_channels) if samples else None

    def narrow_down(self, failed: Region) -> tuple[Region, list[Proof]]:
        """What is left of a region that disagrees, once its parts that do agree are linked. And the tries of those."""
        ours, theirs = ([x for x in glue if x.inputs] for glue in failed.own_glue)
        proofs = []
        for first, second in zip(*[[x for x in side if x.op is ops.ATTENTION] for side in (ours, theirs)]):
            proofs += self._operands_of_attention(first, second)
        for values in failed.ordinary_values(1):
            alike = [
                (a, b) for b in theirs for a in ours if b is not failed.roots[1] and _look_alike(values[a], values[b])
            ]
            for first, second in alike[:_MOST_INNER_PROOFS]:
                if second not in self.links.by_second:
                    proofs.append(self.prove(first, second))
        self.links.follow_spelling(failed.roots[1])
        return Region(failed.roots, self.first, self.links, self.setting, is_wide=False), proofs

    def _operands_of_attention(self, first: Node, second: Node) -> list[Proof]:
        """Queries and keys may have their channels in another order, and would then not look alike."""
        proofs = []
        for ours, theirs in zip(first.inputs[:2], second.inputs[:2]):
            if ours.shape == theirs.shape:
                last = len(ours.shape) - 1
                proofs.append(self.prove(ours, theirs, Freedom((last, last), moves_channels=True)))
        return proofs


def _may_lie_in_order(first: Node, second: Node, freedom: Freedom) -> bool:
    if math.prod(first.shape) != math.prod(second.shape):
        return False
    if freedom.axes is None or first.shape == second.shape:
        return True
    are_last = all(axis >= len(node.shape) - 1 for axis, node in zip(freedom.axes, (first, second)))
    return freedom.moves_rows and are_last and (first.dtype == ops.INT or first.shape[-1] == second.shape[-1])


def _look_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    if (first.numel(), first.dtype) != (second.numel(), second.dtype):
        return False
    return torch.allclose(first.flatten()[:4096].double(), second.flatten()[:4096].double(), 1e-4, 1e-6, True)

"""A region: the glue of both graphs from some tensors that they share, up to two tensors that should be equal."""

import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from arctext import ops
from arctext.equivalence.execution import execute
from arctext.equivalence.links import Links
from arctext.equivalence.samples import ANY, ORDINARY, Domain, Trial, sample
from arctext.equivalence.sides import Side, is_source
from arctext.graph.shapes import concrete
from arctext.ops import Node, topological

Values = dict[Node, Tensor]

FLOAT32_STEP = 2.0**-23

_MOST_VALUES = 2**27  # in one tensor of a region that can be run
_SIXTH_DIGIT = 5e-6


class Setting(NamedTuple):
    """What all the regions of one comparison are tried with."""

    domains: Mapping[Node, Domain]  # of the inputs
    batch: int = 2
    is_thorough: bool = True  # otherwise only small regions are tried at all magnitudes
    ignores_eps: bool = False
    minds_blind_queries: bool = False


class Region:
    """A narrow region starts at the nearest shared tensors, which it takes to be any numbers.

    A wide one goes back to the layers, and so knows what those tensors can hold.
    """

    def __init__(self, roots: tuple[Node, Node], first: Side, links: Links, setting: Setting, is_wide: bool) -> None:
        self.roots, self.setting = roots, setting
        self.second = links.unlinked_behind([roots[1]])
        read = [roots[1], *[x for node in self.second if not is_source(node) for x in node.inputs]]
        self.borrowed = {node: links.by_second[node] for node in read if node in links.by_second}

        def is_start(node: Node) -> bool:
            if is_source(node):
                return True
            may_start = node.op is ops.ATTENTION or (not is_wide and node in first.free_floats)
            return may_start and links.targets[node] > 0

        ends = [roots[0], *[link.first for link in self.borrowed.values()]]
        self.first = topological(ends, lambda node: [] if is_start(node) else node.inputs)
        self.starts = {*filter(is_start, self.first), *filter(is_source, self.second)}

    @cached_property
    def key(self) -> Hashable:
        """Equal for two regions that compute the same, as those of repeated blocks do."""
        numbers: dict[Node, int] = {}
        parts: list[Hashable] = []
        for node in (*self.first, *self.borrowed, *self.second):
            numbers[node] = len(numbers)
            if node in self.starts:
                parts.append((node.shape, node.dtype, _is_variance(node), self.setting.domains.get(node)))
            elif link := self.borrowed.get(node):
                parts.append((node.shape, numbers[link.first], link.arrangement))
            else:
                parts.append((node.op, *node.attrs.values(), *[numbers[x] for x in node.inputs]))
        return numbers[self.roots[0]], numbers[self.roots[1]], *parts

    @property
    def own_glue(self) -> tuple[list[Node], list[Node]]:
        """The nodes that are run, of each graph."""
        return [x for x in self.first if x not in self.starts], [x for x in self.second if x not in self.starts]

    @cached_property
    def glue(self) -> list[Node]:
        ours, theirs = self.own_glue
        return ours + theirs

    @cached_property
    def size(self) -> int:
        """The most values in any of its tensors."""
        return max(math.prod(concrete(x.shape, self.setting.batch)) for x in (*self.first, *self.second))

    @property
    def can_run(self) -> bool:
        return self.size <= _MOST_VALUES

    @cached_property
    def free_floats(self) -> list[Node]:
        """The starts that are neither tokens nor masks."""
        return [x for x in self.starts if x.dtype == ops.FLOAT and not self.setting.domains.get(x, ANY).pair]

    def values(self, trial: Trial, jitter: int = 0) -> Values:
        """Every node's value. With a `jitter`, each number that a text rounds is moved by as much as that may have."""
        batch, generator = self.setting.batch, torch.Generator().manual_seed(trial.seed)
        noise = torch.Generator().manual_seed(jitter)
        values: Values = {}
        for node in (*self.first, *self.borrowed, *self.second):
            shape = concrete(node.shape, batch)
            if node in self.starts:
                drawn = sample(shape, node.dtype, self.setting.domains.get(node, ANY), trial, generator)
                values[node] = drawn.abs() if _is_variance(node) else drawn
            elif link := self.borrowed.get(node):
                spare = None if link.arrangement.is_whole else sample(shape, node.dtype, ANY, trial, generator)
                values[node] = link.arrangement.applied(values[link.first], shape, spare)
            else:
                operands = [values[x] for x in node.inputs]
                values[node] = _jittered(node, operands, batch, noise) if jitter else execute(node, operands, batch)
        return values

    def ordinary_values(self, count: int) -> list[Values]:
        """The values of as many ordinary trials, less those on which the region fails."""
        found = []
        for seed in range(count if self.can_run else 0):
            with suppress(IndexError, RuntimeError):
                found.append(self.values(ORDINARY._replace(seed=seed)))
        return found


def _is_variance(node: Node) -> bool:
    """Whether it is a statistic under a root, and so never negative."""
    if node.op is not ops.STATISTIC:
        return False
    near = topological([node], lambda x: x.users if len(x.inputs) < 2 else [])
    return any(x.op.name in ("Sqrt", "Rsqrt") or x.op.family == "norm" for x in near)


def _jittered(node: Node, operands: list[Tensor], batch: int, noise: torch.Generator) -> Tensor:
    step = FLOAT32_STEP if node.attrs.get("exact") else _SIXTH_DIGIT
    factor = step if torch.rand((), generator=noise) < 0.5 else -step
    if node.op is ops.ATTENTION:
        operands = [operands[0] * (1 + factor), *operands[1:]]
    result = execute(node, operands, batch)
    if node.dtype != ops.FLOAT:
        return result
    if node.op is ops.CONSTANT:
        shifts = step * (2 * torch.rand(result.shape, generator=noise).round().double() - 1)
        return torch.where(result.frac().nan_to_num() == 0, result, result * (1 + shifts))
    scalar = node.attrs.get("scalar")
    if scalar is None or not math.isfinite(scalar) or (scalar * 1024).is_integer():
        return result
    if node.op is ops.ADD or node.op is ops.SUB:
        return result + scalar * factor
    return result * (1 + factor) if node.op in (ops.MUL, ops.DIV, ops.POW) else result

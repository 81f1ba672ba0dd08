"""A region: the glue of both graphs from some tensors that they share, up to two tensors that should be equal."""

import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arctext import ops
from arctext.equivalence.agreement import as_masks, averages_for_some_queries, excess, shift_by_row
from arctext.equivalence.arrangements import Arrangement
from arctext.equivalence.execution import HIDING, concrete, execute
from arctext.equivalence.links import Links
from arctext.equivalence.samples import ANY, ORDINARY, Domain, Trial, mask_trials, sample, trials
from arctext.equivalence.sides import Side, is_source
from arctext.graph.fields import FLOAT32_MAX
from arctext.ops import Node, fixed_values, topological
from arctext.ops.endpoints import is_table

Values = dict[Node, Tensor]

MOST_VALUES = 2**27  # in one tensor of a region that can be run
_QUICK_VALUES = 2**18
_TOLERANCE = 2e-5  # a text keeps six digits of a number
_SIXTH_DIGIT, _FLOAT32_STEP = 5e-6, 2.0**-23
_LARGEST_UNDER_SOFTMAX = 1e3  # so that the scores stay far above what a mask adds
_NUMBERS = ("scalar", "min", "max", "eps", "threshold", "margin", "value", "beta")


class Setting(NamedTuple):
    """What all the regions of one comparison are tried with."""

    domains: Mapping[Node, Domain]  # of the first graph's inputs
    batch: int = 2
    is_thorough: bool = True  # otherwise only small regions are tried at all magnitudes
    ignores_eps: bool = False
    minds_blind_queries: bool = False


class Disagreement(NamedTuple):
    when: str  # as a trial names it
    error: float  # relative to the largest value; NaN if the region could not be tried

    @property
    def is_hidden(self) -> bool:
        """Whether ordinary values do not show it."""
        return self.when not in (ORDINARY.name, UNLIKE.when, UNKNOWN.when)


UNKNOWN = Disagreement("it is too large to try, or fails on every input", math.nan)
UNLIKE = Disagreement("in their sizes", math.inf)


class Region:
    """A narrow region starts at the nearest shared tensors. A wide one goes back to the layers, and so knows more of
    what those tensors can hold."""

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
                parts.append((node.shape, node.dtype, node.op is ops.STATISTIC, self.setting.domains.get(node)))
            elif link := self.borrowed.get(node):
                parts.append((node.shape, numbers[link.first], link.arrangement))
            else:
                parts.append((node.op, *node.attrs.values(), *[numbers[x] for x in node.inputs]))
        return numbers[self.roots[0]], numbers[self.roots[1]], *parts

    @cached_property
    def glue(self) -> list[Node]:
        return [node for node in (*self.first, *self.second) if node not in self.starts]

    @cached_property
    def size(self) -> int:
        """The most values in any of its tensors."""
        return max(math.prod(concrete(x.shape, self.setting.batch)) for x in (*self.first, *self.second))

    def values(self, trial: Trial, jitter: int = 0) -> Values:
        """Every node's value. With a `jitter`, each number that a text rounds is moved by as much as that may have."""
        batch, generator = self.setting.batch, torch.Generator().manual_seed(trial.seed)
        noise = torch.Generator().manual_seed(jitter)
        values: Values = {}
        for node in (*self.first, *self.borrowed, *self.second):
            shape = concrete(node.shape, batch)
            if node in self.starts:
                drawn = sample(shape, node.dtype, self.setting.domains.get(node, ANY), trial, generator)
                values[node] = drawn.abs() if node.op is ops.STATISTIC and _is_under_root(node) else drawn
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
        for seed in range(count if self.size <= MOST_VALUES else 0):
            with suppress(IndexError, RuntimeError):
                found.append(self.values(ORDINARY._replace(seed=seed)))
        return found

    def disagreement(self, arrangement: Arrangement, are_masks: bool = False) -> Disagreement | None:
        """The first trial on which the roots differ, or None if they agree on all."""
        if self.size > MOST_VALUES:
            return UNKNOWN
        has_evidence = False
        for trial in self._trials():
            try:
                ours, theirs = self._results(trial, arrangement, are_masks)
            except (IndexError, RuntimeError):  # as for a position beyond a table, which no real input gives
                continue
            error = excess(ours, theirs, self._tolerance, 0.0, trial.may_overflow)
            if error is not None and math.isfinite(error):
                slack = self._slack(trial, arrangement, are_masks, ours, theirs)
                error = excess(ours, theirs, self._tolerance, slack, trial.may_overflow)
            if error is not None:
                return Disagreement(trial.name, error)
            if are_masks and self.setting.minds_blind_queries and self._treat_blind_queries_otherwise(trial):
                return Disagreement("for a query that sees no key", math.inf)
            has_evidence = has_evidence or not bool(ours.isnan().all())
        return None if has_evidence else UNKNOWN

    def _treat_blind_queries_otherwise(self, trial: Trial) -> bool:
        values = self.values(trial)
        return len({averages_for_some_queries(values[root]) for root in self.roots}) > 1

    def _results(
        self, trial: Trial, arrangement: Arrangement, are_masks: bool, jitter: int = 0
    ) -> tuple[Tensor, Tensor]:
        values = self.values(trial, jitter)
        ours, theirs = (values[root] for root in self.roots)
        if are_masks:
            return as_masks(ours, theirs)
        return arrangement.applied(ours, theirs.shape, None if arrangement.is_whole else theirs), theirs

    def _slack(self, trial: Trial, arrangement: Arrangement, are_masks: bool, *results: Tensor) -> Tensor | float:
        """What a steep function makes of the rounding of the region's own numbers."""
        slack: Tensor | float = 0.0
        for jitter in 1, 2:
            for result, jittered in zip(results, self._results(trial, arrangement, are_masks, jitter)):
                slack = slack + 2 * shift_by_row(result, jittered)
        return slack

    @cached_property
    def _tolerance(self) -> float:
        """A table of sines was computed in float32, from angles as large as it is long."""
        lengths = [max(node.shape) for node in self.glue if is_table(node) and node.dtype == ops.FLOAT]
        is_long = not self.setting.is_thorough
        return _TOLERANCE + 2 * _FLOAT32_STEP * min(max(lengths, default=0), 2**13 if is_long else 2**9)

    @cached_property
    def _has_softmax(self) -> bool:
        return any(node.op in (ops.SOFTMAX, ops.ATTENTION) for node in self.glue)

    def _trials(self) -> Iterator[Trial]:
        floats, integers = self._numbers()
        domains = [self.setting.domains.get(node, ANY) for node in self.starts]
        has_masks = any(node.dtype != ops.FLOAT for node in self.starts) or any(x.pair for x in domains)
        has_floats = any(x.dtype == ops.FLOAT and not domain.pair for x, domain in zip(self.starts, domains))
        if not has_floats or not (self.setting.is_thorough or self.size <= _QUICK_VALUES):
            yield ORDINARY
            yield from (trial._replace(seed=seed) for seed, trial in enumerate(mask_trials(integers, has_masks), 1))
            return
        for trial in trials(floats, integers, has_masks, _LARGEST_UNDER_SOFTMAX if self._has_softmax else math.inf):
            is_small = trial.magnitude < 0.5 or trial.style in ("zeros", "mixed")
            if not (is_small and self.setting.ignores_eps):
                yield trial

    def _numbers(self) -> tuple[set[float], set[int]]:
        """The numbers that the region holds, beside floats and beside integers.

        A float also counts in the size that the region's inputs need to reach it.
        """
        floats, integers = set[float](), set[int]()
        ordinary = next(iter(self.ordinary_values(1)), {})
        active = {x for x in self.starts if x.dtype == ops.FLOAT and not self.setting.domains.get(x, ANY).pair}
        active.update(node for node, link in self.borrowed.items() if link.first in active)
        for node in self.glue:
            if not active.isdisjoint(node.inputs) and node.dtype == ops.FLOAT:
                active.add(node)
            held: list[Any] = [node.attrs.get(name) for name in _NUMBERS]
            if node.op is ops.CONSTANT:
                held += fixed_values.summary(node.attrs["values"])[1:3]
            numbers = [x for x in held if type(x) in (int, float) and abs(x) < FLOAT32_MAX]
            if self._has_softmax and node not in active and active.isdisjoint(node.inputs):
                numbers = [x for x in numbers if abs(x) < -HIDING]  # the others only hide keys
            if (node.inputs[0] if node.inputs and node.op is not ops.WHERE else node).dtype == ops.FLOAT:
                floats.update(numbers)
                gain = _gain(ordinary.get(node.inputs[0])) if node.inputs and node.op is not ops.MUL else 1.0
                floats.update(number / gain for number in numbers)
            else:
                integers.update(map(int, numbers))
        if not all(node.dtype == ops.FLOAT for node in self.starts):
            integers.update(int(number) for number in floats if 1 < number < 1e6)
        return floats, integers


def _gain(ordinary: Tensor | None) -> float:
    """About how large a tensor is when the region's inputs are about 1."""
    if ordinary is None or not ordinary.is_floating_point():
        return 1.0
    size = float(ordinary.nan_to_num(0, 0, 0).clamp(-1e30, 1e30).square().mean().sqrt())
    return float(f"{size:.1g}") if size and not 0.5 < size < 2 else 1.0


def _is_under_root(statistic: Node) -> bool:
    """Whether it is a variance, which is never negative."""
    near = topological(
        [statistic], lambda node: node.users if node.op is not ops.OUTPUT and len(node.inputs) < 2 else []
    )
    return any(node.op.name in ("Sqrt", "Rsqrt") or node.op.slots for node in near)


def _jittered(node: Node, operands: list[Tensor], batch: int, noise: torch.Generator) -> Tensor:
    step = _FLOAT32_STEP if node.attrs.get("exact") else _SIXTH_DIGIT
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

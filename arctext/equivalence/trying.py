"""Tries a region on all the values at which its two sides could part."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from arctext import ops
from arctext.equivalence.agreement import as_masks, averages_for_some_queries, excess, shift_by_row
from arctext.equivalence.arrangements import Arrangement
from arctext.equivalence.execution import HIDING
from arctext.equivalence.regions import FLOAT32_STEP, Region
from arctext.equivalence.samples import ORDINARY, Trial, mask_trials, trials
from arctext.graph.fields import FLOAT32_MAX
from arctext.ops import Node, fixed_values
from arctext.ops.endpoints import is_table

_TOLERANCE = 2e-5  # a text keeps six digits of a number
_QUICK_VALUES = 2**18  # a region with no larger tensor is always tried thoroughly
_LARGEST_UNDER_SOFTMAX = 1e3  # so that the scores stay far above what a mask adds
_OVERFLOWING = {ops.POW, ops.PROD, ops.CUM_PROD, *map(ops.OPS.get, ("Exp", "Exp2", "Expm1", "Sinh", "Cosh"))}


class Disagreement(NamedTuple):
    when: str  # as a trial names it
    error: float  # relative to the largest value; NaN if the region could not be tried

    @property
    def is_hidden(self) -> bool:
        """Whether ordinary values do not show it."""
        return self.when not in (ORDINARY.name, UNLIKE.when, UNKNOWN.when)

    @property
    def is_unknown(self) -> bool:
        return math.isnan(self.error)


UNKNOWN = Disagreement("it is too large to try, or fails on every input", math.nan)
UNLIKE = Disagreement("in their sizes", math.inf)


def disagreement(region: Region, arrangement: Arrangement, are_masks: bool = False) -> Disagreement | None:
    """The first trial on which the region's roots differ, or None if they agree on all."""
    if not region.can_run:
        return UNKNOWN
    comparer = _Comparer(region, arrangement, are_masks)
    for trial in _trials(region):
        try:
            found = comparer.on(trial)
        except (IndexError, RuntimeError):  # as for a position beyond a table, which no real input gives
            continue
        if found:
            return found
    return None if comparer.has_seen_numbers else UNKNOWN


class _Comparer:
    def __init__(self, region: Region, arrangement: Arrangement, are_masks: bool) -> None:
        self.region, self.arrangement, self.are_masks = region, arrangement, are_masks
        self.can_overflow = any(node.op in _OVERFLOWING for node in region.glue)
        self.has_seen_numbers = False
        # A table of sines was computed in float32, from angles as large as it is long.
        lengths = [max(node.shape) for node in region.glue if is_table(node) and node.dtype == ops.FLOAT]
        longest = min(max(lengths, default=0), 2**9 if region.setting.is_thorough else 2**13)
        self.tolerance = _TOLERANCE + 2 * FLOAT32_STEP * longest

    def on(self, trial: Trial) -> Disagreement | None:
        ours, theirs = self._results(trial)
        may_overflow = self.can_overflow and trial.is_large
        error = excess(ours, theirs, self.tolerance, 0.0, may_overflow)
        if error is not None and math.isfinite(error):
            error = excess(ours, theirs, self.tolerance, self._slack(trial, ours, theirs), may_overflow)
        if error is not None:
            return Disagreement(trial.name, error)
        if self.are_masks and self.region.setting.minds_blind_queries:
            values = self.region.values(trial)
            if len({averages_for_some_queries(values[root]) for root in self.region.roots}) > 1:
                return Disagreement("for a query that sees no key", math.inf)
        self.has_seen_numbers = self.has_seen_numbers or not bool(ours.isnan().all())
        return None

    def _results(self, trial: Trial, jitter: int = 0) -> tuple[Tensor, Tensor]:
        values = self.region.values(trial, jitter)
        ours, theirs = (values[root] for root in self.region.roots)
        if self.are_masks:
            return as_masks(ours, theirs)
        spare = None if self.arrangement.is_whole else theirs
        return self.arrangement.applied(ours, theirs.shape, spare), theirs

    def _slack(self, trial: Trial, *results: Tensor) -> Tensor | float:
        """What a steep function makes of the rounding of the region's own numbers."""
        slack: Tensor | float = 0.0
        for jitter in 1, 2:
            for result, jittered in zip(results, self._results(trial, jitter)):
                slack = slack + 2 * shift_by_row(result, jittered)
        return slack


def _trials(region: Region) -> Iterator[Trial]:
    yield ORDINARY
    has_softmax = any(node.op in (ops.SOFTMAX, ops.ATTENTION) for node in region.glue)
    floats, integers = _numbers(region, has_softmax)
    has_masks = len(region.free_floats) < len(region.starts)
    if not region.free_floats or not (region.setting.is_thorough or region.size <= _QUICK_VALUES):
        for seed, trial in enumerate(mask_trials(integers, has_masks), 1):
            yield trial._replace(seed=seed)
        return
    for trial in trials(floats, integers, has_masks, _LARGEST_UNDER_SOFTMAX if has_softmax else math.inf):
        if not (region.setting.ignores_eps and trial.is_small):
            yield trial


def _numbers(region: Region, has_softmax: bool) -> tuple[set[float], set[int]]:
    """The numbers that the region holds, beside floats and beside integers.

    A float also counts in the size that the region's inputs need to reach it.
    """
    floats, integers = set[float](), set[int]()
    ordinary = next(iter(region.ordinary_values(1)), {})
    active = set(region.free_floats)  # the floats that depend on those
    active.update(node for node, link in region.borrowed.items() if link.first in active)
    for node in region.glue:
        is_active = not active.isdisjoint(node.inputs)
        if is_active and node.dtype == ops.FLOAT:
            active.add(node)
        numbers = _numbers_of(node)
        if has_softmax and not is_active:
            numbers = [x for x in numbers if abs(x) < -HIDING]  # the others only hide keys
        operand = node.inputs[-1] if node.inputs else node
        if operand.dtype != ops.FLOAT:
            integers.update(map(int, numbers))
        elif numbers:
            gain = 1.0 if operand is node or node.op is ops.MUL else _gain(ordinary.get(operand))
            floats.update(numbers, [number / gain for number in numbers])
    if any(node.dtype != ops.FLOAT for node in region.starts):
        integers.update(int(number) for number in floats if 1 < number < 1e6)
    return floats, integers


def _numbers_of(node: Node) -> list[float]:
    held: list[Any] = list(node.attrs.values())
    if node.op is ops.CONSTANT:
        summary = fixed_values.summary(node.attrs["values"])
        held = [float(summary.low), float(summary.high)]
    return [x for x in held if type(x) is float and abs(x) < FLOAT32_MAX]


def _gain(ordinary: Tensor | None) -> float:
    """About how large a tensor is when the region's inputs are about 1."""
    if ordinary is None:
        return 1.0
    size = float(ordinary.nan_to_num(0, 0, 0).clamp(-1e30, 1e30).square().mean().sqrt())
    return float(f"{size:.1g}") if size and not 0.5 < size < 2 else 1.0

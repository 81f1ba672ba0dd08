"""The values of one name that some conditions allow, exactly.

An expression of one name, without products, repeats with a period and rises by the same step in each. So within each
residue of the period, the values that meet a condition are an interval.
"""

import math
from typing import NamedTuple

import numpy as np

from arctext.sizes.formulas import RELATIONS, Condition
from arctext.sizes.terms import LONGEST_PERIOD, cycle, evaluate, names_in

_ENDLESS = 2**40  # periods


class Extent(NamedTuple):
    least: int
    greatest: int | None
    step: int  # that all the values keep; 0 if there is one value


class Narrowed(NamedTuple):
    allowed: "Allowed"
    is_unchanged: bool  # every value met the condition already


class Allowed(NamedTuple):
    """The values `residue + 1 + period * k`, for each k from `first[residue]` to `last[residue]`."""

    first: np.ndarray
    last: np.ndarray

    @classmethod
    def everything(cls) -> "Allowed":
        return cls(np.zeros(1, np.int64), np.full(1, _ENDLESS))

    def where(self, condition: Condition) -> Narrowed | None:
        """The values that meet the condition too. None if that cannot be worked out.

        A value that `!=` excludes from the middle of an interval stays.
        """
        repeat = cycle(condition.terms)
        if repeat is None:
            return None
        period = math.lcm(repeat.period, len(self.first))
        if period > LONGEST_PERIOD:
            return None

        # For each residue, the expression is start + rise * k.
        [name] = names_in(condition.terms)
        start = evaluate(condition.terms, {name: np.arange(1, period + 1)})
        rise = repeat.rise * period // repeat.period
        first, last = self._with_period(period)
        low, high = first, last
        has_hole = np.zeros(period, bool)
        if not rise:
            high = np.where(RELATIONS[condition.relation](start, 0), last, -1)
        elif condition.relation == ">=" and rise > 0:
            low = np.maximum(first, -(start // rise))
        elif condition.relation == ">=":
            high = np.minimum(last, start // -rise)
        else:
            zero = np.where(start % rise == 0, -start // rise, -1)
            is_inside = (first <= zero) & (zero <= last)
            if condition.relation == "==":
                low, high = zero, np.where(is_inside, zero, zero - 1)
            else:
                low, high = first + (zero == first), last - (zero == last)
                has_hole = is_inside
        has_lost_values = (first <= last) & ((low != first) | (high != last) | has_hole)
        return Narrowed(Allowed(low, high), is_unchanged=not has_lost_values.any())

    def _with_period(self, period: int) -> "Allowed":
        times = period // len(self.first)
        if times == 1:
            return self
        turn, first, last = np.arange(period) // len(self.first), np.tile(self.first, times), np.tile(self.last, times)
        return Allowed(-((turn - first) // times), np.where(last == _ENDLESS, _ENDLESS, (last - turn) // times))

    def extent(self) -> Extent | None:
        """None if no value is allowed."""
        period, residues = len(self.first), np.flatnonzero(self.first <= self.last)
        if not len(residues):
            return None
        first, last = self.first[residues], self.last[residues]
        starts = residues + 1 + period * first
        step = np.gcd.reduce(np.append(starts - starts.min(), period * (last > first).any()))
        greatest = None if last.max() == _ENDLESS else int((residues + 1 + period * last).max())
        return Extent(int(starts.min()), greatest, int(step))

    def nearest(self, target: int, count: int) -> list[int]:
        """Up to `count` values, by their distance from the target."""
        period, residues = len(self.first), np.flatnonzero(self.first <= self.last)
        reach = count // max(len(residues), 1) + 1
        first, last = self.first[residues, None], self.last[residues, None]
        middle = np.clip((target - 1 - residues[:, None]) // period, first, last)
        values = np.unique(residues[:, None] + 1 + period * np.clip(middle + np.arange(-reach, reach + 1), first, last))
        return values[np.argsort(np.abs(values - target), kind="stable")][:count].tolist()

"""Statistics over all of a network's input-to-output paths, by sweeps that never list one.

A *walk* starts at the output and steps back to the input, choosing an operand at each merge by the edges' chances.
"""

from collections.abc import Callable

import numpy as np

from arctext.mining.layers import ADD, CONCAT
from arctext.mining.levels import Level, Levels

_SIGNALS = 32  # independent signals that a sum tells apart
_LARGEST_AMPLITUDE = 1e60

Combine = Callable[..., np.ndarray]  # two arrays, into the one named `out`


def _add_logarithms(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> np.ndarray:
    """np.logaddexp in steps that numpy vectorises, which is several times faster."""
    gap = abs(first - second)
    return np.add(np.maximum(first, second), np.log(np.exp(np.negative(gap, out=gap), out=gap) + 1), out=out)


class Paths:
    def __init__(self, batch: Levels) -> None:
        self.batch = batch
        self.learns = batch.each(lambda layer: layer.macs > 0 and layer.parameters > 0, bool)
        self.pools = batch.each(lambda layer: layer.reach > 0 and layer.positions > 1, bool) & ~self.learns
        self.merges = batch.each(lambda layer: layer.kind in (ADD, CONCAT), bool)
        self._sums = batch.each(lambda layer: layer.kind == ADD, bool)
        channels = batch.each(lambda layer: layer.channels)
        # The part of its target's channels that an edge feeds.
        self.coverage = np.where((self.merges & ~self._sums)[batch.target], batch.shares(channels[batch.source]), 1)

    def _arriving(
        self,
        level: Level,
        values: np.ndarray,
        combine: Combine,
        weigh: Combine = np.multiply,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """For each vertex of the level, its operands' values combined. A lone operand is taken to weigh 1."""
        merging = level.with_several
        first, *others = terms = [values.take(self.batch.source[edges], 0) for edges in level.operands]
        if weights is not None and merging:
            for term, edges in zip(terms, level.operands):
                weigh(term[:merging], weights[edges][:merging], out=term[:merging])
        for term in others:
            combine(first[: len(term)], term, out=first[: len(term)])
        return first

    def extreme(self, amounts: np.ndarray, choose: np.ufunc) -> np.ndarray:
        """For each vertex and column, the total amount on the path to it that `choose` prefers."""
        totals = amounts.astype(float)
        for level in self.batch.levels:
            totals[level.vertices] += self._arriving(level, totals, choose)
        return totals

    def log_gain(self, log_gains: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The logarithm of the sum, over paths, of the product of their gains and weights. It overwrites the gains."""
        log_weights = np.log(weights)[:, None]
        for level in self.batch.levels:
            log_gains[level.vertices] += self._arriving(level, log_gains, _add_logarithms, np.add, log_weights)
        return log_gains

    def expected(self, amounts: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """The expected total amount on a walk back from each vertex."""
        totals = amounts.astype(float)
        for level in self.batch.levels:
            totals[level.vertices] += self._arriving(level, totals, np.add, np.multiply, chances[:, None])
        return totals

    def behind_merges(self, amounts: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """For each vertex, the expected amount of the first one that is no merge on a walk back from it."""
        found = amounts.astype(float)
        for level in filter(None, map(Level.merging, self.batch.levels)):
            arriving = self._arriving(level, found, np.add, np.multiply, chances[:, None])
            np.copyto(found[level.vertices], arriving, where=self.merges[level.vertices, None])
        return found

    def visits(self, chances: np.ndarray) -> np.ndarray:
        """The chance that a walk passes each vertex."""
        batch, visits = self.batch, np.zeros(self.batch.size)
        visits[batch.last] = 1
        for _, operands in reversed(batch.levels):
            edges = slice(operands[0].start, operands[-1].stop)
            np.add.at(visits, batch.source[edges], visits[batch.target[edges]] * chances[edges])
        return visits

    def by_gain(self, log_gains: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The chances that make a path as likely as the product of its gains and weights."""
        source, target = self.batch.source, self.batch.target
        totals = self.log_gain(log_gains[:, None].copy(), weights)[:, 0]
        return self._chances(weights * np.exp(totals[source] - totals[target] + log_gains[target]))

    def by_signal(self, pool_gain: float) -> tuple[np.ndarray, np.ndarray]:
        """The chances by each operand's part in a merge's variance at initialisation, and the vertices' variances.

        A learned layer gives a new signal of variance 1. A signal that meets itself in a sum adds its amplitude.
        """
        batch, fresh = self.batch, ~(self._sums | self.pools)
        concatenates, gain = self.merges & fresh, np.where(self.pools, pool_gain, 1.0) * ~fresh
        signals = np.zeros((batch.size, _SIGNALS))
        signals[np.flatnonzero(fresh), batch.places_among(fresh) % _SIGNALS] = 1
        variance, parts = np.ones(batch.size), np.ones(len(batch.source))
        for level in batch.levels:
            vertices, result = level.vertices, signals[level.vertices]
            total, shared = self._arriving(level, signals, np.add), np.zeros(len(result))
            for edges in level.operands:
                sources = batch.source[edges]
                parts[edges] = self.coverage[edges] * variance[sources]
                shared[: len(sources)] += parts[edges]
                if level.operands[1:]:
                    sums = np.flatnonzero(self._sums[vertices][: len(sources)])
                    parts[edges][sums] = np.einsum("ij,ij->i", signals.take(sources[sums], 0), total.take(sums, 0))
            joined, passed = np.flatnonzero(concatenates[vertices]), np.flatnonzero(~fresh[vertices])
            result[joined] *= np.sqrt(shared[joined, None]).clip(max=_LARGEST_AMPLITUDE)
            result[passed] = (total.take(passed, 0) * gain[vertices][passed, None]).clip(max=_LARGEST_AMPLITUDE)
            variance[vertices] = np.einsum("ij,ij->i", result, result)
        return self._chances(parts), variance.clip(min=1 / _LARGEST_AMPLITUDE)

    def amplitudes(self, pool_gain: float) -> np.ndarray:
        """How many outputs of learned layers add up at each vertex."""
        amplitude, gain = np.ones(self.batch.size), np.where(self.pools, pool_gain, 1.0)
        for level in self.batch.levels:
            total = gain[level.vertices] * self._arriving(level, amplitude, np.add, np.multiply, self.coverage)
            amplitude[level.vertices] = np.where(self.learns[level.vertices], 1, np.minimum(total, _LARGEST_AMPLITUDE))
        return amplitude

    def _chances(self, weights: np.ndarray) -> np.ndarray:
        return self.batch.shares(weights.clip(min=1e-100))

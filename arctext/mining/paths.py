"""Statistics over all of a network's input-to-output paths, by sweeps that never list one.

A *walk* starts at the output and steps back to the input, choosing an operand at each merge by the edges' chances.
"""

import numpy as np

from arctext.mining.batch import Batch
from arctext.mining.layers import ADD, CONCAT

_SIGNALS = 32  # independent signals that a sum tells apart
_LARGEST_AMPLITUDE = 1e60


class Paths:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.levels = batch, batch.levels()
        self.learns = batch.each(lambda layer: layer.macs > 0 and layer.parameters > 0, bool)
        self.pools = batch.each(lambda layer: layer.reach > 0 and layer.positions > 1, bool) & ~self.learns
        self.merges = batch.each(lambda layer: layer.kind in (ADD, CONCAT), bool)
        self._sums = batch.each(lambda layer: layer.kind == ADD, bool)
        channels = batch.each(lambda layer: layer.channels)
        # The part of its target's channels that an edge feeds.
        self.coverage = np.where((self.merges & ~self._sums)[batch.target], batch.shares(channels[batch.source]), 1)

    def extreme(self, amounts: np.ndarray, choose: np.ufunc) -> np.ndarray:
        """For each vertex and column, the total amount on the path to it that `choose` prefers."""
        totals = amounts.astype(float)
        for edges, starts, targets in self.levels:
            totals[targets] += choose.reduceat(totals[self.batch.source[edges]], starts)
        return totals

    def log_gain(self, log_gains: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The logarithm of the sum, over paths, of the product of their vertices' gains and edges' weights."""
        totals, log_weights = log_gains.astype(float), np.log(weights)[:, None]
        for edges, starts, targets in self.levels:
            totals[targets] += np.logaddexp.reduceat(totals[self.batch.source[edges]] + log_weights[edges], starts)
        return totals

    def expected(self, amounts: np.ndarray, chances: np.ndarray, through: np.ndarray | None = None) -> np.ndarray:
        """The expected total amount on a walk back from each vertex, which goes on only `through` some."""
        totals = amounts.astype(float)
        weights = (chances if through is None else chances * through[self.batch.target])[:, None]
        for edges, starts, targets in self.levels:
            totals[targets] += np.add.reduceat(totals[self.batch.source[edges]] * weights[edges], starts)
        return totals

    def visits(self, chances: np.ndarray) -> np.ndarray:
        """The chance that a walk passes each vertex."""
        batch, visits = self.batch, np.zeros(self.batch.size)
        visits[batch.last] = 1
        for edges, _, _ in reversed(self.levels):
            np.add.at(visits, batch.source[edges], visits[batch.target[edges]] * chances[edges])
        return visits

    def by_gain(self, log_gains: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The chances that make a path as likely as the product of its gains and weights."""
        source, target = self.batch.source, self.batch.target
        totals = self.log_gain(log_gains[:, None], weights)[:, 0]
        return self._chances(weights * np.exp(totals[source] - totals[target] + log_gains[target]))

    def by_signal(self, pool_gain: float) -> tuple[np.ndarray, np.ndarray]:
        """The chances by each operand's part in a merge's variance at initialisation, and the vertices' variances.

        A learned layer gives a new signal of variance 1. A signal that meets itself in a sum adds its amplitude.
        """
        batch = self.batch
        concatenates = self.merges & ~self._sums
        fresh = ~(self._sums | self.pools)
        number = np.cumsum(fresh)
        signals = np.zeros((batch.size, _SIGNALS))
        signals[np.arange(batch.size), (number - number[batch.first][batch.network]) % _SIGNALS] = 1
        gain = np.where(self.pools, pool_gain, 1.0)
        variance, parts = np.ones(batch.size), np.ones(len(batch.source))
        for edges, starts, targets in self.levels:
            sources, own = batch.source[edges], signals[targets]
            arriving = signals[sources]
            total = np.add.reduceat(arriving, starts)
            covariance = np.einsum("ij,ij->i", arriving, total[np.searchsorted(targets, batch.target[edges])])
            parts[edges] = np.where(fresh[batch.target[edges]], self.coverage[edges] * variance[sources], covariance)
            own *= np.where(concatenates[targets], np.sqrt(np.add.reduceat(parts[edges], starts)), 1)[:, None]
            result = np.where(fresh[targets, None], own, total * gain[targets, None]).clip(max=_LARGEST_AMPLITUDE)
            signals[targets], variance[targets] = result, np.einsum("ij,ij->i", result, result)
        return self._chances(parts), variance.clip(min=1 / _LARGEST_AMPLITUDE)

    def amplitudes(self, pool_gain: float) -> np.ndarray:
        """How many outputs of learned layers add up at each vertex."""
        amplitude, gain = np.ones(self.batch.size), np.where(self.pools, pool_gain, 1.0)
        for edges, starts, targets in self.levels:
            total = np.add.reduceat(amplitude[self.batch.source[edges]] * self.coverage[edges], starts)
            amplitude[targets] = np.where(self.learns[targets], 1, gain[targets] * total).clip(max=_LARGEST_AMPLITUDE)
        return amplitude

    def _chances(self, weights: np.ndarray) -> np.ndarray:
        return self.batch.shares(weights.clip(min=1e-100))

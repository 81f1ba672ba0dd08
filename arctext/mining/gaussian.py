"""A Gaussian process that learns how much each family of features, and each feature in it, matters.

scikit-learn's own holds a samples x samples x features array to do so, which thousands of features rule out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arctext.extras import needs_extra

with needs_extra("mining"):
    from scipy.linalg import cho_solve, cholesky, solve_triangular

MOST_SAMPLES = 5_000
_SAMPLES_PER_STEP = 500
_STEPS, _RATE = 25, 0.25
_LEAST_NOISE = 2e-3
_START = np.array([0.7, -3.5, -2.5])  # logarithms of the signal's variance, the noise's, and the overall relevance

# From squared distances to the covariances and their derivatives.
Kernel = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def matern(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distance = np.sqrt(3 * squared)
    decay = np.exp(-distance)
    return (1 + distance) * decay, -1.5 * decay


def exponential(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distance = np.sqrt(squared + 1e-3)
    decay = np.exp(-distance)
    return decay, -decay / (2 * distance)


class Prior(NamedTuple):
    kernel: Kernel
    family_spread: float  # standard deviations of the logarithms of relevance
    feature_spread: float


class GaussianProcess:
    """`X` is centred, with a total variance of 1 in each family; `y` is standardised. Family -1 is left out."""

    def __init__(
        self, prior: Prior, X: np.ndarray, y: np.ndarray, families: np.ndarray, chance: np.random.Generator
    ) -> None:
        self.columns = np.flatnonzero(families >= 0)
        X, families = X[:, self.columns], np.unique(families[self.columns], return_inverse=True)[1]
        self.kernel, self._families, self._count = prior.kernel, families, families.max() + 1
        spreads = np.r_[[2.0] * 3, [prior.family_spread] * self._count, [prior.feature_spread] * len(families)]
        settings = start = np.r_[_START, np.zeros(self._count + len(families))]
        momentum, energy = np.zeros((2, len(start)))
        for step in range(1, _STEPS + 1):  # Adam, stopped early: converging overfits a few hundred labels
            self._take(settings)
            rows = chance.permutation(len(y))[:_SAMPLES_PER_STEP]
            gradient = self._gradient(X[rows], y[rows]) * len(y) / len(rows) + (settings - start) / spreads**2
            momentum, energy = 0.7 * momentum + 0.3 * gradient, 0.95 * energy + 0.05 * gradient**2
            settings = settings - _RATE * momentum / (1 - 0.7**step) / (np.sqrt(energy / (1 - 0.95**step)) + 0.05)
        self._take(settings)
        self.rows = rows = np.sort(chance.permutation(len(y))[:MOST_SAMPLES])
        self._points = X[rows] * self.scales
        self._factor = self._factorised(self._covariance(self._points))
        self._weights = cho_solve((self._factor, True), y[rows])

    def mean(self, X: np.ndarray) -> np.ndarray:
        return self._covariance(X[:, self.columns] * self.scales) @ self._weights

    def variance(self, X: np.ndarray) -> np.ndarray:
        """Of a new measurement, so noise included."""
        explained = solve_triangular(
            self._factor, self._covariance(X[:, self.columns] * self.scales).T, lower=True, check_finite=False
        )
        own = self.signal * self.kernel(np.zeros(1))[0]
        return (own - (explained**2).sum(0)).clip(min=0) + self.noise + _LEAST_NOISE

    def error(self) -> float:
        """The mean squared error of leaving out one sample at a time."""
        inverse = solve_triangular(self._factor, np.eye(len(self._factor)), lower=True)
        return float(np.mean((self._weights / (inverse**2).sum(0)) ** 2))

    def _take(self, settings: np.ndarray) -> None:
        by_family, by_feature = np.split(settings[3:], [self._count])
        self.signal, self.noise = np.exp(settings[:2])
        self.scales = np.sqrt(np.exp(settings[2] + by_family[self._families] + by_feature) / self._count)

    def _covariance(self, points: np.ndarray) -> np.ndarray:
        return self.signal * self.kernel(_squared_distances(points, self._points))[0]

    def _factorised(self, covariance: np.ndarray) -> np.ndarray:
        covariance[np.diag_indices(len(covariance))] += self.noise + _LEAST_NOISE
        return cholesky(covariance, lower=True, overwrite_a=True)

    def _gradient(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of the negative log marginal likelihood, in the order of the settings."""
        points = X * self.scales
        correlation, slope = self.kernel(_squared_distances(points, points))
        inverse = cho_solve((self._factorised(self.signal * correlation), True), np.eye(len(y)))
        by_covariance = (inverse - np.outer(inverse @ y, inverse @ y)) / 2
        by_distance = by_covariance * slope * self.signal
        by_feature = 2 * (by_distance.sum(1) @ points**2 - (by_distance @ points * points).sum(0))
        overall = (
            (by_covariance * correlation).sum() * self.signal,
            by_covariance.trace() * self.noise,
            by_feature.sum(),
        )
        return np.r_[overall, np.bincount(self._families, by_feature), by_feature]


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    lengths = np.einsum("ij,ij->i", first, first)[:, None] + np.einsum("ij,ij->i", second, second)
    return (lengths - 2 * (first @ second.T)).clip(min=0)

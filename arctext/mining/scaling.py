"""Putting features and scores on the scales that a Gaussian process expects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Scaling(NamedTuple):
    """Drops the constant columns, centres the others and gives each family a variance of 1."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    families: np.ndarray  # a number for each kept column

    @classmethod
    def of(cls, features: np.ndarray, family_names: Sequence[str]) -> "Scaling":
        mean, spread = features.mean(0, float), features.std(0, float)
        columns = np.flatnonzero(spread > 1e-6 * (1 + abs(mean)))
        names, families = np.unique(np.array(family_names, str)[columns], return_inverse=True)
        spread = spread[columns]
        # Counts of patterns share a unit; standardising them would inflate the rare ones.
        counts_patterns = np.array([name.startswith("subtree") or name.endswith("pair") for name in names], bool)
        unit = np.where(counts_patterns[families], 1, spread)
        scale = unit * np.sqrt(np.bincount(families, (spread / unit) ** 2))[families]
        return cls(columns, mean[columns].astype(features.dtype), scale.astype(features.dtype), families)

    def apply(self, features: np.ndarray) -> np.ndarray:
        """In single precision, which halves the time of all that follows."""
        kept = features.take(self.columns, 1)
        kept -= self.centre
        kept /= self.scale
        return kept.astype(np.float32, copy=False)

"""The model that guides a search: which untried network is most likely to beat the best so far, and by how much."""

from collections.abc import Sequence

import numpy as np

from arctext.extras import needs_extra
from arctext.mining.gaussian import GaussianProcess, Prior, matern
from arctext.mining.scaling import Scaling

with needs_extra("mining"):
    from scipy.special import ndtr, ndtri
    from scipy.stats import rankdata

PRIOR = Prior(matern, 2.0, 0.5, steps=12, samples_per_step=300)


class Surrogate:
    """One Gaussian process on the ranks of the scores, so that neither their unit nor a disaster matters."""

    def __init__(self, features: np.ndarray, families: Sequence[str], scores: np.ndarray, seed: int) -> None:
        """Higher scores are better."""
        self.scaling = Scaling.of(features, families)
        targets = ndtri(rankdata(scores) / (len(scores) + 1))
        targets = (targets - targets.mean()) / (targets.std() or 1)
        scaled = self.scaling.apply(features)
        self.process = GaussianProcess(PRIOR, scaled, targets, self.scaling.families, np.random.default_rng(seed))
        self.smoothed = self.process.mean(scaled)  # the known networks' scores without their noise

    def promise(self, features: np.ndarray, pending: np.ndarray) -> np.ndarray:
        """The expected improvement of each row. Networks in training will answer for those that are like them."""
        process, best = self.process, self.smoothed.max()
        pending = self.scaling.apply(pending)
        if len(pending):
            best = max(best, process.mean(pending).max())
            process = process.expecting(pending)
        mean, variance = process.predict(self.scaling.apply(features))
        spread = np.sqrt(variance)
        lead = (mean - best) / spread
        return spread * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))

"""The scikit-learn transformer from architectures to features."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.extras import needs_extra
from arctext.mining.batch import Batch, batches
from arctext.mining.features import blocks
from arctext.mining.inputs import checked
from arctext.mining.layers import layer_graph

with needs_extra("mining"):
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import check_is_fitted


class Vectorizer(TransformerMixin, BaseEstimator):
    """Costs, counts, path statistics and Weisfeiler-Lehman subtrees, as a dense matrix with named columns.

    `fit` keeps the features that two networks or more have: the `per_family` most common of each family.
    """

    def __init__(self, per_family: int = 400) -> None:
        self.per_family = per_family

    def fit(self, X: Iterable[Architecture], y: object = None) -> Self:
        support: dict[str, Counter[str]] = defaultdict(Counter)
        networks = 0
        for batch in _batches(X):
            networks += len(batch.graphs)
            for family, names, values in blocks(batch):
                support[family].update(dict(zip(map(str, names), np.count_nonzero(values, axis=0).tolist())))
        if not networks:
            raise ArcTextError("there is no network to fit")
        kept = [
            (family, name)
            for family, counts in support.items()
            for name in sorted(counts, key=lambda name: (-counts[name], name))[: self.per_family]
            if counts[name] >= min(2, networks)
        ]
        self.vocabulary_ = {feature: column for column, feature in enumerate(sorted(kept))}
        return self

    def fit_transform(self, X: Iterable[Architecture], y: object = None) -> np.ndarray:
        architectures = list(checked(X))
        return self.fit(architectures).transform(architectures)

    def transform(self, X: Iterable[Architecture]) -> np.ndarray:
        return np.vstack([np.zeros((0, len(self.get_feature_names_out()))), *self.transform_in_parts(X)])

    def transform_in_parts(self, X: Iterable[Architecture]) -> Iterator[np.ndarray]:
        """The rows of `transform`, a few hundred at a time, for more networks than fit in memory."""
        check_is_fitted(self)
        for batch in _batches(X):
            matrix = np.zeros((len(batch.graphs), len(self.vocabulary_)))
            for family, names, values in blocks(batch):
                columns = np.array([self.vocabulary_.get((family, str(name)), -1) for name in names], int)
                matrix[:, columns[columns >= 0]] = values[:, columns >= 0]
            yield matrix

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"{family}:{name}" for family, name in self.vocabulary_], object)


def _batches(architectures: Iterable[Architecture]) -> Iterator[Batch]:
    return batches(layer_graph(architecture.text) for architecture in checked(architectures))

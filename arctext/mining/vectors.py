"""The scikit-learn transformer from architectures to features."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.extras import needs_extra
from arctext.mining.features import Block, blocks
from arctext.mining.inputs import checked
from arctext.mining.levels import Levels, in_batches
from arctext.mining.threads import allowed_threads, in_threads

with needs_extra("mining"):
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import check_is_fitted

KEPT_BATCHES = 4  # `fit_transform` keeps the features of this many, and works out those of more twice


class Vectorizer(TransformerMixin, BaseEstimator):
    """Turns networks into a dense matrix with named columns, as a scikit-learn transformer.

    The columns are costs, counts, path statistics and Weisfeiler-Lehman subtrees that two networks or more have.

    Args:
        per_family: How many of the most common features `fit` keeps of each family.
    """

    def __init__(self, per_family: int = 400) -> None:
        self.per_family = per_family

    def fit(self, X: Iterable[Architecture], y: object = None) -> Self:
        """Chooses the columns from the networks `X`. `y` is ignored."""
        return self._fit(map(_features, _text_batches(X)))

    def fit_transform(self, X: Iterable[Architecture], y: object = None) -> np.ndarray:
        """Chooses the columns from the networks `X`, and gives their rows. `y` is ignored."""
        batches = list(_text_batches(X))
        if len(batches) > KEPT_BATCHES:
            self._fit(map(_features, batches))
            return np.vstack([self._transform_texts(texts) for texts in batches])
        kept = [_features(texts) for texts in batches]
        self._fit(kept)
        return np.vstack([self._matrix(features) for features in kept])

    def transform(self, X: Iterable[Architecture]) -> np.ndarray:
        """A row for each of the networks `X`."""
        no_rows = np.zeros((0, len(self.get_feature_names_out())))
        return np.vstack([no_rows, *self.transform_in_parts(X, allowed_threads())])

    def transform_in_parts(self, X: Iterable[Architecture], threads: int = 1) -> Iterator[np.ndarray]:
        """The rows of the networks `X`, a few hundred at a time, for more networks than fit in memory.

        With several `threads`, the next parts are worked out while the caller uses one.
        """
        check_is_fitted(self)
        return in_threads(self._transform_texts, _text_batches(X), threads)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Each column's name. `input_features` is ignored."""
        check_is_fitted(self)
        return np.array([f"{family}:{name}" for family, name in self.vocabulary_], object)

    def _fit(self, batches: Iterable[list[Block]]) -> Self:
        support: dict[str, Counter[str]] = defaultdict(Counter)
        networks = 0
        for features in batches:
            networks += len(features[0][2])
            for family, names, values in features:
                support[family].update(dict(zip(map(str, names), np.count_nonzero(values, axis=0).tolist())))
        if not networks:
            raise ArcTextError("there is no network to fit")
        kept = []
        for family, counts in support.items():
            commonest = sorted(counts, key=lambda name: (-counts[name], name))[: self.per_family]
            kept += [(family, name) for name in commonest if counts[name] >= min(2, networks)]
        self.vocabulary_ = {feature: column for column, feature in enumerate(sorted(kept))}
        return self

    def _transform_texts(self, texts: Sequence[str]) -> np.ndarray:
        subtrees = [name for family, name in self.vocabulary_ if family.startswith("subtree")]
        return self._matrix(list(blocks(Levels(texts), subtrees)))

    def _matrix(self, features: list[Block]) -> np.ndarray:
        by_feature = np.zeros((len(self.vocabulary_), len(features[0][2])))
        for family, names, values in features:
            columns = np.array([self.vocabulary_.get((family, str(name)), -1) for name in names], int)
            by_feature[columns[columns >= 0]] = values.T[columns >= 0]
        return np.ascontiguousarray(by_feature.T)


def _text_batches(architectures: Iterable[Architecture]) -> Iterator[list[str]]:
    return in_batches(architecture.text for architecture in checked(architectures))


def _features(texts: Sequence[str]) -> list[Block]:
    return list(blocks(Levels(texts)))

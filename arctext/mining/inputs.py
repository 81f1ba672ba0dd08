"""Checks on what the estimators and the motif search are given."""

from collections.abc import Iterable, Iterator

import numpy as np

from arctext.architecture import Architecture
from arctext.errors import ArcTextError


def checked(architectures: Iterable[Architecture]) -> Iterator[Architecture]:
    if isinstance(architectures, Architecture | str):
        raise ArcTextError("expected a list of Architectures; put a single one in a list")
    for architecture in architectures:
        if not isinstance(architecture, Architecture):
            raise ArcTextError(
                f"expected an Architecture, not {type(architecture).__name__}: "
                "arctext.parse, arctext.describe and cell.network() give one"
            )
        yield architecture


def checked_scores(scores: Iterable[float], count: int) -> np.ndarray:
    try:
        values = np.array(list(scores), float)
    except (TypeError, ValueError) as error:
        raise ArcTextError(f"the scores must be numbers: {error}") from None
    if values.shape != (count,):
        raise ArcTextError(f"{count} networks need one score each, not scores of shape {values.shape}")
    faulty = np.flatnonzero(~np.isfinite(values))
    if len(faulty):
        raise ArcTextError(f"score {faulty[0]} is {values[faulty[0]]}: leave out the networks that have no score")
    if len(set(values)) < 2:
        raise ArcTextError("at least two different scores are needed")
    return values

"""The distance between two networks, and the short sketch of it that a corpus stores for each.

A fingerprint has six unit-length parts: kinds of layer, subtrees of one and two steps, lines without their sizes,
layers with their sizes, and overall scale. It depends on no other network.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arctext.mining.batch import Batch, key_of, mix
from arctext.mining.layers import LayerGraph

SKETCH_LENGTH = 128
SKETCH_TYPE = np.dtype("<f2")
_PROJECTIONS = 4
_PARTS = 6


class Fingerprints(NamedTuple):
    """Sparse rows: one entry for each key of each network."""

    network: np.ndarray
    key: np.ndarray
    value: np.ndarray


def fingerprints(graphs: Sequence[LayerGraph]) -> Fingerprints:
    parts = []
    for number, (network, key, weight) in enumerate(_bags(Batch(graphs))):
        keys, column = np.unique(key, return_inverse=True)
        cells, cell = np.unique(network * len(keys) + column, return_inverse=True)
        network, weight = cells // len(keys), np.bincount(cell, weight)
        value = np.sqrt(weight / np.bincount(network, weight)[network] / (2 * _PARTS))
        parts.append((network, mix(keys[cells % len(keys)] + np.uint64(number)), value))
    return Fingerprints(*map(np.concatenate, zip(*parts)))


def _bags(batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    kinds = batch.keys(lambda layer: layer.kind)
    sized = batch.keys(lambda layer: f"{layer.kind} {layer.channels} {layer.positions}")
    for keys in kinds, *batch.subtrees(kinds, 2), sized:
        yield batch.network, keys, None
    riders = [(row, key_of(layer.variant)) for row, graph in enumerate(batch.graphs) for _, layer in graph.riders]
    rows, variants = np.array(riders, np.uint64).reshape(-1, 2).T
    yield np.r_[batch.network, rows.astype(int)], np.r_[batch.keys(lambda layer: layer.variant), variants], None

    # Each size is a bell over half-octave bins, so that near sizes overlap.
    costs = np.array([(graph.parameters, graph.macs) for graph in batch.graphs], float)
    sizes = 2 * np.log2(1 + np.c_[costs, batch.largest(batch.depth)])[:, :, None]
    bins = sizes.round() + np.arange(-4, 5)
    keys = (bins + 4).astype(np.uint64) * np.uint64(3) + np.arange(3, dtype=np.uint64)[:, None]
    yield np.repeat(np.arange(len(sizes)), bins[0].size), keys.ravel(), np.exp(-((bins - sizes) ** 2) / 4).ravel()


def distances(graph: LayerGraph, others: Sequence[LayerGraph]) -> np.ndarray:
    """From 0, for the same layers in the same neighbourhoods, to 1, for nothing in common."""
    network, key, value = fingerprints([graph, *others])
    keys, column = np.unique(key, return_inverse=True)
    own = np.bincount(column, value * (network == 0), len(keys))
    overlap = np.bincount(network, value * own[column])[1:]
    return np.sqrt((1 - 2 * overlap).round(12).clip(min=0))


def sketches(graphs: Sequence[LayerGraph]) -> np.ndarray:
    """Random projections of the fingerprints, which keep distances to about a tenth."""
    network, key, value = fingerprints(graphs)
    totals = np.zeros(len(graphs) * SKETCH_LENGTH)
    for _ in range(_PROJECTIONS):
        key = mix(key + np.uint64(1))
        sign = np.where(key >> np.uint64(63), -1, 1)
        place = network * SKETCH_LENGTH + (key % np.uint64(SKETCH_LENGTH)).astype(int)
        totals += np.bincount(place, sign * value, len(totals))
    return (totals / _PROJECTIONS**0.5).reshape(-1, SKETCH_LENGTH).astype(SKETCH_TYPE)

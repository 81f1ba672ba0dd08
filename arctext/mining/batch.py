"""Many layer graphs as one set of arrays, so that a question about all of them costs a few numpy calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from arctext.mining.layers import Layer, LayerGraph

VERTICES_PER_BATCH = 20_000


class LayerArrays:
    """Vertices that each are a row of a table of layers, and the edges between them."""

    table: list[Layer]
    rows: np.ndarray
    source: np.ndarray
    target: np.ndarray

    def each(self, read: Callable[[Layer], object], dtype: type = float) -> np.ndarray:
        return np.array([read(layer) for layer in self.table], dtype)[self.rows]

    def keys(self, read: Callable[[Layer], str]) -> np.ndarray:
        return self.each(lambda layer: key_of(read(layer)), np.uint64)

    def subtrees(self, labels: np.ndarray, rounds: int) -> Iterator[np.ndarray]:
        """Weisfeiler-Lehman labels: each round, a vertex's label takes in those of its sources and its targets."""
        for _ in range(rounds):
            refined = mix(labels)
            np.add.at(refined, self.target, mix(labels + np.uint64(1))[self.source])
            np.add.at(refined, self.source, mix(labels + np.uint64(2))[self.target])
            labels = mix(refined)
            yield labels


class Batch(LayerArrays):
    """Arrays have one entry a vertex, apart from `source` and `target` (an edge) and `first` and `last` (a network)."""

    def __init__(self, graphs: Sequence[LayerGraph]) -> None:
        self.graphs = graphs
        table: dict[Layer, int] = {}
        self.rows = np.array([table.setdefault(layer, len(table)) for graph in graphs for layer in graph.layers])
        self.table = list(table)
        sizes = np.array([len(graph.layers) for graph in graphs])
        self.last = np.cumsum(sizes) - 1
        self.first = self.last - sizes + 1
        self.network = np.repeat(np.arange(len(graphs)), sizes)
        self.size = len(self.network)
        self.fan_in = np.array([len(sources) for graph in graphs for sources in graph.sources])
        self.depth = np.array([depth for graph in graphs for depth in _depths(graph)])

        target = np.repeat(np.arange(self.size), self.fan_in)
        source = np.array([vertex for graph in graphs for sources in graph.sources for vertex in sources], dtype=int)
        order = np.argsort(self.depth[target], kind="stable")
        self.source, self.target = (source + self.first[self.network[target]])[order], target[order]

    def largest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.first)


def _depths(graph: LayerGraph) -> list[int]:
    depths: list[int] = []
    for sources in graph.sources:
        if len(sources) == 1:  # most vertices, and much quicker
            depths.append(depths[sources[0]] + 1)
        else:
            depths.append(1 + max([depths[source] for source in sources], default=-1))
    return depths


def batches(graphs: Iterable[LayerGraph]) -> Iterator[Batch]:
    held, vertices = [], 0
    for graph in graphs:
        held.append(graph)
        vertices += len(graph.layers)
        if vertices >= VERTICES_PER_BATCH:
            yield Batch(held)
            held, vertices = [], 0
    if held:
        yield Batch(held)


@lru_cache(maxsize=8192)
def key_of(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest())


def mix(keys: np.ndarray) -> np.ndarray:
    """Scrambles 64-bit keys, with the constants of SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))

"""Named numbers for a batch of networks. None is written for one search space.

A name is `family:feature`. A feature that a network lacks is 0, so batches with different layers line up by name.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from arctext.mining.batch import Batch
from arctext.mining.paths import Paths

Block = tuple[str, Sequence[object], np.ndarray]  # a family, its features, and a row of them for each network

SUBTREE_ROUNDS = 2
PROFILE_PARTS = 10
# How much a learned layer, a pooling, and a 3-wide window against a 1-wide one amplify a path.
GAINS = tuple(itertools.product((0.01, 0.2, 1, 5), (0.01, 0.4, 1), (1, 3)))
STRONG_GAINS = (1, 0.03, 3)  # a network that has learned to go round its poolings


def blocks(batch: Batch) -> Iterator[Block]:
    view = _View(batch)
    for family in view.costs, view.counts, view.places, view.extremes, view.gains, view.walks:
        yield from family()


class _View:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.paths = batch, Paths(batch)
        self.parameters = batch.each(lambda layer: layer.parameters)
        self.channels = batch.each(lambda layer: layer.channels)
        self.positions = batch.each(lambda layer: layer.positions)
        self.reach = batch.each(lambda layer: layer.reach) * (self.positions > 1)
        self.kinds = sorted({layer.kind for graph in batch.graphs for layer in graph.layers})
        self.kind = batch.each(lambda layer: self.kinds.index(layer.kind), int)
        self.is_kind = np.eye(len(self.kinds))[self.kind]
        learns, computes = self.paths.learns, ~self.paths.merges
        general = {
            "layers": computes,
            "learned": learns,
            "pooling": self.paths.pools,
            "reach": self.reach,
            "learned reach": self.reach * learns,
        }
        # What a path collects as it passes a vertex.
        self.traits = [*self.kinds, *general]
        self.amounts = np.column_stack([self.is_kind, *general.values()])
        self.amplifiers = np.column_stack([learns, self.paths.pools, learns * np.log1p(self.reach) / np.log(3)])

    def _totals(self, family: str, columns: dict[str, np.ndarray]) -> Block:
        return family, list(columns), np.log1p(self.batch.total(np.column_stack(list(columns.values()))))

    def _by(self, index: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
        networks = len(self.batch.graphs)
        return np.bincount(self.batch.network * count + index, weights, networks * count).reshape(networks, count)

    def costs(self) -> Iterator[Block]:
        batch, learns, values = self.batch, self.paths.learns, self.channels * self.positions
        totals = np.array([(graph.parameters, graph.macs) for graph in batch.graphs], float)
        yield "cost", ("parameters", "macs"), np.log1p(totals)
        yield self._totals(
            "cost",
            {
                "live parameters": self.parameters,
                "root parameters": self.parameters**0.5,
                "channels": self.channels * learns,
                "activations": values * learns,
                "edges": batch.fan_in,
            },
        )
        yield "parameters", self.kinds, self._by(self.kind, len(self.kinds), self.parameters) ** 0.5
        yield "activations", self.kinds, self._by(self.kind, len(self.kinds), values) ** 0.5

    def counts(self) -> Iterator[Block]:
        batch = self.batch
        fan_out = np.bincount(batch.source, minlength=batch.size)
        yield "count", self.kinds, batch.total(self.is_kind)
        for name, fan in ("merging", batch.fan_in), ("forking", fan_out):
            yield "fan", [f"{name} {kind}" for kind in self.kinds], self._by(self.kind, len(self.kinds), fan - 1)
        units = [Counter([*graph.layers, *(layer for _, layer in graph.riders)]) for graph in batch.graphs]
        distinct = {layer: index for index, layer in enumerate(set().union(*units))}
        counts = np.zeros((len(units), len(distinct)))
        for row, counter in zip(counts, units):
            row[[distinct[layer] for layer in counter]] = list(counter.values())
        for family, labels in (
            ("operation", [layer.operations for layer in distinct]),
            ("variant", [(layer.variant,) for layer in distinct]),
        ):
            names = sorted(set().union(*labels))
            yield family, names, counts @ np.array([[label.count(name) for name in names] for label in labels])
        for number, keys in enumerate(batch.subtrees(batch.keys(lambda layer: layer.kind), SUBTREE_ROUNDS), 1):
            found, index = np.unique(keys, return_inverse=True)
            yield f"subtree {number}", [f"{key:016x}" for key in found.tolist()], self._by(index, len(found)) ** 0.5

    def places(self) -> Iterator[Block]:
        """What lies at each resolution, and at each tenth of the depth."""
        batch, learns = self.batch, self.paths.learns
        sizes, stage = np.unique(self.positions.astype(int), return_inverse=True)
        pairs, index = np.unique(stage * len(self.kinds) + self.kind, return_inverse=True)
        names = [f"{self.kinds[pair % len(self.kinds)]} at {sizes[pair // len(self.kinds)]}" for pair in pairs]
        yield "stage", names, self._by(index, len(pairs))
        yield "stage parameters", sizes.tolist(), np.log1p(self._by(stage, len(sizes), self.parameters))
        part = batch.depth * PROFILE_PARTS // (batch.largest(batch.depth) + 1)[batch.network]
        layers = self._by(part, PROFILE_PARTS, learns).clip(min=1)
        for family, values in ("width by depth", np.log(self.channels)), ("reach by depth", self.reach):
            yield family, range(1, PROFILE_PARTS + 1), self._by(part, PROFILE_PARTS, values * learns) / layers

    def extremes(self) -> Iterator[Block]:
        for family, choose in ("fewest", np.minimum), ("most", np.maximum):
            yield family, self.traits, self.paths.extreme(self.amounts, choose)[self.batch.last]

    def gains(self) -> Iterator[Block]:
        """The network's gain if its layers were mere amplifiers: smooth counts of its paths, by what they pass."""
        paths = self.paths
        gains = paths.log_gain(self.amplifiers @ np.log(GAINS).T, paths.coverage)[self.batch.last]
        for learned, group in itertools.groupby(range(len(GAINS)), lambda index: GAINS[index][0]):
            columns = list(group)
            yield f"gain {learned}", ["pooling {1} window {2}".format(*GAINS[i]) for i in columns], gains[:, columns]
        batch, learned = self.batch, self.batch.total(paths.learns).clip(min=1)
        for pool_gain in 0, 0.5, 1:
            amplitude = np.log(paths.amplitudes(pool_gain) + 0.1)
            read = np.bincount(batch.target, amplitude[batch.source], batch.size) * paths.learns
            names = [f"{which} with pooling {pool_gain}" for which in ("mean", "largest")]
            yield "amplitude", names, np.column_stack([batch.total(read) / learned, batch.largest(amplitude)])

    def walks(self) -> Iterator[Block]:
        paths = self.paths
        yield from self._walk("path", paths.by_gain(np.zeros(self.batch.size), np.ones_like(paths.coverage)))
        yield from self._walk("strong path", paths.by_gain(self.amplifiers @ np.log(STRONG_GAINS), paths.coverage))
        for name, pool_gain in ("signal", 1.0), ("detail", 0.6):
            chances, variance = paths.by_signal(pool_gain)
            yield from self._walk(name, chances, np.log(variance))

    def _walk(self, name: str, chances: np.ndarray, log_variance: np.ndarray | None = None) -> Iterator[Block]:
        batch, paths, amounts = self.batch, self.paths, self.amounts
        visits, expected = paths.visits(chances), paths.expected(amounts, chances)
        taken = visits[batch.target] * chances
        surprise = (expected[batch.source] + amounts[batch.target] - expected[batch.target]) ** 2
        edge_totals = np.zeros((len(batch.graphs), len(self.traits) + 1))
        np.add.at(edge_totals, batch.network[batch.target], taken[:, None] * np.c_[surprise, -np.log(chances)])
        yield f"{name} mean", self.traits, expected[batch.last]
        yield f"{name} spread", [*self.traits, "entropy"], edge_totals.round(12).clip(min=0) ** 0.5
        yield f"{name} soft fewest", self.traits, -paths.log_gain(amounts * np.log(0.5), chances)[batch.last]
        for family, power in ("trunk", 2), ("branches", 0.5):
            yield f"{name} {family}", self.traits, batch.total(amounts * (visits**power)[:, None])
        learned = visits * paths.learns
        yield self._totals(
            f"{name} cost",
            {
                "parameters": visits * self.parameters,
                "branch parameters": visits**0.5 * self.parameters,
                "channels": learned * self.channels,
                "narrowness": learned * 100 / self.channels,
            },
        )
        if log_variance is not None:
            mean = batch.total(visits * log_variance) / batch.total(visits)
            yield f"{name} variance", ("mean", "largest"), np.column_stack([mean, batch.largest(log_variance)])

        # How often the walk meets one kind of layer right after another, merges aside.
        before = paths.expected(self.is_kind * ~paths.merges[:, None], chances, paths.merges)
        edges, earlier = np.nonzero(before[batch.source] * ~paths.merges[batch.target, None])
        targets, count = batch.target[edges], len(self.kinds)
        pairs, index = np.unique(earlier * count + self.kind[targets], return_inverse=True)
        totals = np.zeros((len(batch.graphs), len(pairs)))
        np.add.at(totals, (batch.network[targets], index), taken[edges] * before[batch.source[edges], earlier])
        yield (
            f"{name} pair",
            [f"{self.kinds[pair // count]} > {self.kinds[pair % count]}" for pair in pairs],
            totals**0.5,
        )

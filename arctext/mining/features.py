"""Named numbers for a batch of networks. None is written for one search space.

A name is `family:feature`. A feature that a network lacks is 0, so batches with different layers line up by name.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from arctext.extras import needs_extra
from arctext.mining.levels import Levels
from arctext.mining.paths import Paths

with needs_extra("mining"):
    from scipy.sparse import csc_array

Block = tuple[str, Sequence[object], np.ndarray]  # a family, its features, and a row of them for each network

SUBTREE_ROUNDS = 2
PROFILE_PARTS = 10
# How much a learned layer, a pooling, and a 3-wide window against a 1-wide one amplify a path.
GAINS = tuple(itertools.product((0.01, 0.2, 1, 5), (0.01, 0.4, 1), (1, 3)))
STRONG_GAINS = (1, 0.03, 3)  # a network that has learned to go round its poolings


def blocks(batch: Levels, subtrees: Iterable[str] | None = None) -> Iterator[Block]:
    """`subtrees` names the only ones that are wanted. Most of a batch's thousands are in no vocabulary."""
    view = _View(batch)
    yield from view.subtrees(None if subtrees is None else np.array([int(name, 16) for name in subtrees], np.uint64))
    for family in view.costs, view.counts, view.places, view.extremes, view.gains, view.walks:
        yield from family()


def _grouped(group: np.ndarray, count: int, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each group, the weighted sum of its rows of `values`."""
    weights = np.ones(len(group)) if weights is None else weights
    return csc_array((weights, group, np.arange(len(group) + 1)), (count, len(group))) @ values


class _View:
    def __init__(self, batch: Levels) -> None:
        self.batch, self.paths = batch, Paths(batch)
        self.parameters = batch.each(lambda layer: layer.parameters)
        self.channels = batch.each(lambda layer: layer.channels)
        self.positions = batch.each(lambda layer: layer.positions)
        self.reach = batch.each(lambda layer: layer.reach) * (self.positions > 1)
        self.kinds = sorted({batch.table[row].kind for row in np.flatnonzero(np.bincount(batch.rows))})
        numbers = {kind: number for number, kind in enumerate(self.kinds)}
        self.kind = batch.each(lambda layer: numbers.get(layer.kind, -1), int)
        self.is_kind = np.eye(len(self.kinds)).take(self.kind, 0)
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
        # How many each network has of each layer of the table.
        networks, rows = batch.contents
        self.layer_counts = csc_array((np.ones(len(rows)), (networks, rows)), (batch.count, len(batch.table)))

    def _total(self, values: np.ndarray) -> np.ndarray:
        """For each network, the sum over its vertices."""
        return np.bincount(self.batch.network, values, self.batch.count)

    def _totals(self, family: str, columns: dict[str, np.ndarray]) -> Block:
        return family, list(columns), np.log1p(np.column_stack(list(map(self._total, columns.values()))))

    def _by(self, index: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
        networks = self.batch.count
        return np.bincount(self.batch.network * count + index, weights, networks * count).reshape(networks, count)

    def costs(self) -> Iterator[Block]:
        batch, learns, values = self.batch, self.paths.learns, self.channels * self.positions
        totals = self.layer_counts @ np.array([(layer.parameters, layer.macs) for layer in batch.table], float)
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
        yield "count", self.kinds, self._by(self.kind, len(self.kinds))
        for name, fan in ("merging", batch.fan_in), ("forking", fan_out):
            yield "fan", [f"{name} {kind}" for kind in self.kinds], self._by(self.kind, len(self.kinds), fan - 1)
        for family, labels in (
            ("operation", [layer.operations for layer in batch.table]),
            ("variant", [(layer.variant,) for layer in batch.table]),
        ):
            names = sorted(set().union(*labels))
            yield family, names, self.layer_counts @ np.array([list(map(label.count, names)) for label in labels])

    def subtrees(self, wanted: np.ndarray | None) -> Iterator[Block]:
        batch = self.batch
        for number, keys in enumerate(batch.subtrees(batch.keys(lambda layer: layer.kind), SUBTREE_ROUNDS), 1):
            found, index = np.unique(keys, return_inverse=True)
            kept = np.ones(len(found), bool) if wanted is None else np.isin(found, wanted, kind="sort")
            counts = self._by(np.where(kept, kept.cumsum(), 0)[index], kept.sum() + 1)[:, 1:]
            yield f"subtree {number}", [f"{key:016x}" for key in found[kept].tolist()], np.sqrt(counts)

    def places(self) -> Iterator[Block]:
        """What lies at each resolution, and at each tenth of the depth."""
        batch, learns = self.batch, self.paths.learns
        sizes, stage_of_row = np.unique([layer.positions for layer in batch.table], return_inverse=True)
        stage = stage_of_row[batch.rows]
        names = [f"{kind} at {size}" for size in sizes for kind in self.kinds]
        yield "stage", names, self._by(stage * len(self.kinds) + self.kind, len(names))
        yield "stage parameters", sizes.tolist(), np.log1p(self._by(stage, len(sizes), self.parameters))
        part = batch.depth * PROFILE_PARTS // (batch.depth[batch.last] + 1)[batch.network]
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
        batch, learned = self.batch, self._total(paths.learns).clip(min=1)
        for pool_gain in 0, 0.5, 1:
            amplitude = np.log(paths.amplitudes(pool_gain) + 0.1)
            read = np.bincount(batch.target, amplitude[batch.source], batch.size) * paths.learns
            names = [f"{which} with pooling {pool_gain}" for which in ("mean", "largest")]
            yield "amplitude", names, np.column_stack([self._total(read) / learned, batch.largest(amplitude)])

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
        yield f"{name} mean", self.traits, expected[batch.last]
        yield f"{name} spread", [*self.traits, "entropy"], self._spreads(expected, chances, taken)
        yield f"{name} soft fewest", self.traits, -paths.log_gain(amounts * np.log(0.5), chances)[batch.last]
        for family, power in ("trunk", 2), ("branches", 0.5):
            yield f"{name} {family}", self.traits, _grouped(batch.network, batch.count, amounts, visits**power)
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
            mean = self._total(visits * log_variance) / self._total(visits)
            yield f"{name} variance", ("mean", "largest"), np.column_stack([mean, batch.largest(log_variance)])
        yield f"{name} pair", *self._pairs(chances, taken)

    def _spreads(self, expected: np.ndarray, chances: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """The standard deviation of each trait over a walk, and the root of its entropy. Only a choice adds to them."""
        batch, edges = self.batch, np.flatnonzero(self.batch.fan_in[self.batch.target] > 1)
        targets, networks = batch.target[edges], batch.network[batch.target[edges]]
        surprise = expected.take(batch.source[edges], 0)
        surprise += self.amounts.take(targets, 0)
        surprise -= expected.take(targets, 0)
        variances = _grouped(networks, batch.count, np.square(surprise, out=surprise), taken[edges])
        entropy = _grouped(networks, batch.count, -np.log(chances[edges]), taken[edges])
        return np.c_[variances, entropy].round(12).clip(min=0) ** 0.5

    def _pairs(self, chances: np.ndarray, taken: np.ndarray) -> tuple[list[str], np.ndarray]:
        """How often the walk meets one kind of layer right after another, merges aside."""
        batch, merges, count = self.batch, self.paths.merges, len(self.kinds)
        before = self.paths.behind_merges(self.is_kind, chances)
        group = (batch.network * count + self.kind)[batch.target]
        totals = _grouped(group, batch.count * count, before.take(batch.source, 0), taken * ~merges[batch.target])
        totals = totals.reshape(batch.count, count * count)
        met = np.flatnonzero(totals.any(0))
        return [f"{self.kinds[pair % count]} > {self.kinds[pair // count]}" for pair in met], totals[:, met] ** 0.5

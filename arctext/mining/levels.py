"""Many networks' layer graphs, read straight into arrays that are sorted by depth.

They are the graphs of `layer_graph`, and a test holds the two readers together. This one is several times faster on
hundreds of networks, and in its order a sweep from the inputs to the outputs works on whole slices.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from arctext.mining.batch import LayerArrays, mix
from arctext.mining.layers import INPUT, Layer, layer_of
from arctext.text.skim import read_line
from arctext.text.skim_many import SkimmedMany, runs, skim_many

CHARACTERS_PER_BATCH = 10_000_000  # about 60,000 units


class Level(NamedTuple):
    """The vertices of one depth, those with the most operands first."""

    vertices: slice
    operands: list[slice]  # the edges to their first operands, then to the second ones of those that have two, ...

    @property
    def with_several(self) -> int:
        """How many of the vertices have several operands."""
        if len(self.operands) < 2:
            return 0
        return self.operands[1].stop - self.operands[1].start

    def merging(self) -> "Level | None":
        """Those vertices alone, if there are any."""
        count = self.with_several
        if not count:
            return None
        vertices, firsts = (slice(part.start, part.start + count) for part in (self.vertices, self.operands[0]))
        return Level(vertices, [firsts, *self.operands[1:]])


class Levels(LayerArrays):
    """Arrays have one entry a vertex, apart from `source` and `target` (an edge) and `last` (a network)."""

    def __init__(self, texts: Sequence[str]) -> None:
        units = skim_many(texts)
        self.table, unit_layer, merge_layer, operands_key = _layers(units)
        rows, network, source, target, merges = _vertices(units, self.table, unit_layer, merge_layer, operands_key)
        self.count, self.size = len(texts), len(rows)
        # Every layer of each network, as a network and a row of the table: those that only ride on a vertex too.
        self.contents = np.r_[units.text, network[merges]], np.r_[unit_layer, rows[merges]]

        fan_in = np.bincount(target, minlength=self.size)
        depth = _depths(source, target, fan_in)
        order = np.argsort(depth * (fan_in.max() + 1) - fan_in, kind="stable")
        self.rows, self.network, self.depth, self.fan_in = rows[order], network[order], depth[order], fan_in[order]
        number = np.empty_like(order)
        number[order] = np.arange(self.size)
        self.last = np.zeros(self.count, int)
        np.maximum.at(self.last, self.network, np.arange(self.size))

        group = depth[target] * fan_in.max() + _positions(target)
        edges = np.argsort(group * self.size + number[target])
        self.source, self.target = number[source[edges]], number[target[edges]]
        self.levels: list[Level] = []
        for start, stop in pairwise(np.flatnonzero(np.diff(group[edges], prepend=-1, append=-1)).tolist()):
            first = int(self.target[start])
            if not self.levels or self.levels[-1].vertices.start != first:
                self.levels.append(Level(slice(first, first + stop - start), []))
            self.levels[-1].operands.append(slice(start, stop))

    def largest(self, values: np.ndarray) -> np.ndarray:
        """For each network, the largest of its vertices' values."""
        largest = np.full(self.count, -np.inf)
        np.maximum.at(largest, self.network, values)
        return largest

    def places_among(self, chosen: np.ndarray) -> np.ndarray:
        """For each chosen vertex, how many chosen ones of its network come before it."""
        order = np.argsort(self.network[chosen], kind="stable")
        places = np.empty_like(order)
        places[order] = _positions(self.network[chosen][order])
        return places

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """Each edge's weight as a share of all that arrives at its target."""
        return weights / np.bincount(self.target, weights, self.size)[self.target]


def in_batches(texts: Iterable[str]) -> Iterator[list[str]]:
    held, characters = [], 0
    for text in texts:
        held.append(text)
        characters += len(text)
        if characters >= CHARACTERS_PER_BATCH:
            yield held
            held, characters = [], 0
    if held:
        yield held


def _positions(target: np.ndarray) -> np.ndarray:
    """Which operand of its target each edge is, for edges in the order of their targets."""
    counts = np.bincount(target)
    return runs(np.zeros_like(counts), counts)


def _classes(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index of each distinct key, and each index's class. np.unique would use its slow, stable sort."""
    distinct, alike = np.unique(keys, return_inverse=True)
    firsts = np.full(len(distinct), len(keys))
    np.minimum.at(firsts, alike, np.arange(len(keys)))
    return firsts, alike


def _operands_key(units: SkimmedMany, values: np.ndarray) -> np.ndarray:
    """For each unit, a hash of its operands' values, in order. `values` has one for each edge."""
    keys = np.zeros(len(units.line), np.uint64)
    np.add.at(keys, units.target, mix(mix((values + 1).astype(np.uint64)) + _positions(units.target).astype(np.uint64)))
    return keys


def _layers(units: SkimmedMany) -> tuple[list[Layer], np.ndarray, np.ndarray, np.ndarray]:
    """The distinct layers; each unit's own and the merge that it implies, or -1; and a hash of its operands."""
    shapes = [out_size or in_size or () for _, in_size, out_size in map(read_line, units.lines)]
    shape_number = np.array(list(map({shape: n for n, shape in enumerate(shapes)}.__getitem__, shapes)))
    keys = _operands_key(units, shape_number[units.line[units.source]]) + units.line.astype(np.uint64)
    examples, alike = _classes(keys)
    table: dict[Layer, int] = {}
    found = []
    for unit, start, stop in zip(examples, *np.searchsorted(units.target, [examples, examples + 1])):
        operands = tuple([shapes[line] for line in units.line[units.source[start:stop]].tolist()])
        merge, layer, _ = layer_of(units.lines[units.line[unit]], operands)
        found.append((table.setdefault(layer, len(table)), table.setdefault(merge, len(table)) if merge else -1))
    unit_layer, merge_layer = np.array(found)[alike].T
    return list(table), unit_layer, merge_layer, _operands_key(units, units.source)


def _vertices(
    units: SkimmedMany, table: list[Layer], unit_layer: np.ndarray, merge_layer: np.ndarray, operands_key: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, slice]:
    """Each vertex's layer and network; the edges, in the order of their targets; and which vertices are merges."""
    count = len(unit_layer)
    has_operands = np.bincount(units.target, minlength=count) > 0
    is_input = np.array([layer.kind == INPUT for layer in table])[unit_layer]
    implies_input = (merge_layer >= 0) & ~has_operands
    varies, sources = _varying(units, has_operands, is_input | implies_input)
    source, target = (ends[varies[units.source]] for ends in (units.source, units.target))

    merged = np.flatnonzero((merge_layer >= 0) & ((sources > 1) | ~has_operands))
    keys = operands_key[merged] + mix((units.text[merged] * len(table) + merge_layer[merged]).astype(np.uint64))
    firsts, alike = _classes(keys)
    mergers = np.sort(merged[firsts])  # units that merge the same operands share one vertex
    merge_of = np.full(count, -1)
    merge_of[merged] = np.searchsorted(mergers, merged[firsts])[alike]

    rides = np.array([layer.adjusts for layer in table])[unit_layer] & ((merge_of >= 0) | (sources == 1))
    owners = np.flatnonzero(varies & ~rides)
    vertex_of = merge_of.copy()
    vertex_of[owners] = len(mergers) + np.arange(len(owners))
    # A unit without a vertex rides on its source's.
    carrier = np.arange(count)
    follows = vertex_of[target] < 0
    carrier[target[follows]] = source[follows]
    vertex_of = vertex_of[_roots(carrier)]

    into_merges, direct = np.isin(target, mergers), (merge_of[target] < 0) & ~rides[target]
    after_merges = owners[merge_of[owners] >= 0]
    sources = np.r_[vertex_of[source[into_merges]], vertex_of[source[direct]], merge_of[after_merges]]
    targets = np.r_[merge_of[target[into_merges]], vertex_of[target[direct]], vertex_of[after_merges]]
    order = np.argsort(targets, kind="stable")
    rows, network = np.r_[merge_layer[mergers], unit_layer[owners]], units.text[np.r_[mergers, owners]]
    return rows, network, sources[order], targets[order], slice(len(mergers))


def _varying(units: SkimmedMany, has_operands: np.ndarray, reads_input: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which units depend on the sample, and how many of each one's operands do. The others have no vertex."""
    varies = has_operands | reads_input
    while True:
        sources = np.bincount(units.target[varies[units.source]], minlength=len(varies))
        still_varies = (sources > 0) | reads_input
        if np.array_equal(varies, still_varies):
            return varies, sources
        varies = still_varies


def _roots(parent: np.ndarray) -> np.ndarray:
    """Where each chain of parents ends, by pointer jumping. A root is its own parent."""
    while True:
        grandparent = parent[parent]
        if np.array_equal(parent, grandparent):
            return parent
        parent = grandparent


def _depths(source: np.ndarray, target: np.ndarray, fan_in: np.ndarray) -> np.ndarray:
    """The number of edges on the longest path to each vertex."""
    fan_out, readers = np.bincount(source, minlength=len(fan_in)), target[np.argsort(source, kind="stable")]
    starts, waiting, depth = np.cumsum(fan_out) - fan_out, fan_in.copy(), np.zeros_like(fan_in)
    ready, level = np.flatnonzero(waiting == 0), 0
    while len(ready):
        depth[ready], level = level, level + 1
        reached = readers[runs(starts[ready], fan_out[ready])]
        np.subtract.at(waiting, reached, 1)
        ready = np.sort(reached[waiting[reached] == 0])
        ready = ready[np.diff(ready, prepend=-1) > 0]
    return depth

"""Layers and parameters that are one tensor in some libraries and several in others, and slices that are rejoined."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from arctext import ops
from arctext.errors import ShapeError
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.sorting import topological
from arctext.graph.weight_expressions import Strided, Taken
from arctext.ops.channels import channel_axis, mixes_channels
from arctext.ops.movement import slice_attrs, slice_ranges
from arctext.rules.strided import (
    MOVEMENT,
    REARRANGING,
    Pieces,
    View,
    coalesced,
    cut_at_axes,
    materialised,
    split,
    view_through,
    views_of,
)
from arctext.sizes.formulas import surely_at_least
from arctext.sizes.spans import count, span

_ONE_TO_ONE = (*REARRANGING, ops.SLICE)


class _Features(NamedTuple):
    """Where a layer's features lie in its result's memory."""

    outer: int  # how many rows come before them
    size: int
    inner: int  # how many values each has in a row

    @property
    def row(self) -> int:
        return self.size * self.inner


class _Reading(NamedTuple):
    """What one view reads of a layer."""

    view: View
    pieces: Pieces  # the view's, cut at the edges of the features
    features: np.ndarray  # in the view's order


def split_layers(build: Builder, nodes: list[Node]) -> Replacements:
    """q, k, v = Linear(x).chunk(3) -> Linear(x), Linear(x), Linear(x), each with its rows of the weights

    The parts may lie in blocks or be interleaved by head. So too for a convolution without groups.
    """
    replacements: Replacements = {}
    for node in nodes:
        if node.owns_weights and node.users[0].op in MOVEMENT and mixes_channels(node):
            views = views_of(node) or {}
            if len(views) > 1:
                replacements |= _split(build, node, views)
    return replacements


def _split(build: Builder, layer: Node, views: dict[Node, View]) -> Replacements:
    axis = channel_axis(layer)
    layout = _Features(math.prod(layer.shape[:axis]), layer.shape[axis], math.prod(layer.shape[axis + 1 :]))
    readings: dict[Node, _Reading] = {}
    for node, view in views.items():
        reading = _reading(view, layout)
        if reading is None:
            return {}
        readings[node] = reading
    owner = _owners(readings, layout.size)
    if owner.min() < 0 or owner.min() == owner.max():
        return {}

    build.origin = layer.origin
    parts: dict[int, Node] = {}
    replacements = {}
    for node, reading in readings.items():
        number = int(owner[reading.features[0]])
        kept = np.flatnonzero(owner == number)
        if number not in parts:
            weights = {slot: Taken(w, 0, tuple(kept.tolist())) for slot, w in build.weights.get(layer, {}).items()}
            attrs = layer.attrs | dict.fromkeys(layer.op.implied, len(kept))
            parts[number] = build.learning(weights, layer.op, *layer.inputs, **attrs)
        renumbered = _renumbered(reading, layout, parts[number], kept)
        if renumbered is None:
            return {}
        replacements[node] = materialised(build, renumbered)
    return replacements


def _owners(readings: dict[Node, _Reading], count: int) -> np.ndarray:
    """For each feature, the number of the new layer that gets it, or -1. Views that overlap share a layer."""
    owner = np.full(count, -1)
    sums = {node: _sums_reached(node) for node in readings}
    nodes = list(readings)
    for number, node in enumerate(nodes):
        features = readings[node].features
        rotated = [readings[other].features for other in nodes[:number] if len(sums[node] & sums[other]) > 1]
        earlier_owners = owner[np.concatenate([features, *rotated])]
        overlapped = np.isin(owner, earlier_owners[earlier_owners >= 0])
        owner[overlapped] = owner[features] = number
    return owner


def _sums_reached(node: Node) -> set[Node]:
    """The sums of which the node is a scaled term. Two parts that meet in two sums are rotated, and stay one layer."""
    scaled = topological([node], lambda x: [user for user in x.users if user.op is ops.MUL or user.op in MOVEMENT])
    return {user for x in scaled for user in x.users if user.op is ops.ADD or user.op is ops.SUB}


def _reading(view: View, layout: _Features) -> _Reading | None:
    """None if a piece of the view runs across the features and another axis."""
    pieces = cut_at_axes(view.pieces, layout, view.offset)
    first, last_within = divmod(view.offset % layout.row, layout.inner)
    along = []
    for size, stride in pieces:
        if stride < layout.inner:
            last_within += (size - 1) * stride
        elif stride < layout.row and stride % layout.inner == 0:
            along.append((size, stride // layout.inner))
        elif stride % layout.row:
            return None
    last = first + sum([(size - 1) * stride for size, stride in along])
    if last_within >= layout.inner or last >= layout.size:
        return None
    return _Reading(view, pieces, listed_positions(along, first))


def listed_positions(pieces: Sequence[tuple[int, int]], offset: int) -> np.ndarray:
    """The positions that some pieces count through."""
    positions = np.array([offset])
    for size, stride in pieces:
        positions = np.add.outer(positions, np.arange(size) * stride).ravel()
    return positions


def _renumbered(reading: _Reading, layout: _Features, part: Node, kept: np.ndarray) -> View | None:
    """The view over a layer that has only the `kept` features."""
    view, pieces, features = reading
    first = int(np.searchsorted(kept, features[0]))
    new_pieces, along = [], []
    for size, stride in pieces:
        if stride >= layout.row:
            stride = stride // layout.size * len(kept)
        elif stride >= layout.inner:
            step = int(np.searchsorted(kept, features[0] + stride // layout.inner)) - first
            along.append((size, step))
            stride = step * layout.inner
        new_pieces.append((size, stride))
    if not np.array_equal(listed_positions(along, first), np.searchsorted(kept, features)):
        return None
    offset = (view.offset // layout.row * len(kept) + first) * layout.inner + view.offset % layout.inner
    return View(part, view.shape, coalesced(new_pieces), offset)


def move_parameters(build: Builder, nodes: list[Node]) -> Replacements:
    """Parameter.T -> Parameter, and Parameter.chunk(3) -> three Parameters, if each value is used in one place"""
    replacements = {}
    for node in nodes:
        if (node.op is ops.PARAMETER or node.op is ops.STATISTIC) and all(x.op in _ONE_TO_ONE for x in node.users):
            views = views_of(node, _ONE_TO_ONE) or {}
            if _is_partition(list(views.values()), math.prod(node.shape)):
                build.origin, held = node.origin, build.weights.get(node)
                for part, view in views.items():
                    weights = held and {"": Strided(held[""], view.pieces, view.offset, view.shape)}
                    replacements[part] = build.learning(weights, node.op, size=view.shape)
    return replacements


def _is_partition(views: list[View], count: int) -> bool:
    if sum([view.distinct for view in views]) != count:
        return False
    spans = sorted((view.offset, view.offset + sum([(n - 1) * stride for n, stride in view.pieces])) for view in views)
    if all(first[1] < second[0] for first, second in pairwise(spans)):
        return True
    is_used = np.zeros(count, dtype=bool)
    for view in views:
        sizes, strides = zip(*view.pieces or [(1, 1)])
        np.lib.stride_tricks.as_strided(is_used[view.offset :], sizes, strides)[...] = True
    return bool(is_used.all())


def rejoined_slices(build: Builder, node: Node) -> Node | None:
    """cat(x[0::2], x[1::2]) -> a reshape and a permute of x, as in patch merging"""
    if node.inputs[0].op not in MOVEMENT and node.inputs[1].op not in MOVEMENT:
        return None
    first, *others = map(view_through, node.inputs)
    if any(view._replace(offset=first.offset) != first for view in others):
        return None
    axis, offsets = node.attrs["axis"], [first.offset, *[view.offset for view in others]]
    around = split(first.pieces, (math.prod(first.shape[:axis]), math.prod(first.shape[axis:])))
    if around is None or (steps := _as_pieces(offsets)) is None:
        return None
    joined = View(first.base, node.shape, coalesced([*around[0], *steps, *around[1]]), first.offset)
    try:
        return materialised(build, joined)
    except ShapeError:  # uneven slices may need windows along an axis that holds the batch
        return None


def _as_pieces(offsets: list[int]) -> Pieces | None:
    """The pieces that count through these offsets, if any do."""
    if len(offsets) == 1:
        return ()
    stride = offsets[1] - offsets[0]
    size = next((at for at, offset in enumerate(offsets) if offset != offsets[0] + at * stride), len(offsets))
    rows = offsets[::size]
    is_grid = stride >= 0 and offsets == [row + at * stride for row in rows for at in range(size)]
    outer = _as_pieces(rows) if is_grid else None
    if outer is None:
        return None
    return (*outer, (size, stride))


def slice_of_one_part(build: Builder, node: Node) -> Node | None:
    """cat(a, b)[: len(a)] -> a, and so for any slice that lies within one part"""
    source = node.inputs[0]
    if source.op is not ops.CONCAT:
        return None
    axis, ranges, start = source.attrs["axis"], slice_ranges(node.attrs, source.shape), 0
    kept = ranges[axis]
    stop = kept.start + (count(kept) - 1) * kept.step + 1
    for part in source.inputs:
        if surely_at_least(kept.start, start) and surely_at_least(start + part.shape[axis], stop):
            ranges[axis] = span(kept.start - start, stop - start, kept.step)
            return build.make(ops.SLICE, part, **slice_attrs(ranges, part.shape))
        start += part.shape[axis]
    return None


def slice_before_norm(build: Builder, nodes: list[Node]) -> Replacements:
    """LayerNorm(x)[:, 0] -> LayerNorm(x[:, 0]), if nothing else of the norm is read. So too for a reduction."""
    replacements = {}
    for node in nodes:
        if node.op is not ops.SLICE:
            continue
        source = node.inputs[0]
        if len(source.users) == len(source.inputs) == 1 and _may_slice_first(source, node.attrs["axes"]):
            build.origin = source.origin
            sliced = build.make(ops.SLICE, source.inputs[0], **node.attrs)
            replacements[node] = build.learning(build.weights.get(source), source.op, sliced, **source.attrs)
    return replacements


def _may_slice_first(source: Node, axes: Sequence[int]) -> bool:
    if source.op.is_trailing_norm or source.op in (ops.SOFTMAX, ops.LOG_SOFTMAX):
        return set(axes).isdisjoint(source.op.wiring(source).combined)
    return source.op in (ops.MEAN, ops.SUM, ops.MAX, ops.MIN, ops.VAR, ops.NORM)

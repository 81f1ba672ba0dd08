"""Layers and parameters that are one tensor in some libraries and several in others, and slices that are rejoined."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from arctext import ops
from arctext.errors import ShapeError
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.sorting import topological
from arctext.graph.weight_expressions import Strided, Taken
from arctext.ops.movement import slice_attrs, slice_ranges
from arctext.rules.strided import (
    MOVEMENT,
    Pieces,
    View,
    coalesced,
    cut_at_axes,
    materialised,
    split,
    view_through,
    views_of,
)

_ONE_TO_ONE = (ops.RESHAPE, ops.PERMUTE, ops.SLICE)


def feature_axis(layer: Node) -> int:
    return len(layer.shape) - 1 if layer.op is ops.LINEAR else 1


def split_layers(build: Builder, nodes: list[Node]) -> Replacements:
    """q, k, v = Linear(x).chunk(3) -> Linear(x), Linear(x), Linear(x), each with its rows of the weights

    The parts may lie in blocks or be interleaved by head. So too for a convolution without groups.
    """
    replacements: Replacements = {}
    for node in nodes:
        is_layer = node.op is ops.LINEAR or (node.op is ops.CONV and node.attrs["groups"] == 1)
        if is_layer and node.users[0].op in MOVEMENT and node.owns_weights and len(views := views_of(node) or {}) > 1:
            replacements |= _split(build, node, views)
    return replacements


def _split(build: Builder, layer: Node, views: dict[Node, View]) -> Replacements:
    axis = feature_axis(layer)
    count, inner = layer.shape[axis], math.prod(layer.shape[axis + 1 :])
    read: dict[Node, tuple[Pieces, np.ndarray]] = {}
    owner = np.full(count, -1)  # for each feature, the number of the new layer that gets it
    sums = {node: _sums_reached(node) for node in views}
    for number, (node, view) in enumerate(views.items()):
        pieces = cut_at_axes(view.pieces, (math.prod(layer.shape[:axis]), count, inner), view.offset)
        if (features := _features_read(pieces, view.offset, count, inner)) is None:
            return {}
        rotated = [read[other][1] for other in read if len(sums[node] & sums[other]) > 1]
        read[node] = pieces, features
        joined = owner[np.concatenate([features, *rotated])]
        overlapped = np.isin(owner, joined[joined >= 0])
        owner[overlapped] = owner[features] = number
    if owner.min() < 0 or owner.min() == owner.max():
        return {}
    parts, replacements = dict[int, Node](), {}
    build.origin = layer.origin
    for node, (pieces, features) in read.items():
        number = int(owner[features[0]])
        kept = np.flatnonzero(owner == number)
        if number not in parts:
            weights = {slot: Taken(w, 0, tuple(kept.tolist())) for slot, w in build.weights.get(layer, {}).items()}
            attrs = layer.attrs | dict.fromkeys(layer.op.implied, len(kept))
            parts[number] = build.learning(weights, layer.op, *layer.inputs, **attrs)
        if not (renumbered := _renumbered(views[node], pieces, parts[number], kept, features, count, inner)):
            return {}
        replacements[node] = materialised(build, renumbered)
    return replacements


def _sums_reached(node: Node) -> set[Node]:
    """The sums of which the node is a scaled term. Two parts that meet in two sums are rotated, and stay one layer."""
    scaled = topological([node], lambda x: [user for user in x.users if user.op is ops.MUL or user.op in MOVEMENT])
    return {user for x in scaled for user in x.users if user.op is ops.ADD or user.op is ops.SUB}


def _features_read(pieces: Pieces, offset: int, count: int, inner: int) -> np.ndarray | None:
    """The features that a view lists, in its order, or None if a piece runs across features and another axis."""
    within = [(size - 1) * stride for size, stride in pieces if stride < inner]
    along = [(size, stride) for size, stride in pieces if inner <= stride < inner * count]
    is_aligned = all(
        stride % (inner if stride < inner * count else inner * count) == 0 for _, stride in pieces if stride >= inner
    )
    span = sum([(size - 1) * stride for size, stride in along]) // inner
    if offset % inner + sum(within) >= inner or not is_aligned or offset // inner % count + span >= count:
        return None
    return listed_positions([(size, stride // inner) for size, stride in along], offset // inner % count)


def listed_positions(pieces: Sequence[tuple[int, int]], offset: int) -> np.ndarray:
    """The positions that some pieces count through."""
    positions = np.array([offset])
    for size, stride in pieces:
        positions = np.add.outer(positions, np.arange(size) * stride).ravel()
    return positions


def _renumbered(
    view: View, pieces: Pieces, part: Node, kept: np.ndarray, features: np.ndarray, count: int, inner: int
) -> View | None:
    """The view over a layer that has only the `kept` features."""
    first = int(np.searchsorted(kept, features[0]))
    new, along = [], []
    for size, stride in pieces:
        if stride >= inner * count:
            stride = stride // count * len(kept)
        elif stride >= inner:
            along.append((size, int(np.searchsorted(kept, features[0] + stride // inner)) - first))
            stride = along[-1][1] * inner
        new.append((size, stride))
    if not np.array_equal(listed_positions(along, first), np.searchsorted(kept, features)):
        return None
    offset = (view.offset // (inner * count) * len(kept) + first) * inner + view.offset % inner
    return View(part, view.shape, coalesced(new), offset)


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
    if any(view[:3] != first[:3] for view in others):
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
    return (*outer, (size, stride)) if is_grid and (outer := _as_pieces(rows)) is not None else None


def slice_of_one_part(build: Builder, node: Node) -> Node | None:
    """cat(a, b)[: len(a)] -> a, and so for any slice that lies within one part"""
    source = node.inputs[0]
    if source.op is not ops.CONCAT:
        return None
    axis, ranges, start = source.attrs["axis"], slice_ranges(node.attrs, source.shape), 0
    kept = ranges[axis]
    for part in source.inputs:
        if start <= kept[0] and kept[-1] < start + part.shape[axis]:
            ranges[axis] = range(kept[0] - start, kept[-1] - start + 1, kept.step)
            return build.make(ops.SLICE, part, **slice_attrs(ranges, part.shape))
        start += part.shape[axis]
    return None


def slice_before_norm(build: Builder, nodes: list[Node]) -> Replacements:
    """LayerNorm(x)[:, 0] -> LayerNorm(x[:, 0]), if nothing else of the norm is read. So too for a reduction."""
    replacements = {}
    for node in nodes:
        if node.op is not ops.SLICE or len((source := node.inputs[0]).users) > 1 or len(source.inputs) != 1:
            continue
        x, attrs = source.inputs[0], source.attrs
        if source.op is ops.LAYER_NORM or source.op is ops.RMS_NORM:
            is_apart = max(node.attrs["axes"]) < len(source.shape) - attrs["trailing"]
        elif source.op is ops.SOFTMAX or source.op is ops.LOG_SOFTMAX:
            is_apart = attrs["axis"] not in node.attrs["axes"]
        else:
            is_apart = source.op in (ops.MEAN, ops.SUM, ops.MAX, ops.MIN, ops.VAR, ops.NORM)
        if is_apart:
            build.origin = source.origin
            replacements[node] = build.learning(
                build.weights.get(source), source.op, build.make(ops.SLICE, x, **node.attrs), **attrs
            )
    return replacements

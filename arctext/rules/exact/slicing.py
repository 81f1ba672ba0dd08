"""Slicing, joining, padding, flipping and rolling."""

import itertools

from arctext import limits
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import with_axis
from arctext.ops import CONCAT, CONSTANT, FLIP, ROLL, SLICE, SLICE_WRITE
from arctext.ops.endpoints import fill_of
from arctext.ops.movement import constant_padding, pad_amounts, pad_attrs, slice_attrs, slice_ranges
from arctext.rules.exact.constants import filled
from arctext.sizes import spans
from arctext.sizes.formulas import surely_at_least


def merge_slice(build: Builder, node: Node) -> Node | None:
    """x[a][b] -> x[c]. A slice names only the axes that it narrows, and stops just after its last value."""
    source = node.inputs[0]
    ranges = slice_ranges(node.attrs, source.shape)
    if source.op is SLICE:
        outer = slice_ranges(source.attrs, source.inputs[0].shape)
        ranges = [spans.part(whole, slice(kept.start, kept.stop, kept.step)) for whole, kept in zip(outer, ranges)]
        source = source.inputs[0]
    return build.replace(node, [source], **slice_attrs(ranges, source.shape))


def merge_slice_write(build: Builder, node: Node) -> Node | None:
    """(x[:] = y) -> y, (x[:0] = y) -> x, and (x[a] = y; x[a] = z) -> (x[a] = z)"""
    target, written = node.inputs
    if written.shape == target.shape:
        return written
    attrs = slice_attrs(slice_ranges(node.attrs, node.shape), node.shape)
    if target.op is SLICE_WRITE and target.attrs == attrs:
        return build.make(SLICE_WRITE, target.inputs[0], written, **attrs)
    if 0 in written.shape:
        return target
    return build.replace(node, **attrs)


def merge_concat(build: Builder, node: Node) -> Node | None:
    """cat(cat(a, b), c) -> cat(a, b, c), and cat(a) -> a. Empty parts go, and equal constants side by side join."""
    axis = node.attrs["axis"]
    parts: list[Node] = []
    for part in node.inputs:
        if part.op is CONCAT and part.attrs["axis"] == axis:
            parts += part.inputs
            limits.check(len(parts), limits.EDGES, "connections")
        elif part.shape[axis]:
            parts.append(part)
    joined: list[Node] = []
    for fill, run in itertools.groupby(parts, fill_of):
        if fill is None:
            joined += run
        else:
            size = with_axis(node.shape, axis, sum(part.shape[axis] for part in run))
            joined.append(build.make(CONSTANT, size=size, dtype=node.dtype, values=fill))
    return joined[0] if len(joined) == 1 else build.replace(node, joined)


def pad_of_constant(build: Builder, node: Node) -> Node | None:
    """Pad(c, value=c) -> c"""
    fill = fill_of(node.inputs[0])
    return filled(build, node, fill) if fill is not None and constant_padding(node) in (None, fill) else None


def merge_pad(build: Builder, node: Node) -> Node | None:
    """Pad(Pad(x)) -> Pad(x), if both add one value. A Pad names only the axes that it widens."""
    source, value, amounts = node.inputs[0], constant_padding(node), pad_amounts(node)
    if value is not None and constant_padding(source) == value:
        amounts = [outer + inner for outer, inner in zip(amounts, pad_amounts(source))]
        source = source.inputs[0]
    return build.replace(node, [source], **pad_attrs(amounts))


def merge_flip(build: Builder, node: Node) -> Node | None:
    """Flip(Flip(x)) -> Flip(x) or x. An axis of size 1 is not flipped."""
    source, flipped = node.inputs[0], set(node.attrs["axes"])
    if source.op is FLIP:
        source, flipped = source.inputs[0], flipped ^ set(source.attrs["axes"])
    axes = tuple(sorted(axis for axis in flipped if not surely_at_least(1, node.shape[axis])))
    return build.replace(node, [source], axes=axes) if axes else source


def merge_roll(build: Builder, node: Node) -> Node | None:
    """Roll(Roll(x)) -> Roll(x) or x. Each shift goes the shorter way round."""
    shifts, source = [0] * len(node.shape), node
    for roll in (node, node.inputs[0]):
        if roll.op is ROLL:
            source = roll.inputs[0]
            for axis, shift in zip(roll.attrs["axes"], roll.attrs["shifts"]):
                half = node.shape[axis] // 2
                shifts[axis] = (shifts[axis] + shift + half) % node.shape[axis] - half
    axes = tuple(axis for axis, shift in enumerate(shifts) if shift)
    if not axes:
        return source
    return build.replace(node, [source], axes=axes, shifts=tuple(shifts[axis] for axis in axes))

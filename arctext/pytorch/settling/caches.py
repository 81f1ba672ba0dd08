"""Takes a preallocated buffer, such as a key-value cache, out of a recorded graph.

What the buffer holds before the call is unknown, and is a `STALE` node. Each value that is computed from one is known
only in patches, which stem from what this call wrote. A value is clean again once a patch covers it, or once a mask
hides the rest. If a stale value reaches the output, the model keeps state.
"""

import math
from typing import NamedTuple

import numpy as np

from arctext import ops
from arctext.errors import MisfitError, UnsupportedError
from arctext.graph.shapes import Shape, is_one, with_axis
from arctext.ops import Node, Op, fixed_values, make, topological
from arctext.ops.endpoints import is_table
from arctext.ops.movement import slice_attrs
from arctext.pytorch.settling.gradients import OVERWRITTEN, UNTRACKED
from arctext.pytorch.settling.masks import axis_after_reshaping, kept_ranges, table_of, tail_value
from arctext.sizes.formulas import is_named, surely_equal
from arctext.sizes.spans import span

STALE = Op("Stale", family="marker")
KEEPS_STATE = "cannot describe the model: it keeps state, so no two calls compute the same"

Box = list[tuple[int, int]]  # a start and a stop for each axis


class Patch(NamedTuple):
    """A known part of a value."""

    corner: Shape
    node: Node

    @property
    def box(self) -> Box:
        return [(start, start + size) for start, size in zip(self.corner, self.node.shape)]


def stale(shape: Shape, dtype: str) -> Node:
    return Node(STALE, {}, [], shape, dtype)


def remove_caches(output: Node) -> None:
    """Changes a newly recorded graph, so that it reads what the call wrote and no buffer."""
    patches: dict[Node, list[Patch]] = {}  # of each node that is tainted by a stale value
    cleaned: dict[Node, Node] = {}
    for node in topological([output]):
        node.inputs = [cleaned.get(x, x) for x in node.inputs]
        if node.op is not STALE and patches.keys().isdisjoint(node.inputs):
            continue
        if node is output:
            raise UnsupportedError(f"{KEEPS_STATE}: its result may depend on what an earlier call wrote to a buffer")
        found = _patches_of(node, patches)
        for patch in found:
            if patch.node.origin.line is None:
                patch.node.origin = node.origin
        if found and _is_same_shape(found[-1].node.shape, node.shape):
            cleaned[node] = found[-1].node
        else:
            patches[node] = found


def _is_same_shape(first: Shape, second: Shape) -> bool:
    return all(map(surely_equal, first, second))


def _patches_of(node: Node, patches: dict[Node, list[Patch]]) -> list[Patch]:
    """They do not overlap, and the last was written last."""
    op = node.op
    if op is STALE:
        return []
    operands = [patches.get(x, [Patch((0,) * len(x.shape), x)]) for x in node.inputs]
    if op in (ops.SLICE, ops.INDEX):
        return _read(operands[0], kept_ranges(node))
    if op in (ops.SLICE_WRITE, ops.INDEX_WRITE):
        return _written(node, operands[0], operands[1])
    if op is OVERWRITTEN:  # the buffer had no gradient to pass on
        return [Patch(corner, make(UNTRACKED, x)) for corner, x in operands[0]]
    if op in (ops.RESHAPE, ops.PERMUTE, ops.EXPAND, ops.DETACH, UNTRACKED):
        return [moved for patch in operands[0] if (moved := _moved(node, patch))]
    if not all(found and _is_at_origin(found[-1]) for found in operands):
        return []
    known = _computed(node, [found[-1].node for found in operands])
    return [Patch((0,) * len(known.shape), known)] if known else []


def _is_at_origin(patch: Patch) -> bool:
    return all(surely_equal(start, 0) for start in patch.corner)


def _overlap(first: Box, second: Box) -> Box | None:
    shared = [(max(start, begin), min(stop, end)) for (start, stop), (begin, end) in zip(first, second)]
    return shared if all(start < stop for start, stop in shared) else None


def _part(node: Node, box: Box) -> Node:
    attrs = slice_attrs([span(start, stop) for start, stop in box], node.shape)
    if not attrs["axes"]:
        return node
    if is_table(node) and not any(map(is_named, box)):
        values = table_of(node)[tuple(slice(start, stop) for start, stop in box)]
        if np.isin(values, (0, 1, -math.inf)).all():  # a mask, whose text should not tell the size of the buffer
            return make(ops.CONSTANT, size=values.shape, dtype=node.dtype, values=fixed_values.encode(values.ravel()))
    return make(ops.SLICE, node, **attrs)


def _read(patches: list[Patch], box: Box | None) -> list[Patch]:
    found = []
    for patch in patches:
        if box is not None and (shared := _overlap(patch.box, box)):
            within_patch = [(start - first, stop - first) for (start, stop), first in zip(shared, patch.corner)]
            corner = tuple(start - first for (start, _), (first, _) in zip(shared, box))
            found.append(Patch(corner, _part(patch.node, within_patch)))
    return found


def _written(node: Node, old: list[Patch], new: list[Patch]) -> list[Patch]:
    box = kept_ranges(node)
    if box is None:
        return []
    if any(stop > size for (_, stop), size in zip(box, node.shape)):
        raise MisfitError("cannot describe the model: it writes beyond the end of a buffer")
    kept = [patch for patch in old if not _overlap(patch.box, box)]
    return kept + [Patch(tuple(at + start for at, (start, _) in zip(corner, box)), x) for corner, x in new]


def _moved(node: Node, patch: Patch) -> Patch | None:
    """Where a patch of the node's operand lies in the node."""
    if node.op is ops.PERMUTE:
        return Patch(tuple(patch.corner[axis] for axis in node.attrs["axes"]), make(node.op, patch.node, **node.attrs))
    if node.op is ops.DETACH or node.op is UNTRACKED:
        return Patch(patch.corner, make(node.op, patch.node))
    before = node.inputs[0].shape
    corner, size = (0,) * len(node.shape), node.shape
    for axis in _narrowed_axes(patch.node.shape, before):
        if node.op is ops.EXPAND:
            after: int | None = axis + len(node.shape) - len(before)
        else:
            after = axis_after_reshaping(before, node.shape, axis)
        if after is None:
            return None
        corner = with_axis(corner, after, patch.corner[axis])
        size = with_axis(size, after, patch.node.shape[axis])
    return Patch(corner, make(node.op, patch.node, size=size))


def _narrowed_axes(part: Shape, whole: Shape) -> list[int]:
    return [axis for axis, size in enumerate(whole) if not surely_equal(part[axis], size)]


def _computed(node: Node, known: list[Node]) -> Node | None:
    """The part of the node that follows from the known part of each operand. Those are cut short on one axis."""
    cuts = [
        (index, axis - len(x.shape), x.shape[axis])
        for index, x in enumerate(known)
        for axis in _narrowed_axes(x.shape, node.inputs[index].shape)
    ]
    _, axis, length = cuts[0]
    if not all(surely_equal(size, length) for _, _, size in cuts):
        return None
    axes = _axes_to_cut(node, cuts[0][0], axis, length)
    if axes is None or any(axes[index] != axis for index, axis, _ in cuts):
        return None
    return make(node.op, *[_cut(x, axis, length) for x, axis in zip(known, axes)], **node.attrs)


def _axes_to_cut(node: Node, operand: int, axis: int, length: int) -> list[int | None] | None:
    """The axis of each operand that goes with this axis of one of them, if its end has no effect on the rest."""
    op, inputs = node.op, node.inputs
    if op.pointwise or op in (ops.WHERE, ops.CAST):
        return [axis] * len(inputs)
    if op is ops.DROPOUT:
        return [axis]
    if op is ops.SOFTMAX:
        return [axis] if tail_value(node, axis, length) == 0 else None
    if op is ops.MATMUL and (operand, axis) == (1, -1):  # queries times keys
        return [None, -1]
    if op is ops.MATMUL and (operand, axis) in ((0, -1), (1, -2)):  # weights times values
        return [-1, -2] if tail_value(inputs[0], -1, length) == 0 else None
    if op is ops.EINSUM:
        return _einsum_axes(node, operand, axis, length)
    if op is ops.ATTENTION and len(inputs) == 4:
        hiding = 0 if inputs[3].dtype == ops.BOOL else -math.inf
        return [None, -2, -2, -1] if tail_value(inputs[3], -1, length) == hiding else None
    if op is ops.ATTENTION and node.attrs["causal"]:
        return [None, -2, -2] if surely_equal(inputs[0].shape[-2], length) else None
    return None


def _einsum_axes(node: Node, operand: int, axis: int, length: int) -> list[int | None] | None:
    """An axis may be cut if the result keeps it, or if it is summed over and one factor is zero beyond the cut."""
    operands, _, result = node.attrs["equation"].partition(">")
    terms = operands.split(",")
    letter = terms[operand][axis]
    if any(term.count(letter) > 1 for term in terms):
        return None
    axes = [term.index(letter) - len(term) if letter in term else None for term in terms]
    is_hidden = any(at is not None and tail_value(x, at, length) == 0 for x, at in zip(node.inputs, axes))
    return axes if letter in result or is_hidden else None


def _cut(node: Node, axis: int | None, length: int) -> Node:
    if axis is None or -axis > len(node.shape) or is_one(node.shape[axis]):
        return node
    box = [(0, size) for size in node.shape]
    box[axis] = 0, length
    return _part(node, box)

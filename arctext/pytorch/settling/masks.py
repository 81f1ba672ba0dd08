"""Proves that the end of an axis holds one value, as the columns that an attention mask hides do."""

import math
from functools import lru_cache

import numpy as np

from arctext import ops
from arctext.graph.shapes import Shape, is_one
from arctext.ops import Node, fixed_values
from arctext.ops.endpoints import fill_of, is_table
from arctext.ops.movement import slice_ranges
from arctext.pytorch.settling.gradients import OVERWRITTEN, UNTRACKED
from arctext.sizes.formulas import is_named, surely_at_least, surely_equal

_SAME_VALUES = (UNTRACKED, OVERWRITTEN, ops.DETACH)


def tail_value(node: Node, axis: int, start: int) -> float | None:
    """The value at every position of the axis from `start` on, or None if no such value is known.

    The axis is counted from the end, so that it names the same axis in operands that are broadcast. Computed values
    are taken to be finite.
    """
    op = node.op
    if op is ops.CONSTANT and not is_table(node):
        return node.attrs["values"]
    if op is ops.EXPAND or op in _SAME_VALUES:
        return tail_value(node.inputs[0], axis, start)
    if -axis > len(node.shape) or is_one(node.shape[axis]):
        return None
    if op is ops.CONSTANT:
        return None if is_named([start]) else _only_value(np.moveaxis(table_of(node), axis, 0)[start:])
    if op in (ops.RESHAPE, ops.PERMUTE, ops.SLICE, ops.INDEX):
        return _tail_before_moving(node, axis, start)
    if op is ops.WHERE:
        condition = tail_value(node.inputs[0], axis, start)
        return None if condition is None else tail_value(node.inputs[1 if condition else 2], axis, start)
    if op is ops.ADD:
        is_hidden = any(tail_value(term, axis, start) == -math.inf for term in node.inputs)
        return -math.inf if is_hidden else None
    if op is ops.SOFTMAX:
        is_along = node.attrs["axis"] == axis + len(node.shape)
        return 0.0 if is_along and tail_value(node.inputs[0], axis, start) == -math.inf else None
    if op is ops.DROPOUT and not node.attrs["alpha"]:
        return 0.0 if tail_value(node.inputs[0], axis, start) == 0 else None
    if op is ops.NOT or (op is ops.CAST and node.dtype == ops.BOOL):
        value = tail_value(node.inputs[0], axis, start)
        return None if value is None else float(bool(value) != (op is ops.NOT))
    if op is ops.EQUAL and (other := fill_of(node.inputs[1])) is not None:
        value = tail_value(node.inputs[0], axis, start)
        return None if value is None else float(value == other)
    if op is ops.CAST and (node.dtype == ops.FLOAT or node.inputs[0].dtype == ops.BOOL):
        return tail_value(node.inputs[0], axis, start)
    return None


def _tail_before_moving(node: Node, axis: int, start: int) -> float | None:
    source = node.inputs[0]
    if node.op is ops.RESHAPE:
        before = axis_after_reshaping(node.shape, source.shape, axis + len(node.shape))
        return None if before is None else tail_value(source, before - len(source.shape), start)
    if node.op is ops.PERMUTE:
        return tail_value(source, node.attrs["axes"][axis] - len(node.shape), start)
    ranges = kept_ranges(node)
    if ranges is None or not surely_equal(ranges[axis][0], 0):
        return None
    for row_axis, (first, stop) in enumerate(ranges):
        # Rows 0 to L of a causal table hide the columns from L on, whatever L is.
        are_first_rows = is_named([stop]) and surely_equal(first, 0) and surely_at_least(start, stop)
        if are_first_rows and row_axis != axis + len(ranges) and (table := _reshaped_table(source)):
            return _above_diagonal(table.attrs["values"], source.shape, row_axis, axis)
    return tail_value(source, axis, start)


def _reshaped_table(node: Node) -> Node | None:
    """The table that has the node's values in the same order."""
    while node.op in (ops.RESHAPE, *_SAME_VALUES) or (node.op is ops.SLICE and not node.attrs["axes"]):
        node = node.inputs[0]
    return node if is_table(node) else None


@lru_cache(maxsize=4)  # every layer asks about the same mask
def _above_diagonal(values: str, shape: Shape, row_axis: int, column_axis: int) -> float | None:
    table = np.moveaxis(fixed_values.expand(values).reshape(shape), (row_axis, column_axis), (-2, -1))
    return _only_value(table[..., ~np.tri(*table.shape[-2:], dtype=np.bool_)])


def table_of(constant: Node) -> np.ndarray:
    return fixed_values.expand(constant.attrs["values"]).reshape(constant.shape)


def _only_value(values: np.ndarray) -> float | None:
    return float(values.min()) if values.size and values.min() == values.max() else None


def axis_after_reshaping(before: Shape, after: Shape, axis: int) -> int | None:
    """The axis of `after` that is this axis of `before`. None if the reshape splits it or merges it with another."""
    leading = math.prod(before[:axis])
    for candidate, size in enumerate(after):
        if surely_equal(size, before[axis]) and surely_equal(math.prod(after[:candidate]), leading):
            return candidate
    return None


def kept_ranges(node: Node) -> list[tuple[int, int]] | None:
    """The start and stop on each axis of what is read or written. None unless those positions are consecutive."""
    shape = node.inputs[0].shape
    if node.op in (ops.SLICE, ops.SLICE_WRITE):
        ranges = slice_ranges(node.attrs, shape)
        return [(kept.start, kept.stop) for kept in ranges] if all(kept.step == 1 for kept in ranges) else None
    positions = node.inputs[1:] if node.op is ops.INDEX else node.inputs[2:]
    if len(positions) != 1 or len(positions[0].shape) != 1:
        return None
    first = _first_of_range(positions[0])
    if first is None or first < 0:
        return None
    bounds = [(0, size) for size in shape]
    bounds[node.attrs["axis"]] = first, first + positions[0].shape[0]
    return bounds


def _first_of_range(positions: Node) -> int | None:
    """The first of some positions, if they count up by one."""
    op = positions.op
    if op is ops.POSITIONS:
        return 0
    if op is ops.CONSTANT and is_table(positions):
        values = table_of(positions)
        return int(values[0]) if (np.diff(values) == 1).all() else None
    if op is ops.CONSTANT:
        return int(positions.attrs["values"]) if is_one(positions.shape[0]) else None
    if op is ops.RESHAPE and len(positions.inputs[0].shape) == 1:
        return _first_of_range(positions.inputs[0])
    if op is ops.ADD or op is ops.MUL:
        first, number = _first_of_range(positions.inputs[0]), fill_of(positions.inputs[-1])
        if first is None or number is None or positions.inputs[0].shape != positions.shape:
            return None
        if op is ops.ADD:
            return first + int(number)
        return first if number == 1 else None
    return None

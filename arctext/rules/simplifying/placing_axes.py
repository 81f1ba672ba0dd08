"""The layout of operations that work along some axes. Each function takes the old node and its operands' values."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.op import Attrs, Op
from arctext.graph.shapes import Shape
from arctext.ops.movement import pad_amounts, pad_attrs
from arctext.ops.wirings import own_axes, unordered_along_axes
from arctext.rules.simplifying.arrangement import Arrangement, Roles, Run, count_of, interleaved, joined, shape_of
from arctext.rules.simplifying.stand_ins import OPAQUE
from arctext.rules.simplifying.tiling import tiled_shape, tiles, window_over
from arctext.rules.simplifying.values import Placer, Value, regrouped
from arctext.rules.strided import View, whole

Placing = Callable[[Placer, Node, list[Value]], View]

_POOL_OF = {ops.MEAN: ops.AVG_POOL, ops.MAX: ops.MAX_POOL}
_REDUCTION_OF = {pool: reduction for reduction, pool in _POOL_OF.items()}
# Each part has a stride for every operand, so a longer concatenation would take quadratic time.
_MOST_PARTS = 256


class _Own(NamedTuple):
    """The role of an axis along which the operation works."""

    axis: int
    operand: int = 0


def _others(axes: Sequence[int]) -> list[str]:
    """The roles of the runs of other axes: before each of `axes`, and after the last."""
    return [f"others {number}" for number in range(len(axes) + 1)]


_BEFORE, _AFTER = _others([0])  # around one axis


def _roles_around(shape: Shape, axes: Sequence[int], operand: int = 0) -> Roles:
    others = _others(axes)
    roles: list[tuple[Hashable, int]] = []
    start = 0
    for other, axis in zip(others, sorted(axes)):
        roles += [(other, math.prod(shape[start:axis])), (_Own(axis, operand), shape[axis])]
        start = axis + 1
    return [*roles, (others[-1], math.prod(shape[start:]))]


def _names(roles: Roles) -> list[Hashable]:
    return [role for role, _ in roles]


def _axis_of(run: Run, runs: Sequence[Run]) -> int:
    """The run's first axis. Runs are told apart by identity, since empty ones are all equal."""
    place = next(place for place, other in enumerate(runs) if other is run)
    return len(shape_of(runs[:place]))


def _replaced(runs: Sequence[Run], old: Run, new: Run) -> list[Run]:
    return [new if run is old else run for run in runs]


def spelt_operand(placer: Placer, value: Value) -> Node:
    """The value in the shape that it had."""
    plan = Arrangement(placer, [(value, list(enumerate(value.shape)))])
    return plan.operand(0, [joined(plan.parts[axis]) for axis in range(len(value.shape))])


def as_spelt(placer: Placer, node: Node, operands: list[Value]) -> View:
    """For an operation whose every axis has a meaning of its own."""
    inputs = [spelt_operand(placer, value) for value in operands]
    return whole(placer.learning(placer.weights.get(node), node.op, *inputs, **node.attrs))


def _reduced(placer: Placer, node: Node, op: Op, value: Value, axes: Sequence[int]) -> View:
    """A reduction that stands for the node. It is a pooling if it reduces the tiles of an image."""
    plan = Arrangement(placer, [(value, _roles_around(value.shape, axes))])
    gone = plan.pooled([_Own(axis) for axis in axes], repeats=True)
    kept = plan.spread(plan.pooled(_others(axes)))

    can_pool = op in _POOL_OF and node.dtype == ops.FLOAT and isinstance(plan.values[0], View)
    kernel = can_pool and window_over(plan.lead, gone, channels=False)
    if kernel:
        new = placer.make(_POOL_OF[op], plan.lead.base, kernel=kernel, stride=kernel)
    else:
        reduced = plan.spread(gone) or [joined([])]
        runs = interleaved([*kept, *reduced])
        new_axes: list[int] = []
        for run in reduced:
            first = _axis_of(run, runs)
            new_axes += range(first, first + len(run.sizes))
        attrs = node.attrs if op is node.op else {}
        new = placer.make(op, plan.operand(0, runs), **attrs | {"axes": tuple(sorted(new_axes))})
    return plan.result(new, kept, _others(axes), node.shape)


def reduction(placer: Placer, node: Node, operands: list[Value]) -> View:
    return _reduced(placer, node, node.op, operands[0], node.attrs["axes"])


def pooling(placer: Placer, node: Node, operands: list[Value]) -> View:
    """Windows that tile the input are a reduction. Otherwise the samples and the channels are treated alike."""
    [x] = operands
    if node.op in _REDUCTION_OF and tiles(node):
        shape = tiled_shape(node)
        kernel_axes = range(3, len(shape), 2)
        return _reduced(placer, node, _REDUCTION_OF[node.op], regrouped(x, shape), kernel_axes)

    spatial = range(2, len(x.shape))
    roles = [("maps", x.shape[0] * x.shape[1]), *[(axis, x.shape[axis]) for axis in spatial]]
    plan = Arrangement(placer, [(x, roles)])
    parts = plan.pooled(["maps"])
    samples = shape_of(plan.spread(parts))[0] if parts else 1
    maps = Run(parts, (samples, count_of(parts) // samples))
    sides = [joined(plan.parts[axis]) for axis in spatial]
    new = placer.make(node.op, plan.operand(0, [maps, *sides]), **node.attrs)
    return plan.result(new, [maps, plan.fresh("image", math.prod(node.shape[2:]))], ["maps", "image"], node.shape)


def along_axes(placer: Placer, node: Node, operands: list[Value]) -> View:
    """For an operation that works along some axes, and treats the others alike."""
    if node.op is ops.PAD and node.attrs["mode"] != "Constant":
        return as_spelt(placer, node, operands)
    [x], axes = operands, own_axes(node)
    roles = _roles_around(x.shape, axes)
    plan = Arrangement(placer, [(x, roles)])
    is_ordered = node.op.wiring is not unordered_along_axes
    if is_ordered:
        own = [joined(plan.parts[_Own(axis)]) for axis in axes]
    else:
        own = [joined(plan.pooled([_Own(axis)], repeats=True)) for axis in axes]

    runs = interleaved([*plan.spread(plan.pooled(_others(axes))), *own])
    operand = plan.operand(0, runs)
    new_axes = [_axis_of(run, runs) for run in own]
    new = placer.make(node.op, operand, **node.attrs | _attrs_along(node, new_axes, len(operand.shape)))
    if is_ordered:
        for run, axis in zip(own, axes):
            runs = _replaced(runs, run, plan.fresh(_Own(axis), node.shape[axis]))
    return plan.result(new, runs, _names(roles), node.shape)


def _attrs_along(node: Node, new_axes: list[int], rank: int) -> Attrs:
    """The attributes that change when the node's own axes become these."""
    if node.op is ops.PAD:
        old, amounts = pad_amounts(node), [0] * (2 * rank)
        for axis, new_axis in zip(node.attrs["axes"], new_axes):
            amounts[2 * new_axis : 2 * new_axis + 2] = old[2 * axis : 2 * axis + 2]
        return pad_attrs(amounts)
    if "axes" in node.attrs:
        return {"axes": tuple(new_axes)}
    return {"axis": new_axes[0]}


def concatenation(placer: Placer, node: Node, operands: list[Value]) -> View:
    if len(operands) > _MOST_PARTS:
        return as_spelt(placer, node, operands)
    axis = node.attrs["axis"]
    plan = Arrangement(placer, [(x, _roles_around(x.shape, [axis], index)) for index, x in enumerate(operands)])
    own = [joined(plan.parts[_Own(axis, index)]) for index in range(len(operands))]
    others = plan.spread(plan.pooled([_BEFORE, _AFTER]))

    # The leading operand says where the axis lies, if it varies along every run. Otherwise the axis comes last.
    leading = interleaved(own)[0]
    runs = [*others, leading]
    if all(run.parts and run.parts[0].strides[0] for run in runs):
        runs = interleaved(runs)

    parts = [plan.operand(index, _replaced(runs, leading, run)) for index, run in enumerate(own)]
    new = placer.make(ops.CONCAT, *parts, axis=_axis_of(leading, runs))
    runs = _replaced(runs, leading, plan.fresh("joined", node.shape[axis]))
    return plan.result(new, runs, [_BEFORE, "joined", _AFTER], node.shape)


def lookup(placer: Placer, node: Node, operands: list[Value]) -> View:
    """Index with one tensor of positions: the table keeps its layout, and fixed positions become one axis."""
    if len(operands) > 2:
        return as_spelt(placer, node, operands)
    table, positions = operands
    axis = node.attrs["axis"]

    positions_plan = Arrangement(placer, [(positions, [("picked", math.prod(positions.shape))])])
    picked_parts = positions_plan.pooled(["picked"])
    picked = positions_plan.spread(picked_parts)
    if placer.is_fixed(positions) or not picked:
        picked = [joined(picked_parts)]

    plan = Arrangement(placer, [(table, _roles_around(table.shape, [axis]))])
    rows = joined(plan.parts[_Own(axis)])
    runs = interleaved([*plan.spread(plan.pooled([_BEFORE, _AFTER])), rows])
    new = placer.make(ops.INDEX, plan.operand(0, runs), positions_plan.operand(0, picked), axis=_axis_of(rows, runs))

    plan.parts["picked"] = positions_plan.parts["picked"]
    runs = _replaced(runs, rows, joined(picked_parts))
    return plan.result(new, runs, [_BEFORE, "picked", _AFTER], node.shape)


def dropping(placer: Placer, node: Node, operands: list[Value]) -> View:
    """The leading axes on which it draws once keep their place."""
    leading = {"Samples": 1, "Channels": 2}.get(node.attrs["drops"], 0)
    roles = [*enumerate(node.shape[:leading]), ("rest", math.prod(node.shape[leading:]))]
    plan = Arrangement(placer, [(operands[0], roles)])
    runs = [joined(plan.pooled([axis], repeats=True)) for axis in range(leading)]
    rest = plan.pooled(["rest"], repeats=True)
    if node.attrs["drops"] == "Channels":
        runs += plan.spread_at_most(rest, 3)
    else:
        runs += plan.spread(rest)
    return plan.result(placer.make(node.op, plan.operand(0, runs), **node.attrs), runs, _names(roles), node.shape)


PLACING: dict[Op, Placing] = {
    **dict.fromkeys(ops.of_family("reduction"), reduction),
    **dict.fromkeys([*ops.of_family("scan"), ops.FLIP, ops.ROLL, ops.PAD, OPAQUE[ops.SLICE]], along_axes),
    **dict.fromkeys([*ops.of_family("pooling"), ops.RESIZE], pooling),
    **dict.fromkeys(ops.of_family("dropout"), dropping),
    ops.CONCAT: concatenation,
    ops.INDEX: lookup,
}

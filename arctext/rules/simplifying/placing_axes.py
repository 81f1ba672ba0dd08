"""The layout of operations without weights. Each function takes the old node and its operands' values."""

import math
from collections.abc import Callable, Hashable, Sequence

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.op import Op
from arctext.graph.shapes import Shape, broadcast
from arctext.ops.movement import pad_amounts, pad_attrs
from arctext.rules.simplifying.arrangement import Arrangement, Part, Roles, Run, interleaved, joined, shape_of
from arctext.rules.simplifying.values import Placer, Value, regrouped
from arctext.rules.strided import View, boundaries, coalesced, cut_at_axes, whole

Placing = Callable[[Placer, Node, list[Value]], View]

_POOL_OF = {ops.MEAN: ops.AVG_POOL, ops.MAX: ops.MAX_POOL}


def spelt_operand(placer: Placer, value: Value) -> Node:
    """The value in the shape that it had."""
    plan = Arrangement(placer, [(value, list(enumerate(value.shape)))])
    return plan.operand(0, [joined(plan.parts[axis]) for axis in range(len(value.shape))])


def as_spelt(placer: Placer, node: Node, operands: list[Value]) -> View:
    """For an operation whose every axis has a meaning of its own."""
    inputs = [spelt_operand(placer, value) for value in operands]
    return whole(placer.learning(placer.weights.get(node), node.op, *inputs, **node.attrs))


def roles_around(shape: Shape, axes: Sequence[int], prefix: Hashable = None) -> Roles:
    """Each of `axes` has the role (prefix, axis). The runs of other axes have the roles -1, -2 and so on."""
    roles: list[tuple[Hashable, int]] = []
    start = 0
    for count, axis in enumerate([*sorted(axes), len(shape)], 1):
        roles.append((-count, math.prod(shape[start:axis])))
        roles += [((prefix, axis), shape[axis])] if axis < len(shape) else []
        start = axis + 1
    return roles


def _others(axes: Sequence[int]) -> range:
    return range(-1, -len(axes) - 2, -1)


def _names(roles: Roles) -> list[Hashable]:
    return [role for role, _ in roles]


def _axis_of(run: Run, runs: Sequence[Run]) -> int:
    return len(shape_of(runs[: next(at for at, other in enumerate(runs) if other is run)]))


def _with(runs: Sequence[Run], changes: Sequence[tuple[Run, Run]]) -> list[Run]:
    by_id = {id(old): new for old, new in changes}
    return [by_id.get(id(run), run) for run in runs]


def window_over(view: View, parts: Sequence[Part], channels: bool) -> Shape | None:
    """The kernel, if the parts are windows that tile a whole image, over all its channels or one at a time."""
    shape = view.base.shape
    if not 3 <= len(shape) <= 5 or view.offset or not view.distinct == math.prod(shape) == math.prod(view.shape):
        return None
    if coalesced(sorted(view.pieces, key=lambda piece: -piece[1])) != whole(view.base).pieces:
        return None
    pieces, strides = coalesced([(part.size, part.strides[0]) for part in parts]), boundaries(shape)
    by_stride = {stride: size for size, stride in cut_at_axes(pieces, shape, 0)}
    kernel = tuple([by_stride.get(stride, 1) if side > 1 else 1 for side, stride in zip(shape[2:], strides[2:])])
    expected = coalesced([(shape[1] if channels else 1, strides[1]), *zip(kernel, strides[2:])])
    is_partial = all(size == 1 or (size < side and side % size == 0) for size, side in zip(kernel, shape[2:]))
    return kernel if expected == pieces and is_partial and max(kernel) > 1 else None


def tiles(node: Node) -> bool:
    """Whether a node's windows cover its input exactly once."""
    attrs, sides = node.attrs, zip(node.inputs[0].shape[2:], node.shape[2:], node.attrs["kernel"], node.attrs["stride"])
    is_exact = all(side == count * size and (count == 1 or size == stride) for side, count, size, stride in sides)
    return is_exact and not any(attrs["padding"]) and max(attrs["dilation"]) == 1


def _reduced(placer: Placer, node: Node, op: Op, value: Value, axes: Sequence[int]) -> View:
    roles = roles_around(value.shape, axes)
    plan = Arrangement(placer, [(value, roles)])
    gone = plan.pooled([(None, axis) for axis in axes], repeats=True)
    kept, reduced = plan.spread(plan.pooled(_others(axes))), plan.spread(gone) or [joined([])]
    can_pool = op in _POOL_OF and node.dtype == ops.FLOAT and isinstance(plan.values[0], View)
    if can_pool and (kernel := window_over(plan.lead, gone, channels=False)):
        new = placer.make(_POOL_OF[op], plan.lead.base, kernel=kernel, stride=kernel)
    else:
        runs = interleaved([*kept, *reduced])
        new_axes = sorted(_axis_of(run, runs) + at for run in reduced for at in range(len(run.sizes)))
        attrs = (node.attrs if op is node.op else {}) | {"axes": tuple(new_axes)}
        new = placer.make(op, plan.operand(0, runs), **attrs)
    return plan.result(new, kept, _others(axes), node.shape)


def reduction(placer: Placer, node: Node, operands: list[Value]) -> View:
    return _reduced(placer, node, node.op, operands[0], node.attrs["axes"])


def pooling(placer: Placer, node: Node, operands: list[Value]) -> View:
    """Windows that tile the input are a reduction. Otherwise the samples and the channels are treated alike."""
    shape = operands[0].shape
    if node.op in _POOL_OF.values() and tiles(node):
        sides = [size for pair in zip(node.shape[2:], node.attrs["kernel"]) for size in pair]
        op = ops.MEAN if node.op is ops.AVG_POOL else ops.MAX
        return _reduced(placer, node, op, regrouped(operands[0], (*shape[:2], *sides)), range(3, len(sides) + 2, 2))
    spatial = range(2, len(shape))
    plan = Arrangement(
        placer, [(operands[0], [("maps", shape[0] * shape[1]), *[(axis, shape[axis]) for axis in spatial]])]
    )
    parts = plan.pooled(["maps"])
    total, first = math.prod([part.size for part in parts]), (*shape_of(plan.spread(parts)), 1)[0]
    maps = Run(parts, (first, total // first))
    new = placer.make(node.op, plan.operand(0, [maps, *[joined(plan.parts[axis]) for axis in spatial]]), **node.attrs)
    return plan.result(new, [maps, plan.fresh("image", math.prod(node.shape[2:]))], ["maps", "image"], node.shape)


def along_axes(placer: Placer, node: Node, operands: list[Value]) -> View:
    """For an operation that works along some axes, and treats the others alike."""
    op, attrs = node.op, node.attrs
    if op is ops.PAD and attrs["mode"] != "Constant":
        return as_spelt(placer, node, operands)
    axes = attrs["axes"] if "axes" in attrs else (attrs["axis"],)
    roles = roles_around(operands[0].shape, axes)
    plan = Arrangement(placer, [(operands[0], roles)])
    has_no_order = op is ops.SOFTMAX or op is ops.LOG_SOFTMAX
    own = [joined(plan.pooled([(None, x)], repeats=True) if has_no_order else plan.parts[None, x]) for x in axes]
    runs = interleaved([*plan.spread(plan.pooled(_others(axes))), *own])
    operand, new_axes = plan.operand(0, runs), [_axis_of(run, runs) for run in own]
    if op is ops.PAD:
        old, amounts = pad_amounts(node), [0] * (2 * len(operand.shape))
        for axis, new_axis in zip(axes, new_axes):
            amounts[2 * new_axis : 2 * new_axis + 2] = old[2 * axis : 2 * axis + 2]
        changes = pad_attrs(amounts)
    else:
        changes = {"axes": tuple(new_axes)} if "axes" in attrs else {"axis": new_axes[0]}
    new = placer.make(op, operand, **attrs | changes)
    if not has_no_order:
        runs = _with(runs, [(run, plan.fresh((None, axis), node.shape[axis])) for run, axis in zip(own, axes)])
    return plan.result(new, runs, _names(roles), node.shape)


def concatenation(placer: Placer, node: Node, operands: list[Value]) -> View:
    axis = node.attrs["axis"]
    if len(operands) > 256:  # each part has a stride for every operand, so this would take quadratic time
        return as_spelt(placer, node, operands)
    plan = Arrangement(placer, [(x, roles_around(x.shape, [axis], index)) for index, x in enumerate(operands)])
    own = [joined(plan.parts[index, axis]) for index in range(len(operands))]
    others = plan.spread(plan.pooled(_others([axis])))
    runs = interleaved([*others, first := interleaved(own)[0]])
    if any(not run.parts[0].strides[0] for run in others) or not (first.parts and first.parts[0].strides[0]):
        runs = [*others, first]  # the leading operand does not say where the axis lies
    parts = [plan.operand(index, _with(runs, [(first, run)])) for index, run in enumerate(own)]
    new = placer.make(ops.CONCAT, *parts, axis=_axis_of(first, runs))
    runs = _with(runs, [(first, plan.fresh("joined", node.shape[axis]))])
    return plan.result(new, runs, [-1, "joined", -2], node.shape)


def lookup(placer: Placer, node: Node, operands: list[Value]) -> View:
    """Index with one tensor of positions: the table keeps its layout, and the positions become one axis."""
    if len(operands) > 2:
        return as_spelt(placer, node, operands)
    axis, positions = node.attrs["axis"], Arrangement(placer, [(operands[1], [("at", math.prod(operands[1].shape))])])
    plan = Arrangement(placer, [(operands[0], roles_around(operands[0].shape, [axis]))])
    rows, picked = joined(plan.parts[None, axis]), positions.spread(positions.pooled(["at"]))
    if placer.is_fixed(operands[1]) or not picked:
        picked = [joined(positions.pooled(["at"]))]
    runs = interleaved([*plan.spread(plan.pooled(_others([axis]))), rows])
    new = placer.make(ops.INDEX, plan.operand(0, runs), positions.operand(0, picked), axis=_axis_of(rows, runs))
    plan.parts["at"] = positions.parts["at"]
    runs = _with(runs, [(rows, joined([part for run in picked for part in run.parts]))])
    return plan.result(new, runs, [-1, "at", -2], node.shape)


def _matrices(placer: Placer, batch: Shape, operands: Sequence[tuple[Value, Hashable, Hashable]]) -> Arrangement:
    """For operands with these batch axes, each with the roles of its last two axes."""
    listed = []
    for value, rows, columns in operands:
        roles = [("batch", math.prod(batch)), (rows, value.shape[-2]), (columns, value.shape[-1])]
        listed.append((placer.expanded(value, (*batch, *value.shape[-2:])), roles))
    return Arrangement(placer, listed)


def matrix_product(placer: Placer, node: Node, operands: list[Value]) -> View:
    """a @ b and (b.T @ a.T).T are one product. The operand that leads comes first."""
    plan = _matrices(placer, node.shape[:-2], [(operands[0], 0, "inner"), (operands[1], "inner", 1)])
    batch, inner = plan.spread(plan.pooled(["batch"])), joined(plan.pooled(["inner"], repeats=True))
    first = int(plan.leading_operand == 1)
    rows, columns = joined(plan.pooled([first])), joined(plan.pooled([1 - first]))
    left, right = (
        plan.operand(first, [*batch, rows, inner], batch),
        plan.operand(1 - first, [*batch, inner, columns], batch),
    )
    return plan.result(placer.make(ops.MATMUL, left, right), [*batch, rows, columns], ["batch", 0, 1], node.shape)


def attention(placer: Placer, node: Node, operands: list[Value]) -> View:
    query, key, value, *masks = operands
    listed = [(query, "queries", "width"), (key, "keys", "width"), (value, "keys", "values")]
    scores = (query.shape[-2], key.shape[-2])
    listed += [(placer.expanded(mask, broadcast(mask.shape, scores)), "queries", "keys") for mask in masks]
    plan = _matrices(placer, node.shape[:-2], listed)
    batch = plan.spread(plan.pooled(["batch"]))
    queries, keys = (
        joined(plan.parts[role] if node.attrs["causal"] else plan.pooled([role], repeats=True))
        for role in ("queries", "keys")
    )
    width, values = joined(plan.pooled(["width"], repeats=True)), joined(plan.pooled(["values"]))
    inputs = [plan.operand(0, [*batch, queries, width])]
    inputs += [plan.operand(1, [*batch, keys, width], batch), plan.operand(2, [*batch, keys, values], batch)]
    inputs += [plan.operand(3, runs := [*batch, queries, keys], runs) for _ in masks]
    new = placer.make(ops.ATTENTION, *inputs, **node.attrs)
    return plan.result(new, [*batch, queries, values], ["batch", "queries", "values"], node.shape)


def dropping(placer: Placer, node: Node, operands: list[Value]) -> View:
    """The leading axes on which it draws once keep their place."""
    leading = {"Samples": 1, "Channels": 2}.get(node.attrs["drops"], 0)
    roles = [*enumerate(node.shape[:leading]), (-1, math.prod(node.shape[leading:]))]
    plan = Arrangement(placer, [(operands[0], roles)])
    rest = plan.pooled([-1], repeats=True)
    runs = [joined(plan.pooled([axis], repeats=True)) for axis in range(leading)]
    runs += plan.spread_at_most(rest, 3) if leading == 2 else plan.spread(rest)
    return plan.result(placer.make(node.op, plan.operand(0, runs), **node.attrs), runs, _names(roles), node.shape)


_REDUCTIONS = (
    ops.MEAN,
    ops.SUM,
    ops.PROD,
    ops.MAX,
    ops.MIN,
    ops.ANY,
    ops.ALL,
    ops.LOG_SUM_EXP,
    ops.VAR,
    ops.STD,
    ops.NORM,
)
_ALONG_AXES = (
    ops.SOFTMAX, ops.LOG_SOFTMAX, ops.CUM_SUM, ops.CUM_PROD, ops.LOG_CUM_SUM_EXP, ops.ARG_MAX, ops.ARG_MIN,
    ops.ARG_SORT, ops.ARG_TOP, ops.ARG_CUM_MAX, ops.ARG_CUM_MIN, ops.FLIP, ops.ROLL, ops.PAD,
)  # fmt: skip
PLACING: dict[Op, Placing] = {
    **dict.fromkeys(_REDUCTIONS, reduction),
    **dict.fromkeys(_ALONG_AXES, along_axes),
    **dict.fromkeys((ops.AVG_POOL, ops.MAX_POOL, ops.ADAPTIVE_AVG_POOL, ops.ADAPTIVE_MAX_POOL, ops.RESIZE), pooling),
    **dict.fromkeys((ops.DROPOUT, ops.STOCHASTIC_DEPTH), dropping),
    ops.CONCAT: concatenation,
    ops.INDEX: lookup,
    ops.MATMUL: matrix_product,
    ops.ATTENTION: attention,
}

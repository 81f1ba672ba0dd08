"""The layout of layers. A layer that owns its weights takes its features in any order, and the weights follow."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.op import Op
from arctext.graph.shapes import Shape, has_batch
from arctext.graph.weight_expressions import Reshaped, Strided
from arctext.rules.simplifying.arrangement import Arrangement, Part, joined
from arctext.rules.simplifying.placing_axes import Placing, spelt_operand, tiles, window_over
from arctext.rules.simplifying.values import Placer, Value, mapped, regrouped
from arctext.rules.strided import View, coalesced, permuted


def _features(plan: Arrangement, role: Hashable, is_free: bool) -> list[Part]:
    return plan.pooled([role], repeats=True) if is_free else plan.parts[role]


def _reordered(weight: Any, parts: Sequence[Part], shape: Shape, inner: int = 1) -> Any:
    """The weight in this shape, with its features in the parts' order. Each feature has `inner` values in a row."""
    count = math.prod([part.size for part in parts]) * inner
    features = [(part.size, part.spelt_stride * inner) for part in parts]
    pieces = coalesced([(math.prod(shape) // count, count), *features, (inner, 1)])
    return Strided(weight, pieces, 0, shape) if len(pieces) > 1 else Reshaped(weight, shape)


def _layer(
    placer: Placer,
    old: Node,
    op: Op,
    x: Node,
    given: list[Value],
    parts: Sequence[Part],
    slots: Sequence[str],
    inner: int = 1,
    **attrs: Any,
) -> Node:
    """The new layer. Its `slots` have an axis of features, which it takes in the order of `parts`."""
    if given:
        shapes = op.slots(op.defaults | attrs, x.shape).values() if op.slots else ()
        return placer.make(op, x, *[spelt_operand(placer, regrouped(*pair)) for pair in zip(given, shapes)], **attrs)
    new = placer.make(op, x, **attrs)
    if weights := placer.weights.get(old):
        shapes_by_slot = new.slots()
        placer.weights[new] = weights | {
            slot: _reordered(weights[slot], parts, shapes_by_slot[slot], inner) for slot in slots
        }
    return new


def _linear_map(placer: Placer, node: Node, x: Value, given: list[Value], count: int) -> View:
    """A map of x's last axis to `count` features. It is a convolution if the memory of x is laid out for one."""
    plan = Arrangement(placer, [(x, [("each", math.prod(x.shape[:-1])), ("features", x.shape[-1])])])
    each, features = plan.pooled(["each"]), _features(plan, "features", not given)
    attrs: dict[str, Any] = {name: node.attrs[name] for name in ("bias_used", "given_weights")}
    result = plan.fresh("result", count)
    is_view = isinstance(plan.values[0], View)
    kernel = window_over(plan.lead, features, channels=True) if is_view and not given else None
    least = min([part.strides for part in features], default=())
    before = [part for part in each if part.strides > least]
    after = each[len(before) :]
    is_between = features and before and after and before[-1].strides > max(part.strides for part in features)
    if kernel:
        base = plan.lead.base
        samples = [part for part in each if part.strides[0] * part.size > math.prod(base.shape[1:])]
        if math.prod([part.size for part in samples]) == base.shape[0]:
            new = _layer(
                placer,
                node,
                ops.CONV,
                base,
                given,
                features,
                ["weight"],
                channels=count,
                kernel=kernel,
                stride=kernel,
                **attrs,
            )
            return plan.result(
                new, [joined(samples), result, joined(each[len(samples) :])], ["each", "result"], (*x.shape[:-1], count)
            )
    if is_between and not has_batch(tuple([part.size for part in after])):
        sides = plan.spread_at_most(after, 3)
        operand, runs = plan.operand(0, [joined(before), joined(features), *sides]), [joined(before), result, *sides]
        new = _layer(
            placer,
            node,
            ops.CONV,
            operand,
            given,
            features,
            ["weight"],
            channels=count,
            kernel=(1,) * (len(operand.shape) - 2),
            **attrs,
        )
    else:
        leading = plan.spread(each)
        operand, runs = plan.operand(0, [*leading, joined(features)]), [*leading, result]
        new = _layer(placer, node, ops.LINEAR, operand, given, features, ["weight"], features=count, **attrs)
    return plan.result(new, runs, ["each", "result"], (*x.shape[:-1], count))


def linear(placer: Placer, node: Node, operands: list[Value]) -> View:
    return _linear_map(placer, node, operands[0], operands[1:], node.shape[-1])


def _permuted(placer: Placer, value: Value, order: Sequence[int]) -> Any:
    return mapped(value, lambda view: permuted(view, order) or permuted(placer.copied(view), order) or view)


def convolution(placer: Placer, node: Node, operands: list[Value]) -> View:
    """One whose windows tile its input, as a 1x1 kernel's or a patch embedding's do, is a linear map of each tile."""
    (x, *given), attrs, spatial = operands, node.attrs, range(2, len(node.shape))
    if node.op is ops.CONV and attrs["groups"] == 1 and tiles(node):
        sides = [size for pair in zip(node.shape[2:], attrs["kernel"]) for size in pair]
        order = [0, *range(2, len(sides) + 2, 2), 1, *range(3, len(sides) + 2, 2)]
        x = _permuted(placer, regrouped(x, (*x.shape[:2], *sides)), order)
        x = regrouped(x, (node.shape[0], math.prod(node.shape[2:]), math.prod(node.slots()["weight"][1:])))
        return _permuted(placer, _linear_map(placer, node, x, given, node.shape[1]), (0, 2, 1))._replace(
            shape=node.shape
        )
    plan = Arrangement(placer, [(x, list(enumerate(x.shape)))])
    is_free = node.op is ops.CONV and attrs["groups"] == 1 and not given
    samples, channels = joined(plan.pooled([0])), _features(plan, 1, is_free)
    operand = plan.operand(0, [samples, joined(channels), *[joined(plan.parts[axis]) for axis in spatial]])
    slots = ["weight"] if is_free else []
    new = _layer(placer, node, node.op, operand, given, channels, slots, math.prod(attrs["kernel"]), **attrs)
    return plan.result(new, [samples, plan.fresh("rest", math.prod(node.shape[1:]))], [0, "rest"], node.shape)


def trailing_norm(placer: Placer, node: Node, operands: list[Value]) -> View:
    (x, *given), trailing = operands, node.attrs["trailing"]
    roles = [("each", math.prod(x.shape[:-trailing])), ("features", math.prod(x.shape[-trailing:]))]
    plan = Arrangement(placer, [(x, roles)])
    features = _features(plan, "features", not given)
    runs = [*plan.spread(plan.pooled(["each"])), joined(features)]
    attrs = node.attrs | {"trailing": 1}
    new = _layer(placer, node, node.op, plan.operand(0, runs), given, features, list(node.slots()), **attrs)
    return plan.result(new, runs, ["each", "features"], node.shape)


def per_channel(placer: Placer, node: Node, operands: list[Value]) -> View:
    """BatchNorm and PReLU treat all axes but the channels alike. The other norms also keep the samples apart."""
    (x, *given), op = operands, node.op
    if op is ops.PRELU and node.attrs["slopes"] == "One":
        plan = Arrangement(placer, [(x, [("all", math.prod(x.shape))])])
        runs = plan.spread(plan.pooled(["all"]))
        return plan.result(
            _layer(placer, node, op, plan.operand(0, runs), given, [], [], **node.attrs), runs, ["all"], node.shape
        )
    roles = [("samples", x.shape[0]), ("channels", x.shape[1]), ("rest", math.prod(x.shape[2:]))]
    plan = Arrangement(placer, [(x, roles)])
    is_free = not given and op is not ops.GROUP_NORM
    channels = _features(plan, "channels", is_free)
    if op is ops.BATCH_NORM or op is ops.PRELU:
        others = plan.pooled(["samples", "rest"], repeats=True)
        edge = max([part.strides for part in channels], default=())
        before = [part for part in others if part.strides > edge]
        after = others[len(before) :]
    else:
        before, after = plan.pooled(["samples"], repeats=True), plan.pooled(["rest"], repeats=True)
    runs = [
        joined(before),
        joined(channels),
        *(plan.spread_at_most(after, 3) or [joined([])] * (op is ops.INSTANCE_NORM)),
    ]
    new = _layer(placer, node, op, plan.operand(0, runs), given, channels, list(node.slots()) * is_free, **node.attrs)
    return plan.result(new, runs, ["samples", "channels", "rest"], node.shape)


def embedding(placer: Placer, node: Node, operands: list[Value]) -> View:
    tokens, *given = operands
    plan = Arrangement(placer, [(tokens, [("each", math.prod(tokens.shape))])])
    each = plan.spread(plan.pooled(["each"]))
    new = _layer(placer, node, node.op, plan.operand(0, each), given, [], [], **node.attrs)
    return plan.result(new, [*each, plan.fresh("features", node.shape[-1])], ["each", "features"], node.shape)


PLACING: dict[Op, Placing] = {
    ops.LINEAR: linear,
    ops.EMBEDDING: embedding,
    **dict.fromkeys((ops.CONV, ops.CONV_TRANSPOSE), convolution),
    **dict.fromkeys((ops.LAYER_NORM, ops.RMS_NORM), trailing_norm),
    **dict.fromkeys((ops.BATCH_NORM, ops.INSTANCE_NORM, ops.GROUP_NORM, ops.PRELU), per_channel),
}

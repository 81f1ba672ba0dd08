"""The layout of layers. A layer that owns its weights takes its features in any order, and the weights follow."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.op import Op
from arctext.graph.shapes import Shape, has_batch
from arctext.graph.weight_expressions import Reshaped, Strided
from arctext.ops.channels import channel_axis, keeps_channels, mixes_channels, slots_along
from arctext.rules.simplifying.arrangement import Arrangement, Part, count_of, joined
from arctext.rules.simplifying.placing_axes import Placing, spelt_operand
from arctext.rules.simplifying.tiling import tiled_shape, tiles, window_over
from arctext.rules.simplifying.values import Placer, Value, mapped, regrouped
from arctext.rules.strided import View, coalesced, permuted


class _Layer(NamedTuple):
    """A layer of the old graph, which is to be made again on an operand in another layout."""

    placer: Placer
    old: Node
    given: list[Value]  # its weights, if they are operands

    def remade(self, op: Op, x: Node, order: Sequence[Part] | None = None, **attrs: Any) -> Node:
        """The new layer. `order` is that in which it reads its features, if its weights are to follow."""
        placer = self.placer
        if self.given:
            assert op.slots
            shapes = op.slots(op.defaults | attrs, x.shape).values()
            weights = [spelt_operand(placer, regrouped(value, shape)) for value, shape in zip(self.given, shapes)]
            return placer.make(op, x, *weights, **attrs)

        new = placer.make(op, x, **attrs)
        held = placer.weights.get(self.old)
        if held:
            placer.weights[new] = held if order is None else held | _reordered_slots(new, held, order)
        return new


def _reordered_slots(layer: Node, held: dict[str, Any], features: Sequence[Part]) -> dict[str, Any]:
    """The weights that run along the operand's channels, with those in the order of `features`."""
    shapes = layer.slots()
    reordered = {}
    for slot, axis in slots_along(layer, channel_axis(layer)).items():
        # The features cover the channels, and also the kernel where a convolution stands for a linear map of tiles.
        inner = math.prod(shapes[slot][axis:]) // count_of(features)
        reordered[slot] = _reordered(held[slot], features, shapes[slot], inner)
    return reordered


def _reordered(weight: Any, features: Sequence[Part], shape: Shape, inner: int) -> Any:
    """The weight in this shape, with its features in the parts' order. Each feature has `inner` values in a row."""
    row = count_of(features) * inner
    feature_pieces = [(part.size, part.spelt_stride * inner) for part in features]
    pieces = coalesced([(math.prod(shape) // row, row), *feature_pieces, (inner, 1)])
    if len(pieces) > 1:
        return Strided(weight, pieces, 0, shape)
    return Reshaped(weight, shape)


def _features(plan: Arrangement, role: Hashable, may_reorder: bool) -> list[Part]:
    """In the order of memory if the weights can follow, and else as they were spelt."""
    if may_reorder:
        return plan.pooled([role], repeats=True)
    return plan.parts[role]


def _linear_map(layer: _Layer, x: Value, count: int) -> View:
    """A map of x's last axis to `count` features. It is a convolution if the memory of x is laid out for one."""
    plan = Arrangement(layer.placer, [(x, [("each", math.prod(x.shape[:-1])), ("features", x.shape[-1])])])
    each = plan.pooled(["each"])
    features = _features(plan, "features", may_reorder=not layer.given)
    result = plan.fresh("result", count)
    attrs = {name: layer.old.attrs[name] for name in ("bias_used", "given_weights")}

    patches = None if layer.given else _as_patches(plan, each, features)
    if patches:
        kernel, samples, positions = patches
        runs = [joined(samples), result, joined(positions)]
        new = layer.remade(ops.CONV, plan.lead.base, features, channels=count, kernel=kernel, stride=kernel, **attrs)
    elif around := _around_channels(each, features):
        before, after = around
        sides = plan.spread_at_most(after, 3)
        operand = plan.operand(0, [joined(before), joined(features), *sides])
        runs = [joined(before), result, *sides]
        kernel = (1,) * (len(operand.shape) - 2)
        new = layer.remade(ops.CONV, operand, features, channels=count, kernel=kernel, **attrs)
    else:
        leading = plan.spread(each)
        operand = plan.operand(0, [*leading, joined(features)])
        runs = [*leading, result]
        new = layer.remade(ops.LINEAR, operand, features, features=count, **attrs)
    return plan.result(new, runs, ["each", "result"], (*x.shape[:-1], count))


def _as_patches(
    plan: Arrangement, each: list[Part], features: list[Part]
) -> tuple[Shape, list[Part], list[Part]] | None:
    """The kernel, the samples and the patches' positions, if the features are the patches that tile an image."""
    if not isinstance(plan.values[0], View):
        return None
    kernel = window_over(plan.lead, features, channels=True)
    if not kernel:
        return None
    image = plan.lead.base.shape
    samples = [part for part in each if part.strides[0] * part.size > math.prod(image[1:])]
    if count_of(samples) != image[0]:
        return None
    return kernel, samples, each[len(samples) :]


def _around_channels(each: list[Part], features: list[Part]) -> tuple[list[Part], list[Part]] | None:
    """The parts before the features in memory and those after, if the features lie as an image's channels do."""
    if not features:
        return None
    strides = [part.strides for part in features]
    before = [part for part in each if part.strides > min(strides)]
    after = each[len(before) :]
    is_between = before and after and before[-1].strides > max(strides)
    if not is_between or has_batch(tuple([part.size for part in after])):
        return None
    return before, after


def linear(placer: Placer, node: Node, operands: list[Value]) -> View:
    x, *given = operands
    return _linear_map(_Layer(placer, node, given), x, node.shape[-1])


def _permuted(placer: Placer, value: Value, order: Sequence[int]) -> Any:
    return mapped(value, lambda view: permuted(view, order) or permuted(placer.copied(view), order) or view)


def _map_of_tiles(layer: _Layer, x: Value) -> View:
    """A convolution whose windows tile its input, as a 1x1 kernel's or a patch embedding's do, is a linear map."""
    placer, node = layer.placer, layer.old
    shape = tiled_shape(node)
    tile_axes, kernel_axes = range(2, len(shape), 2), range(3, len(shape), 2)
    x = _permuted(placer, regrouped(x, shape), [0, *tile_axes, 1, *kernel_axes])

    samples, channels, *sides = node.shape
    x = regrouped(x, (samples, math.prod(sides), math.prod(node.slots()["weight"][1:])))
    channels_last = _linear_map(layer, x, channels)
    return _permuted(placer, channels_last, (0, 2, 1))._replace(shape=node.shape)


def convolution(placer: Placer, node: Node, operands: list[Value]) -> View:
    x, *given = operands
    layer, is_dense = _Layer(placer, node, given), mixes_channels(node)
    if is_dense and tiles(node):
        return _map_of_tiles(layer, x)

    plan = Arrangement(placer, [(x, list(enumerate(x.shape)))])
    may_reorder = is_dense and not given
    samples, channels = joined(plan.pooled([0])), _features(plan, 1, may_reorder)
    sides = [joined(plan.parts[axis]) for axis in range(2, len(node.shape))]
    operand = plan.operand(0, [samples, joined(channels), *sides])
    new = layer.remade(node.op, operand, channels if may_reorder else None, **node.attrs)
    return plan.result(new, [samples, plan.fresh("rest", math.prod(node.shape[1:]))], [0, "rest"], node.shape)


def trailing_norm(placer: Placer, node: Node, operands: list[Value]) -> View:
    """The normalised axes become one, which comes last."""
    x, *given = operands
    trailing = node.attrs["trailing"]
    roles = [("each", math.prod(x.shape[:-trailing])), ("features", math.prod(x.shape[-trailing:]))]
    plan = Arrangement(placer, [(x, roles)])
    features = _features(plan, "features", may_reorder=not given)
    runs = [*plan.spread(plan.pooled(["each"])), joined(features)]
    new = _Layer(placer, node, given).remade(node.op, plan.operand(0, runs), features, **node.attrs | {"trailing": 1})
    return plan.result(new, runs, ["each", "features"], node.shape)


def per_channel(placer: Placer, node: Node, operands: list[Value]) -> View:
    """BatchNorm and PReLU treat all axes but the channels alike. The other norms also keep the samples apart."""
    x, *given = operands
    roles = [("samples", x.shape[0]), ("channels", x.shape[1]), ("rest", math.prod(x.shape[2:]))]
    plan = Arrangement(placer, [(x, roles)])
    may_reorder = not given and keeps_channels(node)
    channels = _features(plan, "channels", may_reorder)
    if node.op is ops.BATCH_NORM or node.op is ops.PRELU:
        others = plan.pooled(["samples", "rest"], repeats=True)
        edge = max([part.strides for part in channels], default=())
        before = [part for part in others if part.strides > edge]
        after = others[len(before) :]
    else:
        before, after = plan.pooled(["samples"], repeats=True), plan.pooled(["rest"], repeats=True)

    sides = plan.spread_at_most(after, 3)
    if not sides and node.op is ops.INSTANCE_NORM:  # it needs a spatial axis, if only of size 1
        sides = [joined([])]
    runs = [joined(before), joined(channels), *sides]
    operand = plan.operand(0, runs)
    new = _Layer(placer, node, given).remade(node.op, operand, channels if may_reorder else None, **node.attrs)
    return plan.result(new, runs, ["samples", "channels", "rest"], node.shape)


def prelu(placer: Placer, node: Node, operands: list[Value]) -> View:
    """With one slope, it treats all axes alike."""
    if node.attrs["slopes"] != "One":
        return per_channel(placer, node, operands)
    x, *given = operands
    plan = Arrangement(placer, [(x, [("all", math.prod(x.shape))])])
    runs = plan.spread(plan.pooled(["all"]))
    new = _Layer(placer, node, given).remade(node.op, plan.operand(0, runs), **node.attrs)
    return plan.result(new, runs, ["all"], node.shape)


def embedding(placer: Placer, node: Node, operands: list[Value]) -> View:
    tokens, *given = operands
    plan = Arrangement(placer, [(tokens, [("each", math.prod(tokens.shape))])])
    each = plan.spread(plan.pooled(["each"]))
    new = _Layer(placer, node, given).remade(node.op, plan.operand(0, each), **node.attrs)
    return plan.result(new, [*each, plan.fresh("features", node.shape[-1])], ["each", "features"], node.shape)


PLACING: dict[Op, Placing] = {
    ops.LINEAR: linear,
    ops.EMBEDDING: embedding,
    ops.PRELU: prelu,
    **dict.fromkeys(ops.of_family("convolution"), convolution),
    **dict.fromkeys([op for op in ops.OPS.values() if op.is_trailing_norm], trailing_norm),
    **dict.fromkeys((ops.BATCH_NORM, ops.INSTANCE_NORM, ops.GROUP_NORM), per_channel),
}

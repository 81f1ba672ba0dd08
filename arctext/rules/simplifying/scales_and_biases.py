"""The scales and biases that belong to a layer, whether they are spelt within it or after it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.weight_expressions import Reshaped, Strided
from arctext.ops.channels import channel_axis
from arctext.rules.strided import (
    REARRANGING,
    Pieces,
    View,
    coalesced,
    common_pieces,
    cut_at_axes,
    expanded,
    moved_alike,
    reshaped,
    unmoved,
    view_through,
)

_MOST_TERMS = 16


class _Claim(NamedTuple):
    """A layer could own a parameter that it is added to or multiplied by. The places are among those operands."""

    layer_place: int
    parameter_place: int
    owner: Node  # the layer as it would then be


def unbundle(build: Builder, node: Node) -> Node | None:
    """Linear(x, W, b) -> Linear(x, W) + b and LayerNorm(x, w, b) -> LayerNorm(x) * w + b, for given weights

    `absorb_parameters` then gives a layer back what only it uses.
    """
    op, attrs = node.op, node.attrs
    if not attrs["given_weights"] or attrs.get("statistics") or (op.has_matrix and not attrs["bias_used"]):
        return None
    x, given = node.inputs[0], dict(zip(node.slots(), node.inputs[1:]))

    def broadcastable(slot: str) -> Node:
        if op.is_trailing_norm or op is ops.LINEAR:
            return given[slot]
        return reshaped(build, given[slot], (node.shape[1], *(1,) * (len(node.shape) - 2)))

    if op.has_matrix:
        result = build.make(op, x, given["weight"], **attrs | {"bias_used": False})
    else:
        plain = {name: False for name in ("scale", "shift", "given_weights") if name in attrs}
        result = build.make(op, x, **attrs | plain)
        if "weight" in given:
            result = build.make(ops.MUL, result, broadcastable("weight"))
    if "bias" in given:
        result = build.make(ops.ADD, result, broadcastable("bias"))
    return result


def absorb_parameters(build: Builder, nodes: list[Node]) -> Replacements:
    """Linear(x) + b -> Linear(x) with a bias, and LayerNorm(x) * w -> LayerNorm(x) with a scale

    It needs a parameter with one value for each feature, which nothing else uses and no other term could claim.
    """
    replacements = {}
    for node in nodes:
        if node.op is not ops.ADD and node.op is not ops.MUL:
            continue
        if len(node.inputs) > _MOST_TERMS or not any(_is_learned(unmoved(x)) for x in node.inputs):
            continue
        claims = list(_claims(build, node))
        claimed = [claim.layer_place for claim in claims] + [claim.parameter_place for claim in claims]
        terms = dict(enumerate(node.inputs))
        for layer_place, parameter_place, owner in claims:
            if claimed.count(layer_place) == claimed.count(parameter_place) == 1:
                terms[layer_place] = moved_alike(build, terms[layer_place], owner)
                del terms[parameter_place]
        if new := build.replace(node, list(terms.values())):
            replacements[node] = new
    return replacements


def _is_learned(node: Node) -> bool:
    return (node.op is ops.PARAMETER or node.op is ops.STATISTIC) and len(node.users) == 1


def _claims(build: Builder, node: Node) -> Iterator[_Claim]:
    parameters = {}
    for place, x in enumerate(node.inputs):
        parameter = expanded(view_through(x, (*REARRANGING, ops.EXPAND), alone=True), node.shape)
        if parameter and _is_learned(parameter.base):
            parameters[place] = parameter

    for layer_place, x in enumerate(node.inputs):
        result = view_through(x, REARRANGING, alone=True)
        layer = result.base
        is_read_only_here = x.shape == node.shape and layer is unmoved(x) and len(layer.users) <= 1
        flag = _open_slot(layer, node)
        if not is_read_only_here or not flag:
            continue
        for parameter_place, parameter in parameters.items():
            if owner := _owning(build, result, parameter, flag):
                yield _Claim(layer_place, parameter_place, owner)


def _owning(build: Builder, result: View, parameter: View, flag: str) -> Node | None:
    """The layer under `result` with the parameter in the slot that `flag` opens, if it fits there."""
    layer = result.base
    if parameter.base.op is ops.STATISTIC and layer.op is not ops.BATCH_NORM:  # only a frozen BatchNorm has those
        return None
    build.origin = layer.origin
    held = build.weights.get(parameter.base)
    pieces = along_features(result, parameter)
    if pieces is None:
        return _as_group_norm(build, result, parameter, held) if flag == "scale" else None
    owner = build.make(layer.op, *layer.inputs, **layer.attrs | {flag: True})
    if held:
        slot = "weight" if flag == "scale" else "bias"
        added = Strided(held[""], pieces, 0, owner.slots()[slot])
        build.weights[owner] = build.weights.get(layer, {}) | {slot: added}
    return owner


def _open_slot(layer: Node, user: Node) -> str | None:
    """The flag of the slot that a sum or a product after the layer could fill."""
    op, attrs = layer.op, layer.attrs
    if not layer.owns_weights:
        return None
    is_norm = op.family == "norm" and op is not ops.INSTANCE_NORM  # that one becomes a GroupNorm where it can
    if op.has_matrix and user.op is ops.ADD:
        flag = "bias_used"
    elif is_norm and not attrs.get("shift"):  # nothing can come between a norm and its shift
        flag = "shift" if user.op is ops.ADD else "scale"
    else:
        return None
    return flag if flag in attrs and not attrs[flag] else None


def along_features(result: View, other: View) -> Pieces | None:
    """If `other` has one value for each of a layer's features, the pieces that list them in the layer's order."""
    layer = result.base
    end = channel_axis(layer) + 1
    first = end - layer.attrs.get("trailing", 1)
    count, inner = math.prod(layer.shape[first:end]), math.prod(layer.shape[end:])
    pieces = cut_at_axes(result.pieces, (math.prod(layer.shape[:first]), count, inner), 0)
    common = common_pieces([pieces, other.pieces])
    if common is None or other.distinct != count:
        return None
    features = sorted([(own, size, theirs) for size, (own, theirs) in common if theirs], reverse=True)
    if coalesced([(size, own) for own, size, _ in features]) != coalesced([(count, inner)]):
        return None
    return coalesced([(size, theirs) for _, size, theirs in features])


def _as_group_norm(build: Builder, result: View, parameter: View, held: Any) -> Node | None:
    """LayerNorm(x.reshape(batch, groups, -1)) * w, with one w a channel, -> GroupNorm(x)"""
    norm = result.base
    is_per_channel = [stride for _, stride in parameter.pieces] == [0, 1, 0]
    if norm.op is not ops.LAYER_NORM or len(result.pieces) > 1 or not is_per_channel:
        return None
    (samples, _), (channels, _), (positions, _) = parameter.pieces
    group = math.prod(norm.shape[-norm.attrs["trailing"] :])
    if group % positions or (channels * positions) % group:
        return None
    x = reshaped(build, norm.inputs[0], (samples, channels, positions))
    attrs = {"groups": channels * positions // group, "eps": norm.attrs["eps"], "shift": False}
    weights = held and {"weight": Reshaped(held[""], (channels,))}
    return reshaped(build, build.learning(weights, ops.GROUP_NORM, x, **attrs), norm.shape)

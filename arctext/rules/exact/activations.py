"""Activations, dropout, and other operations that some attributes make idle or plain."""

import math

from arctext.graph.fields import round_number
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import batched
from arctext.ops import ADD, DETACH, DROPOUT, FLOAT, HARDSIGMOID, MUL, RELU, RELU6, RESHAPE
from arctext.ops.endpoints import fill_of
from arctext.rules.exact.constants import filled


def hardsigmoid_by_hand(build: Builder, node: Node) -> Node | None:
    """ReLU6(x + 3) -> Hardsigmoid(x) * 6"""
    source = node.inputs[0]
    if source.op is not ADD or source.attrs["scalar"] != 3 or source.attrs["exact"]:
        return None
    return build.make(MUL, build.make(HARDSIGMOID, build.make(ADD, *source.inputs)), scalar=6.0)


def plain_slope(build: Builder, node: Node) -> Node | None:
    """LeakyReLU(x, 0) -> ReLU(x) and LeakyReLU(x, 1) -> x"""
    slope = node.attrs["slope"]
    if slope == 0:
        return build.make(RELU, node.inputs[0])
    return node.inputs[0] if slope == 1 else None


def plain_clamp(build: Builder, node: Node) -> Node | None:
    """Clamp(x) -> x, Clamp(c) -> a constant, Clamp(x, 0) -> ReLU(x), and Clamp(x, 0, 6) -> ReLU6(x)"""
    source, bounds = node.inputs[0], (node.attrs["min"], node.attrs["max"])
    if bounds == (-math.inf, math.inf):
        return source
    if node.attrs["exact"]:
        return None
    if (fill := fill_of(source)) is not None:
        return filled(build, node, min(max(fill, bounds[0]), bounds[1]))
    named = {(0.0, math.inf): RELU, (0.0, 6.0): RELU6}.get(bounds)
    return build.make(named, source) if named and node.dtype == FLOAT else None


def lone_slope(build: Builder, node: Node) -> Node | None:
    """PReLU(x, slopes=Channels) -> PReLU(x, slopes=One), if x has one channel"""
    return build.replace(node, slopes="One") if node.slots()["weight"] == (1,) else None


def detached_twice(build: Builder, node: Node) -> Node | None:
    """Detach(Detach(x)) -> Detach(x)"""
    return node.inputs[0] if node.inputs[0].op is DETACH else None


def idle_dropout(build: Builder, node: Node) -> Node | None:
    """Dropout(x, 0) -> x and Dropout(0) -> 0"""
    source = node.inputs[0]
    stays_zero = fill_of(source) == 0 and not node.attrs.get("alpha")
    return source if node.attrs["rate"] == 0 or stays_zero else None


def dropout_of_lone_values(build: Builder, node: Node) -> Node | None:
    """Dropout(x, drops=Channels) -> Dropout(x), if each channel holds one value"""
    is_plain = node.attrs["drops"] == "Channels" and set(node.shape[2:]) <= {1}
    return build.replace(node, drops="Values") if is_plain else None


def dropout_before_reshape(build: Builder, node: Node) -> Node | None:
    """Dropout(Reshape(x)) -> Reshape(Dropout(x)), so that a linear layer after it can take the flattening"""
    source = node.inputs[0]
    if node.attrs["drops"] != "Values" or source.op is not RESHAPE:
        return None
    return build.make(RESHAPE, build.make(DROPOUT, source.inputs[0], **node.attrs), size=node.shape)


def usual_attention_scale(build: Builder, node: Node) -> Node | None:
    """Attention(q, k, v, scale=features ** -0.5) -> Attention(q, k, v)"""
    features = node.inputs[0].shape[-1]
    is_usual = not batched(features) and node.attrs["scale"] == round_number(features**-0.5)
    return build.replace(node, scale=None) if is_usual else None


def idle_factors(build: Builder, node: Node) -> Node | None:
    """Resize(x, factors) -> Resize(x), if the sizes alone give the same points; and Resize(x) -> x at x's own size"""
    source, attrs = node.inputs[0], node.attrs
    if not attrs["factors"]:
        return source if source.shape == node.shape else None
    sides = zip(source.shape[2:], attrs["factors"], node.shape[2:])
    is_whole = all(size * factor == count for size, factor, count in sides)
    ignores_factors = attrs["align_corners"] and not attrs["antialias"]
    return build.replace(node, factors=()) if is_whole or ignores_factors else None

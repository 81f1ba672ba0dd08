"""Linear maps in all their spellings, and the scales and biases that belong to a layer."""

import math
from collections.abc import Iterator
from typing import Any

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.shapes import has_batch
from arctext.graph.weight_expressions import Reshaped, Strided
from arctext.ops import fixed_values
from arctext.rules.simplifying.fused import feature_axis
from arctext.rules.strided import (
    View,
    coalesced,
    common_pieces,
    cut_at_axes,
    expanded,
    moved_alike,
    permute,
    reshaped,
    transposed,
    unmoved,
    view_through,
)

_REARRANGING = (ops.RESHAPE, ops.PERMUTE)
_NORMS = (ops.LAYER_NORM, ops.RMS_NORM, ops.GROUP_NORM, ops.BATCH_NORM)
_LAYERS = (ops.LINEAR, ops.CONV, ops.CONV_TRANSPOSE)


def einsum_as_product(build: Builder, node: Node) -> Node | None:
    """einsum("bik,bjk->bij", a, b) -> a @ b.mT, and so for any einsum of one or two operands without a diagonal"""
    terms, result = node.attrs["equation"].split(">")[0].split(","), node.attrs["equation"].split(">")[1]
    sizes: dict[str, int] = {}
    for term, x in zip(terms, node.inputs):
        if len(set(term)) < len(term) or len(terms) > 2:
            return None
        sizes |= {letter: max(size, sizes.get(letter, 1)) for letter, size in zip(term, x.shape)}
    operands = []
    for term, x, other in zip(terms, node.inputs, [*terms[1:], terms[0] * (len(terms) > 1)]):
        x = build.make(ops.EXPAND, x, size=tuple([sizes[letter] for letter in term]))
        if alone := tuple([axis for axis, letter in enumerate(term) if letter not in result + other]):
            x = build.make(ops.SUM, x, axes=alone)
        operands.append(x)

    def arranged(x: Node, term: str, *groups: str) -> Node:
        wanted = [term.index(letter) for letter in "".join(groups)]
        x = permute(build, x, wanted + [axis for axis in range(len(term)) if axis not in wanted])
        return reshaped(build, x, tuple([math.prod([sizes[letter] for letter in group]) for group in groups]))

    if len(terms) == 1:
        return arranged(operands[0], terms[0], *result)
    batch, rows, columns = (
        "".join([letter for letter in result if (letter in terms[0], letter in terms[1]) == found])
        for found in ((True, True), (True, False), (False, True))
    )
    inner = "".join([letter for letter in terms[0] if letter in terms[1] and letter not in result])
    left, right = (
        arranged(operands[0], terms[0], *batch, rows, inner),
        arranged(operands[1], terms[1], *batch, inner, columns),
    )
    product = build.make(ops.MATMUL if inner else ops.MUL, left, right)
    order = batch + rows + columns
    return arranged(reshaped(build, product, tuple([sizes[letter] for letter in order])), order, *result)


def _as_matrix(build: Builder, node: Node) -> Node | None:
    """The one matrix that an operand is for every sample, if it is one."""
    while node.op is ops.EXPAND and node.inputs[0].shape[-2:] == node.shape[-2:]:
        node = node.inputs[0]
    is_one = math.prod(node.shape[:-2]) == 1 and not has_batch(node.shape)
    return reshaped(build, node, node.shape[-2:]) if is_one else None


def product_as_linear(build: Builder, node: Node) -> Node | None:
    """x @ W -> Linear(x, W.T), and W @ x -> Linear(x.mT, W).mT, for a matrix without a batch"""
    left, right = node.inputs
    first, second = _as_matrix(build, left), _as_matrix(build, right)
    if second and not first:
        x, weight = left, transposed(build, second)
    elif first and not second:
        x, weight = transposed(build, right), first
    else:
        return None
    result = build.make(ops.LINEAR, x, weight, features=weight.shape[0], bias_used=False, given_weights=True)
    return build.make(ops.EXPAND, result if second else transposed(build, result), size=node.shape)


def without_scalar(build: Builder, node: Node, may_round: bool = False) -> tuple[Node, float]:
    """A node as a product of a tensor and a number, looking through movement. An exact number needs `may_round`."""
    source = unmoved(node)
    if source.op is not ops.MUL or source.attrs["scalar"] == 1 or (source.attrs["exact"] and not may_round):
        return node, 1.0
    return moved_alike(build, node, build.make(ops.MUL, *source.inputs)), source.attrs["scalar"]


def scale_after_product(build: Builder, node: Node) -> Node | None:
    """(a * c) @ b -> (a @ b) * c"""
    (left, first), (right, second) = (without_scalar(build, x) for x in node.inputs)
    if [left, right] == node.inputs:
        return None
    return build.make(ops.MUL, build.make(ops.MATMUL, left, right), scalar=first * second)


def unbundle(build: Builder, node: Node) -> Node | None:
    """Linear(x, W, b) -> Linear(x, W) + b and LayerNorm(x, w, b) -> LayerNorm(x) * w + b, for given weights

    `absorb_parameters` then gives a layer back what only it uses.
    """
    attrs = node.attrs
    if not attrs["given_weights"] or attrs.get("statistics") or (node.op in _LAYERS and not attrs["bias_used"]):
        return None
    x, given = node.inputs[0], dict(zip(node.slots(), node.inputs[1:]))
    if "trailing" not in attrs and node.op is not ops.LINEAR:
        per_channel = (node.shape[1], *(1,) * (len(node.shape) - 2))
        along = [slot for slot in given if slot == "bias" or node.op not in _LAYERS]
        given |= {slot: reshaped(build, given[slot], per_channel) for slot in along}
    if node.op in _LAYERS:
        result = build.make(node.op, x, given["weight"], **attrs | {"bias_used": False})
    else:
        plain = {name: False for name in ("scale", "shift", "given_weights") if name in attrs}
        result = build.make(node.op, x, **attrs | plain)
        result = build.make(ops.MUL, result, given["weight"]) if "weight" in given else result
    return build.make(ops.ADD, result, given["bias"]) if "bias" in given else result


def consecutive_embeddings(build: Builder, node: Node) -> Node | None:
    """Embedding(arange(n)) -> Parameter[:n]"""
    tokens = node.inputs[0]
    if tokens.op is not ops.CONSTANT or not node.owns_weights or node.attrs["padding_index"] is not None:
        return None
    count, low, high, _ = fixed_values.summary(tokens.attrs["values"])
    if count != math.prod(tokens.shape) or high - low + 1 != count:
        return None
    if count > 1 and (fixed_values.expand(tokens.attrs["values"]) != range(int(low), int(high) + 1)).any():
        return None
    weights = node in build.weights and {"": build.weights[node]["weight"]}
    table = build.learning(weights or None, ops.PARAMETER, size=node.slots()["weight"])
    return reshaped(
        build, build.make(ops.SLICE, table, axes=(0,), start=(int(low),), stop=(int(high) + 1,)), node.shape
    )


def absorb_parameters(build: Builder, nodes: list[Node]) -> Replacements:
    """Linear(x) + b -> Linear(x) with a bias, and LayerNorm(x) * w -> LayerNorm(x) with a scale

    It needs a parameter with one value for each feature, which nothing else uses and no other term could claim.
    """
    replacements = {}
    for node in nodes:
        if (node.op is ops.ADD or node.op is ops.MUL) and any(_is_learned(unmoved(x)) for x in node.inputs):
            claims = list(_claims(build, node)) if len(node.inputs) <= 16 else []
            places = [place for claim in claims for place in claim[:2]]
            terms = dict(enumerate(node.inputs))
            for term, parameter, layer in claims:
                if places.count(term) == places.count(parameter) == 1:
                    terms[term] = moved_alike(build, terms[term], layer)
                    del terms[parameter]
            if new := build.replace(node, list(terms.values())):
                replacements[node] = new
    return replacements


def _is_learned(node: Node) -> bool:
    return (node.op is ops.PARAMETER or node.op is ops.STATISTIC) and len(node.users) == 1


def _claims(build: Builder, node: Node) -> Iterator[tuple[int, int, Node]]:
    """Each pair of a layer's and a parameter's place among the operands, with the layer as it would own it."""
    parameters = [expanded(view_through(x, (*_REARRANGING, ops.EXPAND), alone=True), node.shape) for x in node.inputs]
    for term, x in enumerate(node.inputs):
        view = view_through(x, _REARRANGING, alone=True)
        layer = view.base
        if (
            x.shape != node.shape
            or layer is not unmoved(x)
            or len(layer.users) > 1
            or not (flag := _open_slot(layer, node))
        ):
            continue
        for place, parameter in enumerate(parameters):
            if not (parameter and _is_learned(parameter.base)):
                continue
            if parameter.base.op is ops.STATISTIC and layer.op is not ops.BATCH_NORM:  # as a frozen BatchNorm has
                continue
            held, slot = build.weights.get(parameter.base), "weight" if flag == "scale" else "bias"
            build.origin = layer.origin
            if (pieces := along_features(view, parameter)) is not None:
                new = build.make(layer.op, *layer.inputs, **layer.attrs | {flag: True})
                if held:
                    added = Strided(held[""], pieces, 0, new.slots()[slot])
                    build.weights[new] = build.weights.get(layer, {}) | {slot: added}
                yield term, place, new
            elif flag == "scale" and (norm := _as_group_norm(build, view, parameter, held)):
                yield term, place, norm


def _open_slot(layer: Node, user: Node) -> str | None:
    """The flag of the slot that a sum or a product after the layer could fill."""
    if not layer.op.slots or layer.attrs["given_weights"]:
        return None
    if layer.op in _LAYERS:
        return "bias_used" if user.op is ops.ADD and not layer.attrs["bias_used"] else None
    if layer.op not in _NORMS or layer.attrs.get("shift"):
        return None
    if user.op is ops.ADD:
        return "shift" if "shift" in layer.attrs else None
    return None if layer.attrs["scale"] else "scale"


def along_features(result: View, other: View) -> tuple[tuple[int, int], ...] | None:
    """If `other` has one value for each of a layer's features, the pieces that list them in the layer's order."""
    layer = result.base
    first = len(layer.shape) - layer.attrs["trailing"] if "trailing" in layer.attrs else feature_axis(layer)
    last = len(layer.shape) if "trailing" in layer.attrs else first + 1
    count, inner = math.prod(layer.shape[first:last]), math.prod(layer.shape[last:])
    pieces = cut_at_axes(result.pieces, (math.prod(layer.shape[:first]), count, inner), 0)
    if (common := common_pieces([pieces, other.pieces])) is None or other.distinct != count:
        return None
    features = sorted([(own, size, theirs) for size, (own, theirs) in common if theirs], reverse=True)
    if coalesced([(size, own) for own, size, _ in features]) != coalesced([(count, inner)]):
        return None
    return coalesced([(size, theirs) for _, size, theirs in features])


def _as_group_norm(build: Builder, result: View, parameter: View, held: Any) -> Node | None:
    """LayerNorm(x.reshape(batch, groups, -1)) * w, with one w a channel, -> GroupNorm(x)"""
    norm = result.base
    if (
        norm.op is not ops.LAYER_NORM
        or len(result.pieces) > 1
        or [stride for _, stride in parameter.pieces] != [0, 1, 0]
    ):
        return None
    (samples, _), (channels, _), (positions, _) = parameter.pieces
    group = math.prod(norm.shape[-norm.attrs["trailing"] :])
    if group % positions or (channels * positions) % group:
        return None
    x = reshaped(build, norm.inputs[0], (samples, channels, positions))
    attrs = {"groups": channels * positions // group, "eps": norm.attrs["eps"], "shift": False}
    weights = held and {"weight": Reshaped(held[""], (channels,))}
    return reshaped(build, build.learning(weights, ops.GROUP_NORM, x, **attrs), norm.shape)

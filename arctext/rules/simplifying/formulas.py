"""Activations and norms that are written out as formulas, and the other spellings of powers and means."""

import math
from collections import Counter

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.shapes import has_batch
from arctext.graph.weight_expressions import Reshaped
from arctext.ops import ADD, MEAN, MUL, POW, SUB, VAR
from arctext.ops.endpoints import fill_of
from arctext.rules.strided import permute, reshaped, unmoved

SQRT, RSQRT, RECIPROCAL, ERF = (ops.OPS[name] for name in ("Sqrt", "Rsqrt", "Reciprocal", "Erf"))

_SAMPLES = (-4.0, -2.5, -1.3, -0.6, -0.1, 0.3, 0.9, 1.7, 3.1, 6.0, 50.0)
_GELU_GATES = {
    "None": [(1 + math.erf(x / math.sqrt(2))) / 2 for x in _SAMPLES],
    "Tanh": [(1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2 for x in _SAMPLES],
}


def repeated_factor(build: Builder, node: Node) -> Node | None:
    """x * x -> x ** 2"""
    if node.attrs["exact"] or len(set(node.inputs)) == len(node.inputs):
        return None
    factors = [x if count == 1 else build.make(POW, x, scalar=count) for x, count in Counter(node.inputs).items()]
    return build.make(MUL, *factors, **node.attrs)


def named_power(build: Builder, node: Node) -> Node | None:
    """x ** 0.5 -> Sqrt(x), x ** -0.5 -> Rsqrt(x), x ** -1 -> Reciprocal(x), and Std(x) ** 2 -> Var(x)"""
    x, exponent = node.inputs[0], node.attrs["scalar"]
    if exponent == 2 and x.op is SQRT and x.inputs[0].op is VAR:
        return x.inputs[0]
    op = {0.5: SQRT, -0.5: RSQRT, -1: RECIPROCAL}.get(exponent)
    return build.make(op, x) if op else None


def inverse_root(build: Builder, node: Node) -> Node | None:
    """Reciprocal(Sqrt(x)) -> Rsqrt(x)"""
    return build.make(RSQRT, *node.inputs[0].inputs) if node.inputs[0].op is SQRT else None


def division_as_product(build: Builder, node: Node) -> Node | None:
    """x / Sqrt(y) -> x * Rsqrt(y), and c / y -> Reciprocal(y) * c"""
    if len(node.inputs) == 1 or (node.inputs[1].op is not SQRT and fill_of(node.inputs[0]) is None):
        return None
    return build.make(MUL, node.inputs[0], build.make(RECIPROCAL, node.inputs[1]))


def spread_as_root(build: Builder, node: Node) -> Node:
    """Std(x) -> Sqrt(Var(x))"""
    return build.make(SQRT, build.make(VAR, *node.inputs, **node.attrs))


def negated_term(build: Builder, nodes: list[Node]) -> Replacements:
    """a + b * -1 -> a - b"""
    replacements = {}
    for node in nodes:
        if node.op is ADD and len(node.inputs) == 2 and node.attrs == ADD.defaults:
            negated = [x for x in node.inputs if x.op is MUL and x.attrs["scalar"] == -1]
            if len(negated) == 1:
                [other] = _without(node, negated[0])
                build.origin = node.origin
                replacements[node] = build.make(SUB, other, build.make(MUL, *negated[0].inputs))
    return replacements


def sum_as_mean(build: Builder, node: Node) -> Node | None:
    """Sum(x) / n -> Mean(x)"""
    total = node.inputs[0]
    if len(node.inputs) > 1 or total.op is not ops.SUM or node.dtype != ops.FLOAT:
        return None
    count = math.prod(total.inputs[0].shape) // math.prod(total.shape)
    is_mean = math.isclose(node.attrs["scalar"] * count, 1, rel_tol=1e-5) and not has_batch((count,))
    return build.make(MEAN, *total.inputs, **total.attrs) if is_mean else None


def _squared(node: Node) -> Node | None:
    return node.inputs[0] if node.op is POW and node.attrs["scalar"] == 2 else None


def _centred(node: Node | None) -> tuple[Node, tuple[int, ...]] | None:
    """x and the axes, if the node is x - Mean(x)."""
    if node is None or node.op is not SUB or len(node.inputs) < 2:
        return None
    x, mean = node.inputs
    return (x, mean.attrs["axes"]) if mean.op is MEAN and mean.inputs[0] is x else None


def variance_by_hand(build: Builder, node: Node) -> Node | None:
    """Mean((x - Mean(x)) ** 2) -> Var(x), and Mean(x ** 2) - Mean(x) ** 2 -> Var(x)"""
    if node.op is MEAN:
        found = _centred(_squared(node.inputs[0]))
        if found is None:
            return None
        x, axes = found
        return build.make(VAR, x, axes=axes, correction=0) if axes == node.attrs["axes"] else None

    mean_square, mean = node.inputs[0], _squared(node.inputs[-1])
    if mean_square.op is not MEAN or not mean or mean.op is not MEAN or mean.attrs != mean_square.attrs:
        return None
    x = mean.inputs[0]
    return build.make(VAR, x, **mean.attrs, correction=0) if _squared(mean_square.inputs[0]) is x else None


def _under_root(factor: Node) -> tuple[Node, float] | None:
    """y and eps, if the factor is Rsqrt(y + eps)."""
    if factor.op is not RSQRT:
        return None
    inner = factor.inputs[0]
    if inner.op is ADD and len(inner.inputs) == 1:
        return (inner.inputs[0], inner.attrs["scalar"]) if inner.attrs["scalar"] > 0 else None
    return inner, 0.0


def _without(node: Node, *operands: Node) -> list[Node]:
    """The node's operands, less one use of each of these."""
    rest = list(node.inputs)
    for operand in operands:
        rest.remove(operand)
    return rest


def _with_factors(build: Builder, node: Node, old: list[Node], new: Node, scalar: float = 1.0) -> Node:
    return build.make(MUL, *_without(node, *old), new, **node.attrs | {"scalar": node.attrs["scalar"] * scalar})


def norm_by_hand(build: Builder, node: Node) -> Node | None:
    """(x - Mean(x)) * Rsqrt(Var(x) + eps) -> LayerNorm(x), and x * Rsqrt(Mean(x ** 2) + eps) -> RMSNorm(x)"""
    for factor in node.inputs:
        if not (root := _under_root(factor)):
            continue
        spread, eps = root
        if spread.op is VAR and spread.attrs["correction"] == 0:
            x, op = spread.inputs[0], ops.LAYER_NORM
            scaled = next((other for other in node.inputs if _centred(other) == (x, spread.attrs["axes"])), None)
        elif spread.op is MEAN and (scaled := _squared(spread.inputs[0])) and scaled in node.inputs:
            x, op = scaled, ops.RMS_NORM
        else:
            continue
        if scaled:
            axes = spread.attrs["axes"]
            order = [axis for axis in range(len(x.shape)) if axis not in axes] + list(axes)
            plain = {name: False for name in ("scale", "shift") if name in op.fields}
            norm = build.make(op, permute(build, x, order), trailing=len(axes), eps=eps, **plain)
            moved_back = permute(build, norm, [order.index(axis) for axis in range(len(order))])
            return _with_factors(build, node, [factor, scaled], moved_back)
    return None


def plain_group_norm(build: Builder, node: Node) -> Node | None:
    """InstanceNorm -> GroupNorm with a group a channel, and GroupNorm without weights -> LayerNorm of each group"""
    attrs, x = node.attrs, node.inputs[0]
    if attrs.get("statistics") or attrs["given_weights"]:
        return None
    groups = attrs.get("groups", node.shape[1])
    if not attrs["scale"] and not attrs["shift"]:
        grouped = reshaped(build, x, (node.shape[0], groups, math.prod(node.shape[1:]) // groups))
        norm = build.make(ops.LAYER_NORM, grouped, eps=attrs["eps"], scale=False, shift=False)
        return reshaped(build, norm, node.shape)
    if node.op is ops.GROUP_NORM:
        return None
    kept = {name: attrs[name] for name in ("eps", "scale", "shift")}
    return build.learning(build.weights.get(node), ops.GROUP_NORM, x, groups=groups, **kept)


def reshape_statistics_first(build: Builder, node: Node) -> Node | None:
    """Reshape(bias - running_mean * s) -> Reshape(bias) - Reshape(running_mean) * Reshape(s)"""
    source = node.inputs[0]
    if not source.op.pointwise or len(source.shape) != 1 or not _is_of_statistics(source, 6):
        return None
    return build.make(source.op, *[reshaped(build, x, node.shape) for x in source.inputs], **source.attrs)


def _is_of_statistics(node: Node, most: int) -> bool:
    if not node.op.pointwise or not most or len(node.inputs) > 3 or any(x.shape != node.shape for x in node.inputs):
        return node.op is ops.STATISTIC
    return any(_is_of_statistics(x, most - 1) for x in node.inputs)


def centre_before_scaling(build: Builder, node: Node) -> Node | None:
    """x * s + (b - mean * s) -> (x - mean) * s + b, for a running mean, as a frozen BatchNorm computes it"""
    for shift in node.inputs:
        if shift.op is not SUB:
            continue
        product = shift.inputs[-1]
        if product.op is not MUL or len(product.inputs) != 2 or product.attrs != MUL.defaults:
            continue
        mean, scale = sorted(product.inputs, key=lambda x: unmoved(x).op is not ops.STATISTIC)
        scaled = next((x for x in node.inputs if x.op is MUL and x.inputs[1:] and scale in x.inputs), None)
        if scaled and unmoved(mean).op is ops.STATISTIC:
            centred = build.make(SUB, build.make(MUL, *_without(scaled, scale), **scaled.attrs), mean)
            terms = [*_without(node, shift, scaled), build.make(MUL, centred, scale), shift.inputs[0]]
            return build.make(ADD, *terms, **node.attrs)
    return None


def batch_norm_by_hand(build: Builder, nodes: list[Node]) -> Replacements:
    """(x - running_mean) * Rsqrt(running_var + eps) -> BatchNorm(x)"""
    replacements = {}
    for node in nodes:
        if node.op is MUL and (new := _with_batch_norm(build, node)):
            replacements[node] = new
    return replacements


def _with_batch_norm(build: Builder, product: Node) -> Node | None:
    roots = []
    for factor in product.inputs:
        root = _under_root(factor)
        if root and _is_own_statistic(root[0], factor):
            roots.append((factor, *root))
    differences = [x for x in product.inputs if x.op is SUB and _is_own_statistic(x.inputs[-1], x)]
    if len(roots) != 1 or len(differences) != 1:
        return None
    [(factor, variance, eps)], [centred] = roots, differences
    x, mean = centred.inputs
    channels = math.prod(mean.shape)
    is_per_channel = mean.shape == variance.shape and mean.shape[:1] == (channels,)
    if not is_per_channel or x.shape != product.shape or not eps:
        return None

    weights = {}
    for slot, statistic in ("running_mean", mean), ("running_var", variance):
        if statistic in build.weights:
            weights[slot] = Reshaped(build.weights[statistic][""], (channels,))
    build.origin = product.origin
    inner = math.prod(x.shape[len(x.shape) - len(mean.shape) + 1 :])
    flat = reshaped(build, x, (math.prod(x.shape) // channels // inner, channels, inner))
    norm = build.learning(weights, ops.BATCH_NORM, flat, eps=eps, scale=False, shift=False)
    return _with_factors(build, product, [factor, centred], reshaped(build, norm, x.shape))


def _is_own_statistic(node: Node, reader: Node) -> bool:
    return node.op is ops.STATISTIC and len(node.users) == len(node.users[0].users) == len(reader.users) == 1


def gelu_by_hand(build: Builder, node: Node) -> Node | None:
    """x * (1 + erf(x / sqrt(2))) / 2 -> GELU(x), and so for its tanh form, however the polynomial in it is written"""
    for gate in node.inputs:
        if gate.op is not ADD or len(gate.inputs) > 1:
            continue
        for x in node.inputs:
            if x is gate or x.shape != gate.shape:
                continue
            values = _sampled(gate, x, 10)
            if not values or not values[-1]:
                continue
            factor = values[-1]  # a GELU's own gate is 1 at the last sample
            for form, wanted in _GELU_GATES.items():
                if all(abs(value / factor - right) < 5e-6 for value, right in zip(values, wanted)):
                    return _with_factors(build, node, [x, gate], build.make(ops.GELU, x, approximate=form), factor)
    return None


def _sampled(node: Node, x: Node, most: int) -> list[float] | None:
    """The node's values at the samples, if it is a smooth function of x alone."""
    if node is x:
        return list(_SAMPLES)
    is_power = node.op is POW and node.attrs["scalar"] in (2, 3)
    is_scaled = node.op is ops.DIV and node.attrs["scalar"]
    if not most or not (node.op in (ADD, MUL, ERF, ops.TANH) or is_power or is_scaled) or len(node.inputs) > 3:
        return None
    operands = []
    for operand in node.inputs:
        if (values := _sampled(operand, x, most - 1)) is None or max(map(abs, values)) > 1e30:
            return None
        operands.append(values)
    if node.op is ADD or node.op is MUL:
        combine = sum if node.op is ADD else math.prod
        return [combine((*row, node.attrs["scalar"])) for row in zip(*operands)]
    if is_scaled:
        return [value / node.attrs["scalar"] for value in operands[0]]
    if is_power:
        return [value ** node.attrs["scalar"] for value in operands[0]]
    return list(map(math.erf if node.op is ERF else math.tanh, operands[0]))

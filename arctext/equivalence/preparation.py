"""Rules that keep a network's function, but not how its weights are held. They only serve to pair layers."""

import math

from arctext import ops
from arctext.graph.rewrite import Builder, Replacements, RuleSet
from arctext.graph.weight_expressions import Affine, Reshaped, Strided, Weight
from arctext.ops import Node
from arctext.ops.queries import reading_input
from arctext.rules.strided import permute, unmoved, view_through

_LEARNED = (ops.PARAMETER, ops.STATISTIC)
_SEPARABLE_NORMS = [op for op in ops.of_family("norm") if op.is_trailing_norm or op is ops.GROUP_NORM]


def untie(build: Builder, node: Node) -> Node | None:
    """Linear(x, W) -> Linear(x), with a copy of W that others still read. So too for every other layer."""
    if not node.attrs["given_weights"]:
        return None
    count = node.op.operands[0]
    weights: dict[str, Weight] = {}
    for (slot, shape), operand in zip(node.slots().items(), node.inputs[count:]):
        view = view_through(operand)
        if view.base.op not in _LEARNED or view.distinct != math.prod(shape):
            return None
        if view.base in build.weights:
            held = build.weights[view.base][""]
            weights[slot] = held if operand is view.base else Strided(held, view.pieces, view.offset, shape)
    return build.learning(weights, node.op, *node.inputs[:count], **node.attrs | {"given_weights": False})


def absorb_numbers(build: Builder, nodes: list[Node]) -> Replacements:
    """Parameter + 1 -> Parameter, whose value is then 1 more than the model's. So too for 1 - Parameter."""
    replacements = {}
    for node in nodes:
        is_affine = node.op in (ops.ADD, ops.MUL) and len(node.inputs) == 1 and node.dtype == ops.FLOAT
        if not is_affine or (node.op is ops.MUL and node.attrs["scalar"] != -1):
            continue
        source = node.inputs[0]
        if source.op is ops.PARAMETER and len(source.users) == 1 and math.isfinite(number := node.attrs["scalar"]):
            factor, offset = (1.0, number) if node.op is ops.ADD else (number, 0.0)
            held = build.weights.get(source)
            build.origin = source.origin
            weights = {"": Affine(held[""], factor, offset)} if held else None
            replacements[node] = build.learning(weights, ops.PARAMETER, size=source.shape)
    return replacements


def settle_tables(build: Builder, nodes: list[Node]) -> Replacements:
    """Embedding(positions) -> Parameter[positions], and Parameter[tokens] -> Embedding(tokens)"""
    varying, replacements = reading_input(nodes), {}
    for node in nodes:
        build.origin = node.origin
        if node.op is ops.EMBEDDING and node.owns_weights and node not in varying:
            weights = {"": build.weights[node]["weight"]} if node in build.weights else None
            table = build.learning(weights, ops.PARAMETER, size=node.slots()["weight"])
            replacements[node] = build.make(ops.INDEX, table, node.inputs[0], axis=0)
        elif node.op is ops.INDEX and _looks_up_tokens(node):
            table, tokens = node.inputs
            sizes = {"entries": table.shape[0], "features": table.shape[1]}
            replacements[node] = build.make(ops.EMBEDDING, tokens, table, given_weights=True, **sizes)
    return replacements


def _looks_up_tokens(node: Node) -> bool:
    if len(node.inputs) != 2 or node.attrs["axis"] != 0:
        return False
    table, tokens = node.inputs
    return table.op is ops.PARAMETER and len(table.shape) == 2 and unmoved(tokens).op is ops.INPUT


def weights_beside_norm(build: Builder, node: Node) -> Node | None:
    """LayerNorm(x) -> LayerNorm(x, without weights) * Parameter + Parameter, to meet a norm that is spelt out"""
    slots = node.slots()
    if not (node.owns_weights and slots):
        return None
    plain = {name: False for name in ("scale", "shift") if name in node.attrs}
    result = build.make(node.op, node.inputs[0], **node.attrs | plain)
    for slot, shape in slots.items():
        if node.op is ops.GROUP_NORM:
            shape = (*shape, *(1,) * (len(node.shape) - 2))
        weights = {"": Reshaped(build.weights[node][slot], shape)} if node in build.weights else None
        result = build.make(
            ops.MUL if slot == "weight" else ops.ADD, result, build.learning(weights, ops.PARAMETER, size=shape)
        )
    return result


def pointwise_as_linear(build: Builder, node: Node) -> Node | None:
    """Conv(x), with a kernel of 1 -> Linear(x) with the channels last. Which one `simplify` gives depends on layout."""
    attrs, x = node.attrs, node.inputs[0]
    is_pointwise = set(attrs["kernel"]) == set(attrs["stride"]) == {1} and not any(attrs["padding"])
    if not (is_pointwise and attrs["groups"] == 1 and node.owns_weights):
        return None
    weights = dict(build.weights.get(node, {}))
    if weights:
        weights["weight"] = Reshaped(weights["weight"], node.slots()["weight"][:2])
    last = len(x.shape) - 1
    rows = permute(build, x, [0, *range(2, last + 1), 1])
    result = build.learning(weights, ops.LINEAR, rows, features=attrs["channels"], bias_used=attrs["bias_used"])
    return permute(build, result, [0, last, *range(1, last)])


def one_eps(build: Builder, node: Node) -> Node | None:
    """Norm(x, eps) -> Norm(x)"""
    return build.replace(node, eps=node.op.defaults["eps"])


ONE_EPS = RuleSet.from_table([(one_eps, [op for op in ops.OPS.values() if "eps" in op.fields])])
UNTIED = RuleSet.from_table([(untie, [op for op in ops.OPS.values() if op.slots])])
ONE_WAY_TO_HOLD = RuleSet(stages=[[absorb_numbers], [settle_tables]])
ALL_LINEAR = RuleSet.from_table([(pointwise_as_linear, [ops.CONV])])
NORMS_APART = RuleSet.from_table([(weights_beside_norm, _SEPARABLE_NORMS)])

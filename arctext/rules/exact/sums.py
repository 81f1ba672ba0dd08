"""Sums and products, whose operands have no order and no grouping."""

import operator

from arctext.graph.node import Node
from arctext.graph.op import Op
from arctext.graph.rewrite import Builder, Replacements
from arctext.ops import ADD, EXPAND, HARDSIGMOID, HARDSWISH, MISH, MUL, SIGMOID, SILU, SOFTPLUS, TANH
from arctext.ops.endpoints import fill_of
from arctext.rules.exact.constants import filled

COMBINE_SCALARS = {ADD: operator.add, MUL: operator.mul}
# `x = x + x`, repeated, doubles the terms each time. Past this many, a repeated sum stays a sum of its own.
MOST_REPEATED_TERMS = 256


def gather_terms(build: Builder, node: Node) -> Node | None:
    """x + 1 + 2 -> x + 3, x * 0 -> 0, and x * sigmoid(x) -> SiLU(x)"""
    if node.attrs["exact"]:
        return None
    scalar, tensors = node.attrs["scalar"], []
    for operand in node.inputs:
        if (fill := fill_of(operand)) is None:
            tensors.append(operand)
        else:
            scalar = COMBINE_SCALARS[node.op](scalar, fill)
    if not tensors or (node.op is MUL and scalar == 0):
        return filled(build, node, scalar)
    if node.op is MUL:
        tensors = _with_gates_paired(build, tensors)
    if len(tensors) == len(node.inputs):
        return None
    return build.make(EXPAND, build.make(node.op, *tensors, scalar=scalar), size=node.shape)


def lone_term(build: Builder, node: Node) -> Node | None:
    """x + 0 -> x and x * 1 -> x"""
    return node.inputs[0] if len(node.inputs) == 1 and node.attrs["scalar"] == node.op.defaults["scalar"] else None


def _gated(factor: Node) -> tuple[Node, Op] | None:
    """If `x * factor` is an activation of x: that x and that activation."""
    if factor.op in (SIGMOID, HARDSIGMOID):
        return factor.inputs[0], SILU if factor.op is SIGMOID else HARDSWISH
    if factor.op is TANH and factor.inputs[0].op is SOFTPLUS and factor.inputs[0].attrs == SOFTPLUS.defaults:
        return factor.inputs[0].inputs[0], MISH
    return None


def _with_gates_paired(build: Builder, factors: list[Node]) -> list[Node]:
    """Spells `x * sigmoid(x)` and its like as one activation. A factor that could pair either way stays."""
    gates = {}
    for factor in factors:
        gate = _gated(factor)
        if gate and gate[0] in factors:
            gates[factor] = gate
    gated = [x for x, _ in gates.values()]
    for factor, (x, activation) in gates.items():
        if x not in gates and factor not in gated and gated.count(x) == 1:
            while x in factors and factor in factors:
                factors.remove(factor)
                factors[factors.index(x)] = build.make(activation, x)
    return factors


def flatten_terms(build: Builder, nodes: list[Node]) -> Replacements:
    """(a + b) + c -> a + b + c, if nothing else reads a + b. So too for products."""
    term_counts: dict[Node, int] = {}
    absorbed: set[Node] = set()
    for node in nodes:
        if node.op in COMBINE_SCALARS and not node.attrs["exact"]:
            for x in node.inputs:
                if x.op is node.op and x in term_counts and _can_absorb(node, x, term_counts[x]):
                    absorbed.add(x)
            term_counts[node] = sum([term_counts[x] if x in absorbed else 1 for x in node.inputs])
    if not absorbed:
        return {}
    replacements = {}
    for node in term_counts:
        if node not in absorbed and (flat := _flattened(build, node, absorbed)):
            replacements[node] = flat
    return replacements


def _can_absorb(node: Node, inner: Node, terms: int) -> bool:
    uses = len(inner.users)
    return uses == 1 or (terms * uses <= MOST_REPEATED_TERMS and inner.users.count(node) == uses)


def _flattened(build: Builder, node: Node, absorbed: set[Node]) -> Node | None:
    scalar, pending, terms = node.attrs["scalar"], node.inputs[::-1], []
    while pending:
        x = pending.pop()
        if x in absorbed:
            scalar = COMBINE_SCALARS[node.op](scalar, x.attrs["scalar"])
            pending += x.inputs[::-1]
        else:
            terms.append(x)
    node.op.dtype(node.attrs | {"scalar": scalar}, [node.dtype])  # raises if the new scalar does not fit the dtype
    return build.replace(node, terms, scalar=scalar)

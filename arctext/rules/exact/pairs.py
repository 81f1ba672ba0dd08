"""Element-wise operations whose operands have an order, and broadcasting."""

from arctext.graph.node import Node
from arctext.graph.op import Op
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import broadcast, require
from arctext.ops import ADD, CLAMP, DIV, EXPAND, INT, MAXIMUM, MINIMUM, MUL, POW, SUB
from arctext.ops.endpoints import fill_of
from arctext.rules.exact.reshaping import without_leading_ones

_CLAMP_BOUND = {MAXIMUM: "min", MINIMUM: "max"}


def plain_scalar(build: Builder, node: Node) -> Node | None:
    """x - c -> x + -c, x / c -> x * (1 / c), maximum(x, c) -> Clamp(x, min=c), and x ** 1 -> x"""
    op, x, scalar = node.op, node.inputs[0], node.attrs["scalar"]
    if scalar is None:
        return None
    if not node.attrs.get("exact"):
        return _plainer(build, op, x, scalar)
    if op in _CLAMP_BOUND:
        return build.make(CLAMP, x, exact=True, **{_CLAMP_BOUND[op]: scalar})
    return None


def _plainer(build: Builder, op: Op, x: Node, scalar: float) -> Node | None:
    if op is SUB:
        return build.make(ADD, x, scalar=-scalar)
    if op is DIV and scalar:
        return build.make(MUL, x, scalar=1 / scalar)
    if op in _CLAMP_BOUND:
        return build.make(CLAMP, x, **{_CLAMP_BOUND[op]: scalar})
    return x if op is POW and scalar == 1 else None


def constant_operand(build: Builder, node: Node) -> Node | None:
    """f(x, Constant(c)) -> f(x, scalar=c), and Constant(c) - x -> x * -1 + c"""
    op, inputs = node.op, node.inputs
    if len(inputs) == 1 or node.attrs.get("exact"):
        return None
    first, second = map(fill_of, inputs)
    if second is not None:
        result = _plainer(build, op, inputs[0], second) or build.make(op, inputs[0], scalar=second)
    elif first is not None and op.commutative:
        result = _plainer(build, op, inputs[1], first) or build.make(op, inputs[1], scalar=first)
    elif first is not None and op is SUB:
        result = build.make(ADD, build.make(MUL, inputs[1], scalar=-1.0), scalar=first)
    else:
        return None
    return build.make(EXPAND, result, size=node.shape)


def check_divisor(build: Builder, node: Node) -> None:
    """n // 0 is an error for integers."""
    require(node.dtype != INT or node.attrs["scalar"] != 0, "it divides integers by zero")


def check_exponent(build: Builder, node: Node) -> None:
    """n ** -1 is an error for integers."""
    require(node.dtype != INT or (node.attrs["scalar"] or 0) >= 0, "integers have no negative powers")


def constant_condition(build: Builder, node: Node) -> Node | None:
    """where(True, a, b) -> a and where(False, a, b) -> b"""
    if (condition := fill_of(node.inputs[0])) is None:
        return None
    return build.make(EXPAND, node.inputs[1 if condition else 2], size=node.shape)


def implicit_broadcast(build: Builder, node: Node) -> Node | None:
    """f(x, Expand(y)) -> f(x, y). Leading axes of size 1 are left to broadcasting too."""
    inputs = node.inputs
    if all(x.shape == node.shape and x.op is not EXPAND for x in inputs):
        return None
    unexpanded = [x.inputs[0] if x.op is EXPAND else x for x in inputs]
    if broadcast(*[x.shape for x in unexpanded]) == node.shape:
        inputs = unexpanded
    if node.shape and node.shape[0] != 1:  # a partial sum keeps its shape, so that it can still be flattened
        inputs = [x if x.op is node.op and x.inputs[1:] else without_leading_ones(build, x) for x in inputs]
    return build.replace(node, inputs)

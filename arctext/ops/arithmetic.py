"""Element-wise operations on several tensors. Operands broadcast, and `scalar` stands for a last operand."""

import math
import operator
from collections.abc import Callable

from arctext.errors import ShapeError
from arctext.ops.core import BOOL, FLOAT, INT, MANY, Attrs, DtypeRule, Make, Node, Op, alike, any_dtype, numeric
from arctext.ops.fields import number
from arctext.ops.movement import EXPAND, without_leading_ones
from arctext.ops.pointwise import CLAMP, HARDSIGMOID, HARDSWISH, MISH, SIGMOID, SILU, SOFTPLUS, TANH
from arctext.ops.shapes import Shape, broadcast, require
from arctext.ops.sources import check_representable, fill_of, filled


def _broadcast_shape(attrs: Attrs, *shapes: Shape) -> Shape:
    return broadcast(*shapes)


def _with_scalar(rule: DtypeRule) -> DtypeRule:
    def checked(attrs: Attrs, dtypes: list[str]) -> str:
        if attrs["scalar"] is not None:
            check_representable(attrs["scalar"], dtypes[0])
        return rule(attrs, dtypes)

    return checked


def _tidy_broadcasts(make: Make, node: Node) -> None:
    """Leaves to broadcasting what an Expand or a leading axis of size 1 spells out."""
    inputs = node.inputs
    if all(x.shape == node.shape and x.op is not EXPAND for x in inputs):
        return
    unexpanded = [x.inputs[0] if x.op is EXPAND else x for x in inputs]
    if broadcast(*[x.shape for x in unexpanded]) == node.shape:
        inputs = unexpanded
    if node.shape and node.shape[0] != 1:
        inputs = [x if x.op is node.op and x.inputs[1:] else without_leading_ones(make, x) for x in inputs]
    node.inputs = inputs


def _gated(factor: Node) -> tuple[Node, Op] | None:
    """If `x * factor` is an activation of x: that x and that activation."""
    if factor.op in (SIGMOID, HARDSIGMOID):
        return factor.inputs[0], SILU if factor.op is SIGMOID else HARDSWISH
    if factor.op is TANH and factor.inputs[0].op is SOFTPLUS and factor.inputs[0].attrs == SOFTPLUS.defaults:
        return factor.inputs[0].inputs[0], MISH
    return None


def _pair_gates(make: Make, factors: list[Node]) -> list[Node]:
    """Spells `x * sigmoid(x)` and its like as one activation. A factor that could pair either way stays."""
    gates = {factor: gate for factor in factors if (gate := _gated(factor)) and gate[0] in factors}
    gated = [x for x, _ in gates.values()]
    for factor, (x, activation) in gates.items():
        if x not in gates and factor not in gated and gated.count(x) == 1:
            while x in factors and factor in factors:
                factors.remove(factor)
                factors[factors.index(x)] = make(activation, x)
    return factors


def _associative(name: str, combine: Callable[[float, float], float], identity: float) -> Op:
    def simplify(make: Make, node: Node) -> Node | None:
        scalar, tensors = node.attrs["scalar"], []
        for operand in node.inputs:
            if (fill := fill_of(operand)) is None:
                tensors.append(operand)
            else:
                scalar = combine(scalar, fill)
        if not tensors or (node.op is MUL and scalar == 0):
            return filled(make, node, scalar)
        if node.op is MUL:
            tensors = _pair_gates(make, tensors)
        if len(tensors) < len(node.inputs):
            return make(EXPAND, make(node.op, *tensors, scalar=scalar), size=node.shape)
        if len(tensors) == 1 and scalar == identity:
            return tensors[0]
        _tidy_broadcasts(make, node)
        return None

    # A scalar is rounded only once all the terms are gathered, so that their grouping cannot show.
    fields = {"scalar": number(identity, rounded=False)}
    dtype = _with_scalar(numeric)
    return Op(name, _broadcast_shape, fields, (1, MANY), dtype, simplify=simplify, commutative=True, pointwise=True)


ADD = _associative("Add", operator.add, 0.0)
MUL = _associative("Mul", operator.mul, 1.0)
COMBINE_SCALARS = {ADD: operator.add, MUL: operator.mul}


def _pair_shape(attrs: Attrs, *shapes: Shape) -> Shape:
    if len(shapes) + (attrs["scalar"] is not None) != 2:
        raise ShapeError("it takes two operands, or one and a scalar")
    return broadcast(*shapes)


def _scalar_last(make: Make, op: Op, x: Node, scalar: float) -> Node:
    """`x op scalar` in its plainest spelling."""
    if op is SUB:
        return make(ADD, x, scalar=-scalar)
    if op is DIV and scalar:
        return make(MUL, x, scalar=1 / scalar)
    if op in (MAXIMUM, MINIMUM):
        return make(CLAMP, x, **{"min" if op is MAXIMUM else "max": scalar})
    return x if op is POW and scalar == 1 else make(op, x, scalar=scalar)


def _simplify_pair(make: Make, node: Node) -> Node | None:
    op, inputs, scalar = node.op, node.inputs, node.attrs["scalar"]
    if scalar is not None:
        require(node.dtype != INT or scalar or op not in (FLOOR_DIV, REMAINDER, FMOD), "it divides integers by zero")
        require(node.dtype != INT or scalar >= 0 or op is not POW, "integers have no negative powers")
        plain = op in (SUB, MAXIMUM, MINIMUM) or (op is DIV and scalar) or (op is POW and scalar == 1)
        return _scalar_last(make, op, inputs[0], scalar) if plain else None
    first, second = map(fill_of, inputs)
    if second is not None:
        result = _scalar_last(make, op, inputs[0], second)
    elif first is not None and op.commutative:
        result = _scalar_last(make, op, inputs[1], first)
    elif first is not None and op is SUB:
        result = make(ADD, make(MUL, inputs[1], scalar=-1.0), scalar=first)
    else:
        _tidy_broadcasts(make, node)
        return None
    return make(EXPAND, result, size=node.shape)


def _pair(name: str, dtype: DtypeRule = numeric, commutative: bool = False) -> Op:
    fields = {"scalar": number(None, -math.inf, math.inf)}
    rule = _with_scalar(dtype)
    return Op(name, _pair_shape, fields, (1, 2), rule, simplify=_simplify_pair, commutative=commutative, pointwise=True)


SUB, POW, FLOOR_DIV, REMAINDER, FMOD = map(_pair, ("Sub", "Pow", "FloorDiv", "Remainder", "Fmod"))
DIV, ATAN2 = (_pair(name, alike(FLOAT)) for name in ("Div", "Atan2"))
MAXIMUM, MINIMUM = (_pair(name, commutative=True) for name in ("Maximum", "Minimum"))
_comparison = alike(FLOAT, INT, BOOL, result=BOOL)
LESS, LESS_EQUAL, GREATER, GREATER_EQUAL = (
    _pair(name, _comparison) for name in ("Less", "LessEqual", "Greater", "GreaterEqual")
)
EQUAL, NOT_EQUAL = (_pair(name, _comparison, commutative=True) for name in ("Equal", "NotEqual"))
AND, OR, XOR = (_pair(name, alike(BOOL), commutative=True) for name in ("And", "Or", "Xor"))


def _where_dtype(attrs: Attrs, dtypes: list[str]) -> str:
    require(dtypes[0] == BOOL, "the first operand, the condition, must have dtype Bool")
    return any_dtype(attrs, dtypes[1:])


def _simplify_where(make: Make, node: Node) -> Node | None:
    if (condition := fill_of(node.inputs[0])) is not None:
        return make(EXPAND, node.inputs[1 if condition else 2], size=node.shape)
    _tidy_broadcasts(make, node)
    return None


WHERE = Op("Where", _broadcast_shape, {}, (3, 3), _where_dtype, simplify=_simplify_where)

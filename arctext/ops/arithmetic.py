"""Element-wise operations on several tensors. Operands broadcast, and `scalar` stands for a last operand."""

import math
from collections.abc import Callable
from typing import Any

from arctext.errors import ShapeError
from arctext.graph.fields import EXACT_FLAG, number
from arctext.graph.op import BOOL, FLOAT, INT, MANY, Attrs, DtypeRule, Op, alike, any_dtype, numeric
from arctext.graph.shapes import Shape, broadcast, require
from arctext.ops.endpoints import check_representable
from arctext.ops.wirings import (
    elementwise,
)


def _broadcast_shape(attrs: Attrs, *shapes: Shape) -> Shape:
    return broadcast(*shapes)


def _with_scalar(rule: DtypeRule) -> DtypeRule:
    def checked(attrs: Attrs, dtypes: list[str]) -> str:
        if attrs["scalar"] is not None:
            check_representable(attrs["scalar"], dtypes[0])
        return rule(attrs, dtypes)

    return checked


def _elementwise(name: str, shape: Callable[..., Shape] = _broadcast_shape, **record: Any) -> Op:
    return Op(name, shape, family="elementwise", wiring=elementwise, **record)


def _associative(name: str, identity: float) -> Op:
    # A scalar is rounded only once all the terms are gathered, so that their grouping cannot show.
    fields = {"scalar": number(identity, rounded=False)} | EXACT_FLAG
    dtype = _with_scalar(numeric)
    return _elementwise(name, fields=fields, operands=(1, MANY), dtype=dtype, commutative=True, pointwise=True)


ADD = _associative("Add", 0.0)
MUL = _associative("Mul", 1.0)


def _pair_shape(attrs: Attrs, *shapes: Shape) -> Shape:
    if len(shapes) + (attrs["scalar"] is not None) != 2:
        raise ShapeError("it takes two operands, or one and a scalar")
    return broadcast(*shapes)


def _pair(name: str, dtype: DtypeRule = numeric, commutative: bool = False) -> Op:
    fields = {"scalar": number(None, -math.inf, math.inf)}
    if name not in ("And", "Or", "Xor"):
        fields |= EXACT_FLAG
    dtype = _with_scalar(dtype)
    return _elementwise(
        name, _pair_shape, fields=fields, operands=(1, 2), dtype=dtype, commutative=commutative, pointwise=True
    )


SUB, POW, FLOOR_DIV, REMAINDER, FMOD = map(_pair, ("Sub", "Pow", "FloorDiv", "Remainder", "Fmod"))
DIV, ATAN2 = (_pair(name, alike(FLOAT)) for name in ("Div", "Atan2"))
MAXIMUM, MINIMUM = (_pair(name, commutative=True) for name in ("Maximum", "Minimum"))
_comparison = alike(FLOAT, INT, BOOL, result=BOOL)
LESS, LESS_EQUAL, GREATER, GREATER_EQUAL = (
    _pair(name, _comparison) for name in ("Less", "LessEqual", "Greater", "GreaterEqual")
)
EQUAL, NOT_EQUAL = (_pair(name, _comparison, commutative=True) for name in ("Equal", "NotEqual"))
AND, OR, XOR = (_pair(name, alike(BOOL), commutative=True) for name in ("And", "Or", "Xor"))
PAIRS = [SUB, POW, FLOOR_DIV, REMAINDER, FMOD, DIV, ATAN2, MAXIMUM, MINIMUM, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL]
PAIRS += [EQUAL, NOT_EQUAL, AND, OR, XOR]


def _where_dtype(attrs: Attrs, dtypes: list[str]) -> str:
    require(dtypes[0] == BOOL, "the first operand, the condition, must have dtype Bool")
    return any_dtype(attrs, dtypes[1:])


WHERE = _elementwise("Where", operands=(3, 3), dtype=_where_dtype)
# These two are defined where their formulas are not: 0 * log(0) is 0, and the loss stops at 100.
XLOGY = _elementwise("XLogY", operands=(2, 2), pointwise=True)
BINARY_CROSS_ENTROPY = _elementwise("BinaryCrossEntropy", operands=(2, 2), pointwise=True)
# The squares of its operands may overflow where it does not.
HYPOT = _elementwise("Hypot", operands=(2, 2), commutative=True, pointwise=True)

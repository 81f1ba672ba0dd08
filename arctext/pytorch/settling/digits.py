"""Finds the numbers for which six digits are not enough, and marks their operations `exact`.

Six digits make two libraries agree, and are harmless in a factor that feeds a layer. They are wrong where the error is
amplified. This follows the data backwards from each such place, as far as the next layer.
"""

import math
from collections.abc import Iterable, Mapping
from enum import IntFlag, auto
from typing import Any

import numpy as np

from arctext import ops
from arctext.graph.fields import FLOAT32_MAX, round_number, whole_divisor
from arctext.graph.sorting import topological
from arctext.ops import ADD, CLAMP, CONSTANT, DIV, FLOAT, MUL, SUB, Node, Op, fixed_values
from arctext.ops.arithmetic import PAIRS
from arctext.ops.endpoints import fill_of, is_table


class Need(IntFlag):
    """What a node's users need of its value."""

    NONZERO = auto()  # a relative error is harmless, but a cancellation before it would not be
    DIGITS = auto()  # every digit shows in the result
    TERM = auto()  # it is added to something, which would take over its scalar
    FACTOR = auto()  # it is multiplied by a number, which would merge with its scalar
    COFACTOR = auto()  # it is multiplied by a tensor, after which its own factors would come in any order


def _named(names: str) -> set[Op]:
    return {ops.OPS[name] for name in names.split()}


JUMPING = _named(
    "Floor Ceil Round Trunc Frac Sign FloorDiv Remainder Fmod Less LessEqual Greater GreaterEqual Equal NotEqual "
    "SearchSorted"
)
_STEEP = JUMPING | _named("Sin Cos Tan Sinc Log1p Asin Acos Atanh Acosh Erfinv BinaryCrossEntropy")
_SINGULAR_AT_ZERO = _named("Log Log2 Log10 Sqrt Rsqrt Reciprocal XLogY")
AMPLIFYING = _STEEP | _SINGULAR_AT_ZERO | {DIV, ops.POW, ops.CAST}

_MOVING = _named("Reshape Permute Expand Slice Detach")
_SELECTING = _MOVING | _named("Concat Where Index Gather Flip Roll Pad SliceWrite Max Min Dropout")
_COMBINING = _named("Sum Mean Prod CumSum MatMul Einsum Scatter IndexWrite Norm AvgPool MaxPool Resize")
_NEVER_NEGATIVE = _named("Abs Exp Sqrt Rsqrt ReLU ReLU6 Sigmoid Softplus Softmax Norm Var Std Statistic")
_GUARD = 1e-3  # a positive term below this only keeps a value away from zero


def keep_digits(output: Node, unrounded: Mapping[Node, Any], is_double: bool) -> None:
    """Changes a newly recorded graph. `unrounded` has each table's values and each Clamp's bounds in full."""
    marker = _Marker(unrounded, is_double)
    for node in reversed(topological([output])):
        marker.visit(node)


def rounds_to_whole(number: float) -> bool:
    """Whether six digits would make a whole number of one that float32 tells from it, as of 1 - 1e-7."""
    return abs(number) < 1e7 and (whole := round_number(number)).is_integer() and bool(np.float32(number) != whole)


class _Marker:
    def __init__(self, unrounded: Mapping[Node, Any], is_double: bool) -> None:
        self.unrounded, self.is_double = unrounded, is_double
        self.needs: dict[Node, Need] = {}

    def visit(self, node: Node) -> None:
        need, op = self.needs.get(node, Need(0)), node.op
        if op is CONSTANT:
            self._constant(node, need)
        elif op is ADD or op is SUB:
            self._sum(node, need)
        elif op is MUL or op is DIV:
            self._product(node, need)
        else:
            self._function(node, need)

    def _ask(self, operands: Iterable[Node], need: int) -> None:
        for x in operands if need else ():
            self.needs[x] = self.needs.get(x, Need(0)) | need

    def _shortest(self, number: float) -> float:
        """The shortest decimal that gives the same number in the model's precision."""
        return number if self.is_double or abs(number) >= FLOAT32_MAX else float(str(np.float32(number)))

    def _loses_digits(self, number: float, need: Need) -> bool:
        if need & Need.DIGITS:
            return abs(number) < FLOAT32_MAX and self._shortest(number) != self._shortest(round_number(number))
        return rounds_to_whole(number)

    def _constant(self, node: Node, need: Need) -> None:
        if node.dtype != FLOAT:
            return
        values = node.attrs["values"]
        if need & Need.DIGITS and (table := self.unrounded.get(node)) is not None and table.min() != table.max():
            if ((fixed_values.rounded(table).astype(table.dtype) != table) & (abs(table) < FLOAT32_MAX)).any():
                values = fixed_values.encode(table.astype(str).astype(np.float64), exact=True)
                node.attrs = node.attrs | {"values": values, "exact": True}
        elif (
            not is_table(node)
            and (need & Need.DIGITS or node not in self.unrounded)
            and self._loses_digits(values, need)
        ):
            node.attrs = node.attrs | {"values": self._shortest(values), "exact": True}

    def _make_exact(self, node: Node, op: Op, x: Node, scalar: float) -> None:
        if x.shape != node.shape:
            x = ops.make(ops.EXPAND, x, size=node.shape)
        op, name = {ops.MAXIMUM: (CLAMP, "min"), ops.MINIMUM: (CLAMP, "max")}.get(op, (op, "scalar"))
        node.op, node.inputs, node.unordered = op, [x], op.commutative
        node.attrs = op.defaults | {name: self._shortest(scalar), "exact": True}

    def _sum(self, node: Node, need: Need) -> None:
        x, scalar, comes_first = _scalar_operand(node)
        if scalar == 0 and not comes_first:
            return self._ask([x], need)
        is_guard = node.op is ADD and scalar is not None and 0 < scalar < _GUARD
        if need & Need.NONZERO and not is_guard:
            if not _is_never_negative(node):
                need |= Need.DIGITS
            elif scalar:  # it stays far from zero
                need &= ~Need.NONZERO
        passed = need & (Need.NONZERO | Need.DIGITS)
        is_merged = node.op is ADD or scalar is not None  # a difference of two tensors stays one
        self._ask(node.inputs if scalar is None else [x], passed | Need.TERM if passed and is_merged else passed)
        if scalar is None or node.dtype != FLOAT:
            return None
        if self._loses_digits(scalar, need) or (need & Need.TERM and need & Need.DIGITS):
            if node.op is SUB and comes_first:
                x = ops.make(MUL, x, scalar=-1.0)
            self._make_exact(node, ADD, x, -scalar if node.op is SUB and not comes_first else scalar)
        return None

    def _product(self, node: Node, need: Need) -> None:
        x, scalar, comes_first = _scalar_operand(node)
        passed = need & (Need.NONZERO | Need.DIGITS)
        if node.op is DIV and (comes_first or not scalar):
            self._ask(node.inputs, passed)
            return self._ask(node.inputs[1:], Need.NONZERO)
        if scalar == 1 or scalar == -1:
            return self._ask([x], need if scalar == 1 else need & ~Need.TERM)
        is_delicate = need & Need.DIGITS and node.dtype == FLOAT
        if scalar is None:
            self._ask(node.inputs, passed | Need.COFACTOR if is_delicate else passed)
            if is_delicate and need & Need.COFACTOR and any(is_table(_unmoved(x)) for x in node.inputs):
                node.attrs = node.attrs | {"exact": True}
            return None
        self._ask([x], passed | Need.FACTOR if is_delicate else passed)
        factor = scalar if node.op is MUL else 1 / scalar
        if is_delicate and scalar and math.isfinite(scalar):
            # Code writes a rounded 1 / n as a division by n, and any other factor as it is.
            divisor = whole_divisor(round_number(factor))
            is_binary = abs(math.frexp(factor)[0]) == 0.5
            if divisor:
                is_kept = divisor == 1 / factor and is_binary if node.op is MUL else divisor == scalar
            else:
                is_kept = not self._loses_digits(factor, need) and (node.op is MUL or is_binary)
            if not is_kept or need & (Need.FACTOR | Need.COFACTOR):
                self._make_exact(node, node.op, x, scalar)
        elif node.dtype == FLOAT and rounds_to_whole(scalar):
            self._make_exact(node, node.op, x, scalar)
        return None

    def _function(self, node: Node, need: Need) -> None:
        op, passed = node.op, need & (Need.NONZERO | Need.DIGITS)
        x, scalar, comes_first = _scalar_operand(node) if op in PAIRS else (node, None, False)
        if op in _STEEP or (op is ops.CAST and node.dtype == ops.INT):
            passed = need = Need.DIGITS
        elif op in _SINGULAR_AT_ZERO or (op is ops.POW and scalar is not None and scalar < 1 and not comes_first):
            passed |= Need.NONZERO
        elif op in _MOVING:
            passed = need
        elif op in _COMBINING and not any(_unmoved(x).op is ops.PARAMETER for x in node.inputs):  # or it is a layer
            passed &= Need.DIGITS
        elif not (op.pointwise or op in _SELECTING):
            return
        if scalar is None or comes_first or x.dtype != FLOAT:
            self._ask(node.inputs, passed)
        else:
            self._ask([x], passed)
            if self._loses_digits(scalar, need):
                self._make_exact(node, op, x, scalar)
        bounds = self.unrounded.get(node, {}) if node.dtype == FLOAT else {}
        if any(self._loses_digits(bound, need) for bound in bounds.values()):
            node.attrs = node.attrs | {name: self._shortest(bound) for name, bound in bounds.items()} | {"exact": True}


def _unmoved(node: Node) -> Node:
    while node.op in _MOVING:
        node = node.inputs[0]
    return node


def _scalar_operand(node: Node) -> tuple[Node, float | None, bool]:
    """Of a recorded operation on two values: the tensor, the number if there is one, and whether that must be first."""
    first, second = node.inputs[0], node.inputs[-1]
    if len(node.inputs) == 2:
        if (scalar := fill_of(_unmoved(second))) is not None:
            return first, scalar, False
        if (scalar := fill_of(_unmoved(first))) is not None:
            return second, scalar, not node.op.commutative
    return first, None, False


def _is_never_negative(node: Node, depth: int = 8) -> bool:
    op = node.op
    if op is CONSTANT:
        return fixed_values.summary(node.attrs["values"]).low >= 0
    is_square = (op is ops.POW and _scalar_operand(node)[1:] == (2, False)) or (op is MUL and len({*node.inputs}) == 1)
    if op in _NEVER_NEGATIVE or is_square or (op is CLAMP and node.attrs["min"] >= 0):
        return True
    keeps_sign = op in _MOVING or op in (ADD, MUL, DIV, ops.SUM, ops.MEAN, ops.AVG_POOL, ops.POW)
    keeps_sign = keeps_sign or (op is ops.PAD and node.attrs["value"] >= 0)
    return keeps_sign and depth > 0 and all(_is_never_negative(x, depth - 1) for x in node.inputs)

"""Element-wise operations on several tensors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from arctext import ops
from arctext.errors import UnsupportedError
from arctext.graph.shapes import check_fixed
from arctext.ops import BOOL, FLOAT, INT, Op
from arctext.pytorch.bindings.conversions import NARROW_INTEGERS
from arctext.pytorch.bindings.registry import bind, binds
from arctext.pytorch.recording.dtypes import dtype_of
from arctext.pytorch.recording.tracer import Tracer


def promoted(*values: Any) -> str:
    kinds = set(map(dtype_of, values))
    if FLOAT in kinds:
        return FLOAT
    return INT if INT in kinds else BOOL


def _pair(op: Op, t: Tracer, x: Any, other: Any) -> Tensor:
    if op in (ops.EQUAL, ops.NOT_EQUAL) and (other is None or isinstance(other, str)):
        return NotImplemented  # Python then compares them as objects
    kind = FLOAT if op in (ops.DIV, ops.ATAN2, ops.XLOGY, ops.HYPOT) else promoted(x, other)
    if kind == BOOL:
        op = {ops.ADD: ops.OR, ops.MUL: ops.AND, ops.MAXIMUM: ops.OR, ops.MINIMUM: ops.AND}.get(op, op)
    result = t.apply(op, x, other, kind=kind)
    if kind == INT and op in (ops.ADD, ops.SUB, ops.MUL, ops.POW) and result.dtype in NARROW_INTEGERS:
        raise UnsupportedError(f"{result.dtype} wraps around, and the text's integers do not")
    return result


def _bind_pair(op: Op, *names: str, operator: str = "") -> None:
    """`operator` is the name in Python's special methods, such as "add" for `__add__` and `__radd__`."""
    bind(partial(_pair, op), *names)
    if operator:
        bind(partial(_pair, op), f"__{operator}__")
        bind(lambda t, x, other: _pair(op, t, other, x), f"__r{operator}__")


_bind_pair(ops.ADD, operator="add")
_bind_pair(ops.MUL, "mul", "multiply", operator="mul")
_bind_pair(ops.SUB, operator="sub")
_bind_pair(ops.DIV, "true_divide", operator="truediv")
_bind_pair(ops.DIV, operator="div")
_bind_pair(ops.POW, operator="pow")
_bind_pair(ops.FLOOR_DIV, "floor_divide", operator="floordiv")
_bind_pair(ops.REMAINDER, "remainder", operator="mod")
_bind_pair(ops.XLOGY, "xlogy")
_bind_pair(ops.FMOD, "fmod")
_bind_pair(ops.ATAN2, "atan2", "arctan2")
_bind_pair(ops.MAXIMUM, "maximum")
_bind_pair(ops.MINIMUM, "minimum")
_bind_pair(ops.LESS, "lt", "less", "__lt__")
_bind_pair(ops.LESS_EQUAL, "le", "less_equal", "__le__")
_bind_pair(ops.GREATER, "gt", "greater", "__gt__")
_bind_pair(ops.GREATER_EQUAL, "ge", "greater_equal", "__ge__")
_bind_pair(ops.EQUAL, "eq", "__eq__")
_bind_pair(ops.NOT_EQUAL, "ne", "not_equal", "__ne__")
for _op in ops.AND, ops.OR, ops.XOR:
    _name = _op.name.lower()
    _bind_pair(_op, f"bitwise_{_name}", operator=_name)
    bind(lambda t, x, other, op=_op: t.apply(op, x, other, kind=BOOL), f"logical_{_name}")


def _scaled_pair(op: Op, t: Tracer, x: Any, other: Any, alpha: float = 1) -> Tensor:
    if isinstance(alpha, Tensor) and not isinstance(other, Tensor):  # the old order, add(x, alpha, other)
        other, alpha = alpha, other
    if alpha != 1:
        other = _pair(ops.MUL, t, other, alpha) if t.is_live(other) else other * alpha
    return _pair(op, t, x, other)


bind(partial(_scaled_pair, ops.ADD), "add")
bind(partial(_scaled_pair, ops.SUB), "sub", "subtract")
bind(lambda t, x, other, alpha=1: _scaled_pair(ops.SUB, t, other, x, alpha), "rsub")
bind(lambda t, x, exponent: _pair(ops.POW, t, x, exponent), "pow")
bind(lambda t, x: _pair(ops.MUL, t, x, -1), "neg", "negative", "__neg__")
bind(lambda t, x: _pair(ops.POW, t, x, 2), "square")


@binds("div", "divide")
def _div(t: Tracer, x: Any, other: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return _pair(ops.FLOOR_DIV, t, x, other)
    if rounding_mode is None:
        return _pair(ops.DIV, t, x, other)
    with t:
        return (x / other).trunc() if promoted(x, other) == FLOAT else (x - torch.fmod(x, other)) // other


@binds(torch.where)
def _where(t: Tracer, condition: Tensor, input: Any = None, other: Any = None) -> Tensor:
    if input is None or other is None:
        raise UnsupportedError("the size of its result depends on a tensor's values")
    choices = [t.node(value, promoted(input, other)) for value in (input, other)]
    return t.wrap(t.make(ops.WHERE, t.node(condition, BOOL), *choices), input, other, condition)


@binds("masked_fill")
def masked_fill(t: Tracer, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return t.wrap(t.make(ops.WHERE, t.node(mask, BOOL), t.node(value, dtype_of(x)), t.node(x)), x, mask)


bind(lambda t, x, condition, other: _where(t, condition, x, other), "Tensor.where")


def _add_scaled(combine: Any, x: Tensor, tensor1: Any, tensor2: Any, third: Any = None, *, value: Any = 1) -> Tensor:
    if third is not None:  # the old order, with the factor before the tensors
        value, tensor1, tensor2 = tensor1, tensor2, third
    return x + combine(tensor1, tensor2) * value


bind(partial(_add_scaled, torch.mul), "addcmul", composite=True)
bind(partial(_add_scaled, torch.div), "addcdiv", composite=True)
bind(lambda x, end, weight: x + weight * (end - x), "lerp", composite=True)
bind(lambda x, other: torch.stack(torch.broadcast_tensors(x, other)).logsumexp(0), "logaddexp", composite=True)
_bind_pair(ops.HYPOT, "hypot")


def _diagonals(x: Tensor, diagonal: int) -> Tensor:
    """For each place in a matrix, how far it lies above this diagonal."""
    return torch.arange(x.shape[-1]) - torch.arange(x.shape[-2])[:, None] - diagonal


@binds("tril", composite=True)
def _lower_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    check_fixed(tuple(x.shape[-2:]), "taking a triangle")
    return x.masked_fill(_diagonals(x, diagonal) > 0, 0)


@binds("triu", composite=True)
def _upper_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    check_fixed(tuple(x.shape[-2:]), "taking a triangle")
    return x.masked_fill(_diagonals(x, diagonal) < 0, 0)


@binds("one_hot", composite=True)
def _one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise UnsupportedError("without num_classes, the size of its result depends on a tensor's values")
    return (x.unsqueeze(-1) == torch.arange(num_classes)).long()


@binds("isin", composite=True)
def _is_in(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    del assume_unique  # it only chooses an algorithm
    found = (torch.as_tensor(elements).unsqueeze(-1) == torch.as_tensor(test_elements).flatten()).any(-1)
    return ~found if invert else found

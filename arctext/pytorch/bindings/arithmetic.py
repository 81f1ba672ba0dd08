"""Element-wise operations on several tensors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from arctext import ops
from arctext.errors import UnsupportedError
from arctext.ops import BOOL, FLOAT, INT, Op
from arctext.ops.fields import round_number
from arctext.pytorch.bindings.registry import bind, binds, writes
from arctext.pytorch.bindings.sources import NARROW_INTEGERS
from arctext.pytorch.capture.tracer import Tracer, kind_of
from arctext.pytorch.codegen.site import Site, call, is_spare, typed


def promoted(*values: Any) -> str:
    kinds = set(map(kind_of, values))
    return FLOAT if FLOAT in kinds else INT if INT in kinds else BOOL


def _pair(op: Op, t: Tracer, x: Any, other: Any) -> Tensor:
    kind = FLOAT if op in (ops.DIV, ops.ATAN2) else promoted(x, other)
    if kind == BOOL:
        op = {ops.ADD: ops.OR, ops.MUL: ops.AND, ops.MAXIMUM: ops.OR, ops.MINIMUM: ops.AND}.get(op, op)
    result = t.apply(op, x, other, kind=kind)
    if kind == INT and op in (ops.ADD, ops.SUB, ops.MUL, ops.POW) and result.dtype in NARROW_INTEGERS:
        raise UnsupportedError(f"{result.dtype} wraps around, and the text's integers do not")
    return result


def _bind_pair(op: Op, symbol: str, *names: str, operator: str = "") -> None:
    """`symbol` is Python's operator, or else the torch function's name."""

    def write(site: Site) -> str:
        scalar = site.attrs["scalar"]
        operands = site.operands if scalar is None else [site.x, typed(scalar, site.node.inputs[0].dtype)]
        if not symbol.isalnum():
            return f" {symbol} ".join(operands)
        if op is ops.ATAN2 and scalar is not None:
            operands[1] = f"self.like.new_full((), {operands[1]})"
        return call(f"torch.{symbol}", *operands)

    bind(partial(_pair, op), *names, *([f"__{operator}__"] if operator else []))
    bind(lambda t, x, other: _pair(op, t, other, x), *([f"__r{operator}__"] if operator else []))
    if symbol:
        writes(op)(write)


_bind_pair(ops.ADD, "", operator="add")
_bind_pair(ops.MUL, "", "mul", "multiply", operator="mul")
_bind_pair(ops.SUB, "-", operator="sub")
_bind_pair(ops.DIV, "/", "true_divide", operator="truediv")
_bind_pair(ops.DIV, "/", operator="div")
_bind_pair(ops.POW, "pow", operator="pow")
_bind_pair(ops.FLOOR_DIV, "//", "floor_divide", operator="floordiv")
_bind_pair(ops.REMAINDER, "%", "remainder", operator="mod")
_bind_pair(ops.FMOD, "fmod", "fmod")
_bind_pair(ops.ATAN2, "atan2", "atan2", "arctan2")
_bind_pair(ops.MAXIMUM, "maximum", "maximum")
_bind_pair(ops.MINIMUM, "minimum", "minimum")
_bind_pair(ops.LESS, "<", "lt", "less", "__lt__")
_bind_pair(ops.LESS_EQUAL, "<=", "le", "less_equal", "__le__")
_bind_pair(ops.GREATER, ">", "gt", "greater", "__gt__")
_bind_pair(ops.GREATER_EQUAL, ">=", "ge", "greater_equal", "__ge__")
_bind_pair(ops.EQUAL, "eq", "eq", "__eq__")
_bind_pair(ops.NOT_EQUAL, "ne", "ne", "not_equal", "__ne__")
for _op, _symbol in (ops.AND, "&"), (ops.OR, "|"), (ops.XOR, "^"):
    _name = _op.name.lower()
    _bind_pair(_op, _symbol, f"bitwise_{_name}", operator=_name)
    bind(lambda t, x, other, op=_op: t.apply(op, x, other, kind=BOOL), f"logical_{_name}")


def _scaled_pair(op: Op, t: Tracer, x: Any, other: Any, alpha: float = 1) -> Tensor:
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


def _whole_divisor(factor: float) -> int | None:
    """Six digits of 1/3 would make `(x / 3).floor()` wrong at x = 3, so such a factor is written as a division."""
    divisor = round(1 / factor) if 1e-5 <= abs(factor) < 0.5 else 0
    return divisor if divisor and round_number(1 / divisor) == factor else None


@writes(ops.ADD, ops.MUL)
def _write_associative(site: Site) -> str:
    node, operands = site.node, list(site.operands)
    scalar = [typed(site.attrs["scalar"], node.dtype)] if site.options(scalar="scalar") else []
    if node.op is ops.MUL and len(operands) <= 16 and (divisor := _whole_divisor(site.attrs["scalar"])):
        return f"{' * '.join(operands)} / {divisor}"
    if len(operands) > 16:  # Python's compiler recurses over a long chain of operators
        return call("sum" if node.op is ops.ADD else "math.prod", f"[{', '.join(operands + scalar)}]")
    if node.op is ops.ADD and len(operands) == 2 and not scalar:
        for index, term in enumerate(node.inputs):
            if is_spare(term) and term.shape == node.shape:
                return f"{operands[index]}.add_({operands[1 - index]})"
    return (" + " if node.op is ops.ADD else " * ").join(operands + scalar)


@binds(torch.where)
def _where(t: Tracer, condition: Tensor, input: Any = None, other: Any = None) -> Tensor:
    if input is None or other is None:
        raise UnsupportedError("the size of its result depends on a tensor's values")
    choices = [t.node(value, promoted(input, other)) for value in (input, other)]
    return t.wrap(t.make(ops.WHERE, t.node(condition, BOOL), *choices), input, other, condition)


@binds("masked_fill")
def masked_fill(t: Tracer, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return t.wrap(t.make(ops.WHERE, t.node(mask, BOOL), t.node(value, kind_of(x)), t.node(x)), x, mask)


bind(lambda t, x, condition, other: _where(t, condition, x, other), "Tensor.where")
writes(ops.WHERE)(lambda site: call("torch.where", *site.operands))

bind(lambda x, tensor1, tensor2, value=1: x + tensor1 * tensor2 * value, "addcmul", composite=True)
bind(lambda x, tensor1, tensor2, value=1: x + tensor1 / tensor2 * value, "addcdiv", composite=True)
bind(lambda x, end, weight: x + weight * (end - x), "lerp", composite=True)
bind(lambda x, other: torch.stack(torch.broadcast_tensors(x, other)).logsumexp(0), "logaddexp", composite=True)
bind(lambda x, other: (x**2 + other**2).sqrt(), "hypot", composite=True)


@binds("tril", composite=True)
def _lower_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    return x.masked_fill(torch.ones(x.shape[-2:], dtype=torch.bool).triu(diagonal + 1), 0)


@binds("triu", composite=True)
def _upper_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    return x.masked_fill(torch.ones(x.shape[-2:], dtype=torch.bool).tril(diagonal - 1), 0)


@binds("one_hot", composite=True)
def _one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise UnsupportedError("without num_classes, the size of its result depends on a tensor's values")
    return (x.unsqueeze(-1) == torch.arange(num_classes)).long()

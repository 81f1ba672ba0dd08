"""Runs the few operations that components are made of. It uses NumPy, so that a summary need not import torch."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from arctext import ops
from arctext.graph.shapes import at_batch, concrete
from arctext.ops import Node, Op
from arctext.rules.simplifying.fixed_tensors import values_of

Array = Any  # of NumPy
MOST_VALUES = 2**25  # in one tensor

_DTYPES = {ops.FLOAT: np.float64, ops.INT: np.int64, ops.BOOL: np.bool_}
_erf = np.vectorize(math.erf, otypes=[float])


class CannotRunError(Exception):
    """The region has another operation or too large a tensor, so it gets no name."""


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def gelu(x: Array) -> Array:
    return x * (1 + _erf(x / math.sqrt(2))) / 2


def gelu_by_tanh(x: Array) -> Array:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def mish(x: Array) -> Array:
    return x * np.tanh(np.logaddexp(0, x))


_UNARY: dict[Op, Callable[[Array], Array]] = {
    ops.OPS["Sqrt"]: np.sqrt,
    ops.OPS["Rsqrt"]: lambda x: x**-0.5,
    ops.OPS["Reciprocal"]: lambda x: 1 / x,
    ops.OPS["Erf"]: _erf,
    ops.OPS["Exp"]: np.exp,
    ops.OPS["Sin"]: np.sin,
    ops.OPS["Cos"]: np.cos,
    ops.OPS["Abs"]: np.abs,
    ops.TANH: np.tanh,
    ops.SIGMOID: sigmoid,
    ops.SILU: lambda x: x * sigmoid(x),
    ops.MISH: mish,
    ops.RELU: lambda x: np.maximum(x, 0),
    ops.NOT: np.logical_not,
    ops.CAST: np.asarray,
}
# Each is folded over the operands and then the scalar.
_FOLDED: dict[Op, Callable[[Array, Array], Array]] = {
    ops.ADD: operator.add,
    ops.MUL: operator.mul,
    ops.SUB: operator.sub,
    ops.DIV: operator.truediv,
    ops.POW: np.float_power,
    ops.AND: np.logical_and,
    ops.OR: np.logical_or,
    ops.EQUAL: operator.eq,
    ops.NOT_EQUAL: operator.ne,
    ops.LESS: operator.lt,
    ops.LESS_EQUAL: operator.le,
    ops.GREATER: operator.gt,
    ops.GREATER_EQUAL: operator.ge,
}


def _slices(node: Node) -> tuple[slice, ...]:
    attrs, kept = node.attrs, [slice(None)] * len(node.shape)
    steps = attrs["step"] or (1,) * len(attrs["axes"])
    for axis, *bounds in zip(attrs["axes"], *map(concrete, (attrs["start"], attrs["stop"], steps))):
        kept[axis] = slice(*bounds)
    return tuple(kept)


def _written(node: Node, target: Array, values: Array) -> Array:
    result = target.copy()
    result[_slices(node)] = values
    return result


def _indexed(node: Node, table: Array, *indices: Array) -> Array:
    """A position past the end reads the last entry, since a mask is also tried at far positions."""
    first = node.attrs["axis"]
    within = [np.minimum(index, size - 1) for index, size in zip(indices, table.shape[first:])]
    return table[(slice(None),) * first + tuple(within)]


def _norm(node: Node, x: Array) -> Array:
    order = node.attrs["order"]
    return (np.abs(x) ** order).sum(node.attrs["axes"], keepdims=True) ** (1 / order)


_OTHERS: dict[Op, Callable[..., Array]] = {
    ops.CONSTANT: lambda node: np.broadcast_to(values_of(node), concrete(node.shape)),
    ops.POSITIONS: lambda node: np.arange(at_batch(node.shape[0])),
    ops.SIZE: lambda node: at_batch(node.attrs["value"]),
    ops.GELU: lambda node, x: gelu(x) if node.attrs["approximate"] == "None" else gelu_by_tanh(x),
    ops.CLAMP: lambda node, x: np.clip(x, node.attrs["min"], node.attrs["max"]),
    ops.WHERE: lambda node, *operands: np.where(*operands),
    ops.MEAN: lambda node, x: x.mean(node.attrs["axes"], keepdims=True),
    ops.SUM: lambda node, x: x.sum(node.attrs["axes"], keepdims=True),
    ops.VAR: lambda node, x: x.var(node.attrs["axes"], ddof=node.attrs["correction"], keepdims=True),
    ops.NORM: _norm,
    ops.CUM_SUM: lambda node, x: x.cumsum(node.attrs["axis"]),
    ops.MATMUL: lambda node, a, b: a @ b,
    ops.RESHAPE: lambda node, x: x.reshape(concrete(node.shape)),
    ops.EXPAND: lambda node, x: np.broadcast_to(x, concrete(node.shape)),
    ops.PERMUTE: lambda node, x: x.transpose(node.attrs["axes"]),
    ops.CONCAT: lambda node, *operands: np.concatenate(operands, node.attrs["axis"]),
    ops.FLIP: lambda node, x: np.flip(x, node.attrs["axes"]),
    ops.SLICE: lambda node, x: x[_slices(node)],
    ops.SLICE_WRITE: _written,
    ops.INDEX: _indexed,
}


def can_run(node: Node) -> bool:
    return node.op in _UNARY or node.op in _FOLDED or node.op in _OTHERS


def evaluate(output: Node, given: Mapping[Node, Array]) -> Array:
    """The output's values for one sample, from those that are given and from fixed ones."""
    values = dict(given)
    with np.errstate(all="ignore"):
        for node in ops.topological([output], lambda x: [] if x in given else x.inputs):
            if node not in given:
                values[node] = np.asarray(_applied(node, [values[x] for x in node.inputs]), _DTYPES[node.dtype])
    return values[output]


def _applied(node: Node, operands: list[Array]) -> Array:
    shape = concrete(node.shape)
    if node.op.pointwise or node.op.family == "reduction":  # these are also run on less than their real operands
        shape = np.broadcast_shapes(*[x.shape for x in operands])
    if math.prod(shape) > MOST_VALUES or not can_run(node):
        raise CannotRunError
    if node.op in _UNARY:
        return _UNARY[node.op](*operands)
    if node.op in _FOLDED:
        scalar = node.attrs["scalar"]
        return reduce(_FOLDED[node.op], operands if scalar is None else [*operands, scalar])
    return _OTHERS[node.op](node, *operands)


def agree(found: Array, wanted: Array, scale: Array = 0) -> bool:
    """To the six digits that a text keeps. `scale` is that of the terms, which may cancel."""
    return found.shape == wanted.shape and bool(np.all(np.abs(found - wanted) <= 2e-5 * (np.abs(wanted) + scale)))


def random_values(shape: tuple[int, ...], seed: int) -> Array:
    if math.prod(concrete(shape)) > MOST_VALUES:
        raise CannotRunError
    return np.random.default_rng(seed).standard_normal(concrete(shape))

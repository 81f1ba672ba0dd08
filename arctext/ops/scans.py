"""Operations along one axis."""

from collections.abc import Callable
from dataclasses import replace

from arctext.graph.fields import Field, flag, integer
from arctext.graph.op import FLOAT, INT, Attrs, DtypeRule, Op, alike, floating, numeric
from arctext.graph.shapes import Shape, check_axes, check_fixed, require, with_axis
from arctext.ops.wirings import (
    ordered_along_axes,
    unordered_along_axes,
)


def _along_shape(attrs: Attrs, shape: Shape) -> Shape:
    check_axes((attrs["axis"],), shape)
    return shape


def _best_shape(attrs: Attrs, shape: Shape) -> Shape:
    return with_axis(_along_shape(attrs, shape), attrs["axis"], 1)


def _top_shape(attrs: Attrs, shape: Shape) -> Shape:
    axis, count = attrs["axis"], attrs["count"]
    check_axes((axis,), shape)
    check_fixed((shape[axis],), "choosing a fixed number of values")
    require(count <= shape[axis], f"an axis of {shape[axis]} has no {count} largest values")
    return with_axis(shape, axis, count)


_AXIS = {"axis": integer()}
_positions = alike(FLOAT, INT, result=INT)


def _scan(name: str, shape: Callable[..., Shape] = _along_shape, dtype: DtypeRule = floating, **fields: Field) -> Op:
    return Op(name, shape, _AXIS | fields, dtype=dtype, family="scan", wiring=ordered_along_axes)


SOFTMAX = replace(_scan("Softmax"), wiring=unordered_along_axes)
LOG_SOFTMAX = replace(_scan("LogSoftmax"), wiring=unordered_along_axes)
LOG_CUM_SUM_EXP = _scan("LogCumSumExp")
CUM_SUM = _scan("CumSum", dtype=numeric)
CUM_PROD = _scan("CumProd", dtype=numeric)
ARG_CUM_MAX = _scan("ArgCumMax", dtype=_positions)
ARG_CUM_MIN = _scan("ArgCumMin", dtype=_positions)
ARG_MAX = _scan("ArgMax", _best_shape, _positions)
ARG_MIN = _scan("ArgMin", _best_shape, _positions)
ARG_SORT = _scan("ArgSort", dtype=_positions, descending=flag(), stable=flag())
ARG_TOP = _scan("ArgTop", _top_shape, _positions, count=integer(minimum=1), largest=flag(True), sorted=flag(True))

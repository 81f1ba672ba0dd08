"""Operations along one axis."""

from arctext.graph.fields import flag, integer
from arctext.graph.op import FLOAT, INT, Attrs, Op, alike, numeric
from arctext.graph.shapes import Shape, check_axes, check_fixed, require, with_axis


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

SOFTMAX, LOG_SOFTMAX, LOG_CUM_SUM_EXP = (
    Op(name, _along_shape, _AXIS, family="scan") for name in ("Softmax", "LogSoftmax", "LogCumSumExp")
)
ARG_CUM_MAX, ARG_CUM_MIN = (
    Op(name, _along_shape, _AXIS, family="scan", dtype=_positions) for name in ("ArgCumMax", "ArgCumMin")
)
CUM_SUM, CUM_PROD = (Op(name, _along_shape, _AXIS, family="scan", dtype=numeric) for name in ("CumSum", "CumProd"))
ARG_MAX, ARG_MIN = (Op(name, _best_shape, _AXIS, family="scan", dtype=_positions) for name in ("ArgMax", "ArgMin"))
ARG_SORT = Op(
    "ArgSort", _along_shape, _AXIS | {"descending": flag(), "stable": flag()}, family="scan", dtype=_positions
)
ARG_TOP = Op(
    "ArgTop",
    _top_shape,
    _AXIS | {"count": integer(minimum=1), "largest": flag(True), "sorted": flag(True)},
    family="scan",
    dtype=_positions,
)

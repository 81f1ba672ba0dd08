"""Dropout and stochastic depth. They act in training only, unless `always` is set."""

from arctext.graph.fields import Field, choice, flag, number
from arctext.graph.op import Attrs, Op
from arctext.graph.shapes import Shape, require
from arctext.ops.wirings import elementwise


def _dropout_shape(attrs: Attrs, shape: Shape) -> Shape:
    require(0 <= attrs["rate"] <= 1, "the rate must lie between 0 and 1")
    require(attrs["drops"] != "Channels" or 2 <= len(shape) <= 5, "dropping channels needs two to five axes")
    require(attrs["drops"] != "Samples" or shape, "dropping samples needs an axis of them")
    return shape


def _dropping(name: str, *drops: str, **fields: Field) -> Op:
    every = {"rate": number(low=0, high=1), "drops": choice(*drops, default=drops[0]), **fields, "always": flag()}
    return Op(name, _dropout_shape, every, family="dropout", wiring=elementwise, repeatable=False)


DROPOUT = _dropping("Dropout", "Values", "Channels", alpha=flag())
STOCHASTIC_DEPTH = _dropping("StochasticDepth", "Samples", "Batches", rescales=flag(True))

"""Dropout and stochastic depth. They act in training only, unless `always` is set."""

from arctext.ops.core import Attrs, Make, Node, Op, passes
from arctext.ops.fields import Field, choice, flag, number
from arctext.ops.movement import RESHAPE
from arctext.ops.shapes import Shape, require
from arctext.ops.sources import fill_of


def _dropout_shape(attrs: Attrs, shape: Shape) -> Shape:
    require(0 <= attrs["rate"] <= 1, "the rate must lie between 0 and 1")
    require(attrs["drops"] != "Channels" or 2 <= len(shape) <= 5, "dropping channels needs two to five axes")
    require(attrs["drops"] != "Samples" or shape, "dropping samples needs an axis of them")
    return shape


def _simplify_dropout(make: Make, node: Node) -> Node | None:
    source, attrs = node.inputs[0], node.attrs
    if attrs["rate"] == 0 or (fill_of(source) == 0 and not attrs.get("alpha")):
        return source
    if attrs["drops"] == "Channels" and set(node.shape[2:]) <= {1}:
        node.update(drops="Values")
    if node.attrs["drops"] == "Values" and source.op is RESHAPE:  # so that a linear layer can take the flattening
        return make(RESHAPE, make(DROPOUT, source.inputs[0], **node.attrs), size=node.shape)
    return None


def _dropping(name: str, *drops: str, **fields: Field) -> Op:
    every = {"rate": number(low=0, high=1), "drops": choice(*drops, default=drops[0]), **fields, "always": flag()}
    return Op(name, _dropout_shape, every, simplify=_simplify_dropout, channels=passes, repeatable=False)


DROPOUT = _dropping("Dropout", "Values", "Channels", alpha=flag())
STOCHASTIC_DEPTH = _dropping("StochasticDepth", "Samples", "Batches", rescales=flag(True))

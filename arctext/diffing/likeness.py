"""How alike two operations are: three keys from strict to loose, and a score for their surroundings."""

from collections.abc import Callable, Hashable, Iterable

from arctext.ops import Node
from arctext.ops.queries import is_depthwise

Keys = dict[Node, int]
Features = dict[Hashable, float]  # each thing near a node, with its weight

_SIZE_ATTRIBUTES = {"size", "counts", "channels", "features", "start", "stop", "values"}
_INTERCHANGEABLE = ("activation", "norm", "pooling")


def exact_key(node: Node) -> Hashable:
    """Equal for the same operation at the same size."""
    operand_shape = node.inputs[0].shape if len(node.inputs) == 1 else None
    return node.op, node.shape, *node.attrs.values(), operand_shape


def form_key(node: Node) -> Hashable:
    """Equal for operations that differ in size alone."""
    attrs = node.attrs
    if is_depthwise(node):  # its groups are its width
        attrs = attrs | {"groups": 0}
    return node.op, *[value for name, value in attrs.items() if name not in _SIZE_ATTRIBUTES]


def family_key(node: Node) -> Hashable:
    """Equal for operations that can stand in each other's place."""
    if node.op.family in _INTERCHANGEABLE:
        return node.op.family
    return node.op


def numbered(nodes: Iterable[Node], key: Callable[[Node], Hashable]) -> Keys:
    """A small number for each node's key, which is quick to compare and can be sorted."""
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(key(node), len(numbers)) for node in nodes}


def overlap(ours: Features, theirs: Features) -> float:
    """The weighted Jaccard index, from 0 to 1. It is rounded, so that the order of a sum breaks no tie."""
    shared = sum([min(weight, theirs[feature]) for feature, weight in ours.items() if feature in theirs])
    union = sum(ours.values()) + sum(theirs.values()) - shared
    return round(shared / (union or 1), 9)

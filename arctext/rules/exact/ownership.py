"""A weight with one use belongs to its layer, and a parameter has the shape in which it is used."""

from arctext.graph.node import Node
from arctext.graph.op import is_statistic
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.weight_expressions import Reshaped
from arctext.ops import PARAMETER, RESHAPE, STATISTIC


def reshape_parameters(build: Builder, nodes: list[Node]) -> Replacements:
    """Reshape(Parameter) -> Parameter of that shape, if nothing else reads it"""
    replacements = {}
    for node in nodes:
        if node.op is not RESHAPE:
            continue
        source = node.inputs[0]
        if source.op in (PARAMETER, STATISTIC) and len(source.users) == 1:
            held = build.weights.get(source)
            weights = held and {"": Reshaped(held[""], node.shape)}
            build.origin = source.origin
            replacements[node] = build.learning(weights, source.op, size=node.shape)
    return replacements


def own_weights(build: Builder, nodes: list[Node]) -> Replacements:
    """Linear(x, Parameter, Parameter) -> Linear(x), if nothing else reads them. So too for every other layer."""
    replacements = {}
    for node in nodes:
        if not node.op.slots or not node.attrs["given_weights"]:
            continue
        count = node.op.operands[0]
        given = dict(zip(node.slots(), node.inputs[count:]))
        if all(_can_fill(slot, x) for slot, x in given.items()):
            weights = {slot: build.weights[x][""] for slot, x in given.items() if x in build.weights}
            attrs = node.attrs | {"given_weights": False}
            build.origin = node.origin
            replacements[node] = build.learning(weights, node.op, *node.inputs[:count], **attrs)
    return replacements


def _can_fill(slot: str, tensor: Node) -> bool:
    wanted = STATISTIC if is_statistic(slot) else PARAMETER
    return tensor.op is wanted and len(tensor.users) == 1

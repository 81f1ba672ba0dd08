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
        if node.op is RESHAPE and (source := node.inputs[0]).op in (PARAMETER, STATISTIC) and len(source.users) == 1:
            weights = {"": Reshaped(build.weights[source][""], node.shape)} if source in build.weights else None
            build.origin = source.origin
            replacements[node] = build.learning(weights, source.op, size=node.shape)
    return replacements


def own_weights(build: Builder, nodes: list[Node]) -> Replacements:
    """Linear(x, Parameter, Parameter) -> Linear(x), if nothing else reads them. So too for every other layer."""
    replacements = {}
    for node in nodes:
        if node.op.slots and node.attrs["given_weights"]:
            count = node.op.operands[0]
            given = dict(zip(node.slots(), node.inputs[count:]))
            if all(
                x.op is (STATISTIC if is_statistic(slot) else PARAMETER) and len(x.users) == 1
                for slot, x in given.items()
            ):
                weights = {slot: build.weights[x][""] for slot, x in given.items() if x in build.weights}
                attrs, build.origin = node.attrs | {"given_weights": False}, node.origin
                replacements[node] = build.learning(weights, node.op, *node.inputs[:count], **attrs)
    return replacements

"""Rewrites an Architecture with another rule set than the exact one."""

from arctext.architecture import Architecture
from arctext.collector import collector_paused
from arctext.graph.node import Node, Origin
from arctext.graph.rewrite import RuleSet, Weights, rewrite


@collector_paused()
def rewritten(arch: Architecture, rule_set: RuleSet, weights: Weights | None = None) -> Architecture:
    """The architecture that the rules make of `arch`, which stays as it is. `weights` is extended to its nodes.

    Each new node's `origin.node` is the node of `arch` that it stands for.
    """
    inputs, nodes = copied(arch, weights)
    return Architecture.from_graph(inputs, rewrite(nodes, rule_set, weights)[-1], weights)


def copied(arch: Architecture, weights: Weights | None = None) -> tuple[list[Node], list[Node]]:
    """Copies of the Input nodes and of all nodes, for the engine to use up."""
    copies: dict[Node, Node] = {}
    for node in arch.nodes:
        origin = Origin(node.origin.module, node=node)
        copies[node] = Node(node.op, node.attrs, [copies[x] for x in node.inputs], node.shape, node.dtype, origin)
        if weights and node in weights:
            weights[copies[node]] = weights[node]
    return [copies[x] for x in arch.structure.inputs], list(copies.values())

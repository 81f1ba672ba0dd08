"""Rewrites an Architecture with another rule set than the exact one."""

from arctext.architecture import Architecture
from arctext.collector import collector_paused
from arctext.errors import ArcTextError, ShapeError
from arctext.graph.node import Node, make
from arctext.graph.rewrite import RuleSet, Weights, rewrite
from arctext.ops import PARAMETER, STATISTIC, topological


@collector_paused()
def rewritten(arch: Architecture, rule_set: RuleSet, weights: Weights | None = None) -> Architecture:
    """The architecture that the rules make of `arch`, which stays as it is. `weights` is extended to its nodes.

    Each new node's `origin.node` is the node of `arch` that it stands for.
    """
    inputs, nodes = copied(arch, weights)
    try:
        result = rewrite(nodes, rule_set, weights)[-1]
        return Architecture.from_graph(inputs, _with_sizes_recomputed(result, weights), weights)
    except RecursionError:
        raise ArcTextError("a rule never ends, since it applies to a node that it has made itself") from None
    except ShapeError as error:
        raise ArcTextError(f"the rules give no valid network: {error}") from None


def _with_sizes_recomputed(output: Node, weights: Weights | None) -> Node:
    """A rule may change a size or a dtype, which all that follows must then take. The weights must still fit."""
    made: dict[Node, Node] = {}
    for node in topological([output]):
        if not node.inputs:
            made[node] = node
        else:
            made[node] = make(node.op, *[made[x] for x in node.inputs], **node.attrs)
            made[node].origin = node.origin
        if not weights or not (node.op in (PARAMETER, STATISTIC) or (node.owns_weights and node.slots())):
            continue
        if node not in weights:
            raise ArcTextError(f"a rule made a {node.op.name} without weights: give it some with build.learning")
        if node.origin.node and node.origin.node.op is node.op and node.origin.node.slots() != made[node].slots():
            raise ArcTextError(f"a rule changes the size of the weights of unit {node.origin.node.unit}")
        weights[made[node]] = weights[node]
    return made[output]


def copied(arch: Architecture, weights: Weights | None = None) -> tuple[list[Node], list[Node]]:
    """Copies of the Input nodes and of all nodes, for the engine to use up."""
    copies: dict[Node, Node] = {}
    for node in arch.nodes:
        origin = node.origin.rewritten_from(node)
        copies[node] = Node(node.op, node.attrs, [copies[x] for x in node.inputs], node.shape, node.dtype, origin)
        if weights and node in weights:
            weights[copies[node]] = weights[node]
    return [copies[x] for x in arch.structure.inputs], list(copies.values())

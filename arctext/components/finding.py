"""Finds all of a network's components."""

from arctext.architecture import Architecture
from arctext.components.attention import attentions
from arctext.components.component import Component
from arctext.components.conditioning import modulations, preparations
from arctext.components.formulas import formulas
from arctext.components.graph import Graph
from arctext.components.linear_layers import linear_layers
from arctext.components.perceptrons import experts, gated_perceptrons
from arctext.ops import Node


def components(arch: Architecture) -> list[Component]:
    """In the running order of their outputs."""
    return components_of(arch.nodes)


def components_of(nodes: list[Node]) -> list[Component]:
    """`nodes` are a whole network's, each after its operands. Only perceptrons and experts hold other components."""
    graph = Graph(nodes)
    found = list({component.output: component for component in attentions(graph)}.values())
    found += formulas(graph, _nodes_of(found))
    found += [*experts(graph), *gated_perceptrons(graph), *linear_layers(graph)]
    found += modulations(graph, _nodes_of(found))
    found += list(preparations(graph, found))
    return sorted(found, key=lambda component: graph.index[component.output])


def outermost(found: list[Component]) -> dict[Node, Component]:
    """For each node that lies in any, the largest."""
    return {node: component for component in sorted(found, key=lambda x: len(x.nodes)) for node in component.nodes}


def _nodes_of(found: list[Component]) -> set[Node]:
    return {node for component in found for node in component.nodes}

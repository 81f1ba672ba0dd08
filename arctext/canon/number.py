"""Gives units their ids, and puts the operands that have no order into the order of those ids."""

from collections import defaultdict

from arctext.canon.fold import NULL, Unit
from arctext.canon.order import order
from arctext.graph.rewrite import Weights
from arctext.ops import CONCAT, INPUT, Node
from arctext.rules.exact.channels import follow_channels


def number(units: list[Unit], labels: list[str], nodes: list[Node], weights: Weights) -> list[Unit]:
    """Sets each unit's `id` and each node's `unit`. Returns the units by ascending id."""
    position = {unit: index for index, unit in enumerate(units)}
    predecessors = [[position[operand] for operand in unit.operands] for unit in units]

    def operand_places(vertex: int) -> dict[int, tuple[int, ...]]:
        places = defaultdict(list)
        for place, source in enumerate(predecessors[vertex], 1):
            places[source].append(0 if units[vertex].reader.unordered else place)
        return {source: tuple(found) for source, found in places.items()}

    numbered = order(labels, predecessors, operand_places)
    # The longest path can start at a parameter, but a text starts with what reads the input.
    numbered.sort(key=lambda index: not _reads_input(units[index]))
    # Backwards, so that a node which was copied into several units gets the id of the first.
    for id_, index in zip(range(len(units), 0, -1), reversed(numbered)):
        unit = units[index]
        unit.id = id_
        for node in unit.chain:
            node.unit = id_
        for node in filter(None, (unit.merge, unit.bias)):
            node.unit = id_

    sorted_concats = {}
    for node in nodes:
        if not node.unordered:
            continue
        inputs = sorted(node.inputs, key=lambda x: (x.unit, x.op.name))
        if node.op is not CONCAT:
            node.inputs = inputs
        elif inputs != node.inputs:  # the weights that follow must first learn of the new order
            sorted_concats[node] = inputs
    follow_channels(nodes, sorted_concats, weights)
    for node, inputs in sorted_concats.items():
        node.inputs = inputs
    for unit in units:
        if len(unit.operands) > 1 and unit.reader.unordered:
            unit.operands.sort(key=lambda operand: operand.id)
    return [units[index] for index in numbered]


def _reads_input(unit: Unit) -> bool:
    return unit.mode is NULL and (unit.layer.op is INPUT or bool(unit.layer.inputs))

"""Gated perceptrons, and mixtures of experts."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

import numpy as np

from arctext import ops
from arctext.components.component import Component
from arctext.components.evaluation import CannotRunError, agree, evaluate, random_values
from arctext.components.formulas import ACTIVATIONS, MAGNITUDES, is_formula_step
from arctext.components.graph import Graph
from arctext.ops import Node
from arctext.ops.queries import behind_views, value_count

_MOST_GATE_NODES = 14
_MOST_ROUTING_STEPS = 24


def gated_perceptrons(graph: Graph) -> Iterator[Component]:
    """down(activation(gate(x)) * up(x)), where gate and up may be halves of one layer."""
    for down in graph.nodes:
        if down.op is ops.LINEAR:
            found = _gated_perceptron(graph, down)
            if found:
                yield found


def _gated_perceptron(graph: Graph, down: Node) -> Component | None:
    product, last = down.inputs[0], [down]
    if product.op.family == "dropout":
        product, last = product.inputs[0], [product, down]
    if product.op is not ops.MUL or any(len(graph.users[x.inputs[0]]) > 1 for x in last):
        return None
    for nodes, read in graph.regions_before(product, graph.live, _is_gate_step, _MOST_GATE_NODES):
        layers = {x.inputs[0] if x.op is ops.SLICE else x for x in read}
        are_layers = all(x.op is ops.LINEAR for x in layers) and len({x.inputs[0] for x in layers if x.inputs}) == 1
        if len(read) != 2 or not are_layers:
            continue
        whole = {*layers, *read, *nodes, *last}
        is_closed = all(whole.issuperset(graph.users[x]) for x in whole - {down})
        activation = is_closed and graph.once(nodes, partial(_activation, product, read), "gate")
        if activation:
            settings = {"activation": activation, "width": product.shape[-1]}
            return Component("Gated MLP", graph.with_weights(whole), settings)
    return None


def _is_gate_step(node: Node) -> bool:
    return node.op.pointwise and node.op is not ops.CLAMP and is_formula_step(node)


def _activation(product: Node, read: list[Node]) -> str | None:
    gate_values = np.outer(MAGNITUDES, random_values((16,), 0))
    up_values = np.outer(MAGNITUDES[::-1], random_values((16,), 1))
    for gate, up in permutations(read):
        try:
            found = evaluate(product, {gate: gate_values, up: up_values})
        except (CannotRunError, ValueError):  # the second, if a table does not fit these values
            return None
        for name, function in ACTIVATIONS.items():
            if agree(found, function(gate_values) * up_values, np.abs(gate_values * up_values) / 10):
                return name
    return None


def experts(graph: Graph) -> Iterator[Component]:
    """A layer scores the experts, the best are chosen for each token, and their results become one tensor."""
    taken: set[Node] = set()
    for choice in reversed(graph.nodes):
        router = _router(graph, choice) if choice.op is ops.ARG_TOP and choice not in taken else None
        if not router:
            continue
        source = behind_views(router.inputs[0])
        routed = _routed(graph, choice, value_count(source))
        if not routed:
            continue
        nodes = _between(graph, source, routed)
        if all(node.op is not ops.INPUT for node in nodes):
            taken.update(nodes)
            settings = {"experts": choice.inputs[0].shape[-1], "chosen": choice.attrs["count"]}
            yield Component("Experts", graph.with_weights(nodes), settings)


def _between(graph: Graph, source: Node, result: Node) -> list[Node]:
    return ops.topological([result], lambda node: [x for x in _live_operands(graph, node) if x is not source])


def _live_operands(graph: Graph, node: Node) -> list[Node]:
    return [x for x in node.inputs if x in graph.live]


def _router(graph: Graph, choice: Node) -> Node | None:
    """The linear layer whose results, one for each expert, are chosen from."""
    node = choice
    for _ in range(_MOST_ROUTING_STEPS):
        operands = [x for x in _live_operands(graph, node) if x.dtype == ops.FLOAT]
        if not operands:
            return None
        node = min(operands, key=graph.index.__getitem__)
        if node.op.macs:
            return node if node.op is ops.LINEAR and node.shape[-1] == choice.inputs[0].shape[-1] else None
    return None


def _routed(graph: Graph, choice: Node, count: int) -> Node | None:
    """The first tensor of the source's size through which all that follows from the choice flows, after a product."""
    waiting, has_product = set(graph.users[choice]), False
    while waiting:
        node = min(waiting, key=graph.index.__getitem__)
        waiting.remove(node)
        has_product |= bool(node.op.macs)
        if not waiting and has_product and value_count(node) == count:
            return node
        waiting.update(graph.users[node])
    return None

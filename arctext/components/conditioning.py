"""What steers a network beside its activations: masks, positions, time steps, and the scaling that they drive."""

from collections.abc import Iterable, Iterator

from arctext import ops
from arctext.components.component import Component
from arctext.components.graph import Graph
from arctext.components.masks import Mask, terms_of
from arctext.ops import Node
from arctext.ops.queries import behind_views, value_count


def modulations(graph: Graph, taken: set[Node]) -> Iterator[Component]:
    """x * (1 + scale) + shift and x * gate, where the others are computed once for all of x's tokens or pixels."""
    for product in graph.nodes:
        if product.op is not ops.MUL or len(product.inputs) != 2 or product in taken:
            continue
        factor = min(product.inputs, key=value_count)
        if product.attrs["scalar"] != 1 or not _is_spread_over(graph, factor, product):
            continue
        factor = behind_views(factor)
        if factor.op is ops.ADD and factor.attrs["scalar"] == 1:
            nodes = [factor, product] if len(factor.inputs) == 1 and graph.users[factor] == [product] else [product]
            (total, *others) = graph.users[product]
            shifts = [x for x in total.inputs if x is not product]
            is_shifted = total.op is ops.ADD and not others and all(_is_spread_over(graph, x, product) for x in shifts)
            yield Component("Scale and shift", [*nodes, total]) if is_shifted else Component("Scale", nodes)
        elif factor.op in (ops.LINEAR, ops.ADD):
            yield Component("Gate", [product])


def _is_spread_over(graph: Graph, node: Node, result: Node) -> bool:
    return node in graph.hidden and 1 < value_count(node) < value_count(result)


def preparations(graph: Graph, found: list[Component]) -> Iterator[Component]:
    """What is computed from the inputs without any weight is named by what it is for."""
    taken = {node for component in found for node in component.nodes}
    indices = [node.inputs[0] for node in graph.nodes if node.op is ops.EMBEDDING]
    operands = [x for node in graph.nodes if node in graph.learned for x in node.inputs]
    uses = [
        ("Rotary table", [x for component in found if component.kind == "Rotary" for x in component.inputs]),
        ("Mask", [x for component in found if component.kind == "Attention" for x in _masks_of(component)]),
        *[("Token or position ids", [x]) for x in indices],
        *[("Sinusoidal embedding", [x]) for x in dict.fromkeys(operands) if x in graph.live and x not in graph.learned],
    ]
    for kind, results in uses:
        nodes = _unlearned_before(graph, results, taken)
        is_work = any(not node.op.view for node in nodes)
        if is_work and (kind != "Sinusoidal embedding" or _has_sines_and_cosines(nodes)):
            taken.update(nodes)
            yield Component(kind, nodes)


def _masks_of(attention: Component) -> list[Node]:
    """Its operands but the query, the key and the value, and what they were combined from."""
    if attention.output.op is ops.ATTENTION:
        operands = attention.output.inputs[3:]
    else:
        steps = [node for node in attention.nodes if node.op is not ops.MATMUL]
        operands = [x for node in steps for x in node.inputs if x not in attention.nodes]
    return operands + [term.node for x in operands for term in terms_of(Mask(x))]


def _unlearned_before(graph: Graph, results: Iterable[Node], taken: set[Node]) -> list[Node]:
    def is_free(node: Node) -> bool:
        return node in graph.live and node not in graph.learned and node not in taken and node.op is not ops.INPUT

    ends = list(filter(is_free, dict.fromkeys(results)))
    return graph.in_order(ops.topological(ends, lambda node: list(filter(is_free, node.inputs))))


def _has_sines_and_cosines(nodes: list[Node]) -> bool:
    """Of the same angles."""
    sines = {node.inputs[0] for node in nodes if node.op is ops.OPS["Sin"]}
    return any(node.op is ops.OPS["Cos"] and node.inputs[0] in sines for node in nodes)

"""Linear layers that are written as a product with a weight, as GPT-2's are."""

from collections.abc import Iterator

from arctext import ops
from arctext.components.component import Component
from arctext.components.graph import Graph
from arctext.ops import Node
from arctext.ops.queries import behind_views


def linear_layers(graph: Graph) -> Iterator[Component]:
    for product in graph.nodes:
        if product.op is ops.MATMUL and product in graph.live and _is_weight(product.inputs[1], axes=2):
            nodes = [product, *[user for user in graph.users[product] if _adds_bias(graph, user, product)]]
            yield Component("Linear", graph.with_weights(nodes))


def _adds_bias(graph: Graph, total: Node, product: Node) -> bool:
    if total.op is not ops.ADD or total.attrs["scalar"] or len(graph.users[product]) > 1:
        return False
    others = [x for x in total.inputs if x is not product]
    return len(others) == 1 and _is_weight(others[0], axes=1)


def _is_weight(node: Node, axes: int) -> bool:
    return len(node.shape) == axes and behind_views(node).op is ops.PARAMETER

"""Questions about a normalised graph that diffing, resizing and porting share."""

from collections.abc import Callable, Iterator

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.ops import CONV, CONV_TRANSPOSE, DROPOUT, INPUT, LINEAR, STOCHASTIC_DEPTH, Node, Shape

LAYERS = (CONV, CONV_TRANSPOSE, LINEAR)


def check_architecture(value: object, function: str) -> None:
    if not isinstance(value, Architecture):
        raise ArcTextError(
            f"{function} takes an Architecture, not {type(value).__name__}; describe, parse and load make one"
        )


def is_depthwise(node: Node) -> bool:
    return node.op is CONV and 1 < node.attrs["groups"] == node.inputs[0].shape[1]


def is_training_dropout(node: Node) -> bool:
    return node.op in (DROPOUT, STOCHASTIC_DEPTH) and not node.attrs["always"]


def rewritten(arch: Architecture, edit: Callable[[Node], Node | None]) -> tuple[Architecture, dict[Node, Node]]:
    """The architecture after an edit, and for each of its nodes the original that it stands for.

    `edit` gets a copy of each node, with its weights. It may change the copy, or return what replaces it.
    """
    copies: dict[Node, Node] = {}
    for index, node in enumerate(arch.nodes):
        copy = Node(node.op, node.attrs, [copies[x] for x in node.inputs], node.shape, node.dtype)
        copy.weights, copy.channel_order = node.weights, node.channel_order
        copy.origin = str(index)  # normalising hands this on to the nodes that it makes
        copies[node] = edit(copy) or copy
    result = Architecture.from_graph([copies[x] for x in arch.structure.inputs], copies[arch.structure.output])
    originals = {node: arch.nodes[int(node.origin or -1)] for node in result.nodes}
    for node, original in originals.items():
        node.origin = original.origin
    return result, originals


def reading_input(nodes: list[Node]) -> set[Node]:
    """The nodes that depend on an input, unlike parameters, constants and what is computed from them alone."""
    found: set[Node] = set()
    for node in nodes:
        if node.op is INPUT or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def classifiers(nodes: list[Node]) -> set[Node]:
    """The convolutions and linear layers that no other follows."""
    followed: set[Node] = set()
    for node in reversed(nodes):
        if node in followed or node.op in LAYERS:
            followed.update(node.inputs)
    return {node for node in nodes if node.op in LAYERS and node not in followed}


def reshaped_groups(before: Shape, after: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes, before and after a reshape, that hold the same values."""
    i = j = 0
    while i < len(before) and j < len(after):
        first_i, first_j, left, right = i, j, before[i], after[j]
        i, j = i + 1, j + 1
        while left != right:
            if left < right:
                left, i = left * before[i], i + 1
            else:
                right, j = right * after[j], j + 1
        yield slice(first_i, i), slice(first_j, j)
    if i < len(before) or j < len(after):
        yield slice(i, len(before)), slice(j, len(after))

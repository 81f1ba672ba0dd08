"""How much memory a network's activations take, for one sample."""

import math
from typing import NamedTuple

from arctext.graph.shapes import at_batch
from arctext.ops import BOOL, FLOAT, INPUT, INT, OUTPUT, Node
from arctext.ops.queries import reading_input
from arctext.stages.steps import MOVEMENT

_BYTES = {FLOAT: 4, INT: 8, BOOL: 1}


class Activations(NamedTuple):
    """In bytes, at float32. A reshape, a permute or a slice counts as a view, and no operation as in place."""

    total: int  # every result, which is about what training keeps
    peak: int  # the most that are needed at once, the inputs included


def activations(nodes: list[Node]) -> Activations:
    live = reading_input(nodes)
    storage: dict[Node, Node] = {}
    last_read: dict[Node, int] = {}
    for index, node in enumerate(nodes):
        if node in live:
            storage[node] = storage[node.inputs[0]] if node.op in MOVEMENT else node
            last_read.update({storage[x]: index for x in (node, *node.inputs) if x in live})
    freed = [0] * len(nodes)
    total = peak = held = 0
    for index, node in enumerate(nodes):
        if node in last_read and node.op is not OUTPUT:
            size = at_batch(math.prod(node.shape)) * _BYTES[node.dtype]
            total, held = total + size * (node.op is not INPUT), held + size
            freed[last_read[node]] += size
        peak, held = max(peak, held), held - freed[index]
    return Activations(total, peak)

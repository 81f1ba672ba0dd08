"""How much memory a network's activations take, for one sample."""

import math
from typing import NamedTuple

from arctext.graph.shapes import at_batch
from arctext.ops import BOOL, FLOAT, INPUT, INT, OUTPUT, Node
from arctext.ops.queries import reading_input

_BYTES = {FLOAT: 4, INT: 8, BOOL: 1}


class Activations(NamedTuple):
    """In bytes, at float32. A reshape, a permute or a slice counts as a view, and no operation as in place."""

    total: int  # every result, which is about what training keeps
    peak: int  # the most that are needed at once, the inputs included


def activations(nodes: list[Node]) -> Activations:
    last_read = _last_reads(nodes)
    freed = [0] * len(nodes)  # after each node
    total = peak = held = 0
    for index, node in enumerate(nodes):
        if node in last_read and node.op is not OUTPUT:
            size = at_batch(math.prod(node.shape)) * _BYTES[node.dtype]
            if node.op is not INPUT:
                total += size
            held += size
            freed[last_read[node]] += size
        peak = max(peak, held)
        held -= freed[index]
    return Activations(total, peak)


def _last_reads(nodes: list[Node]) -> dict[Node, int]:
    """Each activation that has memory of its own, with the index of the last node that reads it or a view of it."""
    live = reading_input(nodes)
    storage: dict[Node, Node] = {}
    last_read: dict[Node, int] = {}
    for index, node in enumerate(nodes):
        if node in live:
            storage[node] = storage[node.inputs[0]] if node.op.view else node
            last_read.update({storage[x]: index for x in (node, *node.inputs) if x in live})
    return last_read

"""Finds which channels of a query or a key are rotated together, whatever the spelling of the rotation.

The glue between such a layer and its attention is linear. So a change to one channel shows which others it meets.
"""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import torch

from arctext import ops
from arctext.equivalence.arrangements import Order
from arctext.equivalence.execution import DTYPES, execute
from arctext.equivalence.sides import is_source
from arctext.graph.shapes import concrete
from arctext.ops import Node, topological

_MOST_NODES = 64


class Path(NamedTuple):
    """From a linear layer to a query or a key."""

    nodes: list[Node]  # each after its operands
    place: int  # 0 for a query, and 1 for a key
    axis: int  # of a head's channels in the last node


def path_to_attention(layer: Node) -> Path | None:
    """The path, if something on it could mix the layer's channels."""
    queue, seen = deque([layer]), {layer}
    while queue and len(seen) < _MOST_NODES:
        node = queue.popleft()
        for user in node.users:
            place = user.inputs.index(node)
            is_product = user.op is ops.MATMUL and not any(x.op is ops.CONSTANT for x in user.inputs)
            if user.op is ops.ATTENTION or is_product:
                nodes = topological(
                    [node], lambda x: [] if x is layer or (is_source(x) and x not in seen) else x.inputs
                )
                may_mix = any(len(x.inputs) > 1 for x in nodes if x in seen) and len(nodes) < 4 * _MOST_NODES
                return Path(nodes, place, -2 if is_product and place else -1) if place < 2 and may_mix else None
            if user not in seen and (user.op.family == "norm" or not is_source(user)):
                seen.add(user)
                queue.append(user)
    return None


def channel_order(layer: Node, path: Path, known: dict[Hashable, Order]) -> Order:
    """The layer's channels, with those that are rotated together side by side. `known` remembers paths of one form."""
    key = (layer.shape, *[(x.op, x.shape, *x.attrs.values()) for x in path.nodes])
    if key not in known:
        known[key] = _order(layer, path)
    return known[key]


def _order(layer: Node, path: Path) -> Order:
    zeros = torch.zeros(concrete(layer.shape, 1), dtype=torch.float64)
    fixed: dict[Node, torch.Tensor] = {}
    at_rest = _result(layer, path, zeros, fixed)
    moved = _result(layer, path, zeros + torch.pi, fixed) != at_rest
    width = int(moved.movedim(path.axis, 0).flatten(1).any(1).sum())  # the layer's share of a head
    if not width or layer.shape[-1] % width:
        return tuple(range(layer.shape[-1]))

    groups: dict[int, list[int]] = {}
    for channel in range(width):
        impulse = zeros.clone()
        impulse[..., channel::width] = 1
        reached = (_result(layer, path, impulse, fixed) != at_rest).flatten().nonzero()
        groups.setdefault(int(reached[-1]) if len(reached) else -1 - channel, []).append(channel)
    within_head = [channel for group in groups.values() for channel in group]
    return tuple([start + channel for start in range(0, layer.shape[-1], width) for channel in within_head])


def _result(layer: Node, path: Path, value: torch.Tensor, fixed: dict[Node, torch.Tensor]) -> torch.Tensor:
    """Norms are passed over, since they mix all channels alike. `fixed` keeps what does not depend on the layer."""
    varying = {layer: value}
    for node in path.nodes:
        if node is layer or node in fixed:
            continue
        depends = any(x in varying for x in node.inputs)
        if is_source(node) and not depends:
            counting = torch.arange(concrete(node.shape, 1)[-1] if node.shape else 1) + 1
            fixed[node] = counting.to(DTYPES[node.dtype]).expand(concrete(node.shape, 1) or (1,))
            continue
        operands = [varying[x] if x in varying else fixed[x] for x in node.inputs]
        (varying if depends else fixed)[node] = operands[0] if node.op.family == "norm" else execute(node, operands, 1)
    return varying[path.nodes[-1]]


def permutation(first: Order, second: Order) -> Order | None:
    """For each channel of the second layer, the first's that plays its part. None if that is the same one."""
    if first == second:
        return None
    return tuple([channel for _, channel in sorted(zip(second, first))])

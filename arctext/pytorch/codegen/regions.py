"""Chooses the regions of a graph that code by blocks writes as one call."""

from collections.abc import Iterator
from typing import NamedTuple

from arctext import ops
from arctext.components.finding import components_of
from arctext.ops import Node
from arctext.pytorch.codegen.function_bodies import needs_no_module
from arctext.stages.flow import Flow
from arctext.stages.tree import Block, Tree, every_stage

GROUPED_ATTENTION = "Grouped attention"  # torch's own call repeats the keys and values
# Their results are no larger than their operands, so they may leave float32 at once.
_BOUNDED = ("RMSNorm", "LayerNorm", "L2 norm", "Rotary", "Attention")


class Region(NamedTuple):
    """Nodes of one block, of which only the last is read from outside."""

    kind: str
    nodes: list[Node]

    @property
    def is_bounded(self) -> bool:
        return self.kind in _BOUNDED


def regions(tree: Tree) -> list[Region]:
    """They share no node but constants. Where one component holds another, the inner one is taken."""
    flow = tree.flow
    holders: dict[Node, Tree | Block] = dict.fromkeys(flow.nodes, tree)
    for stage in every_stage(tree):  # inner blocks come later
        for block in stage.blocks:
            holders.update(dict.fromkeys(block.nodes, block))

    candidates = list(_grouped_attentions(flow))
    components = components_of(flow.nodes)
    # A function cannot follow sizes as a class does, so attention in windows stays in its blocks.
    is_in_windows = any(node.op is ops.RESHAPE for x in components if x.kind == "Attention" for node in x.nodes)
    for component in components:
        computed = [node for node in component.nodes if node.inputs]
        if component.kind == "Attention" and is_in_windows:
            continue
        if len(computed) > 1 and all(map(needs_no_module, computed)):
            candidates.append(_with_preparations(flow, holders, Region(component.kind, computed)))

    found = []
    taken: set[Node] = set()
    for region in sorted(candidates, key=lambda region: len(region.nodes)):
        *inner, last = own = [node for node in region.nodes if node.op is not ops.CONSTANT]
        inside = set(own)
        is_closed = all(inside.issuperset(flow.users[node]) and holders[node] is holders[last] for node in inner)
        if is_closed and taken.isdisjoint(inside):
            taken.update(inside)
            found.append(region)
    return found


def _with_preparations(flow: Flow, holders: dict[Node, Tree | Block], region: Region) -> Region:
    """With the numbers that it reads, and the arithmetic on weights that is for it alone. A mask takes all its own."""
    kind, nodes = region
    last, inside = nodes[-1], set(nodes)
    pending = list(nodes)
    while pending:
        for x in flow.operands[pending.pop()]:
            is_own = holders.get(x) is holders[last] and inside.issuperset(flow.users[x])
            belongs = x.op is ops.CONSTANT or (is_own and (x.op.pointwise or kind == "Mask"))
            if belongs and x not in inside and x not in flow.live and needs_no_module(x):
                inside.add(x)
                pending.append(x)
    ordered = ops.topological([last, *nodes], lambda node: [x for x in flow.operands[node] if x in inside])
    return Region(kind, [node for node in ordered if node is not last] + [last])


def _grouped_attentions(flow: Flow) -> Iterator[Region]:
    for node in flow.nodes:
        if node.op is ops.ATTENTION and len(node.shape) == 4:
            query, key, value = node.inputs[:3]
            repeats = [_repetition(key), _repetition(value)]
            has_all_heads = len(query.shape) == 4 and query.shape[1] == key.shape[1] == value.shape[1]
            if all(repeats) and has_all_heads and key is not value:
                yield Region(GROUPED_ATTENTION, [*repeats[0], *repeats[1], node])


def _repetition(node: Node) -> list[Node]:
    """The three nodes of `repeat_interleave` along the heads, if it is the last of them."""
    if node.op is not ops.RESHAPE or len(node.shape) != 4 or node.inputs[0].op is not ops.EXPAND:
        return []
    expanded = node.inputs[0]
    spread = expanded.inputs[0]
    if spread.op is not ops.RESHAPE or len(spread.shape) != 5:
        return []
    batch, heads, length, width = node.shape
    groups, times = expanded.shape[1:3]
    shapes = spread.inputs[0].shape, spread.shape, expanded.shape
    wanted = (batch, groups, length, width), (batch, groups, 1, length, width), (batch, groups, times, length, width)
    is_grouped = groups != 1 and heads == groups * times  # torch repeats a single head in another way
    return [spread, expanded, node] if is_grouped and shapes == wanted else []

"""Cuts a row of blocks out of the graph, given roughly which nodes each has. Such blocks may have several results.

Rewriting merges and moves the small operations, so only the layers are taken on trust.
"""

from collections.abc import Container

from arctext import ops
from arctext.graph.shapes import has_batch
from arctext.ops import Node
from arctext.ops.queries import value_count
from arctext.stages.flow import Flow
from arctext.stages.tree import Block, Stage, in_running_order


def carved(flow: Flow, claims: list[list[Node]], free: Container[Node]) -> list[Block]:
    """A block for each list of nodes, made of `free` ones. There are none if they cannot run one after another."""
    claimed = {
        node: index for index, nodes in enumerate(claims) for node in nodes if node in flow.live and node in free
    }
    owner = _owners(flow, claimed, len(claims))
    if not all(node in free for node in owner):
        return []
    members: list[list[Node]] = [[] for _ in claims]
    for node, index in owner.items():
        members[index].append(node)
    blocks: list[Block] = []
    for nodes in members:
        block = _block(flow, nodes, blocks[-1].exit if blocks else None)
        if block is None:
            return []
        blocks.append(block)
    return blocks


def of_one_kind(blocks: list[Block]) -> Stage:
    """A stage whose blocks will share a name, though the first and the last may do less."""
    for block in blocks:
        block.kind = blocks[len(blocks) // 2].kind
    return Stage(blocks)


def leading_only_to(flow: Flow, ends: list[Node], entries: Container[Node]) -> list[Node]:
    """The ends, and the nodes that lead nowhere else, back to the entries."""
    nodes = list(ends)
    users_left = dict.fromkeys(ends, 0)
    for node in nodes:  # the list grows as it is read
        for operand in flow.operands[node]:
            users_left[operand] = users_left.get(operand, len(flow.users[operand])) - 1
            if not users_left[operand] and operand not in entries and operand.op is not ops.INPUT:
                nodes.append(operand)
    return nodes


def _owners(flow: Flow, claimed: dict[Node, int], count: int) -> dict[Node, int]:
    """The index of each node's block, in running order. No node reads a later block, or lies between two."""
    claimed = {node: index for node, index in claimed.items() if node.op not in (ops.INPUT, ops.OUTPUT)}
    positions = [flow.position[node] for node in claimed]
    if not positions:
        return {}
    span = [node for node in flow.nodes[min(positions) : max(positions) + 1] if node in flow.live]
    latest: dict[Node, int] = {}  # the last block that it may be in, for those that lead into a block
    for node in reversed(span):
        limits = [latest[user] for user in flow.users[node] if user in latest]
        if node in claimed:
            limits.append(claimed[node] if flow.is_layer(node) else count - 1)
        if limits:
            latest[node] = min(limits)
    shared = _shared(flow, span, claimed)
    owner: dict[Node, int] = {}
    for node in span:
        if node in latest and node not in shared:
            earliest = [owner[x] for x in flow.operands[node] if x in owner]
            if node in claimed:
                earliest.append(min(claimed[node], latest[node]))
            if earliest:
                owner[node] = max(earliest)
    return owner


def _shared(flow: Flow, span: list[Node], claimed: dict[Node, int]) -> set[Node]:
    """What is computed before any of the layers, and read beyond one block, as a mask is. It stays outside."""
    computed: set[Node] = set()
    for node in span:
        if (node in claimed and flow.is_layer(node)) or not computed.isdisjoint(flow.operands[node]):
            computed.add(node)
    shared: set[Node] = set()
    for node in reversed(span):
        if node not in computed:
            index = claimed.get(node)
            leaves = index is not None and any(claimed.get(user, -1) != index for user in flow.users[node])
            if leaves or not shared.isdisjoint(flow.users[node]):
                shared.add(node)
    return shared


def _block(flow: Flow, live: list[Node], previous_exit: Node | None) -> Block | None:
    """None if it has no layer, or no input with a batch."""
    own = set(live)
    read = [x for node in live for x in flow.live_operands(node) if x not in own and has_batch(x.shape)]
    results = [node for node in live if not own.issuperset(flow.users[node])]
    if not read or not flow.count_layers(live):
        return None
    results.sort(key=lambda node: (value_count(node), flow.depth[node]), reverse=True)
    if previous_exit and previous_exit in read:
        entry = previous_exit
    else:
        entry = max(read, key=lambda node: (node.shape == results[0].shape, value_count(node), flow.depth[node]))
    last = results[0]
    while last.op.view and last.inputs[0] in own:
        last = last.inputs[0]
    nodes = sorted(leading_only_to(flow, live, flow.live), key=flow.position.__getitem__)
    kind = "".join([flow.letter[node] for node in live])
    parts = in_running_order(flow, nodes, [], results)
    return Block(kind, last, entry, results[0], nodes, parts, other_results=results[1:])

"""Finds blocks in which several residual streams meet in one attention, as an image's and a text's do in SD3.

No single tensor separates two such blocks, so the main path cannot be cut between them.
"""

from collections import defaultdict

from arctext import ops
from arctext.ops import Node
from arctext.ops.queries import behind_views
from arctext.stages.carving import carved, leading_only_to, of_one_kind
from arctext.stages.flow import Flow
from arctext.stages.tree import Stage, can_be_ordered

Streams = dict[Node, Node]  # where each of a block's streams ends, by the tensor that it starts from


def stream_stages(flow: Flow, nodes: list[Node]) -> list[Stage]:
    """`nodes` depend on an input, and each comes after its operands."""
    runs: list[list[Streams]] = []
    for streams in _streams_by_attention(flow, nodes):
        if runs and streams and set(runs[-1][-1].values()).issuperset(streams) and len(runs[-1][-1]) > 1:
            runs[-1].append(streams)
        elif len(streams) > 1:
            runs.append([streams])
    free = set(flow.nodes)
    stages = []
    for run in runs:
        if len(run) > 1:
            claims = [leading_only_to(flow, list(streams.values()), streams) for streams in run]
            blocks = carved(flow, claims, free)
            if blocks:
                stages.append(of_one_kind(blocks))
                free.difference_update(stages[-1].nodes)
    return stages if not stages or can_be_ordered(flow, flow.nodes, stages) else []


def _streams_by_attention(flow: Flow, nodes: list[Node]) -> list[Streams]:
    """For each attention in turn, the tensors that pass it by and have its result added, with their last sums."""
    attentions: dict[Node, int] = {}  # how many lie on the way to a node, at most
    latest: dict[Node, set[Node]] = {}  # the last attention of each such way
    first_sums: dict[int, Streams] = defaultdict(dict)
    for node in nodes:
        before = max([attentions.get(x, 0) for x in flow.operands[node]], default=0)
        attentions[node] = before
        latest[node] = {last for x in flow.operands[node] if attentions.get(x) == before for last in latest[x]}
        if node.op is ops.ATTENTION or node.op is ops.SOFTMAX:
            attentions[node], latest[node] = before + 1, {node}
        if node.op is ops.ADD:
            passing = [x for x in flow.live_operands(node) if attentions.get(x, 0) == before - 1]
            forking = [behind_views(x) for x in passing if x.shape == node.shape and _forks(flow, x)]
            if forking:
                first_sums[before][forking[0]] = node
    found = []
    for count in sorted(first_sums):
        sums = first_sums[count]
        if set.intersection(*[latest[first] for first in sums.values()]):  # or else they are towers side by side
            found.append({entry: _last_sum(flow, first, attentions) for entry, first in sums.items()})
    return found


def _forks(flow: Flow, node: Node) -> bool:
    return len(flow.users[node]) > 1 or len(flow.users[behind_views(node)]) > 1


def _last_sum(flow: Flow, node: Node, attentions: dict[Node, int]) -> Node:
    """Follows a stream up to the next attention."""
    while True:
        sums = [user for user in flow.users[node] if user.op is ops.ADD and user.shape == node.shape]
        if len(sums) != 1 or attentions.get(sums[0]) != attentions[node]:
            return node
        node = sums[0]

"""Concatenations whose order the following layers can absorb into their weights (sameness rule 6)."""

from collections import defaultdict

from arctext.ops import CONCAT, CONSTANT, Node
from arctext.ops.shapes import batched
from arctext.ops.sources import fill_of


def mark_order_free(nodes: list[Node]) -> bool:
    """Sets `unordered` on concatenations. Returns whether it reordered any, which then need merging."""
    concats = [node for node in nodes if node.op is CONCAT]
    if not concats:
        return False
    free: set[Node] = set()
    for node in reversed(nodes):
        for user in node.users:
            if not user.op.channels or user.attrs.get("given_weights"):
                break
            effect = user.op.channels(user)
            if not (effect == "absorbs" or (effect == "passes" and user in free)):
                break
        else:
            free.add(node)
    twins: dict[tuple[int, ...], list[Node]] = defaultdict(list)
    for node in concats:
        node.unordered = node in free and node.attrs["axis"] == 1 and not batched(node.shape[1])
        twins[node.attrs["axis"], *sorted(map(id, node.inputs))].append(node)

    # Written out, a free concatenation could not be told from another of the same operands.
    aligned = {}
    for group in twins.values():
        fixed = [node for node in group if not node.unordered]
        for node in group:
            if len(fixed) > 1:
                node.unordered = False
            elif node is not (model := (fixed or group)[0]):
                aligned[node] = list(model.inputs)
    for node in concats:  # side by side, operands that one number fills will become one
        fills = [fill for x in node.inputs if x.op is CONSTANT and (fill := fill_of(x)) is not None]
        if node.unordered and len(set(fills)) < len(fills):
            aligned[node] = sorted(node.inputs, key=lambda x: str(fill_of(x)))
    reorder(nodes, aligned)
    return bool(aligned)


def reorder(nodes: list[Node], operands: dict[Node, list[Node]]) -> None:
    """Gives concatenations a new operand order, and notes on the layers after them how their weights must follow."""
    if operands and any(node.weights for node in nodes):
        _follow_channels(nodes, operands)
    for node, inputs in operands.items():
        node.inputs = inputs


def _follow_channels(nodes: list[Node], operands: dict[Node, list[Node]]) -> None:
    moved: dict[Node, list[int]] = {}  # for each channel of a node, where it was before
    for node in nodes:
        if node not in operands and not any(x in moved for x in node.inputs):
            continue
        if node.op is CONCAT:
            offsets, total = defaultdict(list), 0
            for part in node.inputs:
                offsets[part].append(total)
                total += part.shape[1]
            moved[node] = []
            for part in operands.get(node, node.inputs):
                offset = offsets[part].pop(0)
                moved[node] += [offset + channel for channel in moved.get(part) or range(part.shape[1])]
            continue
        channels = moved[node.inputs[0]]
        if node.weights:
            node.channel_order = [node.channel_order[c] for c in channels] if node.channel_order else channels
        if node.op.channels and node.op.channels(node) == "passes":
            width = node.shape[1] // len(channels)  # flattening makes each channel a block of features
            moved[node] = [channel * width + feature for channel in channels for feature in range(width)]

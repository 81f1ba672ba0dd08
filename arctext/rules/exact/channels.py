"""Concatenations whose order the following layers can absorb into their weights (sameness rule 6)."""

from collections import defaultdict

from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements, Weights
from arctext.graph.shapes import batched
from arctext.graph.weight_expressions import Taken
from arctext.ops import CONCAT, CONSTANT
from arctext.ops.endpoints import fill_of


def align_free_concatenations(build: Builder, nodes: list[Node]) -> Replacements:
    """Conv(cat(b, a)) -> Conv(cat(a, b)) with its weights reordered, if cat(a, b) is computed too

    It also notes on each concatenation whether its order is free, which numbering then settles.
    """
    concats = [node for node in nodes if node.op is CONCAT]
    if not concats:
        return {}
    free = _with_free_channels(nodes)
    same_operands: dict[tuple[int, ...], list[Node]] = defaultdict(list)
    for node in concats:
        node.unordered = node in free and node.attrs["axis"] == 1 and not batched(node.shape[1])
        same_operands[node.attrs["axis"], *sorted(map(id, node.inputs))].append(node)

    # Written out, a free concatenation could not be told from another of the same operands.
    aligned = {}
    for group in same_operands.values():
        fixed = [node for node in group if not node.unordered]
        for node in group:
            if len(fixed) > 1:
                node.unordered = False
            elif node is not (model := (fixed or group)[0]):
                aligned[node] = model.inputs
    for node in concats:  # side by side, operands that one number fills will become one
        fills = [fill for x in node.inputs if x.op is CONSTANT and (fill := fill_of(x)) is not None]
        if node.unordered and len(set(fills)) < len(fills):
            aligned[node] = sorted(node.inputs, key=lambda x: str(fill_of(x)))
    follow_channels(nodes, aligned, build.weights)
    return {node: new for node, inputs in aligned.items() if (new := build.replace(node, inputs))}


def _with_free_channels(nodes: list[Node]) -> set[Node]:
    """The nodes from which every path ends in a layer that can absorb another order of channels."""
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
    return free


def follow_channels(nodes: list[Node], operands: dict[Node, list[Node]], weights: Weights) -> None:
    """Reorders the weights of the layers after concatenations that are about to get these `operands`."""
    moved: dict[Node, list[int]] = {}  # for each channel of a node, where it was before
    for node in nodes if operands and weights else ():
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
        passes = bool(node.op.channels and node.op.channels(node) == "passes")
        if node in weights:
            reordered = [
                slot for slot, shape in node.slots().items() if (shape != (1,) if passes else slot == "weight")
            ]
            axis = 0 if passes else 1
            weights[node] = weights[node] | {
                slot: Taken(weights[node][slot], axis, tuple(channels)) for slot in reordered
            }
        if passes:
            width = node.shape[1] // len(channels)  # flattening makes each channel a block of features
            moved[node] = [channel * width + feature for channel in channels for feature in range(width)]

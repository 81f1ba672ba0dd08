"""The last step of `simplify`: grouped-query attention in the form that torch has for it.

The layout pass gives the groups an axis of their own, along which the keys and values are broadcast.
"""

from arctext import ops
from arctext.architecture import Architecture
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, RuleSet, Weights
from arctext.rules.apply import rewritten


def with_grouped_heads(arch: Architecture, weights: Weights) -> Architecture:
    if not any(map(_is_grouped, arch.nodes)):
        return arch
    result = rewritten(arch, _RULES, weights)
    for node in result.nodes:  # each still points at the text that was simplified
        node.origin = (node.origin.node or arch.structure.output).origin
    return result


def _is_grouped(node: Node) -> bool:
    if node.op is not ops.ATTENTION or any(len(x.shape) != 5 for x in node.inputs[:3]):
        return False
    query, key, value, *masks = node.inputs
    batch, groups, times = query.shape[:3]
    is_shared = key.shape[:3] == value.shape[:3] == (batch, groups, 1) and times != 1
    return is_shared and all(size == 1 for mask in masks for size in mask.shape[-4:-2])


def repeated_keys(build: Builder, node: Node) -> Node | None:
    """Attention(q: groups x times, k and v: groups x 1) -> Attention(q: heads, k and v repeated for each head)"""
    if not _is_grouped(node):
        return None
    query, key, value, *masks = node.inputs
    operands = [_heads_joined(build, query)]
    for x in key, value:
        repeated = build.make(ops.EXPAND, x, size=(*query.shape[:3], *x.shape[3:]))
        operands.append(_heads_joined(build, repeated))
    for mask in masks:
        operands.append(_heads_joined(build, mask) if len(mask.shape) == 5 else mask)
    attention = build.make(ops.ATTENTION, *operands, **node.attrs)
    return build.make(ops.RESHAPE, attention, size=node.shape)


def _heads_joined(build: Builder, node: Node) -> Node:
    """Before the permutation that gave it, if that keeps the two axes side by side."""
    if node.op is ops.PERMUTE and node.attrs["axes"] == (0, 2, 3, 1, 4):
        batch, length, groups, times, width = node.inputs[0].shape
        joined = build.make(ops.RESHAPE, node.inputs[0], size=(batch, length, groups * times, width))
        return build.make(ops.PERMUTE, joined, axes=(0, 2, 1, 3))
    batch, groups, times, *others = node.shape
    return build.make(ops.RESHAPE, node, size=(batch, groups * times, *others))


def heads_permuted_whole(build: Builder, node: Node) -> Node | None:
    """Permute(an attention's heads in groups) -> the same of its heads as they are"""
    grouped = node.inputs[0]
    if node.attrs["axes"] != (0, 3, 1, 2, 4) or grouped.op is not ops.RESHAPE:
        return None
    attention = grouped.inputs[0]
    batch, groups, times, *others = grouped.shape
    if attention.op is not ops.ATTENTION or attention.shape != (batch, groups * times, *others):
        return None
    return build.make(ops.RESHAPE, build.make(ops.PERMUTE, attention, axes=(0, 2, 1, 3)), size=node.shape)


_RULES = RuleSet({ops.ATTENTION: [repeated_keys], ops.PERMUTE: [heads_permuted_whole]})

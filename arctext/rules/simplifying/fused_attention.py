"""Attention: by hand or fused, and with the scale on either operand."""

import math

import numpy as np

from arctext import ops
from arctext.graph.fields import FLOAT32_MAX
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import batched
from arctext.ops.endpoints import fill_of
from arctext.rules.simplifying.linear_maps import without_scalar
from arctext.rules.strided import (
    REARRANGING,
    View,
    coalesced,
    moved,
    permuted,
    reshaped,
    transposed,
    unmoved,
    whole,
)

_MOST_STEPS = 12  # between the product of queries and keys and the softmax
_MOST_TERMS = 4  # in a sum of the scores and their masks


def attention_by_hand(build: Builder, node: Node) -> Node | None:
    """softmax(q @ k.mT * scale + mask) @ v -> Attention(q, k, v, mask)

    Dropout of the weights goes too, since the fused call gets its rate only in training.
    """
    return _fused(build, node, weights_side=0) or _fused(build, node, weights_side=1)


def _fused(build: Builder, node: Node, weights_side: int) -> Node | None:
    """The product as an Attention, if that operand is the weights. With them second, all of it is transposed."""
    after, softmax = _behind_weights(node.inputs[weights_side])
    if softmax.op is not ops.SOFTMAX:
        return None
    before = _from_scores(_unguarded(softmax.inputs[0]), _MOST_STEPS)
    if not before:
        return None
    scores = before[0]
    batch = scores.shape[:-2]
    keys_axis = _keys_axis(before, softmax, after, weights_side)
    if keys_axis is None or math.prod(node.shape[:-2]) != math.prod(batch):
        return None

    query, key = scores.inputs[0], transposed(build, scores.inputs[1])
    value = transposed(build, node.inputs[0]) if weights_side else node.inputs[1]
    value = build.make(ops.EXPAND, value, size=(*node.shape[:-2], *value.shape[-2:]))
    scale, mask = _scale_and_mask(build, before)
    if keys_axis == -2:
        query, key = key, query
        mask = mask and transposed(build, mask)
    if len(before) > 1 and before[1].op is ops.MUL:  # it may hold a scale for each head
        query = build.make(ops.MUL, query, *[x for x in before[1].inputs if x is not scores])
    query = build.make(ops.EXPAND, query, size=(*batch, *query.shape[-2:]))

    operands = [query, key, reshaped(build, value, (*batch, *value.shape[-2:]))]
    if mask:
        operands.append(mask)
    result = build.make(ops.ATTENTION, *operands, scale=scale)
    if weights_side:
        result = transposed(build, result)
    return reshaped(build, result, node.shape)


def _keys_axis(before: list[Node], softmax: Node, after: list[Node], weights_side: int) -> int | None:
    """The axis of the scores, -1 or -2, along which both the softmax and the product with the values run."""
    scores = whole(before[0])
    at_softmax = _followed(scores, before[1:])
    axes = at_softmax and at_softmax.by_axis()
    weights = _followed(at_softmax, after)
    if weights and weights_side:
        weights = _transposed_view(weights)
    if not axes or not weights:
        return None

    rows, columns = scores.shape[-2:]
    wanted: View | None
    if axes[softmax.attrs["axis"]] == coalesced([(columns, 1)]):
        keys_axis, wanted = -1, scores
    elif axes[softmax.attrs["axis"]] == coalesced([(rows, columns)]):
        keys_axis, wanted = -2, _transposed_view(scores)
    else:
        return None
    if wanted and weights.pieces == wanted.pieces and weights.shape[-2:] == wanted.shape[-2:]:
        return keys_axis
    return None


def _transposed_view(view: View) -> View | None:
    rank = len(view.shape)
    return permuted(view, (*range(rank - 2), rank - 1, rank - 2))


def _followed(view: View | None, steps: list[Node]) -> View | None:
    for step in steps:
        if view and step.op in REARRANGING:
            view = moved(view, step)
    return view


def _behind_weights(node: Node) -> tuple[list[Node], Node]:
    """The steps that make attention's weights of a softmax, first step first, and what they start from."""
    steps: list[Node] = []
    while True:
        if node.op in REARRANGING or (node.op is ops.DROPOUT and not node.attrs["always"]):
            source = node.inputs[0]
        elif (source := _unguarded(node)) is node:
            return steps[::-1], node
        steps.append(node)
        node = source


def _unguarded(node: Node) -> Node:
    """Without the step that gives zeros to a query that may see no key, which the fused call takes by itself."""
    if node.op is ops.WHERE and fill_of(node.inputs[1]) == 0 and node.inputs[2].shape == node.shape:
        test = unmoved(node.inputs[0])
        tested = unmoved(test.inputs[0]) if test.inputs else test
        is_blind = test.op is ops.EQUAL and test.attrs["scalar"] == -math.inf and tested.op is ops.MAX
        if is_blind or (test.op is ops.OPS["IsNaN"] and tested is unmoved(node.inputs[2])):
            return node.inputs[2]
    return node


def _hides(node: Node) -> bool:
    return (fill_of(node) or 0) <= -FLOAT32_MAX


def _from_scores(node: Node, most: int) -> list[Node] | None:
    """The product of queries and keys, then each step from it to this node."""
    if node.op is ops.MATMUL:
        return [node]
    if node.op is ops.MUL and len(node.inputs) == 2 and node.attrs["scalar"] > 0:  # a scale for each head
        product, factor = sorted(node.inputs, key=lambda x: x.op is not ops.MATMUL)
        is_scale = product.op is ops.MATMUL and product.shape == node.shape and math.prod(factor.shape[-2:]) == 1
        return [product, node] if is_scale else None
    if node.op in REARRANGING:
        sources = node.inputs
    elif node.op is ops.WHERE:
        _, first, second = node.inputs
        sources = [x for x, other in ((first, second), (second, first)) if _hides(other) and x.shape == node.shape]
    elif node.op is ops.ADD or (node.op is ops.MUL and len(node.inputs) == 1 and node.attrs["scalar"] > 0):
        sources = [x for x in node.inputs if x.shape == node.shape]
    else:
        return None
    if not most or len(node.inputs) > _MOST_TERMS:
        return None
    found = list(filter(None, [_from_scores(x, most - 1) for x in sources]))
    return [*found[0], node] if len(found) == 1 else None  # of two products, neither is the attention's own


def _scale_and_mask(build: Builder, steps: list[Node]) -> tuple[float, Node | None]:
    """What the steps multiply the scores by, and what they add to them, in the scores' own layout."""
    scale, mask = 1.0, None
    for at, step in enumerate(steps[1:], 1):
        others = [x for x in step.inputs if x is not steps[at - 1]]
        if step.op is ops.MUL:
            scale *= step.attrs["scalar"]
            mask = mask and build.make(ops.MUL, mask, scalar=step.attrs["scalar"])
        elif step.op is ops.ADD and others:  # a number that is added to every score changes nothing
            terms = [_as_scores(build, x, steps[: at + 1]) for x in others]
            mask = build.make(ops.ADD, *terms, *filter(None, [mask]))
        elif step.op is ops.WHERE:
            kept = mask or build.make(ops.CONSTANT, size=(), values=0.0)
            operands = [kept if x is steps[at - 1] else _as_scores(build, x, steps[: at + 1]) for x in step.inputs]
            mask = build.make(ops.WHERE, *operands)
    return scale, mask


def _as_scores(build: Builder, operand: Node, steps: list[Node]) -> Node:
    """An operand of the last step, moved back to the layout of the first."""
    operand = build.make(ops.EXPAND, operand, size=steps[-1].shape)
    for step in reversed(steps[1:]):
        if step.op is ops.PERMUTE:
            operand = build.make(ops.PERMUTE, operand, axes=tuple(np.argsort(step.attrs["axes"]).tolist()))
        elif step.op is ops.RESHAPE:
            operand = reshaped(build, operand, step.inputs[0].shape)
    return operand


def scale_into_attention(build: Builder, node: Node) -> Node | None:
    """Attention(q * a, k * b, v) -> Attention(q, k, v, scale * a * b). A scale near the usual one is the usual one."""
    width, scale = node.inputs[0].shape[-1], node.attrs["scale"]
    if batched(width):
        return None
    (query, first), (key, second) = (without_scalar(build, x, may_round=True) for x in node.inputs[:2])
    usual = width**-0.5
    scale = (usual if scale is None else scale) * first * second
    scale = None if math.isclose(scale, usual, rel_tol=1e-5) else float(f"{scale:.6g}")
    return build.replace(node, [query, key, *node.inputs[2:]], scale=scale)

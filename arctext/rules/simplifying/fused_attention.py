"""Attention: by hand or fused, with the scale on either operand, and with a mask in any of its forms."""

import math

import numpy as np

from arctext import ops
from arctext.graph.fields import FLOAT32_MAX
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import batched
from arctext.ops.endpoints import fill_of, is_table
from arctext.rules.simplifying.fixed_tensors import constant, values_of
from arctext.rules.simplifying.fused import listed_positions
from arctext.rules.simplifying.linear_maps import without_scalar
from arctext.rules.strided import (
    MOVEMENT,
    View,
    coalesced,
    moved,
    moved_alike,
    permuted,
    reshaped,
    transposed,
    unmoved,
    view_through,
    whole,
)

_REARRANGING = (ops.RESHAPE, ops.PERMUTE)
_MOST_STEPS = 12  # between the product of queries and keys and the softmax


def attention_by_hand(build: Builder, node: Node) -> Node | None:
    """softmax(q @ k.mT * scale + mask) @ v -> Attention(q, k, v, mask)

    Dropout of the weights goes too, since the fused call gets its rate only in training.
    """
    for side in 0, 1:
        after, softmax = _behind_weights(node.inputs[side])
        if softmax.op is not ops.SOFTMAX or not (before := _from_scores(_unguarded(softmax.inputs[0]), _MOST_STEPS)):
            continue
        scores = before[0]
        at_softmax = _followed(whole(scores), before[1:])
        axes = at_softmax and at_softmax.by_axis()
        weights = _followed(at_softmax, after)
        if not (axes and weights):
            continue
        *batch, rows, columns = scores.shape
        is_swapped = axes[softmax.attrs["axis"]] != coalesced([(columns, 1)])
        if is_swapped and axes[softmax.attrs["axis"]] != coalesced([(rows, columns)]):
            continue
        wanted = _transposed_view(whole(scores)) if is_swapped else whole(scores)
        weights = _transposed_view(weights) if side else weights
        if not (weights and wanted) or (weights.pieces, weights.shape[-2:]) != (wanted.pieces, wanted.shape[-2:]):
            continue
        if math.prod(node.shape[:-2]) != math.prod(batch):
            continue

        query, key = scores.inputs[0], transposed(build, scores.inputs[1])
        value = transposed(build, node.inputs[0]) if side else node.inputs[1]
        value = build.make(ops.EXPAND, value, size=(*node.shape[:-2], *value.shape[-2:]))
        scale, mask = _scale_and_mask(build, before)
        if is_swapped:
            query, key, mask = key, query, mask and transposed(build, mask)
        if before[1:] and before[1].op is ops.MUL:
            query = build.make(ops.MUL, query, *[x for x in before[1].inputs if x is not scores])
        query = build.make(ops.EXPAND, query, size=(*batch, *query.shape[-2:]))
        operands = [query, key, reshaped(build, value, (*batch, *value.shape[-2:]))]
        operands += [mask] if mask else []
        result = build.make(ops.ATTENTION, *operands, scale=scale)
        return reshaped(build, transposed(build, result) if side else result, node.shape)
    return None


def _transposed_view(view: View) -> View | None:
    rank = len(view.shape)
    return permuted(view, (*range(rank - 2), rank - 1, rank - 2))


def _followed(view: View | None, steps: list[Node]) -> View | None:
    for step in steps:
        view = view and (moved(view, step) if step.op in _REARRANGING else view)
    return view


def _behind_weights(node: Node) -> tuple[list[Node], Node]:
    """The steps that make attention's weights of a softmax, first step first, and what they start from."""
    steps: list[Node] = []
    while True:
        if node.op in _REARRANGING or (node.op is ops.DROPOUT and not node.attrs["always"]):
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
    if node.op in _REARRANGING:
        sources = node.inputs
    elif node.op is ops.WHERE:
        sources = [
            x for x, other in zip(node.inputs[1:], node.inputs[:0:-1]) if _hides(other) and x.shape == node.shape
        ]
    elif node.op is ops.ADD or (node.op is ops.MUL and len(node.inputs) == 1 and node.attrs["scalar"] > 0):
        sources = [x for x in node.inputs[:4] if x.shape == node.shape] if len(node.inputs) <= 4 else []
    else:
        return None
    found = [steps for x in sources if most and (steps := _from_scores(x, most - 1))]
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
    scale = (width**-0.5 if scale is None else scale) * first * second
    scale = None if math.isclose(scale, width**-0.5, rel_tol=1e-5) else float(f"{scale:.6g}")
    return build.replace(node, [query, key, *node.inputs[2:]], scale=scale)


def plain_mask(build: Builder, node: Node) -> Node | None:
    """A mask that adds 0 or the least number -> a Bool mask; the lower triangle -> causal; and all True -> no mask

    A query that sees no key gets zeros under a Bool mask, but the mean of the values if the least number hides them.
    Where that can happen beside queries that do see keys, the added mask stays.
    """
    if len(node.inputs) < 4:
        return None
    *operands, mask = node.inputs
    queries, keys = operands[0].shape[-2], operands[1].shape[-2]
    if mask.dtype == ops.FLOAT:
        seen = _seen(build, mask, _MOST_STEPS)
        if seen is None or (_is_finite_somewhere(mask) and _may_blind_a_query(_at_least_2d(build, seen))):
            return None
        return build.replace(node, [*operands, _at_least_2d(build, seen)])
    if fill_of(mask) == 1:
        return build.replace(node, operands)
    is_matrix = is_table(mask) and math.prod(mask.shape) == queries * keys and mask.shape[-2:] == (queries, keys)
    is_causal = is_matrix and np.array_equal(values_of(mask).reshape(queries, keys), np.tri(queries, keys))
    return build.replace(node, operands, causal=True) if is_causal else None


def _is_finite_somewhere(mask: Node) -> bool:
    """Whether an added mask that only hides keys may do so with a finite number."""
    mask = unmoved(mask)
    if mask.op is ops.CONSTANT:
        values = values_of(mask)
        return bool((np.isfinite(values) & (values < 0)).any())
    return any(_is_finite_somewhere(x) for x in mask.inputs if x.dtype == ops.FLOAT)


def _may_blind_a_query(seen: Node) -> bool:
    """Whether a Bool mask may hide all keys from some queries of a sample, and not from others."""
    view = view_through(seen)
    axes = view.by_axis()
    if axes is None:
        return True
    if not any(stride for _, stride in axes[-2]):
        return False
    if view.base.op is not ops.CONSTANT:
        return True
    table = np.broadcast_to(values_of(view.base), view.base.shape).ravel()
    rows = [piece for axis in axes[:-1] for piece in axis if piece[1]]
    positions = np.add.outer(listed_positions(rows, view.offset), listed_positions(axes[-1], 0))
    return not table[positions].any(axis=1).all()


def _at_least_2d(build: Builder, node: Node) -> Node:
    return reshaped(build, node, (1,) * (2 - len(node.shape)) + node.shape)


def _seen(build: Builder, mask: Node, most: int) -> Node | None:
    """The Bool mask of the keys that are seen, if an additive one only hides keys."""
    if mask.op in MOVEMENT:
        seen = _seen(build, unmoved(mask), most)
        return seen and moved_alike(build, mask, seen)
    if mask.op is ops.CONSTANT and not mask.attrs["exact"]:
        values = values_of(mask)
        return constant(build, values == 0, mask.shape) if ((values == 0) | (values <= -FLOAT32_MAX)).all() else None
    if not most or mask.op not in (ops.WHERE, ops.ADD, ops.MUL) or mask.attrs.get("exact"):
        return None
    if mask.op is ops.MUL and (len(mask.inputs) > 1 or mask.attrs["scalar"] <= 0):
        return None
    parts = [_seen(build, x, most - 1) for x in mask.inputs[mask.op is ops.WHERE :][:4]]
    found = [part for part in parts if part]
    if len(found) < len(mask.inputs) - (mask.op is ops.WHERE) or (mask.op is ops.ADD and mask.attrs["scalar"]):
        return None
    if mask.op is ops.WHERE:
        found = [build.make(ops.WHERE, mask.inputs[0], *found)]
    while len(found) > 1:
        found.append(build.make(ops.AND, found.pop(), found.pop()))
    return build.make(ops.EXPAND, found[0], size=mask.shape)


def plain_choice(build: Builder, node: Node) -> Node | None:
    """where(c, True, False) -> c, where(c, False, b) -> ~c & b, and where(~c, a, b) -> where(c, b, a)"""
    condition, first, second = node.inputs
    if condition.op is ops.NOT:
        return build.make(ops.WHERE, condition.inputs[0], second, first)
    if node.dtype != ops.BOOL or (fill_of(first), fill_of(second)) == (None, None):
        return None
    fill, other = (fill_of(first), second) if fill_of(first) is not None else (fill_of(second), first)
    if (fill_of(first) is not None) != bool(fill):
        condition = build.make(ops.NOT, condition)
    return build.make(ops.EXPAND, build.make(ops.OR if fill else ops.AND, condition, other), size=node.shape)


def plain_logic(build: Builder, node: Node) -> Node | None:
    """~~c -> c, c & True -> c, and c | False -> c"""
    source = node.inputs[0]
    if node.op is ops.NOT:
        return source.inputs[0] if source.op is ops.NOT else None
    return source if node.attrs["scalar"] == (node.op is ops.AND) else None

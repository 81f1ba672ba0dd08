"""Attention, fused or by hand, with its heads, its mask and its rotary embedding."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from arctext import ops
from arctext.components.component import Component
from arctext.components.graph import Graph
from arctext.components.masks import Mask, is_hiding, mask_settings, terms_of
from arctext.components.rotary import rotary_before
from arctext.graph.fields import FLOAT32_MAX
from arctext.graph.shapes import at_batch
from arctext.ops import Node
from arctext.ops.queries import value_count


@dataclass
class _Parts:
    nodes: list[Node]
    query: Node
    key: Node
    scale: float = 1.0
    cap: float | None = None
    is_causal: bool = False
    masks: list[Mask] = field(default_factory=list)  # with any biases


def attentions(graph: Graph) -> Iterator[Component]:
    """Each attention, and the rotations of its query and its key."""
    for node in graph.nodes:
        parts = None
        if node.op is ops.ATTENTION:
            parts = _fused(node)
        elif node.op is ops.SOFTMAX and node.attrs["axis"] == len(node.shape) - 1:
            parts = _by_hand(graph, node)
        if parts:
            rotations = [rotary_before(graph, parts.query), rotary_before(graph, parts.key)]
            yield from filter(None, rotations)
            yield Component("Attention", graph.in_order(parts.nodes), _settings(graph, parts, rotations[0]))


def _fused(node: Node) -> _Parts:
    query, key, _, *masks = node.inputs
    scale = node.attrs["scale"]
    if scale is None:
        scale = at_batch(query.shape[-1]) ** -0.5
    return _Parts([node], query, key, scale, is_causal=node.attrs["causal"], masks=list(map(Mask, masks)))


def _by_hand(graph: Graph, softmax: Node) -> _Parts | None:
    """A product of activations, perhaps scaled, capped and masked; the softmax; and a product with its result."""
    after = _up_to_product(graph, softmax)
    if not after:
        return None
    parts = _Parts(after, softmax, softmax)
    node: Node | None = softmax.inputs[0]
    while node and len(graph.users[node]) == 1:
        parts.nodes.append(node)
        if node.op is ops.MATMUL:
            parts.query, parts.key = node.inputs
            return parts if graph.live.issuperset(node.inputs) else None
        node = _step_back(graph, node, parts)
    return None


def _up_to_product(graph: Graph, softmax: Node) -> list[Node] | None:
    chain = [softmax]
    while len(graph.users[chain[-1]]) == 1:
        (user,) = graph.users[chain[-1]]
        if user.op is ops.MATMUL:
            return [*chain, user] if user.inputs[0] is chain[-1] else None
        if user.op is not ops.RESHAPE and user.op.family != "dropout":
            break
        chain.append(user)
    return None


def _step_back(graph: Graph, node: Node, parts: _Parts) -> Node | None:
    """Notes what the node does to the scores, and gives the scores before it. None if it does anything else."""
    scores = [x for x in node.inputs if x in graph.hidden]
    if len(scores) != 1:
        return None
    others = [x for x in node.inputs if x not in scores]
    if node.op is ops.MUL and not others:
        parts.scale *= node.attrs["scalar"]
    elif node.op is ops.TANH and parts.cap is None:
        parts.cap = parts.scale
    elif node.op is ops.ADD and parts.cap is None and parts.scale > 0:
        parts.masks += map(Mask, others)
    elif node.op is ops.WHERE and parts.cap is None and len(others) == 2 and is_hiding(others[1]):
        parts.masks.append(Mask(others[0], hides_where=node.inputs[2] is scores[0]))
    elif node.op is not ops.RESHAPE and not _keeps_finite(node):
        return None
    return scores[0]


def _keeps_finite(node: Node) -> bool:
    return node.op is ops.CLAMP and node.attrs["min"] <= -FLOAT32_MAX and node.attrs["max"] >= FLOAT32_MAX


def _settings(graph: Graph, parts: _Parts, rotary: Component | None) -> dict[str, Any]:
    heads, width = _heads(parts.query), at_batch(parts.query.shape[-1])
    settings: dict[str, Any] = {"heads": heads, "head width": width}
    key_heads = _heads(parts.key) // _repeats(parts.key)
    if 0 < key_heads < heads:
        settings["key heads"] = key_heads
    if parts.is_causal:
        settings["causal"] = True

    terms = [term for mask in parts.masks for term in terms_of(mask)]
    masks = [mask for mask in terms if mask.node not in graph.learned]
    if masks:
        settings |= graph.once([], partial(mask_settings, masks), *masks)
    if len(masks) < len(terms):
        settings["learned bias"] = True

    if rotary:
        base = rotary.settings.get("base")
        settings |= {"rotary base": base} if base else {"rotary": True}
    if rotary and "channels" in rotary.settings:
        settings["rotated channels"] = rotary.settings["channels"]
    if parts.cap:
        settings["soft cap"] = float(f"{parts.cap:.6g}")
    scale = parts.scale * _factor(parts.query) * _factor(parts.key)
    if abs(scale * width**0.5 - 1) > 1e-4:
        settings["scale"] = float(f"{scale:.5g}")
    return settings


def _heads(node: Node) -> int:
    """With three axes, the heads may have been joined with the batch."""
    return at_batch(node.shape[-3]) if len(node.shape) > 2 else 1


def _behind(node: Node) -> Iterator[Node]:
    """The movements and the multiplications by a number that led to it."""
    while node.op.view or (node.op is ops.MUL and len(node.inputs) == 1):
        yield node
        node = node.inputs[0]


def _repeats(key: Node) -> int:
    times = 1
    for node in _behind(key):
        if node.op is ops.EXPAND:
            times *= value_count(node) // value_count(node.inputs[0])
    return times


def _factor(operand: Node) -> float:
    factor = 1.0
    for node in _behind(operand):
        if node.op is ops.MUL:
            factor *= node.attrs["scalar"]
    return factor

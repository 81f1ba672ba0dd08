"""What only training notices, and the containers around a network's input and results."""

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.weight_expressions import FoldedBias, FoldedWeight, Strided
from arctext.ops import forms
from arctext.rules.exact.constants import filled
from arctext.rules.simplifying.scales_and_biases import along_features
from arctext.rules.strided import REARRANGING, View, coalesced, moved_alike, unmoved, view_through


def plain_result(build: Builder, node: Node) -> Node | None:
    """{"logits": a} -> a, and [a, {"b": b}, None] -> (a, b)"""
    tensors = (forms.TENSOR,) * len(node.inputs)
    form = forms.Container("(", (), tensors) if len(tensors) > 1 else forms.TENSOR
    return build.replace(node, form=forms.form_text(form))


def without_dropout(build: Builder, node: Node) -> Node | None:
    """Dropout(x) -> x and StochasticDepth(x) -> x, unless they also act at inference"""
    return None if node.attrs["always"] else node.inputs[0]


def without_detach(build: Builder, node: Node) -> Node:
    """Detach(x) -> x"""
    return node.inputs[0]


def without_own_gradient(build: Builder, node: Node) -> Node | None:
    """x - x -> 0, which is what is left of a straight-through gradient"""
    return filled(build, node, 0.0) if node.inputs[1:] == node.inputs[:1] else None


def without_training_settings(build: Builder, node: Node) -> Node | None:
    """Embedding(x, padding_index) -> Embedding(x), and BatchNorm(x, frozen) -> BatchNorm(x)"""
    if node.op is ops.EMBEDDING:
        return build.replace(node, padding_index=None)
    return build.replace(node, frozen=False)


def fold_batch_norms(build: Builder, nodes: list[Node]) -> Replacements:
    """BatchNorm(Conv(x)) -> Conv(x), with W * f and (b - mean) * f + bias, for f = weight / sqrt(var + eps)"""
    replacements = {}
    for node in nodes:
        if node.op is not ops.BATCH_NORM or not node.owns_weights or not node.attrs["statistics"]:
            continue
        x = node.inputs[0]
        view = view_through(x, REARRANGING, alone=True)
        layer, is_transposed = view.base, view.base.op is ops.CONV_TRANSPOSE
        can_fold = layer.op in (ops.CONV, ops.LINEAR) or (is_transposed and layer.attrs["groups"] == 1)
        if not (can_fold and layer.owns_weights and len(layer.users) == 1 and layer is unmoved(x)):
            continue
        channels = coalesced([(x.shape[0], 0), (x.shape[1], 1), *[(side, 0) for side in x.shape[2:]]])
        if (pieces := along_features(view, View(node, x.shape, channels))) is None:
            continue
        weights = build.weights.get(layer)
        if weights:
            norm: dict = {slot: Strided(w, pieces, 0, x.shape[1:2]) for slot, w in build.weights[node].items()}
            weights = {
                "weight": FoldedWeight(weights["weight"], int(is_transposed), norm, node.attrs["eps"]),
                "bias": FoldedBias(weights.get("bias"), norm, node.attrs["eps"]),
            }
        build.origin = layer.origin
        folded = build.learning(weights, layer.op, *layer.inputs, **layer.attrs | {"bias_used": True})
        replacements[node] = moved_alike(build, x, folded)
    return replacements

"""Carries weights from the text that they were made for to an edited one, in which units have other numbers."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from torch import Tensor

from arctext.architecture import Architecture, parse
from arctext.errors import ArcTextError
from arctext.graph.rewrite import Weights
from arctext.graph.weight_expressions import Held
from arctext.learned.correspondence import DoubtError, correspond
from arctext.learned.evaluation import evaluate
from arctext.learned.slots import check_fit, slots, text_of, weight_shapes, with_text
from arctext.ops import Node
from arctext.rules.exact.channels import follow_channels

_COUNTER = ".num_batches_tracked"


def fitted(state: Mapping[str, Tensor], arch: Architecture) -> dict[str, Tensor]:
    """Exactly the tensors that fill the architecture's slots, under its keys."""
    learned = {key: value for key, value in carried(state, arch).items() if not key.endswith(_COUNTER)}
    check_fit(learned, weight_shapes(arch))
    return learned


def carried(state: Mapping[str, Any], arch: Architecture) -> Mapping[str, Any]:
    """The weights under the keys of `arch`. Those that name no text, or were given other keys by hand, stay so."""
    text = text_of(state)
    if text is None or text == arch.text:
        return state
    old = parse(text, "the text that the weights were made for")
    learned = {key for key, value in state.items() if isinstance(value, Tensor) and not key.endswith(_COUNTER)}
    if learned != weight_shapes(old).keys():
        return state

    weights: Weights = {}
    for slot in slots(old):
        weights.setdefault(slot.node, {})[slot.name] = Held(state[slot.key])
    signatures = _signatures(weights, arch)
    if Counter(map(signatures.get, weights)) != Counter(signatures[x] for x in arch.nodes if x in signatures):
        check_fit({key: state[key] for key in weight_shapes(old)}, weight_shapes(arch))
    try:
        found = correspond(old, arch, signatures)
    except DoubtError as doubt:
        raise ArcTextError(
            f"the weights do not fit the architecture: they were made for the text {old.hash[:12]}, and in this one "
            f"{doubt}. To load them by their keys all the same, give dict(weights)"
        ) from None
    follow_channels(old.nodes, found.reordered, weights)

    moved = {slot.key: evaluate(weights[found.old_layers[slot.node]][slot.name]) for slot in slots(arch)}
    for node, old_node in found.old_layers.items():
        if old_node.name + _COUNTER in state:
            moved[node.name + _COUNTER] = state[old_node.name + _COUNTER]
    return with_text(moved, arch.text)


def _signatures(old_weights: Weights, new: Architecture) -> dict[Node, Hashable]:
    """An old layer has the shapes of the tensors as they were given, since a user may have put a new head there."""
    shapes = {node: {name: tuple(x.tensor.shape) for name, x in held.items()} for node, held in old_weights.items()}
    for slot in slots(new):
        shapes.setdefault(slot.node, {})[slot.name] = slot.shape
    return {node: (node.op, *by_slot.items()) for node, by_slot in shapes.items()}

"""Which of an architecture's parameters its model does not train. That is no part of the text."""

from collections.abc import Callable, Iterator

from arctext.architecture import Architecture
from arctext.graph.op import is_statistic
from arctext.graph.rewrite import Weights
from arctext.graph.weight_expressions import Held, held_tensors
from arctext.ops import PARAMETER, STATISTIC, Node


def parameter_keys(arch: Architecture) -> Iterator[tuple[str, Node, str]]:
    """Each parameter's key in the flat code, with its node and its slot."""
    for node in arch.nodes:
        if node.op is PARAMETER:
            yield node.name, node, ""
        elif node.owns_weights:
            yield from ((f"{node.name}.{slot}", node, slot) for slot in node.slots() if not is_statistic(slot))


def frozen_keys(arch: Architecture, weights: Weights, is_trained: Callable[..., bool]) -> frozenset[str]:
    """The parameters that are made of no trained tensor."""
    keys = []
    for key, node, slot in parameter_keys(arch):
        weight = weights.get(node, {}).get(slot)
        if weight and not any(map(is_trained, held_tensors(weight))):
            keys.append(key)
    return frozenset(keys)


def keeping_frozen(arch: Architecture, rewrite: Callable[[Weights], Architecture]) -> Architecture:
    """The result of a rewrite that follows weights, with the parameters frozen that come from frozen ones."""
    weights: Weights = {}
    if not arch.frozen:
        return rewrite(weights)
    for node in arch.nodes:  # in place of each tensor stands whether it is trained
        if node.op is STATISTIC:
            weights[node] = {"": Held(False)}
        elif node.owns_weights:
            weights[node] = {slot: Held(False) for slot in node.slots()}
    for key, node, slot in parameter_keys(arch):
        weights.setdefault(node, {})[slot] = Held(key not in arch.frozen)
    result = rewrite(weights)
    result.frozen = frozen_keys(result, weights, bool)
    return result

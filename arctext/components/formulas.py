"""Norms and activations that are written out by hand. A region is one only if it runs like the reference."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arctext import ops
from arctext.components.component import Component
from arctext.components.evaluation import (
    Array,
    CannotRunError,
    agree,
    can_run,
    evaluate,
    gelu,
    gelu_by_tanh,
    mish,
    random_values,
    sigmoid,
)
from arctext.components.graph import Graph
from arctext.graph.shapes import at_batch
from arctext.ops import Node
from arctext.ops.queries import value_count

_MOST_NODES = 14
# Small values show an epsilon, and large ones a cap.
MAGNITUDES = (1e-7, 1e-5, 1e-3, 0.1, 1, 3, 30, 1e3, 1e5)

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "GELU": gelu,
    "GELU (tanh)": gelu_by_tanh,
    "QuickGELU": lambda x: x * sigmoid(1.702 * x),
    "SiLU": lambda x: x * sigmoid(x),
    "Mish": mish,
    "Squared ReLU": lambda x: np.maximum(x, 0) ** 2,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": sigmoid,
}


class Reference(NamedTuple):
    kind: str
    settings: dict[str, Any]
    function: Callable[[Array], Array]


def is_formula_step(node: Node) -> bool:
    """No sample would show a far threshold, so a comparison is never part of a formula."""
    is_arithmetic = node.op.pointwise or node.op.family == "reduction"
    return is_arithmetic and can_run(node) and all(x.dtype == ops.FLOAT for x in (node, *node.inputs))


def formulas(graph: Graph, taken: set[Node]) -> Iterator[Component]:
    taken = set(taken)
    for output in reversed(graph.nodes):
        if output in graph.live and output not in taken and output.op.pointwise:
            found = _largest_formula(graph, output, taken)
            if found:
                taken.update(found.nodes)
                yield found


def _largest_formula(graph: Graph, output: Node, taken: set[Node]) -> Component | None:
    """A text joins products, so a norm's last one may also hold a gate."""
    live_factors = [x for x in output.inputs if x in graph.live] if output.op is ops.MUL else []
    for gate in [None, *live_factors] if len(live_factors) > 2 else [None]:
        regions = graph.regions_before(
            output, graph.live, lambda x: x not in taken and is_formula_step(x), _MOST_NODES, gate
        )
        for nodes, read in reversed(list(regions)):
            if len(nodes) > 1 and len(read) == 1 and read[0].shape == output.shape and read[0] is not gate:
                whole = graph.with_weights(nodes)
                match = graph.once(whole, partial(_matching_reference, graph, nodes, read[0], gate), "formula")
                if match:
                    return Component(match.kind, whole, match.settings)
    return None


def _matching_reference(graph: Graph, nodes: list[Node], source: Node, gate: Node | None) -> Reference | None:
    operands = [(x, node) for node in nodes for x in node.inputs if x not in graph.live]
    if any(x not in graph.learned and value_count(x) > 1 for x, _ in operands):
        return None
    scales = [x for x, user in operands if x in graph.learned and user.op is ops.MUL]
    shifts = [x for x, user in operands if x in graph.learned and user.op is not ops.MUL]
    axes = next((node.attrs["axes"] for node in nodes if node.op.family == "reduction"), ())
    settings = _weight_settings(scales, shifts)
    if gate:
        scales.append(gate)
        settings["gated"] = True
    width = math.prod([at_batch(source.shape[axis]) for axis in axes])
    if (scales and not axes) or any(value_count(x) > width or not axes for x in shifts):
        return None

    def sample(node: Node, seed: int) -> Array:
        """Only the axes that are reduced keep their size."""
        first = len(source.shape) - len(node.shape)
        sizes = [size if axis in axes else min(size, 6) for axis, size in enumerate(map(at_batch, node.shape), first)]
        return random_values(tuple(sizes), seed)

    def runs_like(reference: Reference, magnitude: float, seed: int) -> bool:
        given = {x: sample(x, seed + place) for place, x in enumerate([source, *scales, *shifts])}
        given[source] = given[source] * magnitude
        wanted = reference.function(given[source])
        scale = np.abs(wanted).max() if axes else np.abs(given[source]) / 10
        for weight in scales:
            wanted = wanted * given[weight]
        for weight in shifts:
            wanted = wanted + given[weight]
        return agree(evaluate(nodes[-1], given), wanted, scale)

    try:
        for reference in _norms(nodes, axes) if axes else _activations(nodes):
            if all(runs_like(reference, magnitude, 10 * seed) for seed, magnitude in enumerate(MAGNITUDES * 2)):
                return reference._replace(settings=reference.settings | settings)
    except CannotRunError:
        pass
    return None


def _weight_settings(scales: list[Node], shifts: list[Node]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if scales:
        settings["scale"] = True
    if any(x.op is ops.ADD and x.attrs["scalar"] == 1 and len(x.inputs) == 1 for x in scales):
        settings["weight"] = "1 + w"
    if shifts:
        settings["shift"] = True
    return settings


def _activations(nodes: list[Node]) -> Iterator[Reference]:
    if any(node.op is ops.CLAMP for node in nodes):
        return
    for kind, function in ACTIVATIONS.items():
        yield Reference(kind, {}, function)
    cap = nodes[-1].attrs["scalar"] if nodes[-1].op is ops.MUL else 0
    if cap > 0:
        yield Reference("Soft cap", {"cap": cap}, lambda x: cap * np.tanh(x / cap))


def _norms(nodes: list[Node], axes: tuple[int, ...]) -> Iterator[Reference]:
    def mean(x: Array) -> Array:
        return x.mean(axes, keepdims=True)

    def rms_norm(x: Array, eps: float) -> Array:
        return x / np.sqrt(mean(x * x) + eps)

    def layer_norm(x: Array, eps: float) -> Array:
        return rms_norm(x - mean(x), eps)

    def l2_norm(x: Array, eps: float) -> Array:
        return x / np.maximum(np.sqrt((x * x).sum(axes, keepdims=True)), eps)

    clamps = [node.attrs for node in nodes if node.op is ops.CLAMP]
    if len(clamps) > 1 or any(clamp["max"] < np.inf or clamp["min"] < 0 for clamp in clamps):
        return
    least = clamps[0]["min"] if clamps else 0.0
    yield Reference("L2 norm", {"eps": least, "axes": axes}, partial(l2_norm, eps=least))
    if not clamps:
        eps = next((node.attrs["scalar"] for node in nodes if node.op is ops.ADD and node.attrs["scalar"]), 0.0)
        yield Reference("RMSNorm", {"eps": eps, "axes": axes}, partial(rms_norm, eps=eps))
        factor = nodes[-1].attrs["scalar"] if nodes[-1].op is ops.MUL else 1
        yield Reference("RMSNorm", {"eps": eps, "axes": axes, "times": factor}, lambda x: factor * rms_norm(x, eps))
        yield Reference("LayerNorm", {"eps": eps, "axes": axes}, partial(layer_norm, eps=eps))

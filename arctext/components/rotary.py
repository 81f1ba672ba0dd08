"""Rotary position embeddings: regions that turn pairs of a head's channels by angles that no weight decides."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from arctext import ops
from arctext.components.component import Component
from arctext.components.evaluation import Array, CannotRunError, agree, can_run, evaluate, random_values
from arctext.components.graph import Graph
from arctext.ops import Node
from arctext.ops.queries import value_count

_MOST_NODES = 40
_MOST_STEPS = 12  # from a rotation to its attention
_PAIRINGS = ("halves", "neighbours")


def rotary_before(graph: Graph, query: Node) -> Component | None:
    """The last rotation between a query or a key and its layer, if there is one."""
    node = query
    for _ in range(_MOST_STEPS):
        if node not in graph.hidden or node.op.macs:
            break
        found = _rotary_at(graph, node) if node.op in (ops.ADD, ops.CONCAT, ops.RESHAPE) else None
        operands = [x for x in reversed(node.inputs) if x in graph.hidden]
        if found or not operands:
            return found
        # Where only some of a head's channels are rotated, they come last.
        node = max(operands, key=value_count) if node.op.pointwise else operands[0]
    return None


def _is_linear_step(graph: Graph, node: Node) -> bool:
    hidden = [x for x in node.inputs if x in graph.hidden]
    if any(x in graph.learned and x not in hidden for x in node.inputs):
        return False
    if node.op is ops.MUL:
        return len(hidden) == 1
    return can_run(node) and (node.op.family == "movement" or node.op in (ops.ADD, ops.SUB))


def _rotary_at(graph: Graph, output: Node) -> Component | None:
    for nodes, read in graph.regions_before(output, graph.hidden, partial(_is_linear_step, graph), _MOST_NODES):
        has_tables = any(x not in graph.hidden for node in nodes for x in node.inputs)
        if has_tables and len(read) == 1 and read[0].shape[:-1] == output.shape[:-1]:
            settings = graph.once(nodes, partial(_rotation, nodes, read[0]), "rotary")
            if settings is not None:
                return Component("Rotary", nodes, settings)
    return None


def _rotation(nodes: list[Node], source: Node) -> dict[str, Any] | None:
    output = nodes[-1]
    upstream = ops.topological([output], lambda x: [] if x is source else x.inputs)
    try:
        inputs = {x: _positions_for(x) for x in upstream if x.op is ops.INPUT}
        samples = [random_values(source.shape, seed) for seed in range(2)]
        results = [evaluate(output, inputs | {source: sample}) for sample in samples]
    except CannotRunError:
        return None
    # The source may hold the query beside the key and the value.
    start = 0
    if source.shape != output.shape:
        slices = [node.attrs for node in nodes if node.op is ops.SLICE and node.inputs[0] is source]
        start = min([attrs["start"][-1] for attrs in slices], default=0)
    heads = [sample[..., start : start + results[0].shape[-1]] for sample in samples]
    if heads[0].shape != results[0].shape:
        return None
    return next(_settings(heads, results, are_positions_given=bool(inputs)), None)


def _positions_for(node: Node) -> Array:
    values = random_values(node.shape, 0)
    return values if node.dtype == ops.FLOAT else np.ones(values.shape, np.int64)


def _settings(heads: list[Array], results: list[Array], are_positions_given: bool) -> Iterator[dict[str, Any]]:
    """Pairs of channels are complex numbers. A rotation multiplies them by factors of one length, whatever they are."""
    width = heads[0].shape[-1]
    changed = np.flatnonzero((heads[0] != results[0]).reshape(-1, width).any(0))
    if not len(changed):
        return
    spans = [
        slice(start, stop) for start, stop in ((changed[0], changed[-1] + 1), (0, width)) if (stop - start) % 2 == 0
    ]
    for turned, before, after in product(spans, _PAIRINGS, _PAIRINGS):
        factors = [_paired(y[..., turned], after) / _paired(x[..., turned], before) for x, y in zip(heads, results)]
        lengths = np.abs(factors[0])
        if agree(factors[0], factors[1]) and agree(lengths, np.full_like(lengths, lengths.flat[0])):
            if not np.abs(factors[0].imag).max() > 1e-4:
                return
            settings: dict[str, Any] = {"pairs": before}
            base = None if are_positions_given else _base(factors[0] / lengths)
            if base:
                settings["base"] = base
            if 2 * lengths.shape[-1] < width:
                settings["channels"] = 2 * lengths.shape[-1]
            yield settings


def _paired(x: Array, pairing: str) -> Array:
    real, imaginary = np.split(x, 2, -1) if pairing == "halves" else (x[..., ::2], x[..., 1::2])
    return real + 1j * imaginary


def _base(factors: Array) -> float | None:
    """If pair i of n turns by base ** (-i / n) from each position to the next."""
    for axis in range(factors.ndim - 1):
        if np.allclose(factors, factors.take([0], axis)):
            factors = factors.take([0], axis)
    factors = factors.squeeze()
    if factors.ndim != 2:
        return None
    count = factors.shape[1]
    slowest = np.angle(factors[1, -1])
    if slowest <= 0:
        return None
    base = float(f"{slowest ** (-count / (count - 1)):.4g}")
    angles = np.arange(len(factors))[:, None] * base ** (-np.arange(count) / count)
    is_geometric = agree(np.angle(factors[1]), angles[1], angles[1] * 10)
    return base if is_geometric and agree(factors, np.exp(1j * angles), angles * 10) else None

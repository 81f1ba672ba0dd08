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

_MOST_NODES = 40
_PAIRINGS = ("halves", "neighbours")


def rotary_before(graph: Graph, query: Node) -> Component | None:
    """The rotation that a query or a key went through last, if there is one."""
    output = query
    while output.op.view or (output.op is ops.MUL and len(output.inputs) == 1):
        found = _rotary_at(graph, output) if output.op is ops.RESHAPE else None
        if found:
            return found
        output = output.inputs[0]
    found = _rotary_at(graph, output)
    if not found and output.op in (ops.CONCAT, ops.SLICE_WRITE):
        return rotary_before(graph, output.inputs[-1])  # some channels of each head have another origin
    return found


def _is_linear_step(graph: Graph, node: Node) -> bool:
    hidden = [x for x in node.inputs if x in graph.hidden]
    if any(x in graph.learned and x not in hidden for x in node.inputs):
        return False
    if node.op is ops.MUL:
        return len(hidden) == 1
    return can_run(node) and (node.op.family == "movement" or node.op in (ops.ADD, ops.SUB))


def _rotary_at(graph: Graph, output: Node) -> Component | None:
    if output not in graph.hidden:
        return None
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
    if len(changed) < 2 or (changed[-1] - changed[0]) % 2 == 0:
        return
    turned = slice(changed[0], changed[-1] + 1)
    for before, after in product(_PAIRINGS, repeat=2):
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

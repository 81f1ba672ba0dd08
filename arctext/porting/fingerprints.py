"""Runs a graph with its real weights, and keeps of each tensor just enough to know it again in another spelling."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from arctext import ops
from arctext.equivalence.execution import DTYPES, HIDING, attention_scale, execute
from arctext.graph.rewrite import Weights
from arctext.learned.evaluation import evaluate
from arctext.ops import Node, topological

_QUANTILES = 61
_TOLERANCE = 1e-5


class Fingerprint(NamedTuple):
    quantiles: Tensor  # which neither the order nor a repetition of the values changes
    order: float  # a sum that their order does change
    shape: tuple[int, ...] = ()

    def has_values_of(self, other: "Fingerprint") -> bool:
        return _are_close(self.quantiles, other.quantiles)

    def is_multiple_of(self, other: "Fingerprint") -> bool:
        ours, theirs = (x.quantiles / x.quantiles.abs().max().clamp(min=1e-300) for x in (self, other))
        return _are_close(ours, theirs)

    def is_in_order_of(self, other: "Fingerprint") -> bool:
        tolerance = 10 * _TOLERANCE * float(self.quantiles.abs().max())
        return self.has_values_of(other) and abs(self.order - other.order) <= tolerance

    def is_same_as(self, other: "Fingerprint") -> bool:
        return self.shape == other.shape and self.is_in_order_of(other)


def _are_close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= _TOLERANCE * first.abs().max())


def fingerprint(tensor: Tensor) -> Fingerprint:
    """A mask counts as its pattern, whichever two values it holds. Scores that it hides are left out."""
    values = tensor.flatten().double().nan_to_num(2 * HIDING)
    if len(values) > 2 and len(values.unique()) == 2:
        pattern = (values == values[0]).double()
        share = float(pattern.mean())
        return Fingerprint(torch.full((_QUANTILES,), 7 + share, dtype=torch.float64), _ordered_sum(pattern))
    shown = values[values > HIDING].sort().values
    if not len(shown):
        return Fingerprint(torch.zeros(_QUANTILES, dtype=torch.float64), 0.0)
    shares = (torch.arange(_QUANTILES - 1, dtype=torch.float64) + 0.4142) / (_QUANTILES - 1)
    quantiles = torch.cat([shown[(shares * len(shown)).long()], shown.mean()[None]])
    return Fingerprint(quantiles, _ordered_sum(values.where(values > HIDING, 0)), tuple(tensor.squeeze().shape))


def _ordered_sum(values: Tensor) -> float:
    return float(values @ torch.arange(len(values), dtype=torch.float64).square().sin()) / len(values) ** 0.5


class Trace(NamedTuple):
    nodes: dict[Node, Fingerprint]  # in running order
    inner: list[Fingerprint]  # of the steps within fused operations, which another spelling may have as nodes
    last: Tensor  # the value of the first root


def trace(roots: list[Node], weights: Weights, inputs: Mapping[Node, Tensor], batch: int) -> Trace:
    nodes = topological(roots)
    readers = Counter(x for node in nodes for x in node.inputs) + Counter(roots)
    values: dict[Node, Tensor] = {}
    prints: dict[Node, Fingerprint] = {}
    inner: list[Fingerprint] = []
    for node in nodes:
        operands = [values[x] for x in node.inputs]
        values[node] = inputs[node].to(DTYPES[node.dtype]) if node in inputs else _run(node, operands, weights, batch)
        prints[node] = fingerprint(values[node])
        inner += map(fingerprint, _steps_within(node, operands))
        for x in node.inputs:
            readers[x] -= 1
            if not readers[x]:
                del values[x]
    return Trace(prints, inner, values[roots[0]])


def _run(node: Node, operands: list[Tensor], weights: Weights, batch: int) -> Tensor:
    if node.op is ops.NOISE:
        torch.manual_seed(0)
    if node not in weights:
        return execute(node, operands, batch)
    held = {slot: evaluate(weight).to("cpu", torch.float64) for slot, weight in weights[node].items()}
    if not node.inputs:
        return held[""]
    given = [Node(ops.PARAMETER, {}, [], shape, ops.FLOAT) for shape in node.slots().values()]
    layer = Node(node.op, node.attrs | {"given_weights": True}, [*node.inputs, *given], node.shape, node.dtype)
    return execute(layer, [*operands, *[held[slot] for slot in node.slots()]], batch)


def _steps_within(node: Node, operands: list[Tensor]) -> Iterator[Tensor]:
    if node.op is ops.ATTENTION:
        query, key, _, *masks = operands
        yield key.mT
        yield (scores := query @ key.mT * attention_scale(node))
        for mask in [torch.ones(scores.shape[-2:], dtype=torch.bool).tril()] if node.attrs["causal"] else masks:
            yield mask
            yield (scores := scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -torch.inf))
        yield scores.softmax(-1)
    elif node.op is ops.MATMUL:
        yield operands[1].mT
    elif node.op is ops.LAYER_NORM or node.op is ops.RMS_NORM:
        x, axes = operands[0], list(range(-node.attrs["trailing"], 0))
        if node.op is ops.LAYER_NORM:
            yield x.mean(axes, keepdim=True)
            yield (x := x - x.mean(axes, keepdim=True))
        spread = x.square().mean(axes, keepdim=True)
        root = (spread + (node.attrs["eps"] or 0)).sqrt()
        yield from (x.square(), spread, spread.sqrt(), root.square(), root, 1 / root, x / root)

"""Says which keys an attention's masks hide, by running them on an input without padding."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from arctext import ops
from arctext.components.evaluation import Array, CannotRunError, evaluate
from arctext.graph.shapes import at_batch, batched
from arctext.ops import Node
from arctext.ops.queries import value_count

HIDING = -1e4  # a mask adds this or less


class Mask(NamedTuple):
    node: Node
    hides_where: bool = False  # for a Bool one


def is_hiding(node: Node) -> bool:
    return node.op is ops.CONSTANT and not isinstance(node.attrs["values"], str) and node.attrs["values"] <= HIDING


def terms_of(mask: Mask) -> list[Mask]:
    """The masks and biases that were combined into this one."""
    node = mask.node
    if node.op is ops.ADD and len(node.inputs) > 1 and not node.attrs["scalar"]:
        return [term for x in node.inputs for term in terms_of(Mask(x))]
    if node.op is ops.WHERE and is_hiding(node.inputs[2]):
        return [Mask(node.inputs[0]), *terms_of(Mask(node.inputs[1]))]
    return [mask]


def mask_settings(masks: list[Mask]) -> dict[str, Any]:
    upstream = ops.topological([mask.node for mask in masks])
    try:
        hidden, bias = _hidden_and_bias(masks, upstream, None)
        settings: dict[str, Any] = {"fixed bias": True} if bias else {}
        if hidden.any():
            return (_pattern(hidden, masks, upstream) or {"masked": True}) | settings
        return settings
    except CannotRunError:
        return {"masked": True}


def _hidden_and_bias(masks: list[Mask], upstream: list[Node], positions: Array | None) -> tuple[Array, bool]:
    """`positions` stand in for 0, 1, 2 and so on."""
    given = {}
    for node in upstream:
        if node.op is ops.INPUT:
            given[node] = np.broadcast_to(np.ones((), node.dtype.lower()), tuple(map(at_batch, node.shape)))
        elif positions is not None and node.op is ops.POSITIONS and not batched(node.shape[0]):
            if value_count(node) != len(positions):
                raise CannotRunError
            given[node] = positions
    hidden, bias = [], False
    for mask in masks:
        values = evaluate(mask.node, given)
        if mask.node.dtype == ops.BOOL:
            hidden.append(values == mask.hides_where)
        else:
            hidden.append(values <= HIDING)
            bias |= bool(values[values > HIDING].any())
    return np.atleast_2d(reduce(np.logical_or, hidden)), bias


def _pattern(hidden: Array, masks: list[Mask], upstream: list[Node]) -> dict[str, Any] | None:
    """Causal, and perhaps within a window. None for any other pattern."""
    length = hidden.shape[-1]
    if hidden.shape[-2] != length:
        return None
    positions = np.arange(length)
    window = int(np.count_nonzero(~hidden.reshape(-1, length)[-1]))
    if not (hidden == _outside(positions, window)).all():
        return None
    if window < length:
        return {"causal": True, "window": window}

    # A window that is longer than this input is one of the mask's numbers, give or take one.
    numbers = [node.attrs.get(name) for node in upstream if node.dtype != ops.FLOAT for name in ("scalar", "values")]
    sizes = [abs(number) for number in numbers if isinstance(number, int | float)]
    far = [int(size) for size in sizes if max(2, length - 1) <= size < np.inf]
    if not far:
        return {"causal": True}
    for window in (max(far) + more for more in (0, 1, -1)):
        stretched = np.append(positions[:-2], [window - 1, window])
        if (_hidden_and_bias(masks, upstream, stretched)[0] == _outside(stretched, window)).all():
            return {"causal": True, "window": window}
    return None


def _outside(positions: Array, window: int) -> Array:
    distance = positions[:, None] - positions
    return (distance < 0) | (distance >= window)

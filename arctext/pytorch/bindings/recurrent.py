"""Recurrent layers, one node for each layer and direction."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.graph.op import Attrs
from arctext.graph.shapes import batched, require
from arctext.ops import Op
from arctext.pytorch.bindings.registry import bind
from arctext.pytorch.recording.tracer import Tracer

_SLOTS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")


def _run(op: Op, attrs: Attrs, t: Tracer, x: Tensor, states: list[Tensor], weights: Any) -> list[Tensor]:
    """The hidden state at every step and, for an LSTM, the last cell state."""
    hidden, cell = states[0].shape[-1], states[-1].shape[-1]
    if hidden == cell:
        slots = dict(zip(_SLOTS, weights))
    else:
        slots = dict(zip(_SLOTS, weights[:-1])) | {"weight_hr_l0": weights[-1]}
        attrs = attrs | {"projection": hidden, "cell": cell}
    attrs = attrs | {"bias_used": slots.get("bias_ih_l0") is not None}
    returned: list[Attrs] = [{"features": hidden}, *[{"features": cell, "returns": "Cell"}] * (op is ops.LSTM)]
    return [t.layer(op, [x, *states], slots, **attrs, **what) for what in returned]


def _cell(op: Op, attrs: Attrs, t: Tracer, x: Tensor, hx: Any, *weights: Any) -> Any:
    with t:
        step = x.unsqueeze(1)
    sequence, *cell = _run(op, attrs, t, step, list(hx) if op is ops.LSTM else [hx], weights)
    with t:
        return (sequence[:, 0], *cell) if cell else sequence[:, 0]


def _stack(
    op: Op,
    attrs: Attrs,
    t: Tracer,
    x: Tensor,
    hx: Any,
    weights: Any,
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    require(isinstance(has_biases, bool), "packed sequences are not described")
    directions = 1 + bidirectional
    each = len(weights) // (layers * directions)
    initial = list(hx) if op is ops.LSTM else [hx]
    finals = []
    with t:
        x = x if batch_first else x.transpose(0, 1)
    for layer in range(layers):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            backwards = index % directions
            with t:
                sequence, states = x.flip(1) if backwards else x, [state[index] for state in initial]
            hidden, *cell = _run(op, attrs, t, sequence, states, weights[index * each : (index + 1) * each])
            with t:
                finals.append([_last_step(hidden), *cell])
                outputs.append(hidden.flip(1) if backwards else hidden)
        with t:
            x = F.dropout(torch.cat(outputs, 2), dropout if layer + 1 < layers else 0, train)
    with t:
        return (x if batch_first else x.transpose(0, 1), *(torch.stack(states) for states in zip(*finals)))


def _last_step(hidden: Tensor) -> Tensor:
    if not batched(hidden.shape[1]):
        return hidden[:, -1]
    # The free axis is the steps, as in a sequence-first example: pick the last by a computed position.
    return hidden[:, torch.arange(hidden.shape[1]).amax(0, keepdim=True)].squeeze(1)


for _name, _op, _attrs in (
    ("lstm", ops.LSTM, {}),
    ("gru", ops.GRU, {}),
    ("rnn_tanh", ops.RNN, {}),
    ("rnn_relu", ops.RNN, {"nonlinearity": "ReLU"}),
):
    bind(partial(_stack, _op, _attrs), getattr(torch, _name))
    bind(partial(_cell, _op, _attrs), getattr(torch, f"{_name}_cell"))

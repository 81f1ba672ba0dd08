"""ONNX's recurrent layers, as one of torch's for each direction."""

from typing import Any

import torch
from torch import Tensor, nn

from arctext import ops
from arctext.formats.onnx.table import Context, reads
from arctext.formats.recording import is_live
from arctext.graph.shapes import batched, require
from arctext.pytorch.recording.traced import Traced

# For each of torch's gates, its place among ONNX's: i, o, f, c for an LSTM, and z, r, h for a GRU.
GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
_TORCH_NAMES = {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn_tanh"}
_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


def _in_torch_layout(c: Context, weight: Tensor, position: int, parts: int) -> list[list[Tensor]]:
    """For each direction, the weight's parts with their gates in torch's order. A stored one is learned like that."""

    def rearranged() -> list[list[Tensor]]:
        gates = GATES[c.step.op]
        directions = []
        for one_way in weight.unbind(0):
            by_gate = [part.chunk(len(gates)) for part in one_way.chunk(parts)]
            directions.append([torch.cat([blocks[gate] for gate in gates]) for blocks in by_gate])
        return directions

    if not isinstance(weight, nn.Parameter):
        return rearranged()
    key = c.step.op, c.step.inputs[position]
    if key not in c.made:
        with torch._C.DisableTorchFunction(), torch.no_grad():
            c.made[key] = [list(map(nn.Parameter, one_way)) for one_way in rearranged()]
    return c.made[key]


@reads(*GATES)
def _recurrent(
    c: Context,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    op, ways = c.step.op, w.shape[0]
    require(peepholes is None and not input_forget, "peepholes and coupled gates are not described")
    require(op != "GRU" or linear_before_reset, "a GRU that resets before its linear layer is not described")
    is_relu = op == "RNN" and activations == ["Relu"] * ways
    require(
        is_relu or activations in (None, _ACTIVATIONS[op] * ways), f"the activations {activations} are not described"
    )
    require(direction in ("forward", "reverse", "bidirectional"), f"its direction cannot be {direction[:20]!r}")
    require(hidden_size in (0, r.shape[-1]), "its weights do not fit its hidden_size")
    require(ways == 1 + (direction == "bidirectional"), "its weights do not fit its direction")
    is_batch_first = bool(layout)
    if not is_batch_first:
        x = x.transpose(0, 1)
    if batched(x.shape[1]):  # most likely, the steps were taken for the batch
        has_no_other = not c.batching.baked and type(x.shape[0]) is int and x.shape[0] > 1
        require(has_no_other, "it runs along the batch axis. Name that axis with a B, as in --input 5xBx6")
    require(lengths is None or _is_whole_length(lengths, x.shape[1]), "sequences of unequal length are not described")

    def initial(state: Tensor | None) -> Tensor:
        if state is None:
            state = x.new_zeros(ways, x.shape[0], r.shape[-1])
        elif is_batch_first:
            state = state.transpose(0, 1)
        return c.batching.fitted(state, x.transpose(0, 1), broadcasts=False)[0]

    states = [initial(hidden), initial(cell)] if op == "LSTM" else initial(hidden)
    weights = [_in_torch_layout(c, w, position=1, parts=1), _in_torch_layout(c, r, position=2, parts=1)]
    has_bias = False
    if b is not None and (is_live(b) or b.any()):
        has_bias = True
        weights.append(_in_torch_layout(c, b, position=3, parts=2))
    flat_weights = [part for way in range(ways) for weight in weights for part in weight[way]]

    layer: Any = torch.rnn_relu if is_relu else getattr(torch, _TORCH_NAMES[op])
    if direction == "reverse":
        x = x.flip(1)
    # One layer, without dropout, in eval mode, with the batch first.
    y, *finals = layer(x, states, flat_weights, has_bias, 1, 0.0, False, ways == 2, True)
    if direction == "reverse":
        y = y.flip(1)
    y = y.unflatten(2, (ways, -1))
    if is_batch_first:
        return [y, *(final.transpose(0, 1) for final in finals)]
    return [y.permute(1, 2, 0, 3), *finals]


def _is_whole_length(lengths: Tensor, steps: int) -> bool:
    if not isinstance(lengths, Traced):
        return bool((lengths == steps).all())
    node = lengths.contents.node
    while node.op in (ops.EXPAND, ops.RESHAPE, ops.CAST):
        node = node.inputs[0]
    return node.op is ops.CONSTANT and node.attrs["values"] == steps

"""ONNX's recurrent layers, as one of torch's for each direction."""

from typing import Any

import torch
from torch import Tensor, nn

from arctext.formats.onnx.table import Context, reads
from arctext.formats.recording import is_live
from arctext.graph.shapes import batched, require
from arctext.pytorch.recording.traced import Traced

# For each of torch's gates, its place among ONNX's: i, o, f, c for an LSTM, and z, r, h for a GRU.
GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


def _in_torch_layout(c: Context, weight: Tensor, position: int, parts: int) -> list[list[Tensor]]:
    """For each direction, the weight's parts with their gates in torch's order. A stored one is learned like that."""

    def rearranged() -> list[list[Tensor]]:
        gates = GATES[c.step.op]
        blocks = [[part.chunk(len(gates)) for part in one_way.chunk(parts)] for one_way in weight.unbind(0)]
        return [[torch.cat([part[gate] for gate in gates]) for part in one_way] for one_way in blocks]

    if not isinstance(weight, nn.Parameter):
        return rearranged()
    if (key := (c.step.op, c.step.inputs[position])) not in c.made:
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
    x = x if layout else x.transpose(0, 1)
    if batched(x.shape[1]):  # most likely, the steps were taken for the batch
        has_no_other = not c.batching.baked and type(x.shape[0]) is int and x.shape[0] > 1
        require(has_no_other, "it runs along the batch axis. Name that axis with a B, as in --input 5xBx6")
    require(lengths is None or _is_whole_length(lengths, x.shape[1]), "sequences of unequal length are not described")

    states = []
    for state in (hidden, cell)[: 1 + (op == "LSTM")]:
        state = (
            x.new_zeros(ways, x.shape[0], r.shape[-1]) if state is None else state.transpose(0, 1) if layout else state
        )
        states.append(c.batching.fitted(state, x.transpose(0, 1), broadcasts=False)[0])
    b = None if b is not None and not is_live(b) and not b.any() else b
    weights = [_in_torch_layout(c, w, 1, 1), _in_torch_layout(c, r, 2, 1)]
    weights += [] if b is None else [_in_torch_layout(c, b, 3, 2)]
    layer: Any = getattr(torch, op.lower() if op != "RNN" else "rnn_relu" if is_relu else "rnn_tanh")
    flat = [part for way in range(ways) for weight in weights for part in weight[way]]
    x = x.flip(1) if direction == "reverse" else x
    y, *finals = layer(x, states if op == "LSTM" else states[0], flat, b is not None, 1, 0.0, False, ways == 2, True)
    y = (y.flip(1) if direction == "reverse" else y).unflatten(2, (ways, -1))
    return [y, *(final.transpose(0, 1) for final in finals)] if layout else [y.permute(1, 2, 0, 3), *finals]


def _is_whole_length(lengths: Tensor, steps: int) -> bool:
    if not isinstance(lengths, Traced):
        return bool((lengths == steps).all())
    node = lengths.contents.node
    while node.op.name in ("Expand", "Reshape", "Cast"):
        node = node.inputs[0]
    return node.op.name == "Constant" and node.attrs["values"] == steps

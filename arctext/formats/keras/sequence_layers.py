"""Keras's recurrent layers, their wrappers, and attention."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from arctext.formats.keras.calls import Call, Value, layer_kinds, numbers
from arctext.formats.keras.layer_tree import Layer, class_name
from arctext.graph.shapes import require

_HIDDEN_SCORE = -1e9  # what Keras gives a score that a mask hides
# For each of torch's gates, its place among Keras's. An LSTM's are in one order in both, and a GRU's are z, r, h.
_GATES = {"LSTM": (0, 1, 2, 3), "GRU": (1, 0, 2), "SimpleRNN": (0,)}


def _dropped_steps(c: Call, x: Value) -> Tensor:
    """Keras drops the same features of a sample at every step."""
    rate, recurrent_rate = c["dropout"], c["recurrent_dropout"]
    has_masks_by_gate = c.get("implementation", 2) == 1 or recurrent_rate
    if recurrent_rate:
        require(not c.training, "recurrent_dropout in a call with training=True is not described")
        c.note(f"recurrent_dropout={recurrent_rate} of {c.layer} is left out: torch has no such thing")
    if not rate:
        return x.plain
    if has_masks_by_gate and c.layer.kind != "SimpleRNN":
        require(not c.training, "a dropout for each gate in a call with training=True is not described")
        c.note(f"the gates of {c.layer} share one dropout mask, where Keras draws one for each")
    return Value(torch.feature_dropout(x.first, rate, c.training), True).plain


@layer_kinds(*_GATES)
def _recurrent(c: Call, x: Any, initial_state: Any = None) -> Value | list[Value]:
    """Keras has one bias where torch has two, so the second starts at zero."""
    if not isinstance(x, Value):  # Keras 2 lists the initial states after the input
        x, *initial_state = x
    kind, has_bias, activation = c.layer.kind, c.get("use_bias", True), c["activation"]
    is_usual = activation == "tanh" or (kind, activation) == ("SimpleRNN", "relu")
    require(is_usual and c.get("recurrent_activation", "sigmoid") == "sigmoid", "its activations are not torch's")
    require(c.get("reset_after", kind != "GRU"), "a GRU without reset_after is not described")
    require(not c.get("stateful") and not c.get("time_major"), "stateful and time_major are not described")
    c.expect_weights(2 + has_bias)

    def gates(array: np.ndarray) -> np.ndarray:
        parts = np.split(array, len(_GATES[kind]), -1)
        return np.concatenate([parts[gate] for gate in _GATES[kind]], -1).T

    weights = [c.weight(0, gates), c.weight(1, gates)]
    if has_bias and kind == "GRU":
        weights += c.weight(2, lambda bias: gates(bias[0])), c.weight(2, lambda bias: gates(bias[1]), "hidden")
    elif has_bias:
        weights += c.weight(2, gates), c.weight(2, np.zeros_like, "hidden")
    steps = _dropped_steps(c, x)
    if c.get("go_backwards"):
        steps = steps.flip(1)
    states = [state.plain[None] for state in _listed(initial_state)]
    if not states:
        states = [steps.new_zeros(1, steps.shape[0], c["units"])] * 2
    run: Any = getattr(torch, f"rnn_{activation}" if kind == "SimpleRNN" else kind.lower())
    initial = states if kind == "LSTM" else states[0]
    # One layer, without dropout, in eval mode, in one direction, with the batch first.
    sequence, *finals = run(steps, initial, weights, has_bias, 1, 0.0, False, False, True)
    result = Value(sequence if c.get("return_sequences") else finals[0][0])
    if c.get("return_state"):
        return [result, *(Value(final[0]) for final in finals)]
    return result


def _listed(values: Value | list[Value] | None) -> list[Value]:
    if isinstance(values, Value):
        return [values]
    return values or []


def _half(c: Call, entry: dict[str, Any], index: int, **settings: Any) -> Call:
    """The forward half of a Bidirectional layer has the index 0."""
    kind, count = class_name(entry), len(c.layer.weights) // 2
    require(kind in _GATES, f"{kind[:60]} is not described")
    weights = c.layer.weights[count:] if index else c.layer.weights[:count]
    made = c.layer.made.setdefault(index, {})
    return c.within(Layer(kind, c.layer.name, entry["config"] | settings, c.layer.calls, weights, made=made))


@layer_kinds("Bidirectional")
def _bidirectional(c: Call, x: Any, initial_state: Any = None) -> Any:
    if not isinstance(x, Value):  # Keras 2 lists the initial states after the input
        x, *initial_state = x
    states = initial_state or []
    forward_entry = c["layer"]
    forward = _half(c, forward_entry, 0)
    if c.get("backward_layer"):
        backward = _half(c, c["backward_layer"], 1)
    else:
        backward = _half(c, forward_entry, 1, go_backwards=not forward_entry["config"].get("go_backwards"))
    middle = len(states) // 2
    first, *first_states = _listed(forward.run([x], x, states[:middle]))
    second, *second_states = _listed(backward.run([x], x, states[middle:]))
    c.expect_weights(forward.weights_taken + backward.weights_taken)
    a, b = first.tensor, second.tensor
    if forward.get("return_sequences"):
        b = b.flip(1)
    merges = {
        "concat": lambda: torch.cat([a, b], -1),
        "sum": lambda: a + b,
        "mul": lambda: a * b,
        "ave": lambda: (a + b) / 2,
    }
    merged = [merges[c["merge_mode"]]()] if c["merge_mode"] else [a, b]
    return [*map(Value, merged), *first_states, *second_states]


@layer_kinds("TimeDistributed")
def _each_step(c: Call, x: Value) -> Value:
    require(c.layer.layers[0].kind == "Dense", "only a Dense layer within it is described")
    return c.within(c.layer.layers[0]).run([x], x)


@layer_kinds("MultiHeadAttention")
def _attention(
    c: Call,
    query: Value,
    value: Value,
    key: Value | None = None,
    attention_mask: Value | None = None,
    use_causal_mask: bool = False,
) -> Value:
    """Its kernels are (features, heads, width), and the last is (heads, width, features)."""
    weights_each = 1 + c.get("use_bias", True)  # of the four projections
    c.expect_weights(4 * weights_each)
    is_plain = query.tensor.dim() == 3 and c.layer.weights[3 * weights_each].ndim == 3 and not c.get("sliding_window")
    require(is_plain and numbers(c.get("attention_axes", [1])) in ([1], 1), "only attention along steps is described")

    def projected(x: Tensor, index: int) -> Tensor:
        weight = c.weight(index * weights_each, lambda kernel: kernel.reshape(x.shape[-1], -1).T)
        bias = c.weight(index * weights_each + 1, np.ravel) if weights_each > 1 else None
        return F.linear(x, weight, bias)

    def heads(x: Value, index: int) -> Tensor:
        return projected(x.plain, index).unflatten(2, (c["num_heads"], -1)).transpose(1, 2)

    q, k, v = heads(query, 0), heads(key or value, 1), heads(value, 2)
    mask = None if attention_mask is None else attention_mask.plain.bool().unsqueeze(-3)
    attended = _attended(c, q, k, v, mask, use_causal_mask)
    return Value(projected(attended.transpose(1, 2).flatten(2), 3))


def _attended(c: Call, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    """Where a mask hides a whole row, Keras gives the mean of the values. Keras 3 with a dropout gives zeros."""
    rate, may_hide_a_row = c["dropout"], mask is not None
    if not rate and mask is None:
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
    if is_causal:
        earlier = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril()
        mask = earlier if mask is None else mask & earlier
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(2, 3)
    if mask is not None:
        scores = scores.masked_fill(~mask, _HIDDEN_SCORE if may_hide_a_row else -torch.inf)
    attention = scores.softmax(-1)
    if mask is not None and may_hide_a_row and rate and c.version >= 3:
        attention = attention.masked_fill(~mask, 0.0)
    return F.dropout(attention, rate, c.training) @ v

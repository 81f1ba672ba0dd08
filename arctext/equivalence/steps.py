"""Tries one node of the second graph against one of the first: a layer, a parameter, an attention or an output."""

import math
from typing import NamedTuple

from arctext import ops
from arctext.equivalence.arrangements import IN_ORDER, Arrangement, Order
from arctext.equivalence.execution import attention_scale
from arctext.equivalence.links import Link
from arctext.equivalence.proofs import STRICT, Freedom, Proof, Prover
from arctext.equivalence.trying import UNLIKE
from arctext.graph.shapes import has_batch
from arctext.ops import Node, Shape, make
from arctext.ops.channels import channel_axis, keeps_channels, mixes_channels, works_on_rows

# These only say which weights a layer has. One that is missing stands for one that changes nothing.
_SLOT_FLAGS = {"bias_used", "scale", "shift"}


class Match(NamedTuple):
    """What came of trying two nodes."""

    first: Node | None  # None if the second's node has no counterpart
    second: Node
    proofs: tuple[Proof, ...] = ()  # for the operands
    channels: Order | None = None  # for each channel of the second's result, the first's

    @property
    def failures(self) -> list[Proof]:
        return [proof for proof in self.proofs if proof.disagreement]

    @property
    def other_settings(self) -> list[str]:
        """The attributes in which two paired layers differ."""
        if self.first is None or not self.second.inputs:
            return []
        names = self.second.op.fields.keys() - _SLOT_FLAGS
        return sorted(name for name in names if self.first.attrs[name] != self.second.attrs[name])


def match_layers(prover: Prover, first: Node, second: Node, channels: Order | None) -> Match:
    """`channels` is a guess at the order of the result's channels, which only what follows can confirm."""
    axes = channel_axis(first), channel_axis(second)
    freedom = Freedom(
        axes,
        moves_rows=works_on_rows(first) and works_on_rows(second),
        moves_channels=all(mixes_channels(x) or keeps_channels(x) for x in (first, second)),
    )
    proofs = [prover.prove(first.inputs[0], second.inputs[0], freedom)]
    proofs += [prover.prove(ours, theirs) for ours, theirs in zip(first.inputs[1:], second.inputs[1:])]
    read = IN_ORDER if proofs[0].disagreement else proofs[0].arrangement
    if keeps_channels(second):
        channels = read.channels
    match = Match(first, second, tuple(proofs), channels)

    has_same_size = math.prod(first.shape) == math.prod(second.shape)
    if read.rows is None and not has_same_size:
        prover.links.claim(first)
    else:
        is_in_order = read.rows is None and channels is None and (read is IN_ORDER or first.shape == second.shape)
        arrangement = IN_ORDER if is_in_order else Arrangement(axes, read.rows, channels)
        prover.links.add(second, Link(first, arrangement))
    return match


def match_tensors(prover: Prover, first: Node, second: Node) -> Match:
    prover.links.add(second, Link(first))
    return Match(first, second)


def match_attentions(prover: Prover, first: Node, second: Node) -> Match | None:
    """Shows two attentions equal by their operands, which is far cheaper than running them at a great length.

    Queries and keys may have their channels in another order, if both have the same. None if the queries, keys or
    values differ, since the two may still agree as wholes.
    """
    if [x.shape for x in first.inputs[:3]] != [x.shape for x in second.inputs[:3]]:
        return None
    if has_batch(first.inputs[0].shape[-2:] + first.inputs[1].shape[-2:]):
        return None
    if not math.isclose(attention_scale(first), attention_scale(second), rel_tol=1e-5):
        return None
    last = len(first.inputs[0].shape) - 1
    proofs = [prover.prove(first.inputs[0], second.inputs[0], Freedom((last, last), moves_channels=True))]
    order = proofs[0].arrangement.channels
    last = len(first.inputs[1].shape) - 1
    freedoms = [Freedom(given=Arrangement((last, last), None, order) if order else IN_ORDER), STRICT]
    for ours, theirs, freedom in zip(first.inputs[1:3], second.inputs[1:3], freedoms):
        proofs.append(prover.prove(ours, theirs, freedom))
    if any(proof.disagreement for proof in proofs):
        return None
    if first.inputs[3:] or second.inputs[3:] or first.attrs["causal"] != second.attrs["causal"]:
        proofs.append(prover.prove(_mask_of(first), _mask_of(second), Freedom(are_masks=True)))
    prover.links.add(second, Link(first))
    return Match(first, second, tuple(proofs))


def _mask_of(attention: Node) -> Node:
    if attention.inputs[3:]:
        return attention.inputs[3]
    if attention.attrs["causal"]:
        queries, keys = (x.shape[-2] for x in attention.inputs[:2])
        mask = make(ops.LESS_EQUAL, _counting((1, keys)), _counting((queries, 1)))
    else:
        mask = make(ops.CONSTANT, size=(), dtype=ops.BOOL, values=1.0)
    mask.origin = attention.origin
    return mask


def _counting(shape: Shape) -> Node:
    last = math.prod(shape) - 1
    return make(ops.CONSTANT, size=shape, dtype=ops.INT, values=f"0..{last}" if last else 0.0)


def _squeezed(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1])


def token_axis(whole: Shape, last: Shape) -> int | None:
    """The axis of an output along which another output holds only the last position, if it could."""
    for axis in range(1, len(whole) - 1):
        if whole[axis] != 1 and _squeezed(whole[:axis] + whole[axis + 1 :]) == _squeezed(last):
            return axis
    return None


def outputs_fit(first: Shape, second: Shape) -> bool:
    is_last_token = token_axis(first, second) is not None or token_axis(second, first) is not None
    return _squeezed(first) == _squeezed(second) or is_last_token


def match_outputs(prover: Prover, first: Node, second: Node) -> Match:
    """Where one output is only the last token's, that token of the other must agree."""
    if not outputs_fit(first.shape, second.shape):
        return Match(first, second, (Proof(disagreement=UNLIKE),))
    return Match(first, second, (prover.prove(_cut_like(first, second), _cut_like(second, first)),))


def _cut_like(node: Node, other: Node) -> Node:
    axis = token_axis(node.shape, other.shape)
    if axis is None:
        return node
    last = make(ops.SLICE, node, axes=(axis,), start=(node.shape[axis] - 1,), stop=(node.shape[axis],))
    last.origin = node.origin
    return last

"""What one layer does with channels, as its wiring says. For a whole graph, see `graph/channel_groups.py`."""

from arctext.graph.node import Node
from arctext.graph.wiring import Blocks, Label, Wiring


def channel_axis(layer: Node) -> int:
    """In the result, and in the operand unless that holds tokens. Where the weights say nothing, it is axis 1."""
    axis = layer.op.wiring(layer).channel_axis
    return 1 if axis is None else axis


def mixes_channels(layer: Node) -> bool:
    """Whether its weight's first axis is the result's channels, and its second all of the operand's."""
    if not layer.op.has_matrix:
        return False
    wiring = layer.op.wiring(layer)
    read, made = _channel_labels(wiring)
    return tuple(wiring.slots["weight"]) == (made, read)


def keeps_channels(layer: Node) -> bool:
    """Whether it treats each channel alike but for its weights, so that the result's lie as the operand's do."""
    wiring = layer.op.wiring(layer)
    read, made = _channel_labels(wiring)
    if made is None or made != read or isinstance(made, Blocks):
        return False
    return all(tuple(labels) == (made,) for labels in wiring.slots.values())


def works_on_rows(layer: Node) -> bool:
    """Whether each position's result depends on that position alone, and in the same way."""
    wiring = layer.op.wiring(layer)
    if wiring.channel_axis is None or len(wiring.result) < len(layer.shape):
        return False
    positions = [label for axis, label in enumerate(wiring.result) if axis != wiring.channel_axis]
    return all(label is not None and label not in wiring.combined for label in positions)


def slots_along(layer: Node, axis: int) -> dict[str, int]:
    """The slots that run along all of this axis of the first operand, each with its own axis that does so."""
    wiring = layer.op.wiring(layer)
    label = wiring.operands[0][axis]
    if label is None:
        return {}
    return {slot: wiring.slots[slot].index(label) for slot in layer.slots() if label in wiring.slots[slot]}


def _channel_labels(wiring: Wiring) -> tuple[Label, Label]:
    """Those of the operand's channels and of the result's, or None."""
    axis = wiring.channel_axis
    if axis is None:
        return None, None
    if axis >= len(wiring.operands[0]):
        return None, wiring.result[axis]
    return wiring.operands[0][axis], wiring.result[axis]

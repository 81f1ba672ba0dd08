"""Names for blocks, from what they do."""

from arctext import ops
from arctext.ops import Node
from arctext.stages.flow import DEPTHWISE, LAYER_LETTERS, LINEAR, POINTWISE, PRODUCT, RECURRENT, SPATIAL


def block_name(letters: str, joins: list[tuple[list[Node], Node, Node]]) -> str:
    """`joins` has the operands, the node and its block's entry, for the nodes of some blocks with these letters."""
    layers = "".join([letter for letter in letters if letter in LAYER_LETTERS])
    used = {node.op for _, node, _ in joins}
    skips = {node.op for operands, node, entry in joins if len(operands) > 1 and entry in operands}
    if ops.ATTENTION in used or (ops.SOFTMAX in used and PRODUCT in letters):
        return "TransformerBlock" if len(layers) > 3 else "AttentionBlock"
    if RECURRENT in layers:
        return "RecurrentBlock"
    if ops.CONCAT in skips:
        return "DenseLayer"
    if layers[:2] == POINTWISE + DEPTHWISE and layers[-1] == POINTWISE and len(layers) > 2:
        return "InvertedResidual"
    if layers == DEPTHWISE + POINTWISE:
        return "SeparableConv"
    if ops.ADD not in skips and ops.CONCAT in used:
        return "BranchedBlock"
    if ops.ADD in used and layers[:2] == POINTWISE + SPATIAL and layers[-1] == POINTWISE:
        return "Bottleneck"
    if ops.ADD in skips:
        return "ResidualBlock"
    return "LinearBlock" if set(layers) == {LINEAR} else "ConvBlock"

"""Names for blocks, from what they do."""

from arctext import ops
from arctext.ops import Node
from arctext.stages.flow import DEPTHWISE, LAYER_LETTERS, LINEAR, POINTWISE, PRODUCT, RECURRENT, SPATIAL, Flow
from arctext.stages.tree import Block


def numbered_name(stem: str, number: int) -> str:
    """The first of a name has no number: Block, Block2, Block3."""
    return f"{stem}{number}" if number > 1 else stem


def block_name(flow: Flow, blocks: list[Block]) -> str:
    """The name for some blocks of one kind."""
    letters = blocks[0].kind
    used = {node.op for block in blocks for node in block.nodes}
    skips = {node.op for block in blocks for node in _skip_joins(flow, block)}
    layers = "".join([letter for letter in letters if letter in LAYER_LETTERS])
    if ops.ATTENTION in used or (ops.SOFTMAX in used and PRODUCT in letters):
        return "TransformerBlock" if len(layers) > 3 else "AttentionBlock"
    if RECURRENT in layers:
        return "RecurrentBlock"
    if ops.CONCAT in skips:
        return "DenseLayer"
    if layers.startswith(POINTWISE + DEPTHWISE) and layers.endswith(POINTWISE):
        return "InvertedResidual"
    if layers == DEPTHWISE + POINTWISE:
        return "SeparableConv"
    if ops.ADD not in skips and ops.CONCAT in used:
        return "BranchedBlock"
    if ops.ADD in used and layers.startswith(POINTWISE + SPATIAL) and layers.endswith(POINTWISE):
        return "Bottleneck"
    if ops.ADD in skips:
        return "ResidualBlock"
    return "LinearBlock" if set(layers) == {LINEAR} else "ConvBlock"


def _skip_joins(flow: Flow, block: Block) -> list[Node]:
    """The nodes that combine the block's input with something else."""
    return [node for node in block.nodes if len(flow.operands[node]) > 1 and block.entry in flow.operands[node]]

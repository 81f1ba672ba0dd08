"""Names for a block's layers and tensors, by the role that each has."""

from arctext import ops
from arctext.ops import Node
from arctext.ops.queries import is_depthwise
from arctext.pytorch.codegen.site import slot_of
from arctext.stages.flow import Flow

_SHORTCUT_NODES = 4
_STEMS = {ops.LINEAR: "fc", ops.CONV_TRANSPOSE: "upconv", ops.DROPOUT: "drop", ops.MAX_POOL_INDEX: "pool"}
_FAMILY_STEMS = {"norm": "norm", "activation": "act", "pooling": "pool"}
_CONSTANT_STEMS = {ops.FLOAT: "constant", ops.INT: "index", ops.BOOL: "mask"}
_PARAMETER_STEMS = {ops.MUL: "gamma", ops.CONCAT: "token", ops.INDEX: "lookup"}


def _operation_stem(node: Node) -> str:
    op = node.op
    if is_depthwise(node):
        return "dwconv"
    return _STEMS.get(op) or _FAMILY_STEMS.get(op.family) or op.name.lower()


class Roles:
    """What the nodes of one block, or those outside all blocks, are for."""

    def __init__(self, flow: Flow, nodes: list[Node], is_block: bool) -> None:
        self.flow, self.inside, self.is_block = flow, set(nodes), is_block
        self.variables: dict[Node, str] = {}  # q, k and v
        self.shortcut: set[Node] = set()
        self.heads: int | None = None
        self.attention: list[Node] = []  # the queries, keys, values and result of the one that has those heads
        self._stems: dict[Node, str] = {}
        for node in nodes:
            if node.op is ops.ATTENTION:
                self._attention(node.inputs[:3], node)
            elif node.op is ops.SOFTMAX:
                self._attention_by_hand(node)
            elif node.op is ops.ADD and is_block and len(node.inputs) == 2:
                self._shortcut(flow.operands[node][1])

    def stem(self, node: Node) -> str:
        """Its name, before the layers of one role are numbered."""
        op = node.op
        if node in self._stems:
            return self._stems[node]
        if op is ops.PARAMETER or op is ops.STATISTIC:
            return self._learned_stem(node)
        if op is ops.CONSTANT:
            return _CONSTANT_STEMS[node.dtype]
        if op in (ops.CONV, ops.LINEAR) and not self.is_block and self._next(node).op is ops.OUTPUT:
            return "head"
        if node in self.shortcut:
            return f"shortcut_{_operation_stem(node)}"
        return _operation_stem(node)

    def _next(self, node: Node) -> Node:
        """Its first reader that does more than move it."""
        node = self.flow.users[node][0]
        while node.op.view:
            node = self.flow.users[node][0]
        return node

    def _learned_stem(self, node: Node) -> str:
        user = self._next(node)
        slot = slot_of(node, user)
        if slot:
            return slot
        if node.op is ops.STATISTIC:
            return "statistic"
        if user.op is ops.ADD:
            return "position" if sum(size > 1 for size in node.shape) > 1 else "bias"
        return _PARAMETER_STEMS.get(user.op, "weight")

    def _chain(self, node: Node) -> list[Node]:
        """The node and those before it that nothing else reads, back to a fork."""
        chain = []
        while node in self.inside and node in self.flow.live and len(self.flow.users[node]) == 1:
            chain.append(node)
            operands = self.flow.live_operands(node)
            if len(operands) != 1:
                break
            node = operands[0]
        return chain

    def _shortcut(self, operand: Node) -> None:
        chain = self._chain(operand)
        if len(chain) <= _SHORTCUT_NODES and all(len(node.inputs) == 1 for node in chain):
            self.shortcut.update(chain)

    def _attention_by_hand(self, softmax: Node) -> None:
        scores = next((node for node in self._chain(softmax) if node.op is ops.MATMUL), None)
        mixed = self._next(softmax)
        if mixed.op is ops.DROPOUT:
            mixed = self._next(mixed)
        if scores and mixed.op is ops.MATMUL and mixed in self.inside:
            self._attention([*scores.inputs, mixed.inputs[1]], mixed)

    def _attention(self, operands: list[Node], result: Node) -> None:
        """Names q, k and v, the layers that make them, and the layer that reads the result."""
        if len(result.shape) == 4 and self.heads is None:
            self.heads = result.shape[1]
            self.attention = [*operands, result]
        made_by: dict[Node, str] = {}  # "qkv" for a layer that makes all three
        for name, operand in zip("qkv", operands):
            self.variables.update(dict.fromkeys(self._chain(operand), name))
            layer = self._layer_before(operand)
            if layer and layer.op is ops.LINEAR:
                made_by[layer] = made_by.get(layer, "") + name
        for layer, names in made_by.items():
            self._stems[layer] = f"{names}_proj" if len(names) == 1 else names
        after = self._next(result)
        if after.op is ops.LINEAR:
            self._stems[after] = "proj"

    def _layer_before(self, node: Node | None) -> Node | None:
        """The nearest layer on the node's main path, or else the first node there that is outside the block."""
        while node and node in self.inside and not node.op.macs:
            node = self.flow.main_operand(node)
        return node


def argument_stem(node: Node) -> str:
    """The name under which a block or a function takes it."""
    source = node
    while source.op.view or source.op is ops.CONCAT:
        source = source.inputs[0]
    if source.op.name in ("Cos", "Sin", "Positions"):
        return source.op.name.lower()
    masks_attention = any(user.op is ops.ATTENTION and node in user.inputs[3:] for user in node.users)
    sums = [user for user in node.users if user.op is ops.ADD]
    is_added_to_scores = any(user.op is ops.SOFTMAX for total in sums for user in total.users)
    if node.dtype == ops.BOOL or masks_attention or is_added_to_scores:
        return "mask"
    return "shared" if node.op in (ops.PARAMETER, ops.STATISTIC) else "context"

"""The graph as blocks see it: what flows from the input, along which main path, and where that path can be cut."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from arctext import ops
from arctext.ops import Node
from arctext.ops.pooling import as_pool
from arctext.ops.queries import is_depthwise, reading_input

NORMS = (ops.BATCH_NORM, ops.GROUP_NORM, ops.INSTANCE_NORM, ops.LAYER_NORM, ops.RMS_NORM)

# One letter for what a node does, whatever its sizes. Movement, dropout and arithmetic have none.
POINTWISE, SPATIAL, DEPTHWISE, LINEAR, RECURRENT, PRODUCT, NORM, ACTIVATION, POOLING, OTHER = "psdlrmnaoe"
LAYER_LETTERS = frozenset((POINTWISE, SPATIAL, DEPTHWISE, LINEAR, RECURRENT))
_LETTERS = {
    ops.LINEAR: LINEAR,
    ops.EMBEDDING: OTHER,
    ops.CONV_TRANSPOSE: OTHER,
    ops.RESIZE: POOLING,
    **dict.fromkeys((ops.RNN, ops.GRU, ops.LSTM), RECURRENT),
    **dict.fromkeys((ops.ATTENTION, ops.MATMUL, ops.EINSUM), PRODUCT),
    **dict.fromkeys(NORMS, NORM),
}
# The main path is the heaviest one. A layer outweighs any run of other operations.
_LAYER_WEIGHT = 1000
_WEIGHTS = dict.fromkeys(LAYER_LETTERS, _LAYER_WEIGHT) | {SPATIAL: 1100, DEPTHWISE: 1050, OTHER: 1000, NORM: 10}
_APPENDED = 4  # how many tensors a concatenation may add to an earlier one
_MANY_READERS = 4
_GATE_NODES = 12


def _letter(node: Node, live: set[Node]) -> str:
    if node.op in (ops.MATMUL, ops.EINSUM) and not live.issuperset(node.inputs):
        return LINEAR
    if node.op is ops.CONV:
        return DEPTHWISE if is_depthwise(node) else POINTWISE if max(node.attrs["kernel"]) == 1 else SPATIAL
    return _LETTERS.get(node.op) or (ACTIVATION if node.op.activation else POOLING if as_pool(node) else "")


def count_layers(letters: str) -> int:
    return sum(map(letters.count, LAYER_LETTERS))


class Flow:
    """A network's nodes, with their operands as an author would write them.

    The text spells out a concatenation of concatenations; here it reads the earlier one, as in DenseNet. Operands
    whose order does not matter come heaviest first, so that equal blocks list them alike.
    """

    def __init__(self, nodes: list[Node]) -> None:
        self.live = reading_input(nodes)
        self.users: dict[Node, list[Node]] = {node: [] for node in nodes}
        self.letter: dict[Node, str] = {}
        self.depth: dict[Node, int] = {}  # the weight of the heaviest path from an input
        joined = {(node.attrs["axis"], *node.inputs): node for node in nodes if node.op is ops.CONCAT}
        self.operands = {node: _nested(node, joined) if node.op is ops.CONCAT else node.inputs for node in nodes}
        self.nodes = ops.topological(nodes, self.operands.__getitem__) if joined else nodes
        gates = {x for node in nodes if node.op is ops.MUL for operand in node.inputs for x in _gate(operand, node)}
        for node in self.nodes:
            operands = self.operands[node]
            if node.op.commutative and len(operands) > 1:
                self.operands[node] = sorted(operands, key=lambda x: (-self.depth[x], x.op.name))
            for x in operands:
                self.users[x].append(node)
            if node in self.live:
                letter = self.letter[node] = "" if node in gates else _letter(node, self.live)
                self.depth[node] = max(map(self.depth.__getitem__, operands), default=0) + _WEIGHTS.get(letter, 1)
            else:
                self.letter[node], self.depth[node] = "", 0

    def main_operand(self, node: Node) -> Node | None:
        operands = self.operands[node]
        return operands[0] if len(operands) == 1 else max(operands, key=self.depth.__getitem__, default=None)

    def is_shortcut(self, join: Node, branch: Sequence[Node]) -> bool:
        """Whether the nodes beside the main path only fit a block's input to the sum that ends it."""
        letters = "".join([self.letter[node] for node in branch])
        return join.op is ops.ADD and count_layers(letters.replace(DEPTHWISE, "")) <= 1 and PRODUCT not in letters


def _gate(node: Node, product: Node) -> list[Node]:
    """The operations of a squeeze-and-excitation gate, which a block may have or lack, from the last to its pooling."""
    chain: list[Node] = []
    while len(node.inputs) == len(node.users) == 1 and len(chain) < _GATE_NODES:
        chain.append(node)
        if node.inputs[0] in product.inputs:
            return chain if node.op in (ops.MEAN, ops.AVG_POOL, ops.ADAPTIVE_AVG_POOL) else []
        node = node.inputs[0]
    return []


def _nested(concat: Node, joined: dict[tuple[object, ...], Node]) -> list[Node]:
    axis, inputs = concat.attrs["axis"], concat.inputs
    for added in range(1, min(_APPENDED, len(inputs) - 2) + 1):
        if earlier := joined.get((axis, *inputs[:-added])):
            return [earlier, *inputs[-added:]]
        if earlier := joined.get((axis, *inputs[added:])):
            return [*inputs[:added], earlier]
    return inputs


class Bypass(NamedTuple):
    """A tensor that stays live beside the main path, which therefore cannot be cut after nodes start to stop - 1."""

    start: int
    stop: int
    reach: int  # how long it counts as


class Piece(NamedTuple):
    """The main path's nodes from start to stop - 1, with the branches that join them."""

    start: int
    stop: int
    letters: str
    forks: bool


class MainPath:
    """The heaviest path through some nodes. Its first node is their entry, and belongs to no piece."""

    def __init__(self, flow: Flow, nodes: list[Node]) -> None:
        """`nodes` depend on an input, and each comes after its operands."""
        self.flow, inside = flow, set(nodes)
        self.nodes = [max(nodes, key=flow.depth.__getitem__)]
        while self.nodes[-1] in inside and (before := flow.main_operand(self.nodes[-1])):
            self.nodes.append(before)
        self.nodes.reverse()
        place = {node: index for index, node in enumerate(self.nodes)}
        beside, end = [node for node in nodes if node not in place], len(self.nodes)
        for node in reversed(beside):
            place[node] = min([place.get(user, end) for user in flow.users[node]], default=end)
        self.branches: dict[int, list[Node]] = defaultdict(list)  # by the place at which the path first needs them
        for node in beside:
            self.branches[place[node]].append(node)
        self.bypasses = self._bypasses(beside, place)
        self.letters = [flow.letter[node] for node in self.nodes]
        for index, branch in self.branches.items():
            if index < end and not flow.is_shortcut(self.nodes[index], branch):
                self.letters[index] = "".join(sorted([flow.letter[node] for node in branch])) + self.letters[index]

    def _bypasses(self, beside: list[Node], place: dict[Node, int]) -> list[Bypass]:
        flow, end = self.flow, len(self.nodes)
        # A mask is made from the inputs without a layer, and may be handed to every block.
        masks = {node for node in beside if flow.depth[node] < _LAYER_WEIGHT}
        found = []
        for node, index in place.items():
            on_path = index < end and self.nodes[index] is node
            if node in masks or (on_path and len(flow.users[node]) == 1):
                continue
            readers = {place.get(user, end) for user in flow.users[node] if user not in masks} - {end}
            start = index + on_path
            # What many places read, such as an encoder's result, is overlooked for all of them at once.
            least = max(readers) - start if len(readers) >= _MANY_READERS else 0
            found += [Bypass(start, stop, max(least, stop - start)) for stop in readers if stop > start]
        return sorted(found)

    def cut(self, start: int, stop: int, bypasses: list[Bypass]) -> list[tuple[Piece, list[Bypass]]]:
        """The shortest pieces that none of the bypasses leaves, each with those inside it."""
        pieces, at = [], 0
        while start < stop:
            last, first = start, at
            while at < len(bypasses) and bypasses[at].start <= last:
                last, at = max(last, bypasses[at].stop), at + 1
            forks = last > start or start in self.branches
            letters = "".join(self.letters[start : last + 1])
            letters = (letters.replace(POOLING, "") or letters[:1]) if forks else letters
            pieces.append((Piece(start, last + 1, letters, forks), bypasses[first:at]))
            start = last + 1
        return pieces

"""The graph as blocks see it: what flows from the input, along which main path, and where that path can be cut."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from arctext import ops
from arctext.ops import Node, Shape
from arctext.ops.pooling import as_pool
from arctext.ops.queries import is_depthwise, reading_input

# One letter for what a node does, whatever its sizes. Movement, dropout and arithmetic have none.
POINTWISE, SPATIAL, DEPTHWISE, LINEAR, RECURRENT, PRODUCT, NORM, ACTIVATION, POOLING, OTHER = "psdlrmnaoe"
LAYER_LETTERS = frozenset((POINTWISE, SPATIAL, DEPTHWISE, LINEAR, RECURRENT))
_FAMILY_LETTERS = {
    "linear": LINEAR,
    "recurrent": RECURRENT,
    "attention": PRODUCT,
    "norm": NORM,
    "activation": ACTIVATION,
    "embedding": OTHER,
    "convolution": OTHER,  # a plain one has a letter for its kernel instead
}
# The main path is the heaviest one. A layer outweighs any run of other operations.
_LAYER_WEIGHT = 1000
_WEIGHTS = dict.fromkeys(LAYER_LETTERS, _LAYER_WEIGHT) | {SPATIAL: 1100, DEPTHWISE: 1050, OTHER: 1000, NORM: 10}
_APPENDED = 4  # how many tensors a concatenation may add to an earlier one
_MANY_READERS = 4
_GATE_NODES = 12


def _letter(node: Node, live: set[Node]) -> str:
    op = node.op
    if op is ops.CONV:
        if is_depthwise(node):
            return DEPTHWISE
        return POINTWISE if max(node.attrs["kernel"]) == 1 else SPATIAL
    if op.family in _FAMILY_LETTERS:
        return _FAMILY_LETTERS[op.family]
    if op is ops.MATMUL or op is ops.EINSUM:
        return PRODUCT if live.issuperset(node.inputs) else LINEAR
    if op is ops.RESIZE or as_pool(node):
        return POOLING
    return ""


def count_layers(letters: str) -> int:
    return sum(map(letters.count, LAYER_LETTERS))


def _is_vector(shape: Shape) -> bool:
    """Whether it has at most one axis besides the batch and axes of size 1."""
    return sum(size != 1 for size in shape) <= 2


class Flow:
    """A network's nodes, with their operands as an author would write them.

    The text spells out a concatenation of concatenations; here it reads the earlier one, as in DenseNet. Operands
    whose order does not matter come heaviest first, so that equal blocks list them alike.
    """

    def __init__(self, nodes: list[Node]) -> None:
        self.live = reading_input(nodes)
        self.users: dict[Node, list[Node]] = {node: [] for node in nodes}
        self.letter = dict.fromkeys(nodes, "")
        self.depth = dict.fromkeys(nodes, 0)  # the weight of the heaviest path from an input
        self.operands = {node: node.inputs for node in nodes}
        self.nodes = nodes
        concatenations = [node for node in nodes if node.op is ops.CONCAT]
        if concatenations:
            by_operands = {(node.attrs["axis"], *node.inputs): node for node in concatenations}
            self.operands.update({node: _nested(node, by_operands) for node in concatenations})
            self.nodes = ops.topological(nodes, self.operands.__getitem__)
        gates = _gates(nodes)
        self.conditioning = _conditioning(nodes, self.live)
        for node in self.nodes:
            operands = self.operands[node]
            if node.op.commutative and len(operands) > 1:
                self.operands[node] = sorted(operands, key=lambda x: (-self.depth[x], x.op.name))
            for operand in operands:
                self.users[operand].append(node)
            if node in self.live:
                if node not in gates:
                    self.letter[node] = _letter(node, self.live)
                deepest = max(map(self.depth.__getitem__, operands), default=0)
                self.depth[node] = deepest + _WEIGHTS.get(self.path_letter(node), 1)

    def path_letter(self, node: Node) -> str:
        """Its letter, unless it only conditions the main path."""
        return "" if node in self.conditioning else self.letter[node]

    def main_operand(self, node: Node) -> Node | None:
        """The operand at the end of the heaviest path."""
        operands = self.operands[node]
        if len(operands) == 1:
            return operands[0]
        return max(operands, key=self.depth.__getitem__, default=None)

    def live_operands(self, node: Node) -> list[Node]:
        """Those that depend on an input."""
        return [operand for operand in self.operands[node] if operand in self.live]

    def is_layer(self, node: Node) -> bool:
        return self.letter[node] in LAYER_LETTERS

    def count_layers(self, nodes: Iterable[Node]) -> int:
        return sum(map(self.is_layer, nodes))

    @cached_property
    def position(self) -> dict[Node, int]:
        """Each node's index in `nodes`."""
        return {node: index for index, node in enumerate(self.nodes)}

    def is_shortcut(self, join: Node, branch: Sequence[Node]) -> bool:
        """Whether the nodes beside the main path only fit a block's input to the sum that ends it."""
        letters = "".join(map(self.path_letter, branch))
        return join.op is ops.ADD and count_layers(letters.replace(DEPTHWISE, "")) <= 1 and PRODUCT not in letters


def _conditioning(nodes: list[Node], live: set[Node]) -> set[Node]:
    """The vectors that scale or shift an image or a sequence without coming from one, as a time step's do."""
    if not any(node.op is ops.INPUT and not _is_vector(node.shape) for node in nodes):
        return set()
    vectors: set[Node] = set()
    for node in nodes:
        if node in live and _is_vector(node.shape) and all(x in vectors for x in node.inputs if x in live):
            vectors.add(node)
    for node in reversed(nodes):  # a tower of its own, which is concatenated or returned, is none
        if node in vectors and not all(user in vectors or user.op.commutative for user in node.users):
            vectors.remove(node)
    return vectors


def _gates(nodes: list[Node]) -> set[Node]:
    found: set[Node] = set()
    for node in nodes:
        if node.op is ops.MUL:
            for operand in node.inputs:
                found.update(_gate(operand, node))
    return found


def _gate(node: Node, product: Node) -> list[Node]:
    """The operations of a squeeze-and-excitation gate, which a block may have or lack, from the last to its pooling."""
    chain: list[Node] = []
    while len(node.inputs) == len(node.users) == 1 and len(chain) < _GATE_NODES:
        chain.append(node)
        if node.inputs[0] in product.inputs:
            return chain if node.op in (ops.MEAN, ops.AVG_POOL, ops.ADAPTIVE_AVG_POOL) else []
        node = node.inputs[0]
    return []


def _nested(concat: Node, by_operands: dict[tuple[object, ...], Node]) -> list[Node]:
    """Its operands, with an earlier concatenation in place of all but the first few or the last few."""
    axis, inputs = concat.attrs["axis"], concat.inputs
    for added in range(1, min(_APPENDED, len(inputs) - 2) + 1):
        head = by_operands.get((axis, *inputs[:-added]))
        if head:
            return [head, *inputs[-added:]]
        tail = by_operands.get((axis, *inputs[added:]))
        if tail:
            return [*inputs[:added], tail]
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
        self.flow = flow
        self.among = set(nodes)
        self.nodes = _heaviest_path(flow, nodes)
        end = len(self.nodes)
        # A node beside the path has the index at which the path first needs it.
        index_of = {node: index for index, node in enumerate(self.nodes)}
        beside = [node for node in nodes if node not in index_of]
        for node in reversed(beside):
            index_of[node] = min([index_of.get(user, end) for user in flow.users[node]], default=end)
        self.branches: dict[int, list[Node]] = defaultdict(list)  # by that index
        for node in beside:
            self.branches[index_of[node]].append(node)
        self.bypasses = self._bypasses(beside, index_of)
        self.letters = [flow.letter[node] for node in self.nodes]  # a join also gets those of its branches
        for index, branch in self.branches.items():
            if index < end and not flow.is_shortcut(self.nodes[index], branch):
                branch_letters = "".join(sorted(map(flow.path_letter, branch)))
                self.letters[index] = branch_letters + self.letters[index]

    def _bypasses(self, beside: list[Node], index_of: dict[Node, int]) -> list[Bypass]:
        flow, end = self.flow, len(self.nodes)
        # A mask is made from the inputs without a layer, and may be handed to every block.
        masks = {node for node in beside if flow.depth[node] < _LAYER_WEIGHT}
        found = []
        for node, index in index_of.items():
            on_path = index < end and self.nodes[index] is node
            if node in masks or (on_path and len(flow.users[node]) == 1):
                continue
            read_at = {index_of.get(user, end) for user in flow.users[node] if user not in masks} - {end}
            start = index + 1 if on_path else index
            # What many nodes read, such as an encoder's result, is overlooked for all of them at once.
            least_reach = max(read_at) - start if len(read_at) >= _MANY_READERS else 0
            found += [Bypass(start, stop, max(least_reach, stop - start)) for stop in read_at if stop > start]
        return sorted(found)

    def cut(self, start: int, stop: int, bypasses: list[Bypass]) -> list[tuple[Piece, list[Bypass]]]:
        """The shortest pieces that none of the bypasses leaves, each with those inside it."""
        pieces = []
        used = 0  # how many of the bypasses lie in the pieces so far
        while start < stop:
            last, first_inside = start, used
            while used < len(bypasses) and bypasses[used].start <= last:
                last = max(last, bypasses[used].stop)
                used += 1
            forks = last > start or start in self.branches
            letters = "".join(self.letters[start : last + 1])
            if forks:  # a block that downsamples is still like those after it
                letters = letters.replace(POOLING, "") or letters[:1]
            pieces.append((Piece(start, last + 1, letters, forks), bypasses[first_inside:used]))
            start = last + 1
        return pieces


def _heaviest_path(flow: Flow, nodes: list[Node]) -> list[Node]:
    """It starts at an input, or at the first node that is not among these."""
    inside = set(nodes)
    path = [max(nodes, key=flow.depth.__getitem__)]
    while path[-1] in inside:
        operand = flow.main_operand(path[-1])
        if not operand:
            break
        path.append(operand)
    return path[::-1]

"""One of the two graphs, seen as its sources and the glue between them.

A *source* is a node whose values the glue cannot predict: an input, a layer with weights, a parameter, or noise.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from functools import cache

from arctext import ops
from arctext.architecture import Architecture
from arctext.equivalence.execution import HIDING
from arctext.graph.fields import FLOAT32_MAX
from arctext.graph.rewrite import Weights
from arctext.graph.weight_expressions import held_tensors
from arctext.ops import Node, fixed_values

_ROLE_NODES = 24  # how far the uses of a layer are followed
# Fused attention uses its operands as attention by hand does.
_ATTENTION_ROLES = (["MatMul 0", "Softmax"], ["MatMul 1", "Softmax", "MatMul 0"], ["MatMul 1"], ["Softmax"])


def is_source(node: Node) -> bool:
    if node.op.slots:
        return node.owns_weights and bool(node.slots())
    return not node.op.repeatable and node.op is not ops.OUTPUT


def is_layer(node: Node) -> bool:
    return bool(node.inputs) and is_source(node)


def signature(node: Node) -> Hashable:
    """What two sources must share to stand for each other. A bias may be missing on one side, and then is zero."""
    if node.op is ops.PARAMETER or node.op is ops.STATISTIC:
        return "tensor", math.prod(node.shape)
    if node.op.slots and (slots := node.slots()):
        return node.op, next(iter(slots.values())), node.attrs.get("returns"), "running_mean" in slots
    return node.op, math.prod(node.shape)


class Side:
    def __init__(self, arch: Architecture, weights: Weights) -> None:
        self.arch, self.weights, self.nodes = arch, weights, arch.nodes
        self.results = arch.structure.output.inputs
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.by_signature: dict[Hashable, list[Node]] = defaultdict(list)
        self.upstream: dict[Node, frozenset[Node]] = {}  # the nearest sources behind each node's operands
        self.followers: dict[Node, list[Node]] = defaultdict(list)  # the nearest layers after each source
        self.varying: set[Node] = set()  # the nodes that depend on an input
        self.free_floats: set[Node] = set()  # those that may be replaced by any finite numbers
        self._infinite: set[Node] = set()
        for node in self.nodes:
            self._note(node)
        self.progress = self._progress()
        self.role = cache(self._role)

    def _note(self, node: Node) -> None:
        behind = [frozenset([x]) if is_source(x) else self.upstream[x] for x in node.inputs]
        self.upstream[node] = behind[0] if len(behind) == 1 else frozenset().union(*behind)
        if node.op is ops.INPUT or not self.varying.isdisjoint(node.inputs):
            self.varying.add(node)
        if is_source(node) or node.op is ops.ATTENTION:
            if node.op is not ops.INPUT:
                self.by_signature[signature(node)].append(node)
            for source in self.upstream[node]:
                self.followers[source].append(node)
        if node.dtype != ops.FLOAT:
            return
        is_finite_anyway = is_source(node) or node.op in (ops.SOFTMAX, ops.ATTENTION)
        if not is_finite_anyway and (_holds_hiding_number(node) or not self._infinite.isdisjoint(node.inputs)):
            self._infinite.add(node)
        if node not in self._infinite and any(map(is_layer, self.upstream[node])):
            self.free_floats.add(node)

    def _progress(self) -> dict[Node, float]:
        """For each source, from 0 to 1, when the model first used its weights. It only orders guesses."""
        used: dict[int, int] = {}
        for slots in self.weights.values():
            for weight in slots.values():
                for tensor in held_tensors(weight):
                    used.setdefault(id(tensor), len(used))

        def moment(node: Node) -> tuple[int, int]:
            held = [x for weight in self.weights.get(node, {}).values() for x in held_tensors(weight)]
            return min([used[id(x)] for x in held], default=0), self.position[node]

        return {
            node: rank / len(nodes)
            for nodes in self.by_signature.values()
            for rank, node in enumerate(sorted(nodes, key=moment))
        }

    def context(self, node: Node) -> frozenset[Node]:
        """The layers that a layer reads. For a parameter, those whose results it is first combined with."""
        if not node.inputs:
            while node not in self.varying and node.users:
                node = node.users[0]
        return frozenset(filter(is_layer, self.upstream[node]))

    def next_layers(self, node: Node) -> set[Hashable]:
        return {signature(x) for x in self.followers[node] if is_source(x)}

    def _role(self, start: Node) -> Counter[Hashable]:
        """What is done with a source's result, as far as the next layers."""
        found: Counter[Hashable] = Counter(self.next_layers(start))
        queue, seen = deque([start]), {start}
        while queue and len(seen) < _ROLE_NODES:
            node = queue.popleft()
            for user in node.users:
                place = user.inputs.index(node)
                if user.op is ops.ATTENTION:
                    found.update(_ATTENTION_ROLES[place] * 4)
                elif user.op is ops.MATMUL:
                    found[f"MatMul {place}"] += 4
                elif user.op is ops.SOFTMAX or user.op.activation:
                    found[user.op.name] += 4
                elif user.op in (ops.OUTPUT, ops.CONCAT, ops.SUB, ops.DIV):
                    found[user.op.name, place] += 1
                if user not in seen and not (is_source(user) and user.op.macs) and user.op is not ops.ATTENTION:
                    seen.add(user)
                    queue.append(user)
        return found


def _holds_hiding_number(node: Node) -> bool:
    if node.op is ops.CONSTANT:
        _, low, high, _ = fixed_values.summary(node.attrs["values"])
        return low <= HIDING or high >= FLOAT32_MAX
    numbers = [node.attrs.get(name) or 0 for name in ("scalar", "value")]
    return any(type(number) is float and abs(number) >= -HIDING for number in numbers)

"""What is known so far of two graphs: which tensors of the second hold the values of which of the first."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from arctext.equivalence.arrangements import IN_ORDER, Arrangement
from arctext.equivalence.sides import is_source
from arctext.ops import Node, topological


class Link(NamedTuple):
    first: Node
    arrangement: Arrangement = IN_ORDER
    is_assumed: bool = False  # the two differ, and are linked so that what follows can be compared


class Links:
    """Links are added in order and taken back in reverse, since the search for a pairing may go back."""

    def __init__(self, first: list[Node]) -> None:
        self.by_second: dict[Node, Link] = {}
        self.targets: Counter[Node] = Counter()  # how many links lead to each node of the first graph
        self._by_form = {_form(node, node.inputs): node for node in first if not is_source(node)}

    def __len__(self) -> int:
        return len(self.by_second)

    def add(self, second: Node, link: Link) -> None:
        if second not in self.by_second:
            self.by_second[second] = link
            self.targets[link.first] += 1

    def claim(self, first: Node) -> None:
        """Marks a layer as paired, although its result is not its counterpart's."""
        self.add(Node(first.op, first.attrs, [], first.shape, first.dtype), Link(first, is_assumed=True))

    def assume_equal(self, first: Node, second: Node) -> None:
        """Links two tensors that differ, so that what follows can still be compared."""
        if (first.shape, first.dtype) == (second.shape, second.dtype):
            self.add(second, Link(first, is_assumed=True))

    def take_back(self, length: int) -> None:
        while len(self.by_second) > length:
            self.targets[self.by_second.popitem()[1].first] -= 1

    def twin(self, second: Node) -> Node | None:
        """The node of the first graph that is the same tensor, if one is known."""
        link = self.by_second.get(second)
        is_twin = link is not None and link.arrangement is IN_ORDER and link.first.shape == second.shape
        return link.first if link and is_twin else None

    def follow_spelling(self, second: Node) -> None:
        """Links whatever the node is computed from that the first graph spells alike."""
        for node in self.unlinked_behind([second]):
            operands = [twin for x in node.inputs if (twin := self.twin(x))]
            if len(operands) < len(node.inputs) or is_source(node):
                continue
            if first := self._by_form.get(_form(node, operands)):
                self.add(node, Link(first))

    def unlinked_behind(self, roots: list[Node]) -> list[Node]:
        """The nodes from the nearest links and sources up to the roots, each after its operands."""
        nodes = topological(roots, lambda node: [] if node in self.by_second or is_source(node) else node.inputs)
        return [node for node in nodes if node not in self.by_second]


def _form(node: Node, operands: list[Node]) -> Hashable:
    return node.op, *node.attrs.values(), *(sorted(operands, key=id) if node.op.commutative else operands)

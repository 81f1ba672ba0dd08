"""What the recognisers ask of a graph."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from arctext import ops
from arctext.ops import Node
from arctext.ops.queries import reading_input

Result = TypeVar("Result")


class Graph:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.index = {node: index for index, node in enumerate(nodes)}
        self.live = reading_input(nodes)
        self.learned: set[Node] = set()  # those that depend on a weight
        self.users: dict[Node, list[Node]] = {node: [] for node in nodes}
        for node in nodes:
            is_weight = node.op in (ops.PARAMETER, ops.STATISTIC) or node.owns_weights
            if is_weight or not self.learned.isdisjoint(node.inputs):
                self.learned.add(node)
            for operand in node.inputs:
                self.users[operand].append(node)
        self.hidden = self.live & self.learned  # the activations
        self._results: dict[Hashable, Any] = {}

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.index.__getitem__)

    def regions_before(
        self,
        output: Node,
        followed: Collection[Node],
        may_hold: Callable[[Node], bool],
        most: int,
        but: Node | None = None,
    ) -> Iterator[tuple[list[Node], list[Node]]]:
        """Ever larger regions that end at the output, each with the `followed` nodes that it reads, `but` for one.

        Nothing else reads from the inside of a region.
        """
        inside: set[Node] = set()
        frontier = {output}
        while len(inside) < most:
            ready = [x for x in frontier if may_hold(x) and (x is output or inside.issuperset(self.users[x]))]
            if not ready:
                return
            node = max(ready, key=self.index.__getitem__)
            inside.add(node)
            frontier.remove(node)
            frontier.update([x for x in node.inputs if x in followed and x is not but])
            yield self.in_order(inside), self.in_order(frontier)

    def with_weights(self, nodes: Iterable[Node]) -> list[Node]:
        """These, with the weights and tables that only they read."""
        inside = set(nodes)
        pending = self.in_order(inside)
        while pending:
            for operand in pending.pop().inputs:
                if operand not in self.live and operand not in inside and inside.issuperset(self.users[operand]):
                    inside.add(operand)
                    pending.append(operand)
        return self.in_order(inside)

    def once(self, nodes: list[Node], judge: Callable[[], Result], *more: Hashable) -> Result:
        """The judgement of a region, which is made once for all regions of its form."""
        places = {node: place for place, node in enumerate(nodes)}

        def operand_form(operand: Node) -> Hashable:
            if operand in places:
                return places[operand]
            if operand not in self.learned:
                return operand
            places[operand] = len(places)
            return operand.shape, operand in self.live

        form = [(node.op, node.shape, *node.attrs.values(), *map(operand_form, node.inputs)) for node in nodes]
        key = (*more, *form)
        if key not in self._results:
            self._results[key] = judge()
        return self._results[key]

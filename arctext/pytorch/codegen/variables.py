"""The variables of flat code, and of functions."""

import heapq
from collections import Counter

from arctext.ops import Node


class Variables:
    """Hands out `y`, `y1`, `y2` and so on. One is reused once its value is dead, which also frees the tensor."""

    def __init__(self, operands: dict[Node, list[Node]], nodes: list[Node]) -> None:
        self.operands = operands
        self.uses_left = Counter(x for node in nodes for x in operands[node])
        self.numbers: dict[Node, int] = {}
        self.free: list[int] = []  # a heap
        self.count = 0

    def assign(self, node: Node) -> str:
        """The variable for a node's result: preferably that of an operand whose last use this is."""
        dead = []
        for operand in self.operands[node]:
            self.uses_left[operand] -= 1
            if not self.uses_left[operand] and operand in self.numbers:
                dead.append(self.numbers[operand])
        if dead:
            number, *others = sorted(dead)
            for other in others:
                heapq.heappush(self.free, other)
        elif self.free:
            number = heapq.heappop(self.free)
        else:
            number = self.count
            self.count += 1
        self.numbers[node] = number
        return f"y{number}" if number else "y"

"""The values of the layout pass: views of computed tensors, and element-wise work on views that is not yet placed."""

import math
from collections.abc import Callable
from typing import NamedTuple
from zlib import crc32

from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Weights
from arctext.graph.shapes import Shape
from arctext.ops import ADD, INPUT, MUL, NOISE, POSITIONS
from arctext.rules.strided import MOVEMENT, View, cut_at_axes, expanded, materialised, moved, whole


class Pending(NamedTuple):
    """An element-wise operation whose operands all have its shape. Movement after it is applied to them."""

    like: Node  # the operation, in the graph that is being read
    operands: tuple["Value", ...]
    shape: Shape
    size: int  # how many operations and views it holds


Value = View | Pending


def leaves(value: Value) -> list[View]:
    return [value] if isinstance(value, View) else [leaf for operand in value.operands for leaf in leaves(operand)]


def mapped(value: Value, change: Callable[[View], View]) -> Value:
    if isinstance(value, View):
        return change(value)
    operands = tuple([mapped(operand, change) for operand in value.operands])
    return Pending(value.like, operands, operands[0].shape, value.size)


class Placer(Builder):
    """Builds the new graph, and ranks its nodes in a way that does not depend on how the old one was spelt."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.is_unsure = False  # some layout was not decided by the layouts before it alone
        # For each node that varies with the input: its depth in layers, and a fingerprint of what it computes.
        self._ranks: dict[Node, tuple[int, int]] = {}

    def add(self, node: Node) -> Node:
        op, ranks = node.op, [self._ranks[x] for x in node.inputs if x in self._ranks]
        if op is INPUT or op is NOISE or op is POSITIONS:
            self._ranks[node] = 0, crc32(repr(node.attrs).encode())
        elif ranks and op in MOVEMENT:
            self._ranks[node] = ranks[0]
        elif ranks:
            total = sum([mark for _, mark in ranks])  # a sum, so that the grouping of terms does not show
            mark = total if op is ADD or op is MUL else crc32(f"{op.name}{total}".encode())
            self._ranks[node] = max(ranks)[0] + (not op.pointwise), mark
        return node

    def is_fixed(self, value: Value) -> bool:
        """Whether it depends on parameters and constants alone."""
        return not any(leaf.base in self._ranks for leaf in leaves(value))

    def priority(self, view: View) -> tuple[int, ...]:
        """Of an operation's operands, the greatest decides the layout: the fullest that varies, then the deepest."""
        rank = self._ranks.get(view.base)
        return (1, view.distinct, *rank, -view.offset) if rank else (0, view.distinct)

    def copied(self, view: View) -> View:
        """The same values as a new base in row-major order, which can be cut in any way."""
        self.is_unsure = True
        sizes = tuple([size for size, _ in cut_at_axes(view.pieces, view.base.shape, view.offset)])
        return whole(materialised(self, view._replace(shape=sizes)))._replace(shape=view.shape)

    def moved(self, value: Value, node: Node) -> Value:
        return mapped(value, lambda view: moved(view, node) or _sure(moved(self.copied(view), node)))

    def expanded(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        return mapped(value, lambda view: expanded(view, shape) or _sure(expanded(self.copied(view), shape)))


def regrouped(value: Value, shape: Shape) -> Value:
    """The value after a reshape."""
    assert math.prod(shape) == math.prod(value.shape)
    return mapped(value, lambda view: view._replace(shape=shape))


def _sure(view: View | None) -> View:
    assert view, "every movement of a row-major tensor is a view"
    return view

"""Puts an operation's operands into the one layout that their own layouts decide.

An operand's axes are named by *roles*, such as an attention's queries or a linear layer's features. The axes of one
role are cut into the *parts* that all the operands have in common. An operation then chooses an order for the parts,
usually that of its leading operand's memory, and shows them as *runs* of axes.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from arctext.graph.node import Node
from arctext.graph.shapes import Shape
from arctext.ops import EXPAND
from arctext.rules.simplifying.values import Placer, Value, leaves, mapped
from arctext.rules.strided import Piece, Pieces, View, coalesced, common_pieces, cut_at_axes, materialised, split

Roles = Sequence[tuple[Hashable, int]]  # an operand's axes in order, each role with its number of values

_MOST_RIVALS = 4


@dataclass(eq=False, slots=True)
class Part:
    size: int
    strides: tuple[int, ...] = ()  # in each view's base, by the views' priority; 0 where a view repeats or lacks it
    spelt_stride: int = 1  # within its role, in the order in which the operation had the parts


class Run(NamedTuple):
    parts: Sequence[Part]
    sizes: Shape


def count_of(parts: Iterable[Part]) -> int:
    return math.prod([part.size for part in parts])


def joined(parts: Sequence[Part]) -> Run:
    """As one axis."""
    return Run(parts, (count_of(parts),))


def in_memory_order(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=_strides, reverse=True)


def interleaved(runs: Iterable[Run]) -> list[Run]:
    """In the order of memory. One that holds a single value comes last."""
    return sorted(runs, key=lambda run: max(map(_strides, run.parts), default=()), reverse=True)


def _strides(part: Part) -> tuple[int, ...]:
    return part.strides


class Arrangement:
    def __init__(self, placer: Placer, operands: Sequence[tuple[Value, Roles]]) -> None:
        """The operands are views, or element-wise work on views."""
        self.placer = placer
        self.values = [value for value, _ in operands]
        self.roles = [roles for _, roles in operands]
        self.parts: dict[Hashable, list[Part]] = {}
        if self._cut():
            return
        # A copy can be cut in any way. Views that repeat values are copied only if nothing else helps.
        self.values = [mapped(x, lambda view: placer.copied(view) if _is_full(view) else view) for x in self.values]
        if not self._cut():
            self.values = [mapped(x, placer.copied) for x in self.values]
            self._cut()

    def _cut(self) -> bool:
        """Finds the parts, unless the operands cut an axis at places that do not divide each other."""
        listed = [(view, roles) for value, roles in zip(self.values, self.roles) for view in leaves(value)]
        if len(listed) == 1:
            return self._cut_in_order(listed, [0])
        keys = [(self.placer.priority(view), [stride for _, stride in view.pieces]) for view, _ in listed]
        order = sorted(range(len(listed)), key=keys.__getitem__, reverse=True)
        rivals = [at for at in order if keys[at][0] == keys[order[0]][0]]
        if keys[rivals[0]] != keys[rivals[-1]]:  # as in x * x.mT; the one that gives the simplest layout leads
            self.placer.is_unsure = True
            orders = [[rival, *[at for at in order if at != rival]] for rival in rivals[:_MOST_RIVALS]]
            order = min(orders, key=lambda order: self._outcome() if self._cut_in_order(listed, order) else [])
        return self._cut_in_order(listed, order)

    def _outcome(self) -> list[Pieces]:
        """How each view would be read, in the order of the lead's memory."""
        parts = self.pooled(self.parts)
        return sorted(coalesced([(part.size, part.strides[at]) for part in parts]) for at in range(len(self._views)))

    def _cut_in_order(self, listed: list[tuple[View, Roles]], order: list[int]) -> bool:
        self.lead = listed[order[0]][0]
        self.leading_operand = next(at for at, roles in enumerate(self.roles) if roles is listed[order[0]][1])
        self._columns = sorted(range(len(order)), key=order.__getitem__)  # where each view's strides are in a part
        self._views = [listed[index][0] for index in order]
        by_role: dict[Hashable, list[Pieces]] = {}
        for column, index in enumerate(order):
            view, roles = listed[index]
            if (groups := split(view.pieces, tuple([size for _, size in roles]))) is None:
                return False
            for (role, size), pieces in zip(roles, groups):
                if role not in by_role:  # a view without the role repeats along it
                    by_role[role] = [coalesced([(size, 0)])] * len(order)
                by_role[role][column] = pieces
        for role, operands in by_role.items():
            if (common := common_pieces(operands)) is None:
                return False
            self.parts[role] = []
            spelt_stride = math.prod([size for size, _ in common])
            for size, strides in common:
                spelt_stride //= size
                self.parts[role].append(Part(size, strides, spelt_stride))
        return True

    def pooled(self, roles: Iterable[Hashable], repeats: bool = False) -> list[Part]:
        """The roles' parts in the order of memory. Unless `repeats`, without those along which nothing changes."""
        return in_memory_order([part for role in roles for part in self.parts[role] if repeats or any(part.strides)])

    def spread(self, parts: Sequence[Part]) -> list[Run]:
        """As few axes as the operands allow, but cut where the base that gives their order has its own axes."""
        groups: list[list[Part]] = []
        for part in parts:
            if groups and groups[-1][-1].strides == tuple([stride * part.size for stride in part.strides]):
                groups[-1].append(part)
            else:
                groups.append([part])
        runs = []
        for group in groups:
            size = count_of(group)
            view, stride = next(((v, s) for v, s in zip(self._views, group[-1].strides) if s), (self.lead, 0))
            pieces = cut_at_axes(((size, stride),), view.base.shape, view.offset)
            runs.append(Run(group, tuple([size for size, _ in pieces])))
        return runs

    def spread_at_most(self, parts: Sequence[Part], axes: int) -> list[Run]:
        runs = self.spread(parts)
        return runs if len(shape_of(runs)) <= axes else [joined(parts)]

    def operand(self, index: int, runs: Sequence[Run], broadcast: Iterable[Run] = ()) -> Node:
        """One operand with these axes. Along the `broadcast` runs, it has size 1 if it only repeats."""
        first = sum([len(leaves(value)) for value in self.values[:index]])
        node = self._emitted(self.values[index], iter(self._columns[first:]), runs)
        free = set(map(id, broadcast))
        shape: Shape = ()
        for run in runs:
            if id(run) in free:
                shape += node.shape[len(shape) : len(shape) + len(run.sizes)]
            else:
                shape += run.sizes
        if node.shape == shape:
            return node
        return self.placer.make(EXPAND, node, size=shape)

    def _emitted(self, value: Value, columns: Iterator[int], runs: Sequence[Run]) -> Node:
        if not isinstance(value, View):
            operands = [self._emitted(operand, columns, runs) for operand in value.operands]
            origin, self.placer.origin = self.placer.origin, value.like.origin
            node = self.placer.make(value.like.op, *operands, **value.like.attrs)
            self.placer.origin = origin
            return node
        column = next(columns)
        pieces: list[Piece] = []
        shape: list[int] = []
        for run in runs:
            own = [(part.size, part.strides[column]) for part in run.parts]
            if any(stride for _, stride in own):
                pieces += own
                shape += run.sizes
            else:  # it only repeats, which is left to broadcasting
                shape += [1] * len(run.sizes)
        return materialised(self.placer, View(value.base, tuple(shape), coalesced(pieces), value.offset))

    def fresh(self, role: Hashable, size: int) -> Run:
        """An axis that only the result has."""
        self.parts[role] = [Part(size)]
        return joined(self.parts[role])

    def result(self, node: Node, runs: Sequence[Run], roles: Iterable[Hashable], shape: Shape) -> View:
        """The old operation's result, whose axes had these roles, as a view of the new node, which has these runs."""
        strides, stride = {}, math.prod(node.shape)
        for run in runs:
            for part in run.parts:
                stride //= part.size
                strides[part] = stride
        pieces = [(part.size, strides.get(part, 0)) for role in roles for part in self.parts[role]]
        return View(node, shape, coalesced(pieces))


def shape_of(runs: Iterable[Run]) -> Shape:
    return tuple([size for run in runs for size in run.sizes])


def _is_full(view: View) -> bool:
    return view.distinct == math.prod(view.shape)

"""Data movement as arithmetic on positions, so that every chain of it with one effect has one form.

A *view* lists a tensor's values as positions in a *base* tensor, counted in row-major order. It does so with *pieces*,
each a size and a stride, nested like loops. Reshaping regroups the pieces, permuting reorders them, a regular slice
shortens them, and expanding adds one of stride 0.
"""

import math
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from arctext.graph.node import Node
from arctext.graph.op import Op
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import Shape
from arctext.ops import EXPAND, OPS, PERMUTE, RESHAPE, SLICE, WINDOWS
from arctext.ops.movement import slice_attrs, slice_ranges

Piece = tuple[int, int]  # size and stride
Pieces = tuple[Piece, ...]

# The operations that a View can follow, and those of them that show each value once.
MOVEMENT = frozenset([WINDOWS, *[op for op in OPS.values() if op.view]])
REARRANGING = frozenset(op for op in OPS.values() if op.view == "rearranges")


class View(NamedTuple):
    base: Node
    shape: Shape
    pieces: Pieces  # coalesced, outermost first
    offset: int = 0

    def by_axis(self) -> tuple[Pieces, ...] | None:
        """Each axis's pieces. None if a reshape cut across them, as 6 x 4 read by columns and regrouped as 6 x 4."""
        return split(self.pieces, self.shape)

    @property
    def distinct(self) -> int:
        """How many values it reads, not counting those that it repeats."""
        return math.prod([size for size, stride in self.pieces if stride])


def whole(node: Node) -> View:
    count = math.prod(node.shape)
    return View(node, node.shape, ((count, 1),) if count > 1 else ())


def coalesced(pieces: Iterable[Piece]) -> Pieces:
    """Without pieces of size 1, and with each two joined that count on from one another."""
    joined: list[Piece] = []
    for size, stride in pieces:
        if size == 1:
            continue
        if joined and joined[-1][1] == size * stride:
            joined[-1] = joined[-1][0] * size, stride
        else:
            joined.append((size, stride))
    return tuple(joined)


@lru_cache(maxsize=8192)
def split(pieces: Pieces, sizes: Shape) -> tuple[Pieces, ...] | None:
    """The pieces in groups of these sizes, or None if they cannot be cut so."""
    waiting, groups = list(pieces[::-1]), []
    for wanted in sizes:
        group = []
        while wanted > 1:
            size, stride = waiting.pop()
            if size > wanted and size % wanted == 0:
                waiting.append((size // wanted, stride))
                size, stride = wanted, stride * (size // wanted)
            if wanted % size:
                return None
            group.append((size, stride))
            wanted //= size
        groups.append(tuple(group))
    return tuple(groups)


@lru_cache(maxsize=8192)
def boundaries(shape: Shape) -> tuple[int, ...]:
    """The strides of a row-major tensor's axes, outermost first."""
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


@lru_cache(maxsize=8192)
def cut_at_axes(pieces: Pieces, shape: Shape, offset: int) -> Pieces:
    """The pieces, cut further where one runs over whole axes of a base of this shape."""
    result = []
    for size, stride in pieces:
        for boundary in boundaries(shape) if stride else ():
            inner, spare = divmod(boundary, stride)
            if not spare and 1 < inner < size and size % inner == 0 and offset % boundary < stride:
                result.append((size // inner, boundary))
                size = inner
        result.append((size, stride))
    return tuple(result)


def moved(view: View, node: Node) -> View | None:
    """The view after a node of `MOVEMENT`, or None if no view lists those positions."""
    if node.op is RESHAPE:
        return View(view.base, node.shape, view.pieces, view.offset)
    if node.op is EXPAND:
        return expanded(view, node.shape)
    if node.op is PERMUTE:
        return permuted(view, node.attrs["axes"])
    if (found := view.by_axis()) is None:
        return None
    axes, offset = list(found), view.offset
    if node.op is WINDOWS:
        axis = node.attrs["axis"]
        if len(axes[axis]) > 1:
            return None
        stride = axes[axis][0][1] if axes[axis] else 0
        axes[axis] = ((node.shape[axis], stride * node.attrs["step"]),)
        axes.append(((node.attrs["length"], stride),))
    else:
        ranges = slice_ranges(node.attrs, view.shape)
        for axis in node.attrs["axes"]:
            if (kept := _sliced(axes[axis], ranges[axis])) is None:
                return None
            axes[axis], offset = kept[0], offset + kept[1]
    return View(view.base, node.shape, coalesced(chain(*axes)), offset)


def permuted(view: View, order: Sequence[int]) -> View | None:
    if (axes := view.by_axis()) is None:
        return None
    pieces = coalesced(chain(*[axes[axis] for axis in order]))
    return View(view.base, tuple([view.shape[axis] for axis in order]), pieces, view.offset)


def expanded(view: View, shape: Shape) -> View | None:
    if view.shape == shape:
        return view
    sizes = (1,) * (len(shape) - len(view.shape)) + view.shape
    if (axes := split(view.pieces, sizes)) is None:
        return None
    pieces = chain(*[axis if size == wanted else ((wanted, 0),) for axis, size, wanted in zip(axes, sizes, shape)])
    return View(view.base, shape, coalesced(pieces), view.offset)


def _sliced(pieces: Pieces, kept: range) -> tuple[Pieces, int] | None:
    """The pieces and the offset of these positions of one axis."""
    if not pieces:
        return (), 0
    size, stride = pieces[-1]
    row, column = divmod(kept[0], size)
    if kept[-1] // size == row:
        rows, columns = range(row, row + 1), (len(kept), stride * kept.step)
    elif kept.step % size == 0:
        rows, columns = range(row, kept[-1] // size + 1, kept.step // size), (1, stride)
    elif size % kept.step == 0 and column < kept.step and len(kept) % (size // kept.step) == 0:
        rows, columns = range(row, kept[-1] // size + 1), (size // kept.step, stride * kept.step)
    else:
        return None
    if (outer := _sliced(pieces[:-1], rows)) is None:
        return None
    return (*outer[0], columns), outer[1] + column * stride


def materialised(build: Builder, view: View) -> Node:
    """A node with the view's values: the base, sliced, permuted and expanded as far as is needed, in that order."""
    base, pieces = view.base, view.pieces
    if len(pieces) <= 1 and view.distinct == math.prod(base.shape) == math.prod(view.shape):
        return reshaped(build, base, view.shape)
    pieces = cut_at_axes(tuple(chain(*view.by_axis() or [pieces])), base.shape, view.offset)
    read = [piece for piece in pieces if piece[1]]
    order = sorted(range(len(read)), key=lambda index: -read[index][1])
    node = _extracted(build, base, coalesced([read[index] for index in order]), view.offset)
    if order != sorted(order):
        node = reshaped(build, node, tuple([read[index][0] for index in order]))
        node = build.make(PERMUTE, node, axes=tuple(map(order.index, range(len(order)))))
    if len(read) < len(pieces):
        node = reshaped(build, node, tuple([size if stride else 1 for size, stride in pieces]))
        node = build.make(EXPAND, node, size=tuple([size for size, _ in pieces]))
    return reshaped(build, node, view.shape)


def reshaped(build: Builder, node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else build.make(RESHAPE, node, size=shape)


def _extracted(build: Builder, base: Node, runs: Pieces, offset: int) -> Node:
    """A node of any shape that holds these positions of the base. The strides of `runs` descend."""
    extent = math.prod(base.shape)  # of the part of the base that the remaining runs lie in
    if runs in (((extent, 1),), ()) and math.prod([size for size, _ in runs]) == extent:
        return base
    runs = cut_at_axes(runs, base.shape, offset)
    node, sizes, ranges = base, list[int](), list[range]()

    def keep(block: int, count: int, step: int) -> None:
        """Views the extent as rows of `block` values, and keeps `count` of them."""
        nonlocal extent, offset
        start = offset // block
        sizes.append(extent // block)
        ranges.append(range(start, start + (count - 1) * step + 1, step))
        extent, offset = block, offset % block

    def sliced() -> Node:
        return build.make(SLICE, reshaped(build, node, tuple(sizes)), **slice_attrs(ranges, tuple(sizes)))

    for index in range(len(runs) + 1):
        spans = [(size - 1) * stride for size, stride in runs[index:]]
        for boundary in boundaries(base.shape):  # an axis on which it keeps one position
            if boundary < extent and extent % boundary == 0 and offset % boundary + sum(spans) < boundary:
                keep(boundary, 1, 1)
        if index == len(runs):
            break
        (size, stride), inner = runs[index], sum(spans[1:]) + 1
        block = math.gcd(extent, stride)
        if offset % block + inner <= block:
            keep(block, size, stride // block)
        else:  # its rows straddle those of the base
            keep(1, sum(spans) + 1, 1)
            node = build.make(WINDOWS, sliced(), axis=len(sizes) - 1, length=inner, step=stride)
            sizes, ranges, extent = list(node.shape[:-1]), [range(n) for n in node.shape[:-1]], inner
    if extent > 1:
        keep(1, 1, 1)
    return sliced()


def common_pieces(operands: Sequence[Pieces]) -> list[tuple[int, tuple[int, ...]]] | None:
    """The coarsest pieces that all the operands can be cut into, each a size with one stride for each operand."""
    if len(operands) == 1:
        return [(size, (stride,)) for size, stride in operands[0]]
    waiting, common = [list(pieces[::-1]) for pieces in operands], []
    while waiting[0]:
        size, strides = min([pieces[-1][0] for pieces in waiting]), []
        for pieces in waiting:
            length, stride = pieces.pop()
            if length % size:
                return None
            if length > size:
                pieces.append((length // size, stride))
            strides.append(stride * (length // size))
        common.append((size, tuple(strides)))
    return common


def view_through(node: Node, ops: Container[Op] = MOVEMENT, alone: bool = False) -> View:
    """The node as a view of what lies behind its movement. With `alone`, only behind nodes that have one user."""
    chain = []
    while node.op in ops and not (alone and len(node.users) > 1):
        chain.append(node)
        node = node.inputs[0]
    view = whole(node)
    for step in reversed(chain):
        view = moved(view, step) or whole(step)
    return view


def views_of(node: Node, ops: Container[Op] = MOVEMENT) -> dict[Node, View] | None:
    """Each node that is only a movement of this one and that something computes with, as a view of it."""
    found, pending = {}, [(node, whole(node))]
    while pending:
        step, view = pending.pop()
        for user in step.users:
            if user.op not in ops:
                found[step] = view
            elif further := moved(view, user):
                pending.append((user, further))
            else:
                return None
    return found


def permute(build: Builder, node: Node, axes: Sequence[int]) -> Node:
    return node if list(axes) == sorted(axes) else build.make(PERMUTE, node, axes=tuple(axes))


def transposed(build: Builder, node: Node) -> Node:
    """With its last two axes exchanged."""
    rank = len(node.shape)
    return build.make(PERMUTE, node, axes=(*range(rank - 2), rank - 1, rank - 2))


def unmoved(node: Node) -> Node:
    while node.op in MOVEMENT:
        node = node.inputs[0]
    return node


def moved_alike(build: Builder, node: Node, source: Node) -> Node:
    """The movement that makes `node` of what lies behind it, applied to another tensor of that shape."""
    chain = []
    while node.op in MOVEMENT:
        chain.append(node)
        node = node.inputs[0]
    for step in reversed(chain):
        source = build.make(step.op, source, **step.attrs)
    return source

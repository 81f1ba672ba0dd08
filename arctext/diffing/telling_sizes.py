"""The values of a named size at which two networks may part: a short one, a long one, and past each window."""

import re
from collections.abc import Iterator

from arctext import ops
from arctext.architecture import Architecture
from arctext.ops import Node, fixed_values
from arctext.sizes.formulas import formulas_in

Sizes = dict[str, int]

SHORT = 13
LONG = 1100
LONGEST = 2**20  # a larger number is no length


def shared_sizes(first: Architecture, second: Architecture) -> Iterator[tuple[Sizes, Sizes]]:
    """Sizes at which both texts hold, by each one's own names. There are none unless their inputs are named alike."""
    ours, theirs = (_named_axes(arch) for arch in (first, second))
    if not ours or len(ours) != len(theirs):
        return
    windows = [number + 2 for arch in (first, second) for number in numbers_beside_positions(arch)]
    sequences = [name for name in ours if all(len(set(formulas_in(x.shape))) < 2 for x in first.structure.inputs)]
    tried = []
    for length in SHORT, LONG, max(windows, default=0):
        wanted = first.sizes | {name: length for name in sequences if length > 2}
        for _ in "ab":  # each text moves the sizes to where it holds
            held = first.sizes_near(wanted)
            near = second.sizes_near({other: held[name] for name, other in zip(ours, theirs)})
            wanted = {name: near[other] for name, other in zip(ours, theirs)}
        if wanted not in tried and first.sizes_near(wanted) == wanted:
            tried.append(wanted)
            yield wanted, near


def _named_axes(arch: Architecture) -> list[str]:
    names = (str(size) for node in arch.structure.inputs for size in node.shape)
    return list(dict.fromkeys(name for name in names if name in arch.sizes))


def numbers_beside_positions(arch: Architecture) -> Iterator[int]:
    """The numbers that positions and lengths are compared with, or shifted or cut by."""
    counting: set[Node] = set()
    for node in arch.nodes:
        for formula in formulas_in(node.shape):
            yield from map(int, re.findall(r"(?:[-+]|min\(|max\(|,)(\d{1,6})(?![*\d])", str(formula)))
        if node.op is ops.POSITIONS or node.op is ops.SIZE or (node.op is ops.CUM_SUM and node.dtype == ops.INT):
            counting.add(node)
        elif not counting.isdisjoint(node.inputs) and not node.op.slots:
            if node.dtype == ops.INT or all(x in counting or not x.inputs for x in node.inputs):
                counting.add(node)
            if node.op is not ops.MUL and (node in counting or node.dtype == ops.BOOL):
                yield from _numbers_of(node)


def _numbers_of(node: Node) -> list[int]:
    numbers = [node.attrs.get(name) for name in ("scalar", "min", "max")]
    numbers += [fixed_values.summary(x.attrs["values"]).high for x in node.inputs if x.op is ops.CONSTANT]
    return [int(abs(number)) for number in numbers if number and abs(number) < LONGEST]

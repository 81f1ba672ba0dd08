"""The numbers in a text that the model may have computed from its input's size, as in `x.sum((2, 3)) / (H * W)`."""

import math
from collections.abc import Iterator, Mapping

from arctext import ops
from arctext.graph.shapes import at_batch
from arctext.ops import Node
from arctext.ops.endpoints import fill_of
from arctext.ops.pooling import regular_windows
from arctext.ops.queries import reading_input

_NUMBERS = ("scalar", "min", "max", "scale", "count")
_MERGING = (ops.ADD, ops.MUL, ops.SUB, ops.CONCAT)
_USUAL_KERNEL = 3


def traces_of_size(nodes: list[Node], resized: Mapping[Node, Node]) -> Iterator[tuple[Node, str, str]]:
    """Each node that may not be what the model makes at the new size, with the cause and what a guess would assume."""
    sizes = {size for node in nodes for size in _changed_sizes(node, resized[node])}
    if not sizes:
        return
    summed: set[Node] = set()  # sums over an axis that changes, and what is computed from them value by value
    tied = _tied_resizes(nodes)
    for node in nodes:
        op = node.op
        axes = _changed_axes(node.inputs[0], resized[node.inputs[0]]) if node.inputs else set()
        acts_on_changed_axis = not axes.isdisjoint(node.attrs.get("axes", ()))
        starts_sum = op in (ops.SUM, ops.NORM) and acts_on_changed_axis
        continues_sum = (op.pointwise or op is ops.RESHAPE) and not summed.isdisjoint(node.inputs)
        if starts_sum or continues_sum:
            summed.add(node)
        for number in _numbers(node):
            if _may_follow_size(abs(number), sizes, scales_sum=node in summed):
                yield node, f"its number {number:g} may have come from the size", "it stays"
        if op is ops.ROLL and acts_on_changed_axis:
            yield node, "its shift may have come from the size", "it stays"
        elif op is ops.PAD and acts_on_changed_axis and not _is_plain_padding(node):
            yield node, "its padding may have come from the size", "it stays"
        elif op is ops.RESIZE and node not in tied and _may_have_fixed_size(node, sizes):
            yield node, "the model may have given it a fixed size", "it scales with the input"
        elif op in (ops.AVG_POOL, ops.MAX_POOL) and axes - {1} and _may_be_adaptive(node):
            yield node, "it may be an adaptive pooling, with a kernel for each size", "the kernel stays"


def _numbers(node: Node) -> list[float]:
    """Its finite numbers, other than zero and the defaults."""
    attrs = node.attrs
    numbers = [attrs[name] for name in _NUMBERS if name in attrs and attrs[name] != node.op.defaults[name]]
    numbers.append(fill_of(node))
    return [number for number in numbers if number and type(number) is not bool and math.isfinite(number)]


def _may_have_fixed_size(resize: Node, sizes: set[int]) -> bool:
    sides = *resize.inputs[0].shape[2:], *resize.shape[2:]
    return not resize.attrs["factors"] and not sizes.isdisjoint(sides)


def _changed_axes(old: Node, new: Node) -> set[int]:
    return {axis for axis, (before, after) in enumerate(zip(old.shape, new.shape)) if before != after}


def _changed_sizes(old: Node, new: Node) -> list[int]:
    """Each side that changes, their product, and the number of values in a sample."""
    sides = [at_batch(old.shape[axis]) for axis in _changed_axes(old, new)]
    return [*sides, math.prod(sides), at_batch(math.prod(old.shape))] if sides else []


def _may_follow_size(number: float, sizes: set[int], scales_sum: bool) -> bool:
    """Whether the number, its inverse or their squares are a size, one less, a half of it or its logarithm.

    Any number that scales a sum may do so, unless it looks like an epsilon.
    """
    if number == 1 or not 1e-12 < number < 1e12:
        return False
    is_epsilon = (1 / number > 1e3 or number > 1e3) and number == float(f"{number:.1g}")
    if scales_sum and not is_epsilon:
        return True
    forms = number, 1 / number, number**2, number**-2
    values = {value for size in sizes for value in (size, size - 1, size / 2, (size - 1) / 2, math.log(size))}
    return any(math.isclose(form, value, rel_tol=2e-5) for form in forms for value in values)


def _is_plain_padding(pad: Node) -> bool:
    """Equal on both sides and read by windows, or giving back what a slice has just taken."""
    source = pad.inputs[0]
    if source.op is ops.SLICE and source.inputs[0].shape == pad.shape:
        return True
    return pad.attrs["before"] == pad.attrs["after"] and all("kernel" in user.attrs for user in pad.users)


def _may_be_adaptive(pool: Node) -> bool:
    """A small window that leaves a large map is taken to be fixed."""
    regular = regular_windows(pool.inputs[0].shape[2:], pool.shape[2:])
    is_regular = regular and regular["kernel"] == pool.attrs["kernel"] and not any(pool.attrs["padding"])
    return bool(is_regular) and (max(pool.attrs["kernel"]) > _USUAL_KERNEL or min(pool.shape[2:]) <= _USUAL_KERNEL)


def _tied_resizes(nodes: list[Node]) -> set[Node]:
    """The Resize nodes whose result meets a tensor of the same sides that was not resized, and so must follow it."""
    live, tied = reading_input(nodes), set[Node]()
    waiting: dict[Node, frozenset[Node]] = {}  # the Resize nodes that give a node its sides
    for node in nodes:
        alike = [x for x in node.inputs if x in live and x.shape[2:] == node.shape[2:]]
        found = frozenset[Node]().union(*(waiting[x] for x in alike))
        if node.op is ops.RESIZE:
            found |= {node}
        meets_unresized = not all(waiting[x] for x in alike)
        if node.op in _MERGING and meets_unresized:
            tied |= found
            found = frozenset()
        waiting[node] = found
    return tied

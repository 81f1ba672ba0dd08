"""Which attributes of two paired operations differ, leaving out the sizes that merely follow from another change."""

from collections.abc import Collection

from arctext.errors import ShapeError
from arctext.ops import CONSTANT, CONV, EXPAND, INPUT, RESHAPE, RESIZE, SLICE, SLICE_WRITE, Node, Shape
from arctext.ops.movement import slice_ranges
from arctext.ops.queries import classifiers, is_depthwise, reading_input, reshaped_groups
from arctext.ops.windows import canonical_window, window_counts, window_of
from arctext.sizes.formulas import is_named


class Attributes:
    def __init__(self, first: list[Node], second: list[Node], partner: dict[Node, Node], ignore: Collection[str]):
        self.ignore = ignore
        self.live = reading_input(first + second)
        self.classifiers = classifiers(first + second) if "classes" in ignore else set()
        self.resized = any(x.op is INPUT and x in partner and x.shape != partner[x].shape for x in first)

    def changed(self, a: Node, b: Node) -> list[str]:
        """The names of the attributes to report. `a` and `b` apply one operation."""
        if a.attrs == b.attrs:
            return []
        unlisted = self._following(a, b)
        if a.op is INPUT and "size" in self.ignore:
            unlisted.add("size")
        if "eps" in self.ignore:
            unlisted.add("eps")
        if a in self.classifiers and b in self.classifiers:
            unlisted |= {"channels", "features"}
        return [name for name, value in a.attrs.items() if value != b.attrs[name] and name not in unlisted]

    def _following(self, a: Node, b: Node) -> set[str]:
        """The attributes whose change is only the effect of another."""
        op = a.op
        if a not in self.live and a.shape != b.shape and self._meets(a) != self._meets(b):
            return {"size", "values"} if op is CONSTANT else {"size", "start", "stop"}
        if self.resized and (op is RESIZE or op is EXPAND):  # their size is often read from another tensor
            return {"size", "counts"}
        if not (a.inputs and b.inputs):
            return set()
        ours, theirs = a.inputs[0].shape, b.inputs[0].shape
        if ours == theirs:
            return set()
        if len(ours) != len(theirs):
            return {"size"}
        found = _following_operand(a, b)
        if is_depthwise(a) and is_depthwise(b):
            found.add("groups")
            keeps_multiplier = a.shape[1] * theirs[1] == b.shape[1] * ours[1]
            if keeps_multiplier:
                found.add("channels")
        return found

    def _meets(self, node: Node) -> list[tuple[int, ...]]:
        """The shapes of the computed tensors that a parameter or constant is first combined with."""
        while node not in self.live and node.users:
            node = node.users[0]
        return sorted({x.shape for x in node.inputs if x in self.live})


def _following_operand(a: Node, b: Node) -> set[str]:
    """The attributes that have merely kept up with the first operand's shape."""
    op = a.op
    if op is EXPAND or (op is RESHAPE and _reshapes_alike(a, b)):
        return {"size"}
    if op is RESIZE and _scales_alike(a, b):
        return {"counts"}
    if op in (SLICE, SLICE_WRITE) and _slices_alike(a, b):
        return {"axes", "start", "stop", "step"}
    if "axes" in a.attrs and _differ_in_unit_axes(a, b):
        return {"axes"} if len(a.attrs["axes"]) != len(b.attrs["axes"]) else set()
    has_window = op is CONV or "ceil_mode" in a.attrs
    if has_window and (_window_fits(a, b) or _window_fits(b, a)):
        return {"stride", "padding"}
    return set()


def _scales_alike(a: Node, b: Node) -> bool:
    """Whether both resize each side by the same factor."""
    sides = zip(a.inputs[0].shape[2:], a.shape[2:], b.inputs[0].shape[2:], b.shape[2:])
    return all(a_out * b_in == b_out * a_in for a_in, a_out, b_in, b_out in sides)


def _differ_in_unit_axes(a: Node, b: Node) -> bool:
    """Whether each axis that only one of them lists has size 1 in either. A text leaves such an axis out."""
    differing = set(a.attrs["axes"]) ^ set(b.attrs["axes"])
    return all(1 in (a.inputs[0].shape[axis], b.inputs[0].shape[axis]) for axis in differing)


def _reshapes_alike(a: Node, b: Node) -> bool:
    """Whether the axes that have kept their size are split as before."""
    if len(a.shape) != len(b.shape):
        return False
    groups = zip(_regrouping(a), _regrouping(b))
    return all(a_after == b_after for (a_before, a_after), (b_before, b_after) in groups if a_before == b_before)


def _regrouping(reshape: Node) -> list[tuple[Shape, Shape]]:
    """Each run of the operand's sizes, with the sizes that it becomes."""
    operand, result = reshape.inputs[0].shape, reshape.shape
    return [(operand[before], result[after]) for before, after in reshaped_groups(operand, result)]


def _slices_alike(a: Node, b: Node) -> bool:
    """Whether each bound keeps its distance from the start or the end, or its share of the axis."""
    ours, theirs = a.inputs[0].shape, b.inputs[0].shape
    if is_named(ours + theirs + a.shape + b.shape):  # each bound is then a formula that says how it follows the size
        return False
    axes = zip(slice_ranges(a.attrs, ours), slice_ranges(b.attrs, theirs), ours, theirs)
    for a_kept, b_kept, a_size, b_size in axes:
        if a_kept.step != b_kept.step and min(len(a_kept), len(b_kept)) > 1:
            return False
        if not _bounds_alike(a_kept.start, b_kept.start, a_size, b_size, slack=1):
            return False
        if not _bounds_alike(a_kept.stop, b_kept.stop, a_size, b_size, slack=max(a_kept.step, b_kept.step)):
            return False
    return True


def _bounds_alike(a_bound: int, b_bound: int, a_size: int, b_size: int, slack: int) -> bool:
    keeps_share = a_bound * b_size == b_bound * a_size
    keeps_distance_from_end = a_size != b_size and abs((a_size - a_bound) - (b_size - b_bound)) < slack
    return a_bound == b_bound or keeps_share or keeps_distance_from_end


def _window_fits(a: Node, b: Node) -> bool:
    """Whether a's window, on b's input, is spelt as b's. A text leaves out the padding and stride that go unused."""
    window, shape = window_of(a.attrs), b.inputs[0].shape
    if is_named(shape):
        return False
    try:
        counts = window_counts(window, shape)
    except ShapeError:
        return False
    return counts == b.shape[2:] and canonical_window(window, shape, counts) == window_of(b.attrs)

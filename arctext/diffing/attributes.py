"""Which attributes of two paired operations differ, leaving out the sizes that merely follow from another change."""

from collections.abc import Collection

from arctext.errors import ShapeError
from arctext.ops import CONSTANT, CONV, EXPAND, INPUT, RESHAPE, RESIZE, SLICE, SLICE_WRITE, Node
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
        op = a.op
        if a not in self.live and a.shape != b.shape and self._meets(a) != self._meets(b):
            return {"size", "values"} if op is CONSTANT else {"size", "start", "stop"}
        if self.resized and (op is RESIZE or op is EXPAND):  # their size is often read from another tensor
            return {"size", "counts"}
        if not (a.inputs and b.inputs) or (ours := a.inputs[0].shape) == (theirs := b.inputs[0].shape):
            return set()
        if len(ours) != len(theirs):
            return {"size"}
        found: set[str] = set()
        if op is EXPAND or (op is RESHAPE and _reshapes_alike(a, b)):
            found.add("size")
        elif op is RESIZE and all(p * m == q * n for p, q, n, m in zip(a.shape[2:], b.shape[2:], ours[2:], theirs[2:])):
            found.add("counts")
        elif op in (SLICE, SLICE_WRITE) and _slices_alike(a, b):
            found |= {"axes", "start", "stop", "step"}
        elif "axes" in a.attrs and all(1 in (ours[x], theirs[x]) for x in {*a.attrs["axes"]} ^ {*b.attrs["axes"]}):
            found |= {"axes"} if len(a.attrs["axes"]) != len(b.attrs["axes"]) else set()
        elif (op is CONV or "ceil_mode" in a.attrs) and (_window_fits(a, b) or _window_fits(b, a)):
            found |= {"stride", "padding"}
        if is_depthwise(a) and is_depthwise(b):
            found |= {"groups", "channels"} if a.shape[1] * theirs[1] == b.shape[1] * ours[1] else {"groups"}
        return found

    def _meets(self, node: Node) -> list[tuple[int, ...]]:
        """The shapes of the computed tensors that a parameter or constant is first combined with."""
        while node not in self.live and node.users:
            node = node.users[0]
        return sorted({x.shape for x in node.inputs if x in self.live})


def _reshapes_alike(a: Node, b: Node) -> bool:
    """Whether the axes that have kept their size are split as before."""
    ours, theirs = (
        [(x.inputs[0].shape[before], x.shape[after]) for before, after in reshaped_groups(x.inputs[0].shape, x.shape)]
        for x in (a, b)
    )
    return len(a.shape) == len(b.shape) and all(p[1] == q[1] for p, q in zip(ours, theirs) if p[0] == q[0])


def _slices_alike(a: Node, b: Node) -> bool:
    """Whether each bound keeps its distance from the start or the end, or its share of the axis."""
    ours, theirs = a.inputs[0].shape, b.inputs[0].shape
    if is_named(ours + theirs + a.shape + b.shape):  # each bound is then a formula that says how it follows the size
        return False
    for p, q, n, m in zip(slice_ranges(a.attrs, ours), slice_ranges(b.attrs, theirs), ours, theirs):
        if p.step != q.step and min(len(p), len(q)) > 1:
            return False
        for i, j, slack in (p.start, q.start, 1), (p.stop, q.stop, max(p.step, q.step)):
            if not (i == j or i * m == j * n or (n != m and abs((n - i) - (m - j)) < slack)):
                return False
    return True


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

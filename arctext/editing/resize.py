"""`resize`: the same layers, for another input size or number of classes.

A text says what a network does at one size. Where that leaves open what it does at another, resizing is refused.
"""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from arctext import limits
from arctext.architecture import Architecture, check_architecture, parse
from arctext.editing.size_traces import traces_of_size
from arctext.editing.specialise import specialised
from arctext.errors import ArcTextError, ShapeError
from arctext.graph.op import Attrs
from arctext.graph.shapes import batch_first, batched, require
from arctext.ops import BATCH, CONV, EXPAND, INPUT, RESHAPE, RESIZE, SLICE, Node, Shape, make
from arctext.ops.movement import slice_attrs, slice_ranges
from arctext.ops.queries import classifiers, is_depthwise, reshaped_groups
from arctext.ops.windows import window_of
from arctext.text.labels import node_label, shape_text

# Is told what the text leaves open, and what a guess would assume. It raises unless guessing is allowed.
Assume = Callable[[str, str], None]


def resize(
    arch: Architecture,
    input_size: Sequence[int] | Mapping[str, int] | None = None,
    classes: int | None = None,
    *,
    guess: bool = False,
) -> Architecture:
    """`arctext.resize`, once any name has been opened."""
    check_architecture(arch, "resize")
    if input_size is None and classes is None:
        return arch
    resized = arch
    if input_size is not None and (arch.conditions or isinstance(input_size, Mapping)):
        resized = specialised(resized, input_size)
        input_size = None  # it has been applied
    if classes is not None:
        resized = _with_classes(resized, classes, guess)
    if input_size is not None and not isinstance(input_size, Mapping):
        resized = _with_input_size(resized, input_size, guess)
    result = parse(resized.text)
    for node, source in zip(result.nodes, resized.nodes):
        node.origin = source.origin._replace(unit=node.origin.unit, node=None)
    result.fixed_arguments = arch.fixed_arguments
    return result


def _with_classes(arch: Architecture, classes: int, guess: bool) -> Architecture:
    _check_sizes([classes], "classes must be a positive whole number")
    heads = classifiers(arch.nodes)
    if not heads:
        raise ArcTextError("the network has no convolution or linear layer to give the classes")
    widths = sorted({_width(head) for head in heads})
    if len(widths) > 1 and not guess:
        listed = ", ".join(map(str, widths))
        cause = f"its last layers have widths {listed}, so which of them give the classes is unknown"
        raise ArcTextError(f"{cause}. With --guess, the widest do")
    widest = [head for head in heads if _width(head) == widths[-1]]
    return _derived(arch, {head: dict.fromkeys(head.op.implied, int(classes)) for head in widest}, guess)


def _with_input_size(arch: Architecture, input_size: Sequence[int], guess: bool) -> Architecture:
    _check_sizes(input_size, "an input size is positive whole numbers without the batch")
    source, *others = arch.structure.inputs
    if others or not batch_first(source.shape):
        raise ArcTextError("only a network with one input, whose first axis is the batch, can take another size")
    if len(input_size) != len(source.shape) - 1:
        raise ArcTextError(f"the input is {shape_text(source.shape)}, so its size needs as many numbers")
    channels, *sides = map(int, input_size)
    # Other sides should leave the weights as they are, and other channels cannot. So they change in turn.
    arch = _derived(arch, {source: {"size": (*source.shape[:2], *sides)}}, guess, keep_weights=True)
    return _derived(arch, {arch.structure.inputs[0]: {"size": (BATCH, channels, *sides)}}, guess)


def _width(layer: Node) -> int:
    return layer.attrs.get("features") or layer.attrs["channels"]


def _check_sizes(sizes: Sequence[int], cause: str) -> None:
    if not (isinstance(sizes, Sequence) and all(isinstance(n, numbers.Integral) and n > 0 for n in sizes)):
        raise ArcTextError(f"{cause}, not {sizes!r:.60}")
    limits.check(math.prod(map(int, sizes)), limits.SAMPLE_VALUES, "values in one sample")
    if any(batched(int(n)) for n in sizes):
        raise ArcTextError(f"a size cannot be a multiple of {BATCH:,}")


def _derived(arch: Architecture, settings: dict[Node, Attrs], guess: bool, keep_weights: bool = False) -> Architecture:
    """The network with these attributes set, and with every later shape computed anew."""
    if all(node.attrs == node.attrs | changes for node, changes in settings.items()):
        return arch

    def assume(cause: str, assumed: str) -> None:
        require(guess, f"{cause}. With --guess, {assumed}")

    made: dict[Node, Node] = {}
    for node in arch.nodes:
        inputs = [made[x] for x in node.inputs]
        with _naming(node):
            attrs = node.attrs | settings.get(node, {})
            if inputs and inputs[0].shape != node.inputs[0].shape:
                attrs |= _following(node, inputs[0].shape, assume)
            if node.op is RESIZE and keep_weights:
                attrs |= _resized(node, inputs[0].shape, arch.nodes[0].shape, made[arch.nodes[0]].shape, assume)
            made[node] = new = make(node.op, *inputs, **attrs)
            new.origin = node.origin
            if keep_weights and new.slots() != node.slots():
                sizes = f"{shape_text(node.inputs[0].shape)}, and would get {shape_text(inputs[0].shape)}"
                assume(f"its weights fit an input of {sizes}", "the weights take the new size")
            if node.op.commutative or node.op.pointwise:
                _check_no_new_broadcast(node, new)
    for node, cause, assumed in traces_of_size(arch.nodes, made):
        with _naming(node):
            assume(cause, assumed)
    return Architecture.from_graph([made[x] for x in arch.nodes if x.op is INPUT], made[arch.structure.output])


def _check_no_new_broadcast(old: Node, new: Node) -> None:
    for old_operand, new_operand in zip(old.inputs, new.inputs):
        if old_operand.shape == old.shape:
            require(new_operand.shape == new.shape, "its operands no longer have one size")


@contextmanager
def _naming(node: Node) -> Iterator[None]:
    """Within this, a fault in a shape is reported as this node's."""
    try:
        yield
    except ShapeError as error:
        raise ArcTextError(f"unit {node.unit or 1} ({node_label(node)}) prevents it: {error}") from None


def _following(node: Node, shape: Shape, assume: Assume) -> Attrs:
    """The attributes that must follow when the first operand takes a new shape."""
    if node.op is RESHAPE:
        return {"size": _reshaped(node, shape)}
    if node.op is SLICE:
        return _sliced(node, shape)
    require(node.op is not EXPAND, "its size is fixed")
    if node.op is CONV or "ceil_mode" in node.attrs:
        _check_window(node, shape, assume)
    if is_depthwise(node):
        return {"groups": shape[1], "channels": shape[1] * node.shape[1] // node.attrs["groups"]}
    return {}


def _check_window(node: Node, shape: Shape, assume: Assume) -> None:
    window = window_of(node.attrs)
    sides = zip(node.inputs[0].shape[2:], shape[2:], node.shape[2:], window.stride, window.spans)
    for (old, new, count, stride, span), before, after in zip(sides, window.padding[::2], window.padding[1::2]):
        # How many values the last window leaves unread.
        left_before = (old + before + after - span) % stride
        left_now = (new + before + after - span) % stride
        if old != new and count == 1:
            assume(f"it has one window across {old}, so its stride and padding at {new} are unknown", "both stay")
        elif left_before != left_now and before != after:
            assume(f"its uneven padding suits a side of {old}, and may be another at {new}", "the padding stays")
        elif node.op is not CONV and left_now and not left_before and not node.attrs["ceil_mode"]:
            assume(f"its windows fill a side of {old} exactly, so ceil_mode at {new} is unknown", "it rounds down")


def _reshaped(node: Node, shape: Shape) -> Shape:
    before, size = node.inputs[0].shape, list(node.shape)
    for old, new in reshaped_groups(before, node.shape):
        if shape[old] != before[old]:
            cause = (
                f"it turns {shape_text(before)} into {shape_text(node.shape)}, which does not fit {shape_text(shape)}"
            )
            require(len(size[new]) == 1, cause)
            size[new] = [math.prod(shape[old])]
    return tuple(size)


def _sliced(node: Node, shape: Shape) -> Attrs:
    """A slice that runs from the first steps of an axis to its end still does."""
    before = node.inputs[0].shape
    ranges = slice_ranges(node.attrs, before)
    for axis, (kept, old, new) in enumerate(zip(ranges, before, shape)):
        if old != new:
            open_ended = len(kept) > 1 and kept.start <= kept.step and kept[-1] + kept.step >= old
            require(len(kept) == old or open_ended, f"its bounds suit an axis of {old}, not {new}")
            ranges[axis] = range(kept.start, new, kept.step)
    return slice_attrs(ranges, shape)


def _resized(node: Node, shape: Shape, old_input: Shape, new_input: Shape, assume: Assume) -> Attrs:
    """The model gave a factor or another tensor's size. They agree while all sizes keep their share of the input."""
    before = node.inputs[0].shape
    if node.attrs["factors"]:
        return {"counts": tuple(int(size * factor) for size, factor in zip(shape[2:], node.attrs["factors"]))}
    require(len(shape) == len(new_input), "its size cannot be related to the input's")
    counts = []
    for old, new, count, old_side, new_side in zip(before[2:], shape[2:], node.shape[2:], old_input[2:], new_input[2:]):
        scales_evenly = count * new_side % old_side == 0
        operand_keeps_share = old * new_side == new * old_side or old == new == 1
        if not (scales_evenly and operand_keeps_share):
            assume(f"it resizes {old} to {count}, and what it makes of {new} is unknown", "it scales with the input")
        counts.append(-(-count * new_side // old_side))
    return {"counts": tuple(counts)}

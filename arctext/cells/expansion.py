"""Turns the cell spaces' chains into nodes of the core's graph."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from arctext import limits, ops
from arctext.architecture import Architecture
from arctext.cells.cell import InputSize
from arctext.cells.operations import Chain, Conv, Halve, Norm, Pool, Relu, Zero
from arctext.errors import ArcTextError, suggestion
from arctext.ops import Node, Shape, make

MAX_SETTING = 1_000_000
MAX_EDGES = 20_000


class Setting(NamedTuple):
    channels: int
    depth: int
    classes: int
    input_size: tuple[int, ...]

    def updated(
        self, channels: int | None, depth: int | None, classes: int | None, size: InputSize | None
    ) -> "Setting":
        """The published setting with a caller's changes, checked."""
        if size is None:
            size = self.input_size
        sides = size if isinstance(size, Sequence) else (size, size)
        if len(sides) not in (2, 3):
            raise ArcTextError(f"input_size must be a side, (height, width) or (channels, height, width), not {size!r}")
        return Setting(
            _whole("channels", self.channels if channels is None else channels, 2),
            _whole("depth", self.depth if depth is None else depth),
            _whole("classes", self.classes if classes is None else classes),
            tuple(_whole("each part of input_size", side) for side in (3, *sides)[-3:]),
        )

    def image(self, edges_per_layer: int) -> Node:
        limits.check(self.depth * edges_per_layer, MAX_EDGES, "cell edges in a network")
        return make(ops.INPUT, size=(ops.BATCH, *self.input_size))

    def classify(self, image: Node, features: Node) -> Architecture:
        pooled = make(ops.RESHAPE, make(ops.MEAN, features, axes=(2, 3)), size=features.shape[:2])
        return Architecture.from_graph([image], make(ops.LINEAR, pooled, features=self.classes))


def _whole(name: str, value: Any, least: int = 1) -> int:
    if not hasattr(value, "__index__") or not least <= value <= MAX_SETTING:
        raise ArcTextError(f"{name} must be a whole number from {least} to {MAX_SETTING:,}, not {value!r}")
    return operator.index(value)


def stem_name(stem: str | None, choices: Sequence[str] = ("cifar",)) -> str:
    name = "cifar" if stem is None else str(stem).lower()
    if name not in choices:
        raise ArcTextError(f"this space's stem is {' or '.join(choices)}, not {stem!r}{suggestion(name, choices)}")
    return name


def apply(chain: Chain, x: Node, width: int, stride: int = 1) -> Node:
    for step in chain:
        match step:
            case Relu():
                x = make(ops.RELU, x)
            case Norm():
                x = make(ops.BATCH_NORM, x)
            case Conv():
                x = _convolve(step, x, width, stride)
            case Pool(maximum=True):
                x = make(ops.MAX_POOL, x, kernel=3, stride=stride, padding=1)
            case Pool():
                x = make(ops.AVG_POOL, x, kernel=3, stride=stride, padding=1, count_include_pad=False)
            case Halve():
                x = _factorised_reduction(x, width)
            case Zero():
                x = zeros(x, stride)
    return x


def _factorised_reduction(x: Node, width: int) -> Node:
    """Two strided 1x1 convolutions, of which the second reads the image shifted by one pixel."""
    shifted = x
    if 1 in x.shape[2:]:  # nothing would be left of such a side
        shifted = make(ops.PAD, x, axes=(2, 3), before=(0, 0), after=(1, 1))
    shifted = make(ops.SLICE, shifted, axes=(2, 3), start=(1, 1), stop=shifted.shape[2:])
    lost = tuple(map(operator.sub, x.shape[2:], shifted.shape[2:]))
    shifted = make(ops.PAD, shifted, axes=(2, 3), before=(0, 0), after=lost)
    first = _convolve(Conv(1, 1), x, width // 2, 2)
    second = _convolve(Conv(1, 1), shifted, width - width // 2, 2)
    return make(ops.CONCAT, first, second)


def zeros(like: Node, stride: int = 1) -> Node:
    return make(ops.CONSTANT, size=(*like.shape[:2], *(-(-side // stride) for side in like.shape[2:])), values=0.0)


def _convolve(step: Conv, x: Node, width: int, stride: int) -> Node:
    like = _convolution(step, x.shape, width, stride)
    return Node(ops.CONV, like.attrs, [x], like.shape, like.dtype)


@lru_cache(maxsize=1024)
def _convolution(step: Conv, shape: Shape, width: int, stride: int) -> Node:
    """A space has few distinct convolutions, so each is checked once and then copied."""
    vertical, horizontal = step.padding
    return make(
        ops.CONV,
        make(ops.INPUT, size=shape),
        channels=shape[1] if step.depthwise else width,
        kernel=(step.height, step.width),
        stride=step.strides(stride),
        padding=(vertical, vertical, horizontal, horizontal),
        dilation=(step.dilation, step.dilation),
        groups=shape[1] if step.depthwise else 1,
    )

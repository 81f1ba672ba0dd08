"""The cell spaces' operations as data, read both by the network builders and by the search's supernet.

An operation is a chain of steps. The edge's stride goes to the steps marked `strided`, and the edge's change of
width happens at the first step that mixes channels. No convolution has a bias, and padding keeps the size.
"""

import reprlib
from collections.abc import Collection
from dataclasses import dataclass

from arctext.errors import ArcTextError, suggestion


@dataclass(frozen=True)
class Relu:
    pass


@dataclass(frozen=True)
class Norm:
    pass


@dataclass(frozen=True)
class Conv:
    height: int
    width: int
    dilation: int = 1
    depthwise: bool = False
    strided: tuple[bool, bool] = (True, True)

    @property
    def padding(self) -> tuple[int, int]:
        return self.dilation * (self.height // 2), self.dilation * (self.width // 2)

    def strides(self, stride: int) -> tuple[int, int]:
        return stride if self.strided[0] else 1, stride if self.strided[1] else 1


@dataclass(frozen=True)
class Pool:
    """3x3 pooling; an average does not count the padding."""

    maximum: bool


@dataclass(frozen=True)
class Halve:
    """Two stride-2 1x1 convolutions, the second shifted by a pixel, concatenated. An odd side is padded with zeros."""


@dataclass(frozen=True)
class Zero:
    pass


Step = Relu | Norm | Conv | Pool | Halve | Zero
Chain = tuple[Step, ...]

UNSTRIDED = (False, False)
NONE, SKIP = "none", "skip_connect"


def relu_conv_norm(kernel: int) -> Chain:
    return Relu(), Conv(kernel, kernel), Norm()


def conv_norm_relu(kernel: int) -> Chain:
    return Conv(kernel, kernel), Norm(), Relu()


def _separable(kernel: int, dilation: int = 1, strided: bool = True) -> Chain:
    return Relu(), Conv(kernel, kernel, dilation, True, (strided, strided)), Conv(1, 1, strided=UNSTRIDED), Norm()


FACTORISED_REDUCTION: Chain = (Relu(), Halve(), Norm())

DARTS: dict[str, Chain] = {
    NONE: (Zero(),),
    SKIP: (),
    "max_pool_3x3": (Pool(maximum=True),),
    "avg_pool_3x3": (Pool(maximum=False),),
    **{f"sep_conv_{k}x{k}": _separable(k) + _separable(k, strided=False) for k in (3, 5, 7)},
    **{f"dil_conv_{k}x{k}": _separable(k, dilation=2) for k in (3, 5)},
    "conv_7x1_1x7": (Relu(), Conv(1, 7, strided=(False, True)), Conv(7, 1, strided=(True, False)), Norm()),
}

# The eight candidates of the DARTS and FGATR-Net searches.
DARTS_CANDIDATES = (
    "sep_conv_3x3", "dil_conv_5x5", "max_pool_3x3", SKIP, "sep_conv_5x5", "dil_conv_3x3", "avg_pool_3x3", NONE,
)  # fmt: skip

NASBENCH201: dict[str, Chain] = {
    NONE: (Zero(),),
    SKIP: (),
    "nor_conv_1x1": relu_conv_norm(1),
    "nor_conv_3x3": relu_conv_norm(3),
    "avg_pool_3x3": (Pool(maximum=False),),
}

NASBENCH101: dict[str, Chain] = {
    "conv3x3-bn-relu": conv_norm_relu(3),
    "conv1x1-bn-relu": conv_norm_relu(1),
    "maxpool3x3": (Pool(maximum=True),),
}

# The paper's word for `none`, and the constants in NAS-Bench-101's own examples.
_ALIASES = {"zero": NONE, "conv3x3": "conv3x3-bn-relu", "conv1x1": "conv1x1-bn-relu"}


def darts_chain(operation: str, stride: int) -> Chain:
    if operation not in DARTS:
        raise ArcTextError(f"{operation} is an operation of your own, so the cell has a hash but no network")
    return FACTORISED_REDUCTION if operation == SKIP and stride > 1 else DARTS[operation]


def known(name: object, operations: Collection[str], space: str, remedy: str = "") -> str:
    """An operation's name as the space spells it."""
    plain = name.strip().lower() if isinstance(name, str) else ""
    plain = _ALIASES.get(plain, plain)
    if plain in operations:
        return plain
    hint = suggestion(plain, operations) or f"; it has {', '.join(operations)}"
    raise ArcTextError(f"{reprlib.repr(name)} is not an operation of {space}{hint}{remedy}")

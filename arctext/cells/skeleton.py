"""Where a DARTS network puts its cells and how wide they are, for the builder and the supernet alike."""

from typing import NamedTuple

from arctext.cells.operations import FACTORISED_REDUCTION, Chain, Conv, Norm, Relu, relu_conv_norm


class StemLayer(NamedTuple):
    chain: Chain
    width: int
    stride: int


class Stem(NamedTuple):
    """`older` is the layer whose output is the first cell's older input; the last layer gives the newer one."""

    layers: tuple[StemLayer, ...]
    older: int


class Slot(NamedTuple):
    width: int
    reduces: bool
    prepare: tuple[Chain, Chain]  # what brings the older and the newer input to the cell's width and size

    def stride(self, source: int) -> int:
        return 2 if self.reduces and source < 2 else 1


def stems(channels: int) -> dict[str, Stem]:
    first: Chain = (Conv(3, 3), Norm())
    later: Chain = (Relu(), *first)
    half = StemLayer(first, channels // 2, 2)
    return {
        "cifar": Stem((StemLayer(first, 3 * channels, 1),), 0),
        "imagenet": Stem((half, StemLayer(later, channels, 2), StemLayer(later, channels, 2)), 1),
        "fgatr": Stem((StemLayer(first, 3 * channels // 2, 2), StemLayer(later, 3 * channels, 2)), 1),
    }


def slots(stem: Stem, channels: int, depth: int) -> list[Slot]:
    placed, after_reduction = [], stem.older < len(stem.layers) - 1
    for index in range(depth):
        reduces = index in (depth // 3, 2 * depth // 3)
        channels *= 2 if reduces else 1
        older = FACTORISED_REDUCTION if after_reduction else relu_conv_norm(1)
        placed.append(Slot(channels, reduces, (older, relu_conv_norm(1))))
        after_reduction = reduces
    return placed

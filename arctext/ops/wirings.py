"""The wirings that several kinds of operation share. `arctext.graph.wiring` explains the labels."""

from collections.abc import Container

from arctext.graph.node import Node
from arctext.graph.wiring import Label, Wiring


def numbered(rank: int, pinned: Container[int] = ()) -> list[Label]:
    """Each axis labelled by its number."""
    return [None if axis in pinned else axis for axis in range(rank)]


def from_the_right(rank: int) -> list[Label]:
    """Labels that count from the last axis, so that axes which broadcast together have the same."""
    return list(range(-rank, 0))


def own_axes(node: Node) -> tuple[int, ...]:
    """The axes along which a reduction, a scan or the like works."""
    if "axes" in node.attrs:
        return node.attrs["axes"]
    return (node.attrs["axis"],)


def elementwise(node: Node) -> Wiring:
    return Wiring([from_the_right(len(x.shape)) for x in node.inputs], from_the_right(len(node.shape)))


def ordered_along_axes(node: Node) -> Wiring:
    """The order along its own axes matters, and it treats the others alike."""
    labels = numbered(len(node.inputs[0].shape), pinned=own_axes(node))
    return Wiring([labels] * len(node.inputs), labels)


def unordered_along_axes(node: Node) -> Wiring:
    """It combines the values along its own axes, in which their order does not matter."""
    labels = numbered(len(node.shape))
    return Wiring([labels], labels, combined=own_axes(node))


def over_images(node: Node) -> Wiring:
    """It works on each channel of each sample alone."""
    return Wiring([("sample", "channel")], ("sample", "channel"))

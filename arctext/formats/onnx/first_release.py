"""The nodes that version 0.2.0 wrote, where today's differ. Its files are known by them, and keep their text."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from arctext import ops
from arctext.formats.onnx.export_layers import attended
from arctext.formats.onnx.export_resize import TORCH_MODES, resize_node, sides_of
from arctext.formats.onnx.writer import Writer
from arctext.ops import INT, Node, Op
from arctext.sizes.formulas import value_of


def _attention(w: Writer, node: Node, *operands: str) -> str:
    scale = node.attrs["scale"]
    return attended(w, node, value_of(node.inputs[0].shape[-1]) ** -0.5 if scale is None else scale, *operands)


def _resize(w: Writer, node: Node, x: str) -> str:
    sides, factors, mode = sides_of(node), node.attrs["factors"], TORCH_MODES.get(node.attrs["mode"])
    is_whole = not factors and all(side.multiple for side in sides)
    if mode is None or is_whole or any(side.is_named for side in sides):
        return resize_node(w, node, x, w.constant([1, 1, *factors]) if factors else "")
    for axis, side in enumerate(sides):
        shape = [1] * len(sides)
        target: list[Any] = [1] * len(sides)
        shape[axis], target[axis] = side.size, side.factor or side.count
        line = torch.arange(side.size, dtype=torch.float32).reshape(1, 1, *shape)
        picked = F.interpolate(line, None if factors else target, target if factors else None, mode)
        x = w.op("Gather", x, w.constant(picked.flatten().numpy(), INT), axis=2 + axis)
    return x


EARLIER_WRITERS: dict[Op, Callable[..., str]] = {ops.ATTENTION: _attention, ops.RESIZE: _resize}

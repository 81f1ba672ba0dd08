"""A model's learned values, keyed by unit."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import safetensors.torch
import torch

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.files import StrPath, replacing
from arctext.ops import PARAMETER, STATISTIC, Node, Shape
from arctext.ops.shapes import size_text
from arctext.pytorch.capture.arguments import InputSize
from arctext.pytorch.capture.describe import BORROWING, capture
from arctext.pytorch.capture.state import ModelState

Tensor = torch.Tensor


class Slot(NamedTuple):
    """One learned tensor of an architecture."""

    key: str
    node: Node
    name: str
    shape: Shape

    @property
    def held(self) -> Tensor:
        """The model's own tensor, if the architecture was captured with `keep_weights`."""
        return (self.node.weights or {})[self.name]

    @property
    def channel_axis(self) -> int | None:
        """The axis that `node.channel_order` reorders, if it reorders one."""
        node = self.node
        if not node.channel_order or not node.op.channels or self.shape == (1,):
            return None
        return 0 if node.op.channels(node) == "passes" else 1 if self.name == "weight" else None

    def canonical(self, tensor: Tensor) -> Tensor:
        """A tensor laid out as the model holds it, copied into the text's layout."""
        values = tensor.detach().reshape(self.shape)
        if (axis := self.channel_axis) is None:
            return values.clone(memory_format=torch.contiguous_format)
        return values.index_select(axis, torch.tensor(self.node.channel_order, device=values.device)).contiguous()


def slots(arch: Architecture) -> Iterator[Slot]:
    for node in arch.nodes:
        if node.op is PARAMETER or node.op is STATISTIC:
            yield Slot(node.name, node, "", node.shape)
        elif node.owns_weights:
            yield from (Slot(f"{node.name}.{name}", node, name, shape) for name, shape in node.slots().items())


def weight_shapes(arch: Architecture) -> dict[str, Shape]:
    return {slot.key: slot.shape for slot in slots(arch)}


def weights(
    model: Any,
    example: Any = None,
    *,
    input_size: InputSize | None = None,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
) -> dict[str, Tensor]:
    """Copies of the model's learned values, for `build`. The arguments are those of `describe`."""
    with BORROWING, ModelState(model).as_when_training():
        return held_weights(
            capture(model, example, input_size=input_size, kwargs=kwargs, training=training, keep_weights=True)
        )


def held_weights(arch: Architecture) -> dict[str, Tensor]:
    """The weights of an architecture that was captured with `keep_weights`."""
    check_has_values(arch)
    return {slot.key: slot.canonical(slot.held) for slot in slots(arch)}


def check_has_values(arch: Architecture) -> None:
    if any(slot.held.is_meta for slot in slots(arch)):
        raise ArcTextError("the model is on the meta device, where its weights have no values")


def check_fit(state: Mapping[str, Tensor], shapes: Mapping[str, Shape]) -> None:
    faults = [f"{key} is missing" for key in shapes if key not in state]
    for key, value in state.items():
        if key not in shapes:
            faults.append(f"{key} belongs to no unit")
        elif not isinstance(value, Tensor) or not value.is_floating_point():
            faults.append(f"{key} is not a floating-point tensor")
        elif value.shape != shapes[key]:
            faults.append(f"{key} is {size_text(tuple(value.shape))}, not {size_text(shapes[key])}")
    if faults:
        more = f" and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ArcTextError(f"the weights do not fit the architecture: {', '.join(faults[:3])}{more}")


def save_weights(state: Mapping[str, Tensor], path: StrPath) -> None:
    """Writes a safetensors file."""
    with replacing(path) as scratch:
        try:
            safetensors.torch.save_file({key: value.contiguous() for key, value in state.items()}, scratch)
        except safetensors.SafetensorError as error:
            raise ArcTextError(f"cannot write {path}: {error}") from None


def load_weights(path: StrPath) -> dict[str, Tensor]:
    """Reads a safetensors file. It runs no code."""
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ArcTextError(f"cannot read {path} as safetensors: {error}") from None

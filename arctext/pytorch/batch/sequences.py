"""Notices an example of (steps, batch, features) whose steps were taken for the batch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from arctext.errors import UnsupportedError
from arctext.graph.shapes import batched
from arctext.pytorch.capture.arguments import Arguments, names_batch_axis
from arctext.pytorch.recording.tracer import Tracer

_SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention)


class BatchAxisError(UnsupportedError):
    """A sequence layer got the batch where it expects its steps."""


@contextmanager
def checking_steps(arguments: Arguments, tracer: Tracer) -> Iterator[None]:
    """Within this, a recurrent or attention layer refuses to run along the batch, unless the user named that axis."""

    def check(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = args[0] if args else kwargs.get("input", kwargs.get("query"))
        if isinstance(x, torch.Tensor) and x.dim() > 1 and batched(x.shape[int(layer.batch_first and x.dim() == 3)]):
            message = (
                f"cannot tell which axis is the batch: {type(layer).__name__} reads the input's first axis as its "
                'steps. Name the batch axis with a B, as in --input 5xBx6 or input_size=(5, "B", 6), or give the '
                f"example as arctext.with_batch_axis(x, 1)\n{tracer.place()}"
            )
            raise tracer.memory.refuse(BatchAxisError(message.rstrip()))

    layers = tracer.state.of_kind(_SEQUENCE_LAYERS)
    with ExitStack() as hooks:
        if layers and not any(map(names_batch_axis, arguments.tensors())):
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(check, with_kwargs=True))
        yield

"""A text has one kind of float. A file that has steps in float64 is run both ways, to see if that matters."""

from collections.abc import Callable

import torch
from torch import Tensor

from arctext.errors import UnsupportedError
from arctext.formats.onnx.interpreter import Interpreter
from arctext.formats.onnx.samples import random_input
from arctext.graph.shapes import at_batch
from arctext.learned.captured import Captured
from arctext.learned.slots import held_weights
from arctext.ops import Node
from arctext.pytorch.build import build
from arctext.pytorch.trials import TOLERANCE, relative_error

_MAGNITUDES = (1, 100)


def check_double_steps(interpreter: Interpreter, captured: Captured) -> None:
    """The module may differ from the file as much as the file's float32 steps differ from exact ones."""
    arch = captured.architecture
    module = build(arch, held_weights(captured, copies=False)).eval().float()
    generator = torch.Generator().manual_seed(0)
    batch = interpreter.batching.baked or 2
    for magnitude in _MAGNITUDES:
        inputs = [_sample(node, batch, magnitude, generator) for node in arch.structure.inputs]
        expected = _values(lambda: interpreter.evaluate(inputs))  # noqa: B023
        exact = _values(lambda: interpreter.evaluate(inputs, torch.float64))  # noqa: B023
        found = _values(lambda: module(*inputs))  # noqa: B023
        error = relative_error(expected, found, skips_nan=True)
        if error > max(TOLERANCE, 10 * relative_error(expected, exact, skips_nan=True)):
            raise UnsupportedError(
                f"it computes in float64 at {interpreter.double_step}, and a text has one kind of float: "
                f"in float32, its result would be off by {error:.0e}"
            )


def _sample(node: Node, batch: int, magnitude: int, generator: torch.Generator) -> Tensor:
    values = random_input(node, [at_batch(size, batch) for size in node.shape], generator)
    return values * magnitude if values.is_floating_point() else values


def _values(run: Callable[[], Tensor | tuple[Tensor, ...]]) -> list[Tensor]:
    """Each output, flat, with the same noise in every run."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        result = run()
    return [x.flatten() for x in (result if isinstance(result, tuple) else [result])]

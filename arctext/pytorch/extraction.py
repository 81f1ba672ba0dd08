"""`weights`: copies of a model's learned values, under the keys of its text."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from arctext.learned.slots import held_weights, simplified_with_weights
from arctext.pytorch.capture.arguments import InputSize
from arctext.pytorch.capture.describe import BORROWING, capture
from arctext.pytorch.capture.state import ModelState


def weights(
    model: Any,
    example: Any = None,
    *,
    input_size: InputSize | None = None,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
    simplify: bool = False,
    inference: bool = False,
) -> dict[str, Tensor]:
    """`arctext.weights` for a torch module."""
    with BORROWING, ModelState(model).as_when_training():
        captured = capture(model, example, input_size=input_size, kwargs=kwargs, training=training)
        return held_weights(simplified_with_weights(captured, inference) if simplify or inference else captured)

"""A slot's weight, as a small expression over a model's tensors. A rule that moves weights extends the expression.

Nothing here computes; `arctext.learned.evaluation` does.
"""

from dataclasses import dataclass
from typing import Any

from arctext.graph.shapes import Shape


@dataclass(frozen=True, eq=False, slots=True)
class Held:
    """One of the model's tensors, as the model holds it."""

    tensor: Any


@dataclass(frozen=True, eq=False, slots=True)
class Reshaped:
    source: "Weight"
    shape: Shape


@dataclass(frozen=True, eq=False, slots=True)
class Taken:
    """The given positions of one axis, in the given order."""

    source: "Weight"
    axis: int
    positions: tuple[int, ...]


Weight = Held | Reshaped | Taken


def held_tensors(weight: Weight) -> list[Any]:
    """The model's tensors that an expression reads."""
    return [weight.tensor] if isinstance(weight, Held) else held_tensors(weight.source)

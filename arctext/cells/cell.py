"""What every cell has: a canonical text, its hash, a native notation and a network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha224
from typing import TYPE_CHECKING, ClassVar, Self

from arctext.cells.graph import Graph
from arctext.errors import ArcTextError

if TYPE_CHECKING:
    from arctext.architecture import Architecture

InputSize = int | Sequence[int]


class Cell(ABC):
    """A cell up to sameness: two are equal when their texts are. `str` gives the space's own notation."""

    space: ClassVar[str]

    @abstractmethod
    def graph(self) -> Graph:
        """The labelled DAG that identifies the cell."""

    @classmethod
    @abstractmethod
    def from_graph(cls, graph: Graph) -> Self:
        """A cell with that DAG."""

    @abstractmethod
    def __str__(self) -> str: ...

    def network(
        self,
        *,
        channels: int | None = None,
        depth: int | None = None,
        classes: int | None = None,
        input_size: InputSize | None = None,
        stem: str | None = None,
    ) -> Architecture:
        """The whole network. What is not given is as in the space's published CIFAR-10 setting.

        Args:
            channels: The first cell's width.
            depth: For DARTS, the number of cells. For the two benchmarks, the number in one stage.
            classes: The last layer's width.
            input_size: A side, (height, width) or (channels, height, width).
            stem: "cifar", "imagenet" or "fgatr".
        """
        raise ArcTextError("a cell of your own space has no skeleton, so it has no network")

    @cached_property
    def text(self) -> str:
        """The canonical text of the cell alone, which `cells.parse` reads back."""
        return f"cell:{self.space}\n{self.graph().text()}"

    @property
    def hash(self) -> str:
        """The SHA-224 of the cell's text."""
        return sha224(self.text.encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if isinstance(other, Cell) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.hash[:12]} {str(self)[:200]}>"

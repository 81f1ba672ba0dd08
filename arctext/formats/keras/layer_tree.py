"""A Keras model as plain values: a tree of layers, each with its configuration and its weights."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

MODELS = ("Functional", "Model", "Sequential")


@dataclass(eq=False)
class Layer:
    kind: str
    name: str
    config: dict[str, Any]
    calls: list[Any]  # Keras's `inbound_nodes`
    weights: list[np.ndarray] = field(default_factory=list)
    layers: list["Layer"] = field(default_factory=list)  # of a model, or the one within TimeDistributed
    made: dict[Any, Any] = field(default_factory=dict)  # its weights as torch holds them, which all its calls share
    layouts: set[tuple[int, ...]] = field(default_factory=set)  # the orders in which a Dense layer has met its input
    read: set[str] = field(default_factory=set)  # the settings that were asked for

    def __str__(self) -> str:
        return f"the {self.kind[:60]} layer {self.name[:80]!r}"

    def walk(self) -> list["Layer"]:
        return [self, *(inner for layer in self.layers for inner in layer.walk())]

    def tie_to(self, first: "Layer") -> None:
        """The two entries are one layer."""
        self.weights, self.layers, self.made, self.layouts = first.weights, first.layers, first.made, first.layouts

    def setting(self, key: str) -> Any:
        self.read.add(key)
        return self.config.get(key)


def class_name(entry: dict[str, Any]) -> str:
    """A class of the user's own may have the name of one of Keras's, so it gets its module's name in front."""
    module = entry.get("module", "keras") or "custom"
    is_own = module.partition(".")[0] not in ("keras", "tf_keras", "tensorflow")
    return f"{module}.{entry['class_name']}" if is_own else entry["class_name"]

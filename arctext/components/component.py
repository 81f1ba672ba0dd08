"""A named region of a graph."""

from dataclasses import dataclass, field
from typing import Any

from arctext.ops import Node


@dataclass(eq=False)
class Component:
    """`nodes` are in running order, with the weights that only they read. One component may lie within another."""

    kind: str
    nodes: list[Node]
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    @property
    def inputs(self) -> list[Node]:
        inside = set(self.nodes)
        return list(dict.fromkeys([x for node in self.nodes for x in node.inputs if x not in inside]))

    @property
    def label(self) -> str:
        """As in "Attention, 9 heads, 3 for keys, causal"."""
        said = [setting_text(name, value) for name, value in self.settings.items() if name not in _UNSAID]
        return ", ".join([self.kind, *said])


# A summary leaves these out. A diff tells them.
_UNSAID = ("eps", "scale", "shift", "axes", "head width", "pairs", "base", "channels", "weight", "cap")
_PHRASES = {
    "heads": "{} heads",
    "key heads": "{} for keys",
    "activation": "{}",
    "experts": "{} in all",
    "chosen": "{} for each token",
}


def number_text(value: Any) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value == int(value) else f"{value:.6g}"
    return str(value)


def setting_text(name: str, value: Any) -> str:
    if value is True:
        return name
    if (name, value) == ("heads", 1):
        return "1 head"
    return _PHRASES.get(name, name + " {}").format(number_text(value))

"""Short descriptions of operations and units, for people."""

from typing import Any

from arctext.canon.fold import Unit
from arctext.graph.shapes import axis_text, batch_first
from arctext.ops import BATCH, PARAMETER, Node, Shape
from arctext.ops.pooling import as_pool
from arctext.ops.windows import WINDOW_FIELDS

_VALUE_CHARACTERS = 30
_UNSAID = {"kernel", "padding", "bias_used", "values", "form", "at", "holds", "padding_index"}


def shape_text(shape: Shape) -> str:
    """In torch's order, as `--input` takes it. Brackets mean that no batch axis is implied."""
    if batch_first(shape):
        return "x".join(map(str, shape[1:]))
    return "[" + "x".join(map(axis_text, shape)) + "]"


def value_text(node: Node, name: str) -> str:
    """An attribute as the text writes it, or as a size if the text leaves it to out_size."""
    value: Any = node.attrs[name]
    if value is None or value in ((), ""):
        return "none"
    if name in node.op.fields:
        text = node.op.fields[name].write(value)
        return text if len(text) <= _VALUE_CHARACTERS else text[: _VALUE_CHARACTERS - 3] + "..."
    if not isinstance(value, tuple):
        return axis_text(value)
    return shape_text(value if name == "size" else (BATCH, *value))


def node_label(node: Node) -> str:
    """Its name and main attributes: `Conv 3x3 stride 2`."""
    op, attrs = node.op, node.attrs
    if "kernel" not in attrs and (pool := as_pool(node)) and set(node.shape[2:]) == {1}:
        return f"Global{pool[0].name}"
    words = [op.name]
    if "kernel" in attrs:
        words.append("x".join(map(str, attrs["kernel"])))
    for name in op.fields:
        value = attrs[name]
        if name in _UNSAID or value == op.defaults[name]:
            continue
        if name in WINDOW_FIELDS:
            sides = value[:1] if len(set(value)) == 1 else value
            if set(sides) != {1}:
                words.append(f"{name} {'x'.join(map(str, sides))}")
        elif name == "given_weights":
            words.append("(shared)" if all(x.op is PARAMETER for x in node.inputs[1:]) else "(computed weights)")
        elif value is True:
            words.append(name)
        elif value is False:
            words.append(f"no {name}")
        else:
            words.append(f"{name} {value_text(node, name)}")
    return " ".join(words)


def unit_label(unit: Unit) -> str:
    """Its operations in running order: `Conv 3x3, BatchNorm, ReLU`."""
    return ", ".join([node_label(node) if node is unit.layer else node.op.name for node in unit.chain])


def printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def module_name(node: Node) -> str:
    """The module that the node came from, safe to print. It is empty for a node from a text."""
    return printable(node.origin.module)


def input_name(node: Node) -> str:
    """An input's keyword, safe to print. It is empty for one that is given by position."""
    return printable(".".join([key for key in node.attrs["at"] if isinstance(key, str)]))

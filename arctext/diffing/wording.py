"""Says an edit and its places in words."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from arctext.diffing.edits import Edit
from arctext.graph.shapes import is_free
from arctext.ops import ATTENTION, CONSTANT, INPUT, Node
from arctext.ops.endpoints import is_table
from arctext.ops.forms import path_text
from arctext.rules.strided import unmoved
from arctext.text.labels import module_name, node_label, printable, value_text

_NAMED_OPERATIONS = 8  # a larger group is counted


@dataclass(frozen=True)
class Place:
    """One operation."""

    unit: int | None  # None for an input or output that has no line
    operation: str
    module: str  # empty if the network came from a text
    file: str | None = None  # of the model's own code, with the line that made the operation
    line: int | None = None

    def in_full(self) -> str:
        module = f" in {self.module}" if self.module else ""
        if self.file is None:
            return f"{self.operation}{module}" + (f", unit {self.unit}" if self.unit else "")
        return f"{self.operation}{module}, at {printable(self.file)}:{self.line}"

    def file_and_line(self) -> str:
        return f"{printable(os.path.basename(self.file))}:{self.line}" if self.file else ""


def place_of(node: Node) -> Place:
    return Place(node.unit or None, node.op.name, module_name(node), *node.origin.line or ())


def places_of(nodes: Iterable[Node]) -> tuple[Place, ...]:
    return tuple(map(place_of, nodes))


def where(places: tuple[Place, ...]) -> str:
    """`unit 5 (layer1.conv, resnet.py:92)`, or the first and last of many."""
    units = _some(str(place.unit or "") for place in places)
    named = f"unit{'s' * (not units.isdigit())} {units}" if units else f"the {places[0].operation.lower()}"
    origins = [_some(place.module for place in places), _some(place.file_and_line() for place in places)]
    return f"{named} ({', '.join(filter(None, origins))})" if any(origins) else named


def _some(names: Iterable[str]) -> str:
    found = list(dict.fromkeys(filter(None, names)))
    return ", ".join(found) if len(found) <= 2 else f"{found[0]} ... {found[-1]}"


class Told(NamedTuple):
    """An edit in words. Its nodes are those of the networks that were given."""

    edit: Edit
    what: str  # what repeats of it have in common
    detail: str
    fields: dict[str, tuple[str, str]]  # each changed attribute's two values


def told(edit: Edit, as_given: Edit, remark: str = "") -> Told:
    """`edit` may be between networks that were rewritten from the given ones."""
    fields = {name: (value_text(edit.before[0], name), value_text(edit.after[0], name)) for name in edit.fields}
    what, detail = _wording(edit._replace(lost=as_given.lost, gained=as_given.gained), fields)
    return Told(as_given, what, detail + remark, fields)


def _wording(edit: Edit, fields: dict[str, tuple[str, str]]) -> tuple[str, str]:
    """What repeats of the edit have in common, and this one in full."""
    sides = [nodes for nodes in (edit.before, edit.after) if nodes]
    name = sides[0][0].op.name
    if edit.kind == "changed":
        changes = [_change(edit.before[0], edit.after[0], key, *values) for key, values in fields.items()]
        what = ["its weights" if key == "given_weights" else key for key in fields]
        return f"{name}: {', '.join(what)}", f"{name}: {', '.join(changes)}"
    if edit.kind == "reordered":
        return (f"the operands of {name}",) * 2
    if edit.kind == "rewired":
        return name, f"{name}: {_rewiring(edit.gained, edit.lost)}"
    return " by ".join(_listed(nodes, False) for nodes in sides), " by ".join(_listed(nodes, True) for nodes in sides)


def _change(before: Node, after: Node, key: str, old: str, new: str) -> str:
    if key == "given_weights":
        held = {False: "its own", True: "shared or computed"}
        return f"weights {held[before.attrs[key]]} -> {held[after.attrs[key]]}"
    if key == "scale" and before.op is ATTENTION:
        return f"scale {_attention_scale(before)} -> {_attention_scale(after)}"
    if key == "holds":
        return f"takes {old} -> {new}"
    if key == "values" and (is_table(before) or is_table(after)):
        return _change_of_table(before, after)
    return key if old == new else f"{key} {old} -> {new}"


def _attention_scale(node: Node) -> str:
    scale = node.attrs["scale"]
    return f"1/sqrt({node.inputs[0].shape[-1]})" if scale is None else f"{scale:g}"


def _change_of_table(before: Node, after: Node) -> str:
    from arctext.rules.simplifying.fixed_tensors import values_of  # not at the top: it needs NumPy

    if math.prod(before.shape) != math.prod(after.shape) or is_free(before.shape):
        return "other values"
    old, new = (values_of(node).astype(float).ravel() for node in (before, after))
    differs = old != new
    count = f"{int(differs.sum()):,} of {differs.size:,} values differ"
    if not differs.any() or before.dtype == "Bool":
        return count
    return f"{count}, by up to {abs(old - new)[differs].max():.2g}"


def _rewiring(gained: Collection[Node], lost: Collection[Node]) -> str:
    if gained and lost:
        return f"reads {_operands(gained)} in place of {_operands(lost)}"
    return f"also reads {_operands(gained)}" if gained else f"no longer reads {_operands(lost)}"


def _operands(nodes: Collection[Node]) -> str:
    names = list(dict.fromkeys(map(_operand, nodes)))
    return " and ".join(names) if len(names) <= 3 else f"{len(names)} tensors"


def _operand(node: Node) -> str:
    """By what computes it, since a reshape says little."""
    source = unmoved(node)
    if source.op is INPUT:
        return f"the input {path_text(source.attrs['at'])}"
    if source.op is CONSTANT:
        return "a table"
    module = module_name(source)
    return f"the {source.op.name} in {module}" if module else f"the {source.op.name} of unit {source.unit}"


def _listed(nodes: list[Node], in_full: bool) -> str:
    if len(nodes) <= _NAMED_OPERATIONS:
        return ", ".join([node_label(node) if in_full else node.op.name for node in nodes])
    counts = Counter(node.op.name for node in nodes).most_common()
    return f"{len(nodes)} operations ({', '.join(f'{times} {name}' for name, times in counts)})"

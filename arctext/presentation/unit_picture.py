"""The picture of a network with a box for each unit."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from arctext.architecture import Architecture, parameter_count
from arctext.canon.fold import ADDITION, CONV_UNIT, FULL_UNIT, NULL, POOL_UNIT, Unit
from arctext.editing.specialise import stated_sizes
from arctext.ops import CONCAT, CONSTANT, INPUT, OUTPUT, Node
from arctext.ops.forms import path_text
from arctext.presentation.picture import BLUE, GREEN, GREY, ORANGE, PURPLE, WHITE, Arrow, Box, Picture
from arctext.stages.calls import class_name
from arctext.text.labels import input_name, module_name, node_label, shape_text

_FILLS = {CONV_UNIT: BLUE, POOL_UNIT: GREEN, FULL_UNIT: ORANGE}
INPUT_KEY = 0  # of the box for an input that has no unit


class Copy(NamedTuple):
    """The key of a further box for a constant."""

    unit: int
    arrow: int


def network_title(arch: Architecture) -> str:
    return f"{arch.hash[:12]}: {arch.parameters:,} parameters, {arch.macs:,} MACs{stated_sizes(arch)}"


def input_label(node: Node) -> str:
    """By its keyword, or else by its place among the arguments: `Input mask`, `Input 1`."""
    if node.attrs["at"] == (0,):
        return "Input"
    return f"Input {input_name(node) or path_text(node.attrs['at'])}"


def node_details(node: Node) -> str:
    """One line with its operation, its module's class and path, and its own parameters."""
    line = node_label(node)
    author = class_name(node.origin.call) if node.origin.call else ""
    if author and not author.startswith(node.op.name):
        line += f" in {author}"
    if module_name(node):
        line += f"  ({module_name(node)})"
    if parameter_count(node):
        line += f": {parameter_count(node):,} parameters"
    return line


def unit_picture(arch: Architecture, before_ids: str = "") -> Picture:
    """A box's key is its unit's id, or its node for a sum or concatenation that has no line."""
    picture = Picture(network_title(arch))
    junctions = _Junctions(picture)
    lines, units = arch.text.splitlines(), arch.structure.units
    for unit in units:
        picture.boxes[unit.id] = _unit_box(unit, lines[unit.id - 1], before_ids)
    for unit in sorted(units, key=lambda unit: len(unit.operands)):
        ids = [operand.id for operand in unit.operands]
        if unit.merge:
            picture.arrows.append(Arrow(junctions.joining(unit, ids), unit.id))
        elif unit.mode is NULL and unit.layer.inputs:
            read = unit.chain[0].inputs[0]
            picture.boxes[INPUT_KEY] = Box(f"{input_label(read)}\n{shape_text(read.shape)}", fill=WHITE)
            picture.arrows.append(Arrow(INPUT_KEY, unit.id))
        elif unit.layer.op is CONCAT:
            junctions.connect(unit.layer, ids, unit.id)
        elif len(ids) > 1 and not unit.layer.unordered:
            picture.arrows += [Arrow(source, unit.id, str(position)) for position, source in enumerate(ids, 1)]
        else:
            picture.arrows += _counted_arrows(ids, unit.id)
    _repeat_constants(picture, {unit.id for unit in units if unit.layer.op is CONSTANT})
    return picture


def box_keys(picture: Picture, arch: Architecture) -> dict[Node, Hashable]:
    """The box that shows each node, for those that have one."""
    keys: dict[Node, Hashable] = {}
    for node in arch.nodes:
        if node in picture.boxes:
            keys[node] = node
        elif node.unit:
            keys[node] = node.unit
        elif node.op is INPUT and INPUT_KEY in picture.boxes:
            keys[node] = INPUT_KEY
    return keys


def main_nodes(picture: Picture, arch: Architecture) -> dict[Hashable, Node]:
    """The node that each box stands for."""
    layers = {unit.id: unit.layer for unit in arch.structure.units}
    node_of: dict[Hashable, Node] = {}
    for key in picture.boxes:
        if isinstance(key, Node):
            node_of[key] = key
        elif isinstance(key, Copy):
            node_of[key] = layers[key.unit]
        elif key == INPUT_KEY:
            node_of[key] = arch.structure.inputs[0]
        elif isinstance(key, int):
            node_of[key] = layers[key]
    return node_of


def _repeat_constants(picture: Picture, constants: set[int]) -> None:
    """A constant is drawn beside each of its uses, which spares arrows as long as the network."""
    drawn = set()
    for index, arrow in enumerate(picture.arrows):
        if not isinstance(arrow.source, int) or arrow.source not in constants:
            continue
        if arrow.source in drawn:
            copy = Copy(arrow.source, index)
            picture.boxes[copy] = picture.boxes[arrow.source]
            picture.arrows[index] = arrow._replace(source=copy)
        drawn.add(arrow.source)


def _unit_box(unit: Unit, line: str, before_id: str) -> Box:
    layer = unit.layer
    at = unit.chain.index(layer)
    before = ", ".join([node.op.name for node in unit.chain[:at]])
    after = ", ".join([node.op.name for node in unit.chain[at + 1 :]])
    size = "" if layer.op is OUTPUT else shape_text(unit.chain[-1].shape)
    name = input_label(layer) if layer.op is INPUT else node_label(layer)
    label = filter(None, (before, f"{before_id}{unit.id}: {name}", after, size))
    fields = [field.replace(":", ": ", 1) for field in line.split(";")]
    details = [*map(node_details, unit.chain), *fields]
    return Box("\n".join(label), "\n".join(details), _unit_fill(unit))


def _unit_fill(unit: Unit) -> str:
    layer = unit.layer
    if unit.kind in _FILLS:
        return _FILLS[unit.kind]
    if layer.op in (INPUT, OUTPUT):
        return WHITE
    holds_values = layer.op.slots or not layer.inputs
    return PURPLE if holds_values else GREY


def _counted_arrows(sources: Iterable[Hashable], target: Hashable) -> Iterator[Arrow]:
    """One arrow from each source, which says how many times it is read."""
    for source, times in Counter(sources).items():
        yield Arrow(source, target, f"x{times}" if times > 1 else "")


class _Concatenation(NamedTuple):
    members: set[int]  # the units that it joins
    key: Hashable


class _Junctions:
    """Draws each merge once. A concatenation that holds an earlier one is drawn from it, as DenseNet's are written."""

    def __init__(self, picture: Picture) -> None:
        self.picture = picture
        self.latest: dict[tuple[int, int], _Concatenation] = {}  # by its axis and its lowest member

    def joining(self, unit: Unit, ids: list[int]) -> Node:
        """The key of the box for a unit's merge."""
        merge = unit.merge
        assert merge
        if merge not in self.picture.boxes:
            details = f"{unit.mode} of units {', '.join(map(str, ids))}\n{shape_text(merge.shape)}"
            self.picture.boxes[merge] = Box("+" if unit.mode is ADDITION else "concat", details, WHITE, small=True)
            if unit.mode is ADDITION:
                self.picture.arrows += _counted_arrows(ids, merge)
            else:
                self.connect(merge, ids, merge)
        return merge

    def connect(self, concat: Node, ids: list[int], key: Hashable) -> None:
        """Smaller concatenations must come first."""
        members, axis = set(ids), concat.attrs["axis"]
        sources: list[Hashable] = list(ids)
        if len(members) == len(ids):
            earlier = [self.latest[axis, id_] for id_ in ids if (axis, id_) in self.latest]
            held = [other for other in earlier if other.members < members]
            if held:
                largest = max(held, key=lambda other: len(other.members))
                sources = [largest.key, *(id_ for id_ in ids if id_ not in largest.members)]
            self.latest[axis, min(ids)] = _Concatenation(members, key)
        self.picture.arrows += _counted_arrows(sources, key)

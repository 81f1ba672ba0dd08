"""`draw`: the picture of a network, a diff, a cell or a labelled DAG."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from arctext.architecture import Architecture
from arctext.canon.fold import ADDITION, CONV_UNIT, FULL_UNIT, NULL, POOL_UNIT, Unit
from arctext.cells import Cell
from arctext.cells.graph import NO_LABEL
from arctext.diffing.diff import Diff
from arctext.editing.specialise import stated_sizes
from arctext.errors import ArcTextError
from arctext.files import StrPath
from arctext.ops import CONCAT, CONSTANT, INPUT, OUTPUT, Node
from arctext.presentation.block_picture import BlockPictures, close_unchanged
from arctext.presentation.picture import INK, PALETTE, WHITE, Arrow, Box, Picture, dag_picture, format_of
from arctext.stages.blocks import blocks
from arctext.text.labels import module_name, node_label, shape_text

if TYPE_CHECKING:
    import networkx as nx

_FILLS = {CONV_UNIT: PALETTE[0], POOL_UNIT: PALETTE[1], FULL_UNIT: PALETTE[2]}
_WEIGHTED, _PLAIN = PALETTE[3], PALETTE[-1]
_ADDED, _REMOVED, _CHANGED = ("#c9f0d2", "#1a7f37"), ("#ffd7d5", "#cf222e"), ("#fff1b8", "#b07d00")  # fill, outline


def draw(
    subject: Architecture | Diff | Cell | nx.DiGraph, path: StrPath | None = None, *, units: bool = False
) -> Picture:
    """`arctext.draw`, once any name has been opened."""
    if path is not None:
        format_of(path)
    if isinstance(subject, Architecture):
        picture = _network_picture(subject) if units else BlockPictures(blocks(subject)).network(_title(subject))
    elif isinstance(subject, Diff):
        picture = _diff_picture(subject)
        if not units:
            _close_unchanged(picture, subject.second)
    elif isinstance(subject, Cell):
        picture = _cell_picture(subject)
    elif hasattr(subject, "successors"):
        picture = dag_picture(subject)
    else:
        raise ArcTextError(f"draw takes an Architecture, a diff, a cell or a DiGraph, not {type(subject).__name__}")
    if path is not None:
        picture.save(path)
    return picture


def _title(arch: Architecture) -> str:
    return f"{arch.hash[:12]}: {arch.parameters:,} parameters, {arch.macs:,} MACs{stated_sizes(arch)}"


def _network_picture(arch: Architecture) -> Picture:
    """A box's key is its unit's id, or its node for a sum or concatenation that has no line; the input's is 0."""
    picture = Picture(_title(arch))
    junctions = _Junctions(picture)
    lines, units = arch.text.splitlines(), arch.structure.units
    for unit in units:
        picture.boxes[unit.id] = _unit_box(unit, lines[unit.id - 1])
    for unit in sorted(units, key=lambda unit: len(unit.operands)):
        ids = [operand.id for operand in unit.operands]
        if unit.merge:
            picture.arrows.append(Arrow(junctions.joining(unit, ids), unit.id))
        elif unit.mode is NULL and unit.layer.inputs:
            picture.boxes[0] = Box(f"Input\n{shape_text(unit.chain[0].inputs[0].shape)}", fill=WHITE)
            picture.arrows.append(Arrow(0, unit.id))
        elif unit.layer.op is CONCAT:
            junctions.connect(unit.layer, ids, unit.id)
        else:
            picture.arrows += _arrows(list(ids), unit.id, numbered=len(ids) > 1 and not unit.layer.unordered)
    _repeat_constants(picture, {unit.id for unit in units if unit.layer.op is CONSTANT})
    return picture


def _repeat_constants(picture: Picture, constants: set[int]) -> None:
    """A constant is drawn beside each of its uses, which spares arrows as long as the network."""
    drawn = set()
    for index, arrow in enumerate(picture.arrows):
        if arrow.source in drawn:
            picture.boxes["again", arrow.source, index] = picture.boxes[arrow.source]
            picture.arrows[index] = arrow._replace(source=("again", arrow.source, index))
        elif arrow.source in constants:
            drawn.add(arrow.source)


def _unit_box(unit: Unit, line: str) -> Box:
    layer, at = unit.layer, unit.chain.index(unit.layer)
    before, after = (", ".join([x.op.name for x in part]) for part in (unit.chain[:at], unit.chain[at + 1 :]))
    size = "" if layer.op is OUTPUT else shape_text(unit.chain[-1].shape)
    label = filter(None, (before, f"{unit.id}: {node_label(layer)}", after, size))
    details = filter(None, (module_name(layer), *(field.replace(":", ": ", 1) for field in line.split(";"))))
    other = WHITE if layer.op in (INPUT, OUTPUT) else _WEIGHTED if layer.op.slots or not layer.inputs else _PLAIN
    return Box("\n".join(label), "\n".join(details), _FILLS.get(unit.kind, other))


def _arrows(sources: list[Hashable], target: Hashable, numbered: bool = False) -> Iterator[Arrow]:
    if numbered:
        yield from (Arrow(source, target, str(place)) for place, source in enumerate(sources, 1))
    else:
        yield from (Arrow(source, target, f"x{times}" * (times > 1)) for source, times in Counter(sources).items())


class _Junctions:
    """Draws each merge once. A concatenation that holds an earlier one is drawn from it, as DenseNet's are written."""

    def __init__(self, picture: Picture) -> None:
        self.picture = picture
        self.concatenations: dict[tuple[int, int], list[tuple[set[int], Hashable]]] = defaultdict(list)

    def joining(self, unit: Unit, ids: list[int]) -> Node:
        assert unit.merge
        if (merge := unit.merge) not in self.picture.boxes:
            details = f"{unit.mode} of units {', '.join(map(str, ids))}\n{shape_text(merge.shape)}"
            self.picture.boxes[merge] = Box("+" if unit.mode is ADDITION else "concat", details, WHITE, small=True)
            if unit.mode is ADDITION:
                self.picture.arrows += _arrows(list(ids), merge)
            else:
                self.connect(merge, ids, merge)
        return merge

    def connect(self, concat: Node, ids: list[int], key: Hashable) -> None:
        """Smaller concatenations must come first."""
        members, axis = set(ids), concat.attrs["axis"]
        sources: list[Hashable] = list(ids)
        if len(members) == len(ids):
            known = [found[-1] for id_ in ids if (found := self.concatenations[axis, id_]) and found[-1][0] < members]
            if known:
                held, earlier = max(known, key=lambda found: len(found[0]))
                sources = [earlier, *(id_ for id_ in ids if id_ not in held)]
            self.concatenations[axis, min(ids)].append((members, key))
        self.picture.arrows += _arrows(sources, key)


def _diff_picture(found: Diff) -> Picture:
    """The second network, with the units that only the first has."""
    old, new = _network_picture(found.first), _network_picture(found.second)
    legend = "green added, red removed, yellow changed" if found else "no difference"
    picture = Picture(f"{found.first.hash[:12]} to {found.second.hash[:12]}: {legend}", arrows=new.arrows)
    picture.boxes = {key: box._replace(fill=WHITE if box.small else _PLAIN) for key, box in new.boxes.items()}
    if not (found and found.alignment):
        return picture
    partner, edits = found.alignment
    old_keys, new_keys = _box_keys(found.first, old), _box_keys(found.second, new)
    survivors: dict[Hashable, Hashable] = {}  # a box of the first network, and the box that it became
    for node in sorted(partner.keys() & old_keys.keys(), key=lambda node: bool(node.op.macs or node.op.fields)):
        if partner[node] in new_keys:
            survivors[old_keys[node]] = new_keys[partner[node]]
    inherited = {new_keys[node] for node in partner if node in new_keys}

    def mark(key: Hashable, colours: tuple[str, str], note: str) -> None:
        box = picture.boxes[key]
        picture.boxes[key] = box._replace(fill=colours[0], outline=colours[1], details=f"{note}\n{box.details}")

    removed: dict[Hashable, Hashable] = {}
    for edit, note in edits:
        for key in dict.fromkeys(new_keys[node] for node in edit.after if node in new_keys):
            mark(key, _CHANGED if key in inherited else _ADDED, note)
        for key in dict.fromkeys(old_keys[node] for node in edit.before if node in old_keys and node not in partner):
            if key not in survivors and key not in removed:
                picture.boxes[removed.setdefault(key, ("removed", key))] = old.boxes[key]
            mark(survivors.get(key, ("removed", key)), _CHANGED if key in survivors else _REMOVED, note)
    rewired = {old_keys.get(edit.before[0]) for edit, _ in edits if edit.lost}
    places, drawn = survivors | removed, {arrow[:2] for arrow in new.arrows}
    for source, target, label, *_ in old.arrows:
        gone = source in removed or target in removed or target in rewired
        if gone and source in places and target in places and (places[source], places[target]) not in drawn:
            picture.arrows.append(Arrow(places[source], places[target], label, _REMOVED[1], dashed=True))
    return picture


def _close_unchanged(picture: Picture, arch: Architecture) -> None:
    if not (tree := blocks(arch)).repeats:
        return
    layers = {unit.id: unit.layer for unit in arch.structure.units}
    node_of: dict[Hashable, Node] = {}
    for key in picture.boxes:
        match key:
            case Node():
                node_of[key] = key
            case ("again", int(unit), _) | int(unit) if unit:
                node_of[key] = layers[unit]
    close_unchanged(picture, tree, node_of, {key for key, box in picture.boxes.items() if box.outline != INK})


def _box_keys(arch: Architecture, picture: Picture) -> dict[Node, Hashable]:
    keys = {node: node if node in picture.boxes else node.unit for node in arch.nodes}
    return {node: key for node, key in keys.items() if key or (node.op is INPUT and key in picture.boxes)}


def _cell_picture(cell: Cell) -> Picture:
    def shown(label: str) -> str:
        return "" if label == NO_LABEL else value if isinstance(value := json.loads(label), str) else label

    graph, fills = cell.graph(), dict[str, str]()
    picture = Picture(f"{cell.space} cell {cell.hash[:12]}")

    def box(label: str) -> Box:
        return Box(shown(label), fill=fills.setdefault(label, PALETTE[len(fills) % len(PALETTE)]))

    for vertex, label in enumerate(graph.labels):
        picture.boxes[vertex] = Box(shown(label), fill=WHITE) if graph.edge_labels else box(label)
        for place, (source, operation) in enumerate(graph.entering(vertex)):
            if operation == NO_LABEL:
                picture.arrows.append(Arrow(source, vertex))
            else:
                picture.boxes[vertex, place] = box(operation)
                picture.arrows += Arrow(source, (vertex, place)), Arrow((vertex, place), vertex)
    return picture

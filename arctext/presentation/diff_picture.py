"""The picture of a diff: the second network, with the units that only the first has."""

from collections.abc import Hashable
from itertools import groupby
from typing import NamedTuple

from arctext.architecture import Architecture
from arctext.diffing.diff import Diff
from arctext.ops import INPUT, Node
from arctext.presentation.block_picture import BlockPictures
from arctext.presentation.picture import GREY, INK, WHITE, Arrow, Picture
from arctext.presentation.unit_picture import INPUT_KEY, Copy, unit_picture
from arctext.stages.blocks import blocks
from arctext.stages.tree import Block, Tree


class _Colours(NamedTuple):
    fill: str
    outline: str


_ADDED = _Colours("#c9f0d2", "#1a7f37")
_REMOVED = _Colours("#ffd7d5", "#cf222e")
_CHANGED = _Colours("#fff1b8", "#b07d00")


def diff_picture(found: Diff, units: bool) -> Picture:
    """Without `units`, the blocks in which nothing has changed are closed."""
    old, new = unit_picture(found.first), unit_picture(found.second)
    legend = "green added, red removed, yellow changed" if found else "no difference"
    picture = Picture(f"{found.first.hash[:12]} to {found.second.hash[:12]}: {legend}", arrows=new.arrows)
    picture.boxes = {key: box._replace(fill=WHITE if box.small else GREY) for key, box in new.boxes.items()}
    if found and found.alignment:
        _mark_edits(picture, old, found)
    if not units:
        _close_unchanged(picture, found.second)
    return picture


def _mark_edits(picture: Picture, old: Picture, found: Diff) -> None:
    """Colours the boxes that the edits touch, and adds the boxes and arrows that only the `old` picture has."""
    assert found.alignment
    partner, edits = found.alignment
    old_keys, new_keys = _box_keys(found.first, old), _box_keys(found.second, picture)
    survivors = _survivors(partner, old_keys, new_keys)
    inherited = {new_keys[node] for node in partner if node in new_keys}
    removed: dict[Hashable, Hashable] = {}  # each old box that is gone, and its key in this picture
    for edit, note in edits:
        for key in dict.fromkeys(new_keys[node] for node in edit.after if node in new_keys):
            _mark(picture, key, _CHANGED if key in inherited else _ADDED, note)
        gone = [node for node in edit.before if node in old_keys and node not in partner]
        for key in dict.fromkeys(old_keys[node] for node in gone):
            if key in survivors:
                _mark(picture, survivors[key], _CHANGED, note)
                continue
            if key not in removed:
                removed[key] = "removed", key
                picture.boxes[removed[key]] = old.boxes[key]
            _mark(picture, removed[key], _REMOVED, note)

    rewired = {old_keys.get(edit.before[0]) for edit, _ in edits if edit.lost}
    key_now = survivors | removed
    drawn = {(arrow.source, arrow.target) for arrow in picture.arrows}
    for arrow in old.arrows:
        is_gone = arrow.source in removed or arrow.target in removed or arrow.target in rewired
        if is_gone and arrow.source in key_now and arrow.target in key_now:
            source, target = key_now[arrow.source], key_now[arrow.target]
            if (source, target) not in drawn:
                picture.arrows.append(Arrow(source, target, arrow.label, _REMOVED.outline, dashed=True))


def _box_keys(arch: Architecture, picture: Picture) -> dict[Node, Hashable]:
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


def _survivors(
    partner: dict[Node, Node], old_keys: dict[Node, Hashable], new_keys: dict[Node, Hashable]
) -> dict[Hashable, Hashable]:
    """Each old box, and the box that it became. Where its nodes went into several, its layer decides."""
    paired = [node for node in old_keys if node in partner and partner[node] in new_keys]
    layers_last = sorted(paired, key=lambda node: bool(node.op.macs or node.op.fields))
    return {old_keys[node]: new_keys[partner[node]] for node in layers_last}


def _mark(picture: Picture, key: Hashable, colours: _Colours, note: str) -> None:
    box = picture.boxes[key]
    picture.boxes[key] = box._replace(fill=colours.fill, outline=colours.outline, details=f"{note}\n{box.details}")


def _close_unchanged(picture: Picture, arch: Architecture) -> None:
    """Replaces the boxes of each run of blocks that has no changed box by one box."""
    tree = blocks(arch)
    if not tree.repeats:
        return
    flow, node_of = tree.flow, _nodes_of_boxes(picture, arch)
    changed = {key for key, box in picture.boxes.items() if box.outline != INK}
    touched = {node_of[key] for key in changed if key in node_of}
    closed = _add_closed_boxes(picture, tree, node_of, touched)
    hidden: set[Node] = set()  # masks and tables that only closed blocks read
    for node in reversed(tree.nodes):
        if node not in flow.live and node not in touched and all(x in closed or x in hidden for x in flow.users[node]):
            hidden.add(node)
    replaced = {key: closed.get(node) for key, node in node_of.items() if node in closed or node in hidden}
    unchanged_weights = {key for key, node in node_of.items() if node not in flow.live and key not in changed}

    arrows = []
    for arrow in picture.arrows:
        source, target = replaced.get(arrow.source, arrow.source), replaced.get(arrow.target, arrow.target)
        if source is None or target is None or source == target:
            continue
        if arrow.target not in replaced:
            arrows.append(arrow._replace(source=source))
        elif arrow.source not in unchanged_weights:
            arrows.append(arrow._replace(source=source, target=target, label=""))
    picture.arrows = list(dict.fromkeys(arrows))
    kept = changed | {key for arrow in picture.arrows for key in (arrow.source, arrow.target)}
    picture.boxes = {key: box for key, box in picture.boxes.items() if key in kept or key not in node_of}


def _nodes_of_boxes(picture: Picture, arch: Architecture) -> dict[Hashable, Node]:
    """The node that each box of the second network stands for."""
    layers = {unit.id: unit.layer for unit in arch.structure.units}
    node_of: dict[Hashable, Node] = {}
    for key in picture.boxes:
        if isinstance(key, Node):
            node_of[key] = key
        elif isinstance(key, Copy):
            node_of[key] = layers[key.unit]
        elif isinstance(key, int) and key != INPUT_KEY:
            node_of[key] = layers[key]
    return node_of


def _add_closed_boxes(
    picture: Picture, tree: Tree, node_of: dict[Hashable, Node], touched: set[Node]
) -> dict[Node, Hashable]:
    """Adds a box for each run of unchanged blocks, and returns the box that each of their nodes is in."""
    lost_arrows = [arrow for arrow in picture.arrows if arrow.dashed]
    lost_sources = {node_of.get(arrow.source) for arrow in lost_arrows}
    lost_targets = {node_of.get(arrow.target) for arrow in lost_arrows}

    def is_unchanged(block: Block) -> bool:
        has_lost_arrow = not lost_sources.isdisjoint(block.nodes) and not lost_targets.isdisjoint(block.nodes)
        return touched.isdisjoint(block.nodes) and not has_lost_arrow

    pictures = BlockPictures(tree)
    closed: dict[Node, Hashable] = {}
    for stage in tree.stages:
        first = 0
        for unchanged, group in groupby(stage.blocks, is_unchanged):
            run = list(group)
            if unchanged:
                picture.boxes[stage, first] = pictures.run_box(stage, first, first + len(run))._replace(fill=GREY)
                closed |= {node: (stage, first) for block in run for node in block.nodes}
            first += len(run)
    return closed

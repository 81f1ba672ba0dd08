"""The picture of a diff: the second network, with what only the first has, and the diff's lines as its notes."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from graphlib import TopologicalSorter
from typing import NamedTuple

from arctext.architecture import Architecture
from arctext.diffing.diff import Alignment, Diff
from arctext.diffing.wording import Place, place_of
from arctext.ops import Node
from arctext.presentation.closed_blocks import close_unchanged, close_whole_blocks
from arctext.presentation.picture import GREY, WHITE, Arrow, Note, Picture
from arctext.presentation.unit_picture import box_keys, main_nodes, unit_picture
from arctext.stages.blocks import blocks
from arctext.stages.tree import Tree


class _Mark(NamedTuple):
    word: str
    fill: str
    outline: str


_ADDED = _Mark("added", "#c9f0d2", "#1a7f37")
_REMOVED = _Mark("removed", "#ffd7d5", "#cf222e")
_CHANGED = _Mark("changed", "#fff1b8", "#b07d00")


def diff_picture(found: Diff, units: bool, names: tuple[str, str] | None = None) -> Picture:
    """Without `units`, blocks are closed unless something has changed inside them."""
    first, second = names or (found.first.hash[:12], found.second.hash[:12])
    legend = "green added, red removed, yellow changed" if found else "no difference"
    drawing = _Drawing(found, units)
    picture = drawing.picture
    picture.title = f"{first} to {second}\n{legend}"
    if drawing.new.tree:
        close_unchanged(picture, drawing.new.tree, drawing.new.main, drawing.new.whole)
    _drop_loops(picture)
    picture.notes = drawing.notes()
    return picture


class _Side:
    """One of the two networks, and the boxes that show it."""

    def __init__(
        self, arch: Architecture, picture: Picture, edited: list[list[Node]], partner: dict[Node, Node], units: bool
    ) -> None:
        """`edited` has this network's nodes of each edit."""
        self.picture = picture
        self.own = {node for nodes in edited for node in nodes if node not in partner}  # the other network lacks them
        self.unedited: set[Node] = set()  # in an edit, but drawn as paired
        self.main = main_nodes(picture, arch)
        self.keys = box_keys(picture, arch)
        self.tree: Tree | None = None  # set if blocks are drawn
        self.whole: dict[Node, Hashable] = {}  # the closed box of each node in a block that the other network lacks
        self.marked: dict[Place, Hashable] = {}  # the box that tells of each edited operation
        if not units:
            tree = blocks(arch)
            if tree.repeats:
                self.tree = tree
                self.whole = close_whole_blocks(picture, tree, self.own, partner)
                for nodes in edited:
                    self._align_with_blocks(arch, set(nodes), partner)

    def _align_with_blocks(self, arch: Architecture, edited: set[Node], partner: dict[Node, Node]) -> None:
        """An edit may spare a block's first norm and take an equal one after the block. This pairs the latter."""
        runs = {self.whole[node] for node in edited if node in self.whole}
        spared = [node for node in arch.nodes if self.whole.get(node) in runs and node not in self.own]
        if not any(node in partner for node in spared):
            return
        beyond = [node for node in arch.nodes if node in edited and node in self.own and node not in self.whole]
        spared.sort(key=lambda node: node not in partner)
        twins = {}
        for node in beyond:
            twin = next((x for x in spared if (x.op, x.attrs, x.shape) == (node.op, node.attrs, node.shape)), None)
            if twin is None:
                return
            spared.remove(twin)
            twins[twin] = node
        if any(node in partner for node in spared):
            return
        for inside, outside in twins.items():
            if inside in partner:
                other = partner.pop(inside)
                partner[outside], partner[other] = other, outside
        self.own.difference_update(beyond)
        self.unedited.update(beyond)

    def by_box(self, nodes: Iterable[Node]) -> dict[Hashable, list[Node]]:
        found: dict[Hashable, list[Node]] = {}
        for node in nodes:
            key = self.whole.get(node, self.keys.get(node))
            if key is not None and node not in self.unedited:
                found.setdefault(key, []).append(node)
        return found

    def is_own(self, key: Hashable) -> bool:
        """Whether the other network has no such box."""
        return key not in self.main or self.main[key] in self.own


class _Drawing:
    """Colours the boxes that the edits touch, and adds the boxes and arrows that only the first network has."""

    def __init__(self, found: Diff, units: bool) -> None:
        self.found = found
        alignment = found.alignment or Alignment({}, [])
        self.partner, self.edits = alignment.partner.copy(), alignment.edits
        patches = [edit for edit, _ in self.edits if edit.kind != "changed"]  # a changed component is in both networks
        before, after = [edit.before for edit in patches], [edit.after for edit in patches]
        self.old = _Side(found.first, unit_picture(found.first, "was "), before, self.partner, units)
        self.new = _Side(found.second, unit_picture(found.second), after, self.partner, units)
        self.picture = self.new.picture
        for key, box in self.picture.boxes.items():
            self.picture.boxes[key] = box._replace(fill=WHITE if box.small else GREY)
        self.survivors = self._survivors()
        self.removed: dict[Hashable, Hashable] = {}  # each old box that is gone, and its key in the picture
        for edit, wording in self.edits:
            self._mark_new(edit.after, wording)
            self._mark_old([node for node in edit.before if node in self.old.own], wording)
        self._add_lost_arrows()

    def _survivors(self) -> dict[Hashable, Node]:
        """Each old box that is still there, and what became of its layer, or else of another of its nodes."""
        old = self.old
        paired = [node for node, key in old.keys.items() if not old.is_own(key)]
        paired = [node for node in paired if self.partner.get(node) in self.new.keys]
        layers_last = sorted(paired, key=lambda node: bool(node.op.macs or node.op.fields))
        return {old.keys[node]: self.partner[node] for node in layers_last}

    def _mark_new(self, edited: list[Node], wording: str) -> None:
        for key, nodes in self.new.by_box(edited).items():
            self._mark(key, _ADDED if self.new.is_own(key) else _CHANGED, wording, nodes)
            self.new.marked |= dict.fromkeys(map(place_of, nodes), key)

    def _mark_old(self, gone: list[Node], wording: str) -> None:
        for old_key, nodes in self.old.by_box(gone).items():
            if old_key in self.survivors:
                key = self.new.keys[self.survivors[old_key]]
                self._mark(key, _CHANGED, wording, nodes)
            else:
                key = self.removed[old_key] = "removed", old_key
                self.picture.boxes.setdefault(key, self.old.picture.boxes[old_key])
                self._mark(key, _REMOVED, wording, nodes)
            self.old.marked |= dict.fromkeys(map(place_of, nodes), key)

    def _mark(self, key: Hashable, mark: _Mark, wording: str, nodes: list[Node]) -> None:
        """The box's last line tells its share of the edit, and its details the whole edit."""
        box, kind = self.picture.boxes[key], wording.partition(" ")[0]
        if mark is not _CHANGED:
            line = mark.word
        elif kind in (_ADDED.word, _REMOVED.word) and self.partner.keys().isdisjoint(nodes):
            line = f"{kind} {', '.join(node.op.name for node in nodes)}"
        else:
            line = wording.removeprefix("changed ")
        is_plain = box.small and mark is not _CHANGED  # its neighbours say it
        if not is_plain and line not in box.label.split("\n"):
            box = box._replace(label=f"{box.label}\n{line}")
        if wording not in box.details.split("\n"):
            box = box._replace(details=f"{wording}\n{box.details}")
        self.picture.boxes[key] = box._replace(fill=mark.fill, outline=mark.outline)

    def _add_lost_arrows(self) -> None:
        old = self.old
        removed = self.removed.copy()
        for key, node in old.main.items():
            if old.whole.get(node) in self.removed:
                removed[key] = self.removed[old.whole[node]]
        targets = {key: self.new.keys[node] for key, node in self.survivors.items()} | removed
        sources = self._sources_of_lost_arrows() | removed
        rewired = {old.keys.get(edit.before[0]) for edit, _ in self.edits if edit.lost}
        drawn = {(arrow.source, arrow.target) for arrow in self.picture.arrows}
        for arrow in _bridged(old.picture.arrows, sources):
            if not (arrow.source in removed or arrow.target in removed or arrow.target in rewired):
                continue
            source, target = sources[arrow.source], targets[arrow.target]
            if source != target and (source, target) not in drawn:
                drawn.add((source, target))
                self.picture.arrows.append(Arrow(source, target, arrow.label, _REMOVED.outline, dashed=True))

    def _sources_of_lost_arrows(self) -> dict[Hashable, Hashable]:
        """An activation may have joined the unit of the layer after it. What it fed then hangs from the box before."""
        units = self.found.second.structure.units
        before_layers = {node for unit in units for node in unit.chain[: unit.chain.index(unit.layer)]}
        sources = {}
        for key, node in self.survivors.items():
            while node in before_layers and node.inputs[0] in self.new.keys:
                node = node.inputs[0]
            sources[key] = self.new.keys[node]
        return sources

    def notes(self) -> list[Note]:
        """The diff's own lines. That of a change leads to a box for each of its occurrences."""
        places: dict[str, list[Hashable]] = {}
        for change in self.found.changes:
            keys = places.setdefault(change.lines(None)[0], [])
            for occurrence in change.occurrences:
                marked = [*map(self.new.marked.get, occurrence.after), *map(self.old.marked.get, occurrence.before)]
                keys += [key for key in marked if key in self.picture.boxes][:1]
        totals = [line for line in self.found.text().splitlines() if not line.startswith((" ", *places))]
        return [Note(line, list(dict.fromkeys(places.get(line, ())))) for line in (*places, *totals)]


def _bridged(arrows: list[Arrow], shown: Collection[Hashable]) -> Iterator[Arrow]:
    """The arrows between shown boxes, passing through the others: those that a diff overlooks as spelling."""
    entering: dict[Hashable, list[Hashable]] = {}
    for arrow in arrows:
        entering.setdefault(arrow.target, []).append(arrow.source)
    feeders: dict[Hashable, list[Hashable]] = {}  # the nearest shown boxes, from each box back
    for key in TopologicalSorter(entering).static_order():
        if key in shown:
            feeders[key] = [key]
        else:
            feeders[key] = list(dict.fromkeys(x for source in entering.get(key, ()) for x in feeders[source]))
    for arrow in arrows:
        if arrow.target in shown:
            yield from (arrow._replace(source=source) for source in feeders[arrow.source])


def _drop_loops(picture: Picture) -> None:
    """Where the two networks disagree on what comes first, a lost arrow would close a loop that neither has."""
    lost = [arrow for arrow in picture.arrows if arrow.dashed]
    if not lost:
        return
    import networkx as nx

    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(picture.boxes)
    graph.add_edges_from((arrow.source, arrow.target) for arrow in picture.arrows if not arrow.dashed)
    looping = set()
    # A removed box keeps the arrows that enter it, since they show where it stood.
    for arrow in sorted(lost, key=lambda arrow: picture.boxes[arrow.target].outline != _REMOVED.outline):
        if nx.has_path(graph, arrow.target, arrow.source):
            looping.add(arrow)
        else:
            graph.add_edge(arrow.source, arrow.target)
    picture.arrows = [arrow for arrow in picture.arrows if arrow not in looping]

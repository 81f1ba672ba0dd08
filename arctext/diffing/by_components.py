"""Tells a diff's edits again in terms of components, as in "changed Attention: window none -> 4,096".

It aligns the two networks with each component as one operation. That view passes over data movement and tables, so it
only rewords: each of its edits must touch a real one, and a real edit that none of them covers is kept.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from arctext import ops
from arctext.architecture import Architecture
from arctext.components.component import Component, number_text
from arctext.components.finding import components, outermost
from arctext.components.graph import Graph
from arctext.diffing.edits import Edit, find_edits
from arctext.diffing.wording import Told, told
from arctext.ops import Node, Op
from arctext.ops.queries import behind_views
from arctext.text.labels import node_label

_PASSED_OVER = ("Rotary", "Rotary table", "Mask")  # an attention's settings tell of these
_MOST_LISTED = 6  # more are counted
_NORMS = ("RMSNorm", "LayerNorm", "L2 norm")
_SIZES = ("heads", "key heads", "head width", "width")  # the movement around a component follows these


@cache
def _operation(kind: str) -> Op:
    return Op(kind, family="norm" if kind in _NORMS else "product")


class _Outline:
    """A network's activations, without their movement, and with one node for each component."""

    def __init__(self, arch: Architecture) -> None:
        self.graph = Graph(arch.nodes)
        self.components = outermost(components(arch))
        self.nodes: list[Node] = []
        self.parts: dict[Node, Component] = {}  # what each of those nodes stands for
        self._stand_ins: dict[Node, list[Node]] = {}  # for each of the network's own nodes
        for node in arch.nodes:
            self._stand_ins[node] = self._added(node) if node in self.graph.live else []

    def _added(self, node: Node) -> list[Node]:
        operands = list(dict.fromkeys([x for operand in node.inputs for x in self._stand_ins[operand]]))
        if self._is_passed_over(node):
            return operands if node.op.view or node in self.graph.hidden else []
        component = self.components.get(node) or _as_component(node)
        if component and node is not component.output:
            return operands
        op, attrs = node.op, node.attrs
        if component:
            op, attrs = _operation(component.kind), {"settings": tuple(sorted(component.settings.items()))}
        new = Node(op, attrs, operands, node.shape, node.dtype, node.origin)
        for operand in operands:
            operand.users.append(new)
        self.nodes.append(new)
        self.parts[new] = component or Component(_plain_label(node), [node])
        return [new]

    def _is_passed_over(self, node: Node) -> bool:
        if node in self.components and node in self.graph.live:
            return self.components[node].kind in _PASSED_OVER
        return bool(node.op.view) or node not in self.graph.live

    def members(self, nodes: list[Node]) -> list[Node]:
        return [member for node in nodes for member in self.parts[node].nodes if member in self.graph.live]

    def covered(self, nodes: list[Node], with_movement: bool) -> set[Node]:
        """Their members, with the weights, tables, masks and rotations that lead to them."""
        members = self.members(nodes)
        found = ops.topological(members, lambda node: list(filter(self._is_passed_over, node.inputs)))
        if with_movement:
            return {*found, *ops.topological(members, self._moving_or_projecting)}
        return {*members, *[node for node in found if not node.op.view or node not in self.graph.hidden]}

    def _moving_or_projecting(self, node: Node) -> list[Node]:
        """Simplifying puts the movement before a layer down to that layer."""
        return [user for user in self.graph.users[node] if user.op.view or (node.op.view and user.op.has_matrix)]

    def listed(self, nodes: list[Node]) -> str:
        if len(nodes) <= _MOST_LISTED:
            return ", ".join(map(self._label, nodes))
        counts = Counter(node.op.name for node in nodes).most_common()
        return f"{len(nodes)} layers ({', '.join(f'{times} {name}' for name, times in counts)})"

    def _label(self, node: Node) -> str:
        kind, _, settings = self.parts[node].label.partition(", ")
        return f"{kind} ({settings})" if settings else kind


def _plain_label(node: Node) -> str:
    if not node.op.slots and any(behind_views(x).op is ops.PARAMETER for x in node.inputs):
        return f"{node_label(node)} with a parameter"
    return node_label(node)


def _as_component(node: Node) -> Component | None:
    """A norm that is one operation, in the terms of one that is written by hand."""
    if not node.op.is_trailing_norm:
        return None
    settings = {name: node.attrs[name] for name in ("eps", "scale", "shift") if node.attrs.get(name)}
    return Component(
        node.op.name, [node], settings | {"axes": tuple(range(len(node.shape))[-node.attrs["trailing"] :])}
    )


def retold(first: Architecture, second: Architecture, edits: list[Told], ignored: Collection[str]) -> list[Told]:
    """The same edits if components do not help."""
    ours, theirs = _Outline(first), _Outline(second)
    if not (ours.components or theirs.components):
        return edits
    touched = _nodes_of(edits)
    restructured = _nodes_of([item for item in edits if item.edit.kind != "changed"])
    new: list[Told] = []
    covered: set[Node] = set()
    rewired: set[Node] = set()
    for edit in find_edits(ours.nodes, theirs.nodes, ignored)[1]:
        if edit.kind in ("rewired", "reordered"):
            rewired.update(ours.members(edit.before))
            continue
        for item in _told_by_components(edit, ours, theirs, ignored):
            with_movement = edit.kind != "changed" or not item.fields.keys().isdisjoint(_SIZES)
            nodes = ours.covered(edit.before, with_movement) | theirs.covered(edit.after, with_movement)
            if "settings" in edit.fields:
                nodes = {node for node in nodes if _may_explain(item.fields, node)}
            # Heads follow from the layers before them.
            causes = ours.members(edit.before[0].inputs) if item.fields.keys() & _SIZES else []
            # Where a changed attribute spoils a component, that attribute says more than the component's name.
            real = restructured if edit.kind == "replaced" else touched
            if not real.isdisjoint([*nodes, *causes]) or _is_another_window(item, edit):
                new.append(item)
                covered |= nodes
    for item in edits:
        is_rewiring = item.edit.kind in ("rewired", "reordered") and item.edit.before[0] in rewired
        if is_rewiring or not _is_covered(item.edit, covered, ours):
            new.append(item)
    return new if _kinds_of_change(new) <= _kinds_of_change(edits) else edits


def _nodes_of(edits: list[Told]) -> set[Node]:
    return {node for item in edits for node in (*item.edit.before, *item.edit.after)}


def _kinds_of_change(edits: list[Told]) -> int:
    """A component's changed settings are not counted, since they are never noise."""
    return len({(x.edit.kind, x.what) for x in edits if x.edit.fields or x.edit.kind != "changed"})


def _is_another_window(item: Told, edit: Edit) -> bool:
    """It counts even if it is longer than any input for which both texts hold."""
    nodes = [*edit.before, *edit.after]
    return "window" in item.fields and all(("causal", True) in node.attrs["settings"] for node in nodes)


def _may_explain(settings: Collection[str], node: Node) -> bool:
    """Whether a change of these settings can be the reason why one of the component's operations differs."""
    if node.op.activation:
        return "activation" in settings or "soft cap" in settings
    if node.op.has_matrix:
        return not set(settings).isdisjoint([*_SIZES, "experts"])
    return node.op.family != "dropout"


def _is_covered(edit: Edit, covered: set[Node], ours: _Outline) -> bool:
    nodes = [*edit.before, *edit.after]
    is_inner_layer = edit.kind == "changed" and nodes[0].op.has_matrix and nodes[0] in ours.components
    if is_inner_layer and set(edit.fields) != {"features"}:  # no setting tells of a bias
        return False
    return covered.issuperset([node for node in nodes if not node.op.view] or nodes)


def _told_by_components(edit: Edit, ours: _Outline, theirs: _Outline, ignored: Collection[str]) -> Iterator[Told]:
    """A changed component gives an edit for each of its settings that differs."""
    real = Edit(edit.kind, ours.members(edit.before), theirs.members(edit.after), edit.fields)
    if edit.kind != "changed":
        sides = ours.listed(edit.before), theirs.listed(edit.after)
        words = " by ".join(filter(None, sides))
        yield Told(real, words, words, {})
    elif "settings" not in edit.fields:
        yield told(real, real)
    else:
        old, new = ours.parts[edit.before[0]].settings, theirs.parts[edit.after[0]].settings
        for name in old | new:
            values = _value_text(name, old), _value_text(name, new)
            if old.get(name) != new.get(name) and name not in ignored:
                what = f"{edit.before[0].op.name}: {name}"
                yield Told(real._replace(fields=()), what, f"{what} {' -> '.join(values)}", {name: values})


def _value_text(name: str, settings: dict[str, Any]) -> str:
    value = settings.get(name)
    if value is None:
        return _when_absent(name, settings)
    return "Yes" if value is True else number_text(value)


def _when_absent(name: str, settings: dict[str, Any]) -> str:
    if name == "key heads":
        return str(settings["heads"])
    if name == "scale" and "head width" in settings:
        return f"1/sqrt({settings['head width']})"
    return "w" if name == "weight" else "none"

"""Reads the edits off an alignment: what was added, removed, replaced, changed or rewired."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from arctext.diffing.align import alignments
from arctext.diffing.attributes import Attributes
from arctext.ops import ADD, CONCAT, MUL, Node
from arctext.rules.strided import MOVEMENT

_MOST_EDITS_IN_REGION = 3


class Edit(NamedTuple):
    kind: str
    before: list[Node]  # in the first graph
    after: list[Node]  # in the second
    fields: Collection[str] = ()  # of a changed operation
    lost: Collection[Node] = ()  # operands that a rewired operation no longer reads, in the first graph
    gained: Collection[Node] = ()  # those that it now reads, in the second


@dataclass(eq=False)
class _Patch:
    """Connected operations that only one graph has. Its neighbours are given as nodes of the first graph."""

    nodes: list[Node] = field(default_factory=list)
    sources: set[Node] = field(default_factory=set)
    targets: set[Node] = field(default_factory=set)
    # Set for a partial sum or concatenation that the other graph has only as part of these larger ones.
    merged_into: Collection[Node] = ()

    @property
    def place(self) -> tuple[frozenset[Node], frozenset[Node]]:
        return frozenset(self.sources), frozenset(self.targets)


def find_edits(first: list[Node], second: list[Node], ignore: Collection[str]) -> tuple[dict[Node, Node], list[Edit]]:
    """The alignment whose edits touch the fewest operations, and those edits in running order."""
    tried = []
    for partner in alignments(first, second):
        edits = _edits(first, second, partner, ignore)
        tried.append((sum([max(len(edit.before), len(edit.after)) + 1 for edit in edits]), partner, edits))
        kinds = {edit.kind for edit in edits}
        if kinds <= {"changed", "added"} or kinds <= {"changed", "removed"}:  # one graph lies whole in the other
            break
    return min(tried, key=lambda found: found[0])[1:]


def by_region(
    edits: list[Edit], regions: Sequence[tuple[set[Node], str]], original: Mapping[Node, Node]
) -> Iterator[tuple[Edit, str]]:
    """Many edits within one region that differs are mostly its spelling. They become one, with the region's remark."""
    left = dict(enumerate(edits))
    merged: dict[int, tuple[Edit, str]] = {}
    for nodes, remark in regions:
        inside = [at for at, edit in left.items() if any(original[x] in nodes for x in (*edit.before, *edit.after))]
        inside = [at for at in inside if not any(x.op.macs and x.op.slots for x in (*left[at].before, *left[at].after))]
        if len(inside) > _MOST_EDITS_IN_REGION:
            parts = [left.pop(at) for at in inside]
            before = [x for edit in parts for x in edit.before if x.op not in MOVEMENT]
            after = [x for edit in parts for x in edit.after if x.op not in MOVEMENT]
            merged[inside[0]] = Edit("replaced", before or parts[0].before, after or parts[0].after), remark
    found = {at: (edit, "") for at, edit in left.items()} | merged
    return (found[at] for at in sorted(found))


def _edits(first: list[Node], second: list[Node], partner: dict[Node, Node], ignore: Collection[str]) -> list[Edit]:
    as_first = {node: node for node in first if node in partner} | {x: partner[x] for x in second if x in partner}
    removed, added = _patches(first, as_first), _patches(second, as_first)
    attributes, patches = Attributes(first, second, partner, ignore), removed | added
    for node, patch in patches.items():
        if len(patch.nodes) == 1 and node.op in (ADD, MUL, CONCAT):
            patch.merged_into = _merged_into(node, partner)
    edits = list(
        _patch_edits(*([x for x in dict.fromkeys(side.values()) if not x.merged_into] for side in (removed, added)))
    )
    for a in first:
        if not (b := partner.get(a)):
            continue
        if a.op is not b.op:
            edits.append(Edit("replaced", [a], [b]))
        elif names := attributes.changed(a, b):
            edits.append(Edit("changed", [a], [b], names))
        if a.inputs != [as_first.get(x) for x in b.inputs]:
            edits += _connection_edits(a, b, partner, as_first, patches)
    progress = {node: index / len(side) for side in (first, second) for index, node in enumerate(side)}
    return sorted(edits, key=lambda edit: progress[(edit.before or edit.after)[0]])


def _patches(nodes: list[Node], as_first: dict[Node, Node]) -> dict[Node, _Patch]:
    patches: dict[Node, _Patch] = {}
    for start in nodes:
        if start in as_first:
            continue
        patch = patches.setdefault(start, _Patch())
        pending = [] if patch.nodes else [start]
        patch.nodes.append(start)
        while pending:
            node = pending.pop()
            for neighbours, border in (node.inputs, patch.sources), (node.users, patch.targets):
                for x in neighbours:
                    if x in as_first:
                        border.add(as_first[x])
                    elif x not in patches:
                        patches[x] = patch
                        pending.append(x)
    return patches


def _merged_into(node: Node, partner: dict[Node, Node]) -> list[Node]:
    """A partial sum stays a sum of its own only while something else reads it, so the edit is to that reader."""
    terms = {partner[x] for x in node.inputs}
    merged = [x for x in node.users if x.op is node.op is partner[x].op and terms.issubset(partner[x].inputs)]
    return merged if len(merged) < len(node.users) else []


def _patch_edits(removed: list[_Patch], added: list[_Patch]) -> Iterator[Edit]:
    arrivals: dict[object, list[_Patch]] = {}
    for patch in added:
        arrivals.setdefault(patch.place, []).append(patch)
    for patch in removed:
        if rivals := arrivals.get(patch.place):
            yield Edit("replaced", patch.nodes, rivals.pop().nodes)
        else:
            yield Edit("removed", patch.nodes, [])
    yield from (Edit("added", [], patch.nodes) for rivals in arrivals.values() for patch in rivals)


def _connection_edits(
    a: Node, b: Node, partner: dict[Node, Node], as_first: dict[Node, Node], patches: dict[Node, _Patch]
) -> Iterator[Edit]:
    """A connection that now passes through added operations, or passed through removed ones, is not an edit."""
    ours, theirs = (Counter(as_first[x] for x in node.inputs if x in as_first) for node in (a, b))
    (lost, through_old), (gained, through_new) = _unpaired_operands(a, patches), _unpaired_operands(b, patches)
    lost += [x for x in ours - theirs if not any(x in patch.sources for patch in through_new)]
    gained += [partner[x] for x in theirs - ours if not any(x in patch.sources for patch in through_old)]
    if lost or gained:
        yield Edit("rewired", [a], [b], lost=lost, gained=gained)
    if a.unordered or b.unordered:
        return
    old, new = (
        [as_first.get(x) or next(iter(patches[x].sources), x) for x in node.inputs if _has_one_source(x, patches)]
        for node in (a, b)
    )
    old_counts, new_counts = Counter(old), Counter(new)
    kept = {x for x, times in old_counts.items() if new_counts[x] == times}
    if [x for x in old if x in kept] != [x for x in new if x in kept]:
        yield Edit("reordered", [a], [b])


def _unpaired_operands(node: Node, patches: dict[Node, _Patch]) -> tuple[list[Node], set[_Patch]]:
    """The partial sums that the node keeps in being, and the other patches that it reads."""
    read = {x: patches[x] for x in node.inputs if x in patches}
    partial = [x for x, patch in read.items() if patch.merged_into and node not in patch.merged_into]
    return partial, {patch for x, patch in read.items() if x not in partial}


def _has_one_source(node: Node, patches: dict[Node, _Patch]) -> bool:
    return node not in patches or len(patches[node].sources) == 1

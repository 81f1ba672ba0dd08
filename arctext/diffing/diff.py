"""`diff`: how one architecture differs from another, with each repeated change told once."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import NamedTuple

from arctext.architecture import Architecture, check_architecture
from arctext.diffing.block_locations import BlockLocations
from arctext.diffing.by_components import retold
from arctext.diffing.edits import Edit, by_region, find_edits
from arctext.diffing.outputs import in_order_of
from arctext.diffing.telling_sizes import shared_sizes
from arctext.diffing.wording import Place, Told, places_of, told, where
from arctext.editing.specialise import specialised, stated_sizes
from arctext.errors import ArcTextError, suggestion
from arctext.graph.rewrite import RuleSet
from arctext.ops import PARAMETER, Node
from arctext.rules.apply import rewritten
from arctext.rules.simplifying.pipeline import INFERENCE, SPELLING, WITHOUT_DROPOUT, simplified
from arctext.stages.blocks import blocks

IGNORABLE = ("spelling", "dropout", "inference", "eps", "size", "classes")
SIMPLIFYING = ("spelling", "inference")  # to ignore these, both networks are simplified
_SETTINGS = {"eps", "rate", "kernel", "stride", "padding", "dilation", "approximate", "slope"}

_SHOWN_PLACES = 4
_MOST_LINES = 10  # beyond these, each change gets one line


@dataclass(frozen=True)
class Occurrence:
    detail: str
    before: tuple[Place, ...]  # in the first network
    after: tuple[Place, ...]  # in the second
    fields: dict[str, tuple[str, str]]  # each changed attribute's two values


@dataclass(frozen=True)
class Change:
    kind: str  # added, removed, replaced, changed, rewired or reordered
    what: str
    occurrences: tuple[Occurrence, ...]
    blocks: str = ""  # "in all 12 blocks"; empty where it touches none

    def lines(self, most: int | None) -> list[str]:
        alike = len({found.detail for found in self.occurrences}) == 1
        times = len(self.occurrences)
        lines = [
            f"{self.kind} {self.occurrences[0].detail if alike else self.what}" + f" ({times} times)" * (times > 1)
        ]
        lines[0] += f", {self.blocks}" * bool(self.blocks)
        shown = self.occurrences if most is None or times <= most else self.occurrences[: most - 1]
        for found in shown:
            sides = " -> ".join(dict.fromkeys(where(places) for places in (found.before, found.after) if places))
            detail = found.detail.partition(": ")[2] or found.detail
            lines.append(f"    {sides}" if alike else f"    {sides}: {detail}")
        return lines + [f"    and {times - len(shown)} more"] * (times > len(shown))

    def one_line(self) -> str:
        """With the start of its first place alone, in the second network if it has one there."""
        first = self.occurrences[0]
        place = where((first.after or first.before)[:1])
        if len({found.detail for found in self.occurrences}) > 1:
            place += f": {first.detail.partition(': ')[2] or first.detail}"
        return f"{self.lines(None)[0]}; {'first ' * (len(self.occurrences) > 1)}at {place}"


class Alignment(NamedTuple):
    """What a picture of a diff needs, in the nodes of the two architectures. Not part of the public surface."""

    partner: dict[Node, Node]
    told: list[Told]

    @property
    def edits(self) -> list[tuple[Edit, str]]:
        return [(item.edit, f"{item.edit.kind} {item.detail}") for item in self.told]


@dataclass(frozen=True, repr=False)
class Diff:
    """False when the networks are the same, apart from what was to be ignored."""

    first: Architecture
    second: Architecture
    changes: tuple[Change, ...] = ()
    alignment: Alignment | None = field(default=None, compare=False)
    spelling: tuple[Change, ...] = ()  # all the changes between the texts, if `changes` are only those of substance

    def __bool__(self) -> bool:
        return bool(self.changes or self.spelling)

    def text(self, every_place: bool = False) -> str:
        if not self:
            return "no difference\n"
        lines = [line for change in self.changes for line in change.lines(None if every_place else _SHOWN_PLACES)]
        if len(lines) > _MOST_LINES and not every_place:
            lines = [change.one_line() for change in self.changes]
        a, b = self.first, self.second
        totals = [("parameters", a.parameters, b.parameters), (f"MACs{stated_sizes(a, b)}", a.macs, b.macs)]
        lines += [f"{name}: {old:,} -> {new:,}" for name, old, new in totals if old != new]
        if self.spelling:
            lines.append("the rest is spelling" if self.changes else "one network: the two differ only in spelling")
        if self.spelling and every_place:
            lines += ["", "as they are spelt:", *(line for change in self.spelling for line in change.lines(None))]
        return "\n".join(lines) + "\n"

    def to_json(self) -> str:
        sides = {
            name: {"hash": arch.hash, "parameters": arch.parameters, "macs": arch.macs}
            for name, arch in (("first", self.first), ("second", self.second))
        }
        listed = {"changes": list(map(asdict, self.changes)), "spelling": list(map(asdict, self.spelling))}
        return json.dumps({"differs": bool(self), **sides, **listed})

    def __repr__(self) -> str:
        return self.text().rstrip()


class Substance(NamedTuple):
    """Two networks in one spelling, as far as that goes."""

    first: Architecture
    second: Architecture
    # The operations of each region that differs, in the given networks, with how its values differ.
    regions: Sequence[tuple[set[Node], str]] = ()


# Shows by running which differences between two simplified networks are spelling.
Settle = Callable[[Architecture, Architecture, Collection[str]], Substance]


def diff(
    first: Architecture, second: Architecture, ignore: str | Iterable[str] = (), settle: Settle | None = None
) -> Diff:
    """`arctext.diff`, once any name has been opened."""
    for arch in first, second:
        check_architecture(arch, "diff")
    ignored = ignored_words(ignore, IGNORABLE)
    if first == second:
        return Diff(first, second)
    return in_components(_by_operations(first, second, ignored, settle), ignored)


def in_components(found: Diff, ignored: Collection[str]) -> Diff:
    """The same diff, in the words of components wherever it touches any."""
    if not found.alignment:
        return found
    edits = retold(found.first, found.second, found.alignment.told, ignored)
    return replace(_grouped(found.first, found.second, found.alignment._replace(told=edits)), spelling=found.spelling)


def _by_operations(first: Architecture, second: Architecture, ignored: set[str], settle: Settle | None) -> Diff:
    rules = INFERENCE if "inference" in ignored else WITHOUT_DROPOUT if "dropout" in ignored else RuleSet()
    ignores_spelling = not ignored.isdisjoint(SIMPLIFYING)
    a, b = (rewritten(arch, WITHOUT_DROPOUT) if "dropout" in ignored else arch for arch in (first, second))
    as_spelt = changes_between(first, second, Substance(a, b), ignored)
    if not as_spelt or ("inference" not in ignored and all(map(_is_setting, as_spelt.changes))):
        return as_spelt
    if first.conditions or second.conditions:
        simple = _substance_at_sizes(first, second, rules, ignored, settle, as_spelt)
    else:
        simple = _substance((first, second), (first, second), rules, ignored, settle)
    if ignores_spelling:
        return as_spelt if simple and _extent(as_spelt) <= _extent(simple) else simple
    return replace(simple, spelling=as_spelt.changes) if _extent(simple) < _extent(as_spelt) else as_spelt


def _substance(
    given: tuple[Architecture, Architecture],
    sized: tuple[Architecture, Architecture],
    rules: RuleSet,
    ignored: set[str],
    settle: Settle | None,
) -> Diff:
    """The changes that are left once both are simplified, also by these rules. Their places are in the given texts."""
    a = simplified(sized[0], SPELLING + rules)
    b = simplified(sized[1], in_order_of(*sized) + SPELLING + rules)
    found = changes_between(*given, Substance(a, b), ignored)
    if settle and found.alignment and any(_may_be_spelling(edit) for edit, _ in found.alignment.edits):
        settled = changes_between(*given, settle(a, b, ignored), ignored)
        return settled if _extent(settled) <= _extent(found) else found
    return found


def _substance_at_sizes(
    first: Architecture, second: Architecture, rules: RuleSet, ignored: set[str], settle: Settle | None, as_spelt: Diff
) -> Diff:
    """Running needs one size. So it is the changes at the first size that shows some, and any in the conditions.

    If spelling is ignored, a size that only one network takes is no difference.
    """
    ignores_spelling = not ignored.isdisjoint(SIMPLIFYING)
    tried = list(shared_sizes(first, second))
    if not as_spelt.alignment or not (tried or ignores_spelling):
        return as_spelt
    for sizes in tried or [(first.sizes, second.sizes)]:
        ours, theirs = (specialised(arch, own) if own else arch for arch, own in zip((first, second), sizes))
        found = _substance((first, second), (ours, theirs), rules, ignored, settle)
        if found:
            break
    partner, edits = found.alignment or Alignment(as_spelt.alignment.partner, [])
    ranges = [item for item in as_spelt.alignment.told if "holds" in item.fields and not ignores_spelling]
    return _grouped(first, second, Alignment(partner, edits + ranges))


def _may_be_spelling(edit: Edit) -> bool:
    """Whether running could show that the edit changes nothing. That takes torch, which is slow to import."""
    nodes = [*edit.before, *edit.after]
    if any(node.op.slots or not node.op.repeatable for node in nodes):
        return edit.kind in ("rewired", "replaced") or any(node.op is PARAMETER for node in nodes)
    return not (all(node.op.activation for node in nodes) and len(nodes) <= 2)


def _is_setting(change: Change) -> bool:
    """Whether it only changes attributes that no other spelling could make up for."""
    return change.kind == "changed" and all(_SETTINGS.issuperset(found.fields) for found in change.occurrences)


def _extent(found: Diff) -> int:
    """How many operations the changes touch."""
    places = [max(len(x.before), len(x.after)) for change in found.changes for x in change.occurrences]
    return sum(places) + len(places)


def changes_between(first: Architecture, second: Architecture, substance: Substance, ignored: Collection[str]) -> Diff:
    """`substance` has `first` and `second`, or what was rewritten from them."""
    a, b, regions = substance
    if a == b:
        return Diff(first, second)
    given = {*first.nodes, *second.nodes}
    original = {
        node: node if node in given else node.origin.within(given) or old.structure.output
        for old, new in ((first, a), (second, b))
        for node in new.nodes
    }
    partner, edits = find_edits(a.nodes, b.nodes, ignored)

    def originals(nodes: Iterable[Node]) -> list[Node]:
        return [original[node] for node in nodes]

    found = []
    for edit, remark in by_region(edits, regions, original):
        before, after, lost, gained = map(originals, (edit.before, edit.after, edit.lost, edit.gained))
        found.append(told(edit, Edit(edit.kind, before, after, edit.fields, lost, gained), remark))
    return _grouped(first, second, Alignment(dict(zip(originals(partner), originals(partner.values()))), found))


def _grouped(first: Architecture, second: Architecture, alignment: Alignment) -> Diff:
    groups: dict[tuple[str, str], list[Told]] = {}
    for item in alignment.told:
        groups.setdefault((item.edit.kind, item.what), []).append(item)
    locations = cache(lambda in_first: BlockLocations(blocks(first if in_first else second)))
    changes = []
    for (kind, what), items in groups.items():
        occurrences = [Occurrence(x.detail, places_of(x.edit.before), places_of(x.edit.after), x.fields) for x in items]
        phrase = locations(bool(items[0].edit.before)).phrase([x.edit.before or x.edit.after for x in items])
        changes.append(Change(kind, what, tuple(occurrences), phrase))
    return Diff(first, second, tuple(changes), alignment)


def ignored_words(ignore: str | Iterable[str], known: Sequence[str]) -> set[str]:
    """The words of an `ignore` argument, which may be joined by commas."""
    parts = [ignore] if isinstance(ignore, str) else ignore
    words = {word.strip().lower() for part in parts for word in part.split(",")} - {""}
    for word in sorted(words.difference(known)):
        raise ArcTextError(f"cannot ignore {word!r}, only {', '.join(known)}{suggestion(word, known)}")
    return words

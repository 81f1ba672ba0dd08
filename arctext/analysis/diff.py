"""`diff`: how one architecture differs from another, with each repeated change told once."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import NamedTuple

from arctext.analysis.blocks import blocks
from arctext.analysis.edits import Edit, find_edits
from arctext.analysis.fixing import stated_sizes
from arctext.analysis.graphs import check_architecture
from arctext.analysis.labels import module_name, node_label, value_text
from arctext.analysis.outputs import in_order_of
from arctext.analysis.places import Places
from arctext.architecture import Architecture
from arctext.errors import ArcTextError, suggestion
from arctext.graph.rewrite import RuleSet
from arctext.ops import Node
from arctext.rules.apply import rewritten
from arctext.rules.simplifying.pipeline import INFERENCE, SPELLING, WITHOUT_DROPOUT, simplified

IGNORABLE = ("spelling", "dropout", "inference", "eps", "size", "classes")
SIMPLIFYING = ("spelling", "inference")  # to ignore these, both networks are simplified
_SETTINGS = {"eps", "rate", "kernel", "stride", "padding", "dilation", "approximate", "slope"}

_NAMED_OPERATIONS = 8  # a larger group is counted
_SHOWN_PLACES = 4


@dataclass(frozen=True)
class Place:
    """One operation."""

    unit: int | None  # None for an input or output that has no line
    operation: str
    module: str  # empty if the network came from a text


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
            where = " -> ".join(dict.fromkeys(_where(places) for places in (found.before, found.after) if places))
            detail = found.detail.partition(": ")[2] or found.detail
            lines.append(f"    {where}" if alike else f"    {where}: {detail}")
        return lines + [f"    and {times - len(shown)} more"] * (times > len(shown))


class Alignment(NamedTuple):
    """What a picture of a diff needs, in the nodes of the two architectures. Not part of the public surface."""

    partner: dict[Node, Node]
    edits: list[tuple[Edit, str]]  # each with its wording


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


def diff(first: Architecture, second: Architecture, ignore: str | Iterable[str] = ()) -> Diff:
    """`arctext.diff`, once any name has been opened."""
    for arch in first, second:
        check_architecture(arch, "diff")
    ignored = ignored_words(ignore, IGNORABLE)
    if first == second:
        return Diff(first, second)
    rules = INFERENCE if "inference" in ignored else WITHOUT_DROPOUT if "dropout" in ignored else RuleSet()
    ignores_spelling = not ignored.isdisjoint(SIMPLIFYING)
    a, b = (rewritten(arch, WITHOUT_DROPOUT) if "dropout" in ignored else arch for arch in (first, second))
    as_spelt = _compared(first, second, a, b, ignored)
    if not as_spelt or ("inference" not in ignored and all(map(_is_setting, as_spelt.changes))):
        return as_spelt
    if (first.conditions or second.conditions) and not ignores_spelling:  # simplifying needs one size
        return as_spelt
    simple = substance(first, second, rules, ignored)
    if ignores_spelling:
        return as_spelt if simple and _extent(as_spelt) <= _extent(simple) else simple
    return replace(simple, spelling=as_spelt.changes) if _extent(simple) < _extent(as_spelt) else as_spelt


def substance(first: Architecture, second: Architecture, rules: RuleSet, ignored: set[str]) -> Diff:
    """The changes that are left once both are simplified, also by these rules. Their places are in the given texts."""
    a = simplified(first, SPELLING + rules)
    b = simplified(second, in_order_of(first, second) + SPELLING + rules)
    return _compared(first, second, a, b, ignored)


def _is_setting(change: Change) -> bool:
    """Whether it only changes attributes that no other spelling could make up for."""
    return change.kind == "changed" and all(_SETTINGS.issuperset(found.fields) for found in change.occurrences)


def _extent(found: Diff) -> int:
    """How many operations the changes touch."""
    places = [max(len(x.before), len(x.after)) for change in found.changes for x in change.occurrences]
    return sum(places) + len(places)


def _compared(first: Architecture, second: Architecture, a: Architecture, b: Architecture, ignored: set[str]) -> Diff:
    """`a` and `b` are `first` and `second`, or were rewritten from them."""
    if a == b:
        return Diff(first, second)
    original = {
        node: node.origin.node or old.structure.output
        for old, new in ((first, a), (second, b))
        if new is not old
        for node in new.nodes
    }
    partner, edits = find_edits(a.nodes, b.nodes, ignored)

    def originals(nodes: Iterable[Node]) -> list[Node]:
        return [original.get(node, node) for node in nodes]

    groups: dict[tuple[str, str], list[Occurrence]] = {}
    located = []
    touched: dict[tuple[str, str], list[list[Node]]] = {}
    for edit in edits:
        before, after, lost, gained = map(originals, (edit.before, edit.after, edit.lost, edit.gained))
        fields = {name: (value_text(edit.before[0], name), value_text(edit.after[0], name)) for name in edit.fields}
        what, detail = _wording(edit._replace(lost=lost, gained=gained), fields)
        groups.setdefault((edit.kind, what), []).append(Occurrence(detail, _places(before), _places(after), fields))
        touched.setdefault((edit.kind, what), []).append(before or after)
        located.append((Edit(edit.kind, before, after, edit.fields, lost, gained), f"{edit.kind} {detail}"))
    places = cache(lambda in_first: Places(blocks(first if in_first else second)))
    changes = tuple(
        Change(*key, tuple(found), places(bool(found[0].before)).phrase(touched[key])) for key, found in groups.items()
    )
    return Diff(first, second, changes, Alignment(dict(zip(originals(partner), originals(partner.values()))), located))


def ignored_words(ignore: str | Iterable[str], known: Sequence[str]) -> set[str]:
    """The words of an `ignore` argument, which may be joined by commas."""
    parts = [ignore] if isinstance(ignore, str) else ignore
    words = {word.strip().lower() for part in parts for word in part.split(",")} - {""}
    for word in sorted(words.difference(known)):
        raise ArcTextError(f"cannot ignore {word!r}, only {', '.join(known)}{suggestion(word, known)}")
    return words


def _wording(edit: Edit, fields: dict[str, tuple[str, str]]) -> tuple[str, str]:
    """What repeats of the edit have in common, and this one in full."""
    sides = [nodes for nodes in (edit.before, edit.after) if nodes]
    name = sides[0][0].op.name
    if edit.kind == "changed":
        values = ", ".join(key if old == new else f"{key} {old} -> {new}" for key, (old, new) in fields.items())
        return f"{name}: {', '.join(fields)}", f"{name}: {values}"
    if edit.kind == "reordered":
        return (f"the operands of {name}",) * 2
    if edit.kind == "rewired":
        parts = (("now reads", edit.gained), ("no longer reads", edit.lost))
        return name, f"{name}: " + "; ".join(f"{verb} {_where(_places(nodes), 3)}" for verb, nodes in parts if nodes)
    return " by ".join(_listed(nodes, False) for nodes in sides), " by ".join(_listed(nodes, True) for nodes in sides)


def _listed(nodes: list[Node], in_full: bool) -> str:
    if len(nodes) <= _NAMED_OPERATIONS:
        return ", ".join([node_label(node) if in_full else node.op.name for node in nodes])
    counts = Counter(node.op.name for node in nodes).most_common()
    return f"{len(nodes)} operations ({', '.join(f'{times} {name}' for name, times in counts)})"


def _places(nodes: Iterable[Node]) -> tuple[Place, ...]:
    return tuple([Place(node.unit or None, node.op.name, module_name(node)) for node in nodes])


def _where(places: tuple[Place, ...], most: int = 2) -> str:
    """`unit 5 (layer1.conv)`, or the first and last of many."""

    def some(names: Iterable[str]) -> str:
        found = list(dict.fromkeys(filter(None, names)))
        return ", ".join(found) if len(found) <= most else f"{found[0]} ... {found[-1]}"

    units = some(str(place.unit or "") for place in places)
    modules = some(place.module for place in places)
    where = f"unit{'s' * (not units.isdigit())} {units}" if units else f"the {places[0].operation.lower()}"
    return f"{where} ({modules})" if modules else where

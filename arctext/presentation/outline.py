"""The lines of a summary by blocks or by modules, before they are laid out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arctext import ops
from arctext.architecture import mac_count, parameter_count
from arctext.ops import Node
from arctext.stages.blocks import Group, Stage, Tree, one_of_each
from arctext.stages.steps import Item, Level, Step
from arctext.text.labels import module_name

SCREEN = 40  # lines
_FRAME = 8  # the lines of headings, totals and notes
_SHOWN_SOURCES = 4


class Line(NamedTuple):
    number: str
    sources: str  # empty if it reads the line above
    label: str
    output: str
    parameters: int
    macs: int
    module: str
    indent: int = 0


class Section(NamedTuple):
    """Lines whose shares are of one whole."""

    title: str
    lines: list[Line]
    parameters: int
    macs: int


def overview(tree: Tree) -> list[Section]:
    """The stages, then the layers of each kind of block once, as far as a screen has room."""
    level = Level(tree.flow, tree)
    lines = list(_lines(tree, level, 1))
    sections = [Section("", _shortened(lines, _shown(level)), tree.parameters, tree.macs)]
    room = SCREEN - _FRAME - len(sections[0].lines)
    for block, where, _ in sorted(one_of_each(tree), key=lambda found: -found[2]):
        lines = list(_lines(tree, Level(tree.flow, block), 1))
        if (room := room - len(lines) - 2) < 0 and len(sections) > 1:
            break
        sections.append(Section(f"{block.name}, as {where}", lines, block.parameters, block.macs))
    return sections


def opened(tree: Tree, depth: int) -> list[Section]:
    """At depth 1 a stage is one line. Each further depth opens the stages into blocks, or the blocks into layers."""
    return [Section("", list(_lines(tree, Level(tree.flow, tree), depth)), tree.parameters, tree.macs)]


def _shown(level: Level) -> list[Item]:
    inputs = [item for item in level.items if _is(item, ops.INPUT)]
    hidden = inputs if len(inputs) == 1 else []
    return [item for item in level.items if item not in hidden and not _is(item, ops.OUTPUT)]


def _is(item: Item, op: ops.Op) -> bool:
    return isinstance(item, Step) and item.main is not None and item.main.op is op


def _lines(tree: Tree, level: Level, depth: int, prefix: str = "") -> Iterator[Line]:
    items, indent = _shown(level), prefix.count(".")
    numbers: dict[Item | Node, str] = {item: str(number) for number, item in enumerate(items, 1)}

    def line(number: str, sources: str, label: str, output: str, group: Group, indent: int) -> Line:
        return Line(number, sources, label, output, group.parameters, group.macs, group.module, indent)

    for index, item in enumerate(items):
        read = list(dict.fromkeys(numbers.get(source, "in") for source in level.sources(item)))
        sources = "" if read == [str(index or "in")] else ",".join(abridged(read))
        number = prefix + numbers[item]
        if isinstance(item, Step):
            yield line(number, sources, ", ".join(item.words()), item.output, item, indent)
            continue
        yield line(number, sources, str(item), item.output, item, indent)
        for place, block in enumerate(item.blocks if depth > 1 else (), 1):
            yield line(f"{number}.{place}", "", f"block {place}: {block.name}", block.output, block, indent + 1)
            if depth > 2:
                yield from _lines(tree, Level(tree.flow, block), depth - 2, f"{number}.{place}.")


def abridged(names: Sequence[str]) -> Sequence[str]:
    return names if len(names) <= _SHOWN_SOURCES else [names[0], f"({len(names) - 2} more)", names[-1]]


def _shortened(lines: list[Line], items: list[Item]) -> list[Line]:
    """Where there are too many lines for a screen, neighbours share one. A stage of several blocks keeps its own."""
    room = SCREEN - _FRAME
    if len(lines) <= room:
        return lines
    alone = [isinstance(item, Stage) and item.count > 1 for item in items]
    alone = alone if 2 * sum(alone) < room else [False] * len(items)
    most = -(-len(lines) // max(1, room - 2 * sum(alone)))
    runs: list[list[Line]] = []
    for index, line in enumerate(lines):
        if not index or alone[index] or alone[index - 1] or len(runs[-1]) == most:
            runs.append([])
        runs[-1].append(line)
    return [run[0] if len(run) == 1 else _joined(run) for run in runs]


def _joined(run: list[Line]) -> Line:
    names = Counter(line.label.rpartition(": ")[2].replace(",", " ").split()[0] for line in run)
    label = ", ".join(f"{times} {name}" for name, times in names.most_common(3)) + ", ..." * (len(names) > 3)
    parameters, macs = sum(line.parameters for line in run), sum(line.macs for line in run)
    return Line(f"{run[0].number}-{run[-1].number}", "", label, run[-1].output, parameters, macs, run[0].module)


def by_module(nodes: list[Node], depth: int) -> list[Section]:
    """The totals of each module that has a cost, down to `depth` names. A module comes before those inside it."""
    totals: dict[tuple[str, ...], list[int]] = defaultdict(lambda: [0, 0])
    for node in nodes:
        if any(costs := (parameter_count(node), mac_count(node))):
            path = tuple(module_name(node).split("."))
            for end in range(min(depth, len(path)) + 1):
                totals[path[:end]] = [total + cost for total, cost in zip(totals[path[:end]], costs)]
    first_seen = {path: index for index, path in enumerate(totals)}
    paths = sorted(filter(None, totals), key=lambda path: [first_seen[path[: end + 1]] for end in range(len(path))])
    lines = [
        Line("", "", ".".join(x) or "(the model itself)", "", totals[x][0], totals[x][1], "", len(x) - 1) for x in paths
    ]
    return [Section("", lines, *totals[()])]

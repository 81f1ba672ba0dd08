"""The lines of a summary by blocks or by modules, before they are laid out."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arctext import ops
from arctext.architecture import mac_count, parameter_count
from arctext.ops import Node
from arctext.presentation.steps import Item, Level, Step
from arctext.stages.tree import Block, Stage, Tree, one_of_each
from arctext.text.labels import input_name, module_name

SCREEN = 40  # lines
_FRAME = 8  # the lines of headings, totals and notes
_TITLE = 2  # the lines of a block's title, with a blank one
_LEAST_ROOM = 12  # for the layers of the commonest block
_SHOWN_SOURCES = 4

_Path = tuple[str, ...]  # of a module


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
    examples = sorted(one_of_each(tree), key=lambda example: -example.times)
    levels = [Level(tree.flow, example.block) for example in examples[:1]]
    kept_for_block = sum([min(len(_shown(level)), _LEAST_ROOM) + _TITLE for level in levels])
    lines = _shortened(tree, Level(tree.flow, tree), SCREEN - _FRAME - kept_for_block)
    sections = [Section("", lines, tree.parameters, tree.macs)]
    room = SCREEN - _FRAME - len(lines)
    for block, where, _ in examples:
        level, room = Level(tree.flow, block), room - _TITLE
        if len(_shown(level)) > room and len(sections) > 1:
            break
        lines = _shortened(tree, level, room)
        room -= len(lines)
        sections.append(Section(f"{block.name}, as {where}", lines, block.parameters, block.macs))
    return sections


def opened(tree: Tree, depth: int) -> list[Section]:
    """At depth 1 a stage is one line. Each further depth opens the stages into blocks, or the blocks into layers."""
    return [Section("", list(_lines(tree, Level(tree.flow, tree), depth)), tree.parameters, tree.macs)]


def _shown(level: Level) -> list[Item]:
    """An input that has a name, or that is the only one, needs no line."""
    inputs = [item for item in level.items if _is(item, ops.INPUT)]
    hidden = inputs if len(inputs) == 1 else list(filter(_keyword, inputs))
    return [item for item in level.items if item not in hidden and not _is(item, ops.OUTPUT)]


def _keyword(source: Item | Node) -> str:
    node = source.main if isinstance(source, Step) else source
    return input_name(node) if isinstance(node, Node) and node.op is ops.INPUT else ""


def _is(item: Item, op: ops.Op) -> bool:
    return isinstance(item, Step) and item.main is not None and item.main.op is op


def _lines(tree: Tree, level: Level, depth: int, prefix: str = "") -> Iterator[Line]:
    """`prefix` is the number of the block that they are in, such as "2.1."."""
    items, indent = _shown(level), prefix.count(".")
    numbers: dict[Item | Node, str] = {item: str(number) for number, item in enumerate(items, 1)}
    above = "in"
    for item in items:
        read = list(dict.fromkeys(numbers.get(source) or _keyword(source) or "in" for source in level.sources(item)))
        sources = "" if read == [above] else ",".join(abridged(read))
        above = numbers[item]
        number = prefix + numbers[item]
        label = ", ".join(item.words()) if isinstance(item, Step) else str(item)
        yield _line(number, sources, label, item, indent)
        if isinstance(item, Stage) and depth > 1:
            for count, block in enumerate(item.blocks, 1):
                yield _line(f"{number}.{count}", "", f"block {count}: {block.name}", block, indent + 1)
                if depth > 2:
                    yield from _lines(tree, Level(tree.flow, block), depth - 2, f"{number}.{count}.")


def _line(number: str, sources: str, label: str, group: Item | Block, indent: int) -> Line:
    return Line(number, sources, label, group.output, group.parameters, group.macs, group.module, indent)


def abridged(names: Sequence[str]) -> Sequence[str]:
    return names if len(names) <= _SHOWN_SOURCES else [names[0], f"({len(names) - 2} more)", names[-1]]


def _shortened(tree: Tree, level: Level, room: int) -> list[Line]:
    """Where there are too many lines, neighbours share one. A stage of several blocks keeps its own."""
    lines, items = list(_lines(tree, level, 1)), _shown(level)
    if len(lines) <= room:
        return lines
    alone = {index for index, item in enumerate(items) if isinstance(item, Stage) and item.count > 1}
    if 2 * len(alone) >= room:  # each also splits a run
        alone = set()
    longest_run = math.ceil(len(lines) / (room - 2 * len(alone)))
    runs: list[list[int]] = []
    for index in range(len(lines)):
        if index == 0 or index in alone or index - 1 in alone or len(runs[-1]) == longest_run:
            runs.append([])
        runs[-1].append(index)
    return [_joined([lines[index] for index in run], [items[index] for index in run]) for run in runs]


def _joined(run: list[Line], items: list[Item]) -> Line:
    if len(run) == 1:
        return run[0]
    names = Counter(item.name for item in items)
    label = ", ".join(f"{times} {name}" for name, times in names.most_common(3))
    if len(names) > 3:
        label += ", ..."
    parameters, macs = sum(line.parameters for line in run), sum(line.macs for line in run)
    return Line(f"{run[0].number}-{run[-1].number}", "", label, run[-1].output, parameters, macs, run[0].module)


def by_module(nodes: list[Node], depth: int) -> list[Section]:
    """The totals of each module that has a cost, down to `depth` names. A module comes before those inside it."""
    parameters: Counter[_Path] = Counter()
    macs: Counter[_Path] = Counter()
    for node in nodes:
        own_parameters, own_macs = parameter_count(node), mac_count(node)
        if own_parameters or own_macs:
            for path in _with_owners(tuple(module_name(node).split(".")[:depth])):
                parameters[path] += own_parameters
                macs[path] += own_macs
    first_seen = {path: index for index, path in enumerate(parameters)}
    lines = []
    for path in sorted(parameters, key=lambda path: [first_seen[owner] for owner in _with_owners(path)]):
        if path:
            label = ".".join(path) or "(the model itself)"
            lines.append(Line("", "", label, "", parameters[path], macs[path], "", indent=len(path) - 1))
    return [Section("", lines, parameters[()], macs[()])]


def _with_owners(path: _Path) -> list[_Path]:
    """From the whole model, whose path is empty, down to this module."""
    return [path[:end] for end in range(len(path) + 1)]

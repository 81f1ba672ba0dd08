"""A network as a tree of stages, each a run of blocks that are alike."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, takewhile
from typing import NamedTuple

from arctext import ops
from arctext.architecture import mac_count, parameter_count
from arctext.graph.node import ModuleCall
from arctext.ops import Node, Shape
from arctext.sizes.formulas import mapped, value_of
from arctext.stages.calls import class_name
from arctext.stages.flow import Flow
from arctext.text.labels import module_name, shape_text


class Group:
    """What a tree, a stage and a block all tell of their operations."""

    nodes: list[Node]

    @cached_property
    def parameters(self) -> int:
        return sum(map(parameter_count, self.nodes))

    @cached_property
    def macs(self) -> int:
        return sum(map(mac_count, self.nodes))

    @property
    def units(self) -> tuple[int, ...]:
        """The ids of the lines that hold its operations. A line can straddle two blocks."""
        return tuple(sorted({node.unit for node in self.nodes} - {0}))

    @cached_property
    def module(self) -> str:
        """The innermost module that holds all its layers. It is empty for a network from a text."""
        layers = [node for node in self.nodes if node.owns_weights] or self.nodes
        paths = [name.split(".") for name in map(module_name, layers) if name]
        common = takewhile(lambda names: len(set(names)) == 1, zip(*paths))
        return ".".join(names[0] for names in common)


@dataclass(eq=False, repr=False)
class Block(Group):
    """`entry` is its main input and `exit` its main result. `parts` are its own nodes and its stages in order."""

    kind: str
    last: Node  # its last layer or join, which gives it its size
    entry: Node
    exit: Node
    nodes: list[Node]
    parts: list[Node | Stage] = field(default_factory=list)
    name: str = ""
    other_results: list[Node] = field(default_factory=list)  # such as a second stream
    call: ModuleCall | None = None  # if it is one of the authors' modules

    @property
    def results(self) -> list[Node]:
        return [self.exit, *self.other_results]

    @property
    def has_authors_name(self) -> bool:
        return bool(self.call and class_name(self.call))

    @cached_property
    def module(self) -> str:
        if self.call and self.call.path.isprintable():
            return self.call.path
        return super().module

    @property
    def stages(self) -> list[Stage]:
        return [part for part in self.parts if isinstance(part, Stage)]

    @property
    def output(self) -> str:
        """A block that keeps its size shows it as it came in, however the result is rearranged for what follows."""
        computed = self.exit
        while computed.op.view and computed is not self.entry:
            computed = computed.inputs[0]
        if computed.shape == self.entry.shape or _is_flattened(computed.shape, self.entry.shape):
            return shape_text(self.entry.shape)
        return shape_text(self.exit.shape)

    def __repr__(self) -> str:
        return f"<{self.name} of {len(self.nodes)} operations>"


@dataclass(eq=False, repr=False)
class Stage(Group):
    """Blocks in a row. None reads a later one, and nothing outside the stage lies between two of them."""

    blocks: list[Block]
    number: int = 0  # from 1, among the stages beside it

    def __post_init__(self) -> None:
        self.nodes = [node for block in self.blocks for node in block.nodes]

    @property
    def count(self) -> int:
        return len(self.blocks)

    def is_chain(self, flow: Flow) -> bool:
        """Whether each block has one result, which the next takes as its main input, and only the next two read."""
        if any(block.other_results for block in self.blocks):
            return False
        for index, (before, block) in enumerate(pairwise(self.blocks), 1):
            readers = {node for reader in self.blocks[index : index + 2] for node in reader.nodes}
            if block.entry is not before.exit or not readers.issuperset(flow.users[before.exit]):
                return False
        return True

    def has_two_inputs(self, flow: Flow) -> bool:
        """Whether a block's result is also read by the block after the next, as a DARTS cell's is."""
        return not all(set(block.nodes).issuperset(flow.users[block.entry]) for block in self.blocks[1:])

    @cached_property
    def typical(self) -> Block:
        """The block that stands for all: the first of the commonest form, or of a later form that is as common."""
        forms = [(block.name, len(block.nodes)) for block in self.blocks]
        times = Counter(reversed(forms))
        return self.blocks[forms.index(max(times, key=times.__getitem__))]

    @property
    def name(self) -> str:
        return self.typical.name

    @property
    def output(self) -> str:
        return self.blocks[-1].output

    @property
    def label(self) -> str:
        """Such as "Bottleneck x3"."""
        return f"{self.name} x{self.count}" if self.count > 1 else self.name

    def __repr__(self) -> str:
        return f"stage {self.number}: {self.label}"


@dataclass(eq=False, repr=False)
class Tree(Group):
    """A whole network. `parts` are its stages and the nodes outside them, in running order."""

    flow: Flow
    nodes: list[Node]
    parts: list[Node | Stage]

    @property
    def stages(self) -> list[Stage]:
        return [part for part in self.parts if isinstance(part, Stage)]

    @property
    def repeats(self) -> bool:
        """Whether some block comes more than once."""
        names = [block.name for stage in every_stage(self) for block in stage.blocks]
        return len(set(names)) < len(names)

    def __repr__(self) -> str:
        return "\n".join(_outline(self.stages)) or "no blocks"


def _is_flattened(tokens: Shape, grid: Shape) -> bool:
    """Whether they are one tensor with its channels last, as 3136x96 and 56x56x96 are."""
    if not 0 < len(tokens) < len(grid):
        return False
    tokens, grid = mapped(tokens, value_of), mapped(grid, value_of)
    return tokens[-1] == grid[-1] and math.prod(tokens) == math.prod(grid)


def _outline(stages: list[Stage]) -> Iterator[str]:
    for stage in stages:
        module = f" ({stage.module})" if stage.module else ""
        yield f"{stage}, giving {stage.output}{module}"
        for line in _outline(stage.typical.stages):
            yield "  " + line


def every_stage(holder: Tree | Block) -> Iterator[Stage]:
    """Each stage comes before those inside its blocks."""
    for stage in holder.stages:
        yield stage
        for block in stage.blocks:
            yield from every_stage(block)


class Example(NamedTuple):
    """A block that stands for all those of its name."""

    block: Block
    where: str
    times: int  # how many there are


def one_of_each(tree: Tree) -> list[Example]:
    """An example for each name, in order. At best it is the typical block of a stage that has several."""
    times: Counter[str] = Counter()
    best_rank: dict[str, int] = {}
    best: dict[str, tuple[Block, str]] = {}
    for stage in every_stage(tree):
        for number, block in enumerate(stage.blocks, 1):
            times[block.name] += 1
            rank = (block is stage.typical) + (stage.count > 1)
            if rank > best_rank.get(block.name, -1):
                where = f"stage {stage.number}"
                if stage.count > 1:
                    where = f"block {number} of {where}"
                best_rank[block.name] = rank
                best[block.name] = block, where
    return [Example(block, where, times[name]) for name, (block, where) in best.items()]


def in_running_order(flow: Flow, nodes: list[Node], stages: list[Stage], roots: Sequence[Node]) -> list[Node | Stage]:
    """The stages, which this numbers, and the other nodes, each after what it reads."""
    owner: dict[Node, Node | Stage] = {node: node for node in nodes}
    owner.update({node: stage for stage in stages for node in stage.nodes})

    def sources(part: Node | Stage) -> list[Node | Stage]:
        if isinstance(part, Node):
            return [owner[x] for x in flow.operands[part] if x in owner]
        read = [part.blocks[0].entry]
        for node in part.nodes:
            read += flow.operands[node]
        return [owner[x] for x in read if x in owner and owner[x] is not part]

    parts = ops.topological([owner[root] for root in roots], sources)
    for number, stage in enumerate([part for part in parts if isinstance(part, Stage)], 1):
        stage.number = number
    return parts


def can_be_ordered(flow: Flow, nodes: list[Node], stages: list[Stage]) -> bool:
    """Whether each stage can run as one step: no two of them wait for each other."""
    owner: dict[Node, Node | Stage] = {node: node for node in nodes}
    owner.update({node: stage for stage in stages for node in stage.nodes})
    sorter: TopologicalSorter[Node | Stage] = TopologicalSorter()
    for node, part in owner.items():
        sorter.add(part, *[owner[x] for x in flow.operands[node] if x in owner and owner[x] is not part])
    try:
        sorter.prepare()
    except CycleError:
        return False
    return True

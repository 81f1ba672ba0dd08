"""Writes an architecture as a PyTorch file with a class for each kind of block."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, TypeVar

from arctext import ops
from arctext.architecture import Architecture, check_architecture
from arctext.collector import collector_paused
from arctext.errors import ArcTextError
from arctext.ops import Node
from arctext.pytorch.codegen.classes import ClassWriter
from arctext.pytorch.codegen.constructors import Instance, constructor
from arctext.pytorch.codegen.drafts import Context, Draft
from arctext.pytorch.codegen.families import Family, families_of
from arctext.pytorch.codegen.freezing import freezing
from arctext.pytorch.codegen.initialisation import dependent_values
from arctext.pytorch.codegen.inputs import Inputs
from arctext.pytorch.codegen.layer_names import argument_stem
from arctext.pytorch.codegen.program import file_source, module_source, returned
from arctext.pytorch.codegen.regions import Region, regions
from arctext.pytorch.codegen.site import formula_source
from arctext.pytorch.codegen.templates import Code
from arctext.pytorch.codegen.wrapping import laid_out
from arctext.rules.frozen import parameter_keys
from arctext.stages.blocks import blocks
from arctext.stages.names import numbered_name
from arctext.stages.tree import Block, Stage, Tree, every_stage

Value = TypeVar("Value")

_RESERVED = re.compile(r"F|Network|OWN|Result\d*|TABLE\w*")  # names that the file has for itself


def code(arch: Architecture, *, blocks: bool = False) -> str:
    """`arctext.code`, once any name has been opened."""
    check_architecture(arch, "code")
    return block_program(arch).source if blocks else module_source(arch, readable=True)


def block_weights(arch: Architecture, weights: Mapping[str, Value]) -> dict[str, Value]:
    """`arctext.block_weights`, once any name has been opened."""
    check_architecture(arch, "block_weights")
    if hasattr(weights, "_metadata"):  # they may have been made for another text
        from arctext.learned.carrying import carried  # not at the top: it imports torch

        weights = carried(weights, arch)
    return block_program(arch).renamed(weights)


@collector_paused()
def block_program(arch: Architecture) -> "BlockProgram":
    """A bare text's keys follow from its blocks alone. Where functions would change them, it does without those."""
    tree = blocks(arch)
    found = regions(tree)
    program = BlockProgram(arch, tree, found)
    if not found or any(node.origin.module for node in tree.nodes):
        return program
    inline = BlockProgram(arch, tree, [])
    return program if program.learned_paths() == inline.learned_paths() else inline


class BlockProgram:
    def __init__(self, arch: Architecture, tree: Tree, found: list[Region]) -> None:
        self.tree = tree
        sizes = ["batch", *map(formula_source, arch.sizes)] if arch.sizes else []
        self.inputs = Inputs(arch.structure.inputs, arch.fixed_arguments, is_brief=True)
        self.context = Context(tree.flow, found, sizes, self.inputs.keywords)
        self.classes: list[str] = []
        self.class_names: set[str] = set()
        self.attributes: dict[Node | Stage, str] = {}  # each part's name in the module that holds it
        stages = list(every_stage(self.tree))
        heights: dict[Stage, int] = {}
        for stage in reversed(stages):
            heights[stage] = 1 + max((heights[x] for block in stage.blocks for x in block.stages), default=0)
        for height in sorted(set(heights.values())):  # a block that holds stages needs their constructors
            self._write_stages([stage for stage in stages if heights[stage] == height])
        self.source = self._file(arch)

    def renamed(self, weights: Mapping[str, Value]) -> dict[str, Value]:
        """The flat code's weights, under this code's keys."""
        paths = self.learned_paths()
        renamed = {}
        for key, value in weights.items():
            name, dot, slot = key.partition(".")
            if name not in paths:
                raise ArcTextError(f"the weights do not fit the architecture: {key!r:.60} belongs to no unit")
            renamed[paths[name] + dot + slot] = value
        return renamed

    def learned_paths(self) -> dict[str, str]:
        """The path of each layer and tensor, by its name in the flat code."""
        return {node.name: path for node, path in self._paths(self.tree.parts, "") if node.op.slots or not node.inputs}

    def _last_setup(self) -> list[str]:
        """The statements for tensors that start from another's values, wherever those now are."""
        paths = self.learned_paths()

        def attribute(name: re.Match[str]) -> str:
            path = paths.get(name[0], name[0])
            return re.sub(r"\.(\d+)", r"[\1]", path)  # blocks.0 is blocks[0]

        return [laid_out(re.sub(r"(?<=self\.)\w+", attribute, line)) for line in dependent_values(self.tree.nodes)]

    def _paths(self, parts: list[Node | Stage], prefix: str) -> Iterator[tuple[Node, str]]:
        for part in parts:
            if isinstance(part, Stage):
                path = prefix + self.attributes[part]
                for index, block in enumerate(part.blocks):
                    yield from self._paths(block.parts, f"{path}.{index}." if part.count > 1 else f"{path}.")
            elif part in self.attributes:
                yield part, prefix + self.attributes[part]

    def _write_stages(self, stages: list[Stage]) -> None:
        """Writes the classes of their blocks, and each stage's constructor."""
        block_of: dict[Draft, Block] = {}
        groups: dict[tuple[Any, ...], list[Draft]] = {}  # by name, number of results and parameters
        for stage in stages:
            for block in stage.blocks:
                names = {block.entry: "x"} | _extra_names(self.context.extras(block))
                draft = Draft(self.context, block.parts, names, block.results)
                draft.add("return " + ", ".join([draft.names[x] for x in block.results]))
                block_of[draft] = block
                stem = block.name if block.has_authors_name else block.name.rstrip("0123456789")
                groups.setdefault((stem, len(block.results), *names.values()), []).append(draft)
        instances: dict[Block, Instance] = {}
        entries = {draft: block.entry for draft, block in block_of.items()}
        for (stem, _, *parameters), drafts in groups.items():
            for family in families_of(drafts):
                name = self._class_name(stem)
                writer = ClassWriter(family, entries)
                self._note_attributes(writer)
                self.classes.append(writer.source(name, parameters + self.context.sizes))
                for index, draft in enumerate(writer.drafts):
                    instances[block_of[draft]] = Instance(name, writer.signature.arguments, index)
        for stage in stages:
            self.context.constructors[stage] = constructor([instances[block] for block in stage.blocks])

    def _class_name(self, stem: str) -> str:
        if _RESERVED.fullmatch(stem):
            stem = "Block" + stem
        names = (numbered_name(stem, number) for number in count(1))
        name = next(name for name in names if name not in self.class_names)
        self.class_names.add(name)
        return name

    def _note_attributes(self, writer: ClassWriter) -> None:
        for row, attribute in zip(writer.rows, writer.attributes):
            if attribute:
                self.attributes.update({statement.part: attribute for statement in row if statement and statement.part})

    def _file(self, arch: Architecture) -> str:
        """The classes so far, and `Network`. That takes its arguments and gives its result as the flat code does."""
        output = arch.structure.output
        names, before = self.inputs.names, self.inputs.statements
        inside_containers = [node for node, name in names.items() if not name.isidentifier() and node.users]
        for number, node in enumerate(inside_containers, 1):
            before.append(f"input{number} = {names[node]}")
            names[node] = f"input{number}"
        draft = Draft(self.context, self.tree.parts, names, output.inputs)
        results = self.context.precision.operands(output, [draft.names[x] for x in output.inputs])
        records: list[str] = []
        returning = returned(output, results, records)
        after = []
        if output.attrs == ops.OUTPUT.defaults:  # one tensor, so it may share a line with the statement before it
            draft.add(returning)
        else:
            after.append(laid_out(returning))
        writer = ClassWriter(Family.of([draft]), {})
        self._note_attributes(writer)
        before = [line if line.startswith(" ") else laid_out(line) for line in before]
        last = self._last_setup()
        if arch.frozen:
            last += freezing(self.renamed({key: key in arch.frozen for key, _, _ in parameter_keys(arch)}))
        network = writer.source("Network", self.inputs.parameters, before, after, last)
        source = file_source(arch, [*map(laid_out, records), *self.context.functions.sources, *self.classes, network])
        if self.context.tables:
            source += "\n\n" + "".join(_table_line(name, runs) for runs, name in self.context.tables.items())
        return source


def _table_line(name: str, runs: str) -> str:
    """A table is data, and comes last on one line, however long."""
    line = f"{name} = {runs if isinstance(runs, Code) else json.dumps(runs)}"
    if len(line) > 120:
        line += "  # noqa: E501, RUF100"
    return line + "\n"


def _extra_names(extras: list[Node]) -> dict[Node, str]:
    """Names for a block's further inputs."""
    times: Counter[str] = Counter()
    names = {}
    for node in extras:
        stem = argument_stem(node)
        times[stem] += 1
        names[node] = numbered_name(stem, times[stem])
    return names

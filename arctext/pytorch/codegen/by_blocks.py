"""Writes an architecture as a PyTorch file with a class for each kind of block."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from arctext import ops
from arctext.architecture import Architecture, check_architecture
from arctext.collector import collector_paused
from arctext.errors import ArcTextError
from arctext.ops import Node
from arctext.pytorch.codegen.classes import ClassWriter, Family
from arctext.pytorch.codegen.constructors import Instance, constructor
from arctext.pytorch.codegen.drafts import Context, Draft
from arctext.pytorch.codegen.initialisation import dependent_values
from arctext.pytorch.codegen.program import FlatWriter, file_source, module_source
from arctext.pytorch.codegen.site import formula_source
from arctext.pytorch.codegen.wrapping import laid_out
from arctext.stages.blocks import blocks
from arctext.stages.tree import Block, Stage, every_stage

Value = TypeVar("Value")
_FAMILIES_TRIED = 8


def code(arch: Architecture, *, blocks: bool = False) -> str:
    """`arctext.code`, once any name has been opened."""
    check_architecture(arch, "code")
    return BlockProgram(arch).source if blocks else module_source(arch, readable=True)


def block_weights(arch: Architecture, weights: Mapping[str, Value]) -> dict[str, Value]:
    """`arctext.block_weights`, once any name has been opened."""
    check_architecture(arch, "block_weights")
    if hasattr(weights, "_metadata"):  # they may have been made for another text
        from arctext.learned.carrying import carried  # not at the top: it imports torch

        weights = carried(weights, arch)
    return BlockProgram(arch).renamed(weights)


class BlockProgram:
    @collector_paused()
    def __init__(self, arch: Architecture) -> None:
        self.tree = blocks(arch)
        self.context = Context(self.tree.flow, ["batch", *map(formula_source, arch.sizes)] * bool(arch.sizes))
        self.classes: list[str] = []
        self.class_names: Counter[str] = Counter()
        self.attributes: dict[Node | Stage, str] = {}  # each part's name in the module that holds it
        stages = list(every_stage(self.tree))
        heights: dict[Stage, int] = {}
        for stage in reversed(stages):
            heights[stage] = 1 + max((heights[x] for block in stage.blocks for x in block.stages), default=0)
        for height in sorted(set(heights.values())):  # a block that holds stages needs their constructors
            self._write_stages([stage for stage in stages if heights[stage] == height])
        self.source = self._file(arch)

    def renamed(self, weights: Mapping[str, Value]) -> dict[str, Value]:
        paths = self._learned_paths()
        if unknown := [key for key in weights if key.partition(".")[0] not in paths]:
            raise ArcTextError(f"the weights do not fit the architecture: {unknown[0]!r:.60} belongs to no unit")
        return {paths[name] + dot + slot: x for key, x in weights.items() for name, dot, slot in [key.partition(".")]}

    def _learned_paths(self) -> dict[str, str]:
        """The path of each layer and tensor, by its name in the flat code."""
        return {node.name: path for node, path in self._paths(self.tree.parts, "") if node.op.slots or not node.inputs}

    def _last_setup(self) -> list[str]:
        """The statements for tensors that start from another's values, wherever those now are."""
        paths = {name: re.sub(r"\.(\d+)", r"[\1]", path) for name, path in self._learned_paths().items()}
        lines = dependent_values(self.tree.nodes)
        return [laid_out(re.sub(r"(?<=self\.)\w+", lambda name: paths.get(name[0], name[0]), x)) for x in lines]

    def _paths(self, parts: list[Node | Stage], prefix: str) -> Iterator[tuple[Node, str]]:
        for part in parts:
            if isinstance(part, Stage):
                for index, block in enumerate(part.blocks):
                    place = f"{index}." * (part.count > 1)
                    yield from self._paths(block.parts, f"{prefix}{self.attributes[part]}.{place}")
            elif part in self.attributes:
                yield part, prefix + self.attributes[part]

    def _write_stages(self, stages: list[Stage]) -> None:
        block_of: dict[Draft, Block] = {}
        groups: dict[tuple[str, ...], dict[tuple, list[Draft]]] = {}  # by name and parameters, then by form
        for block in (block for stage in stages for block in stage.blocks):
            names = {block.entry: "x"} | _extra_names(self.context.extras(block))
            draft = Draft(self.context, block.parts, names, [block.exit])
            draft.add(f"return {draft.names[block.exit]}")
            block_of[draft] = block
            by_form = groups.setdefault((block.name.rstrip("0123456789"), *names.values()), {})
            by_form.setdefault(tuple([statement.form for statement in draft.statements]), []).append(draft)
        instances: dict[Block, Instance] = {}
        shapes = {draft: block.entry.shape for draft, block in block_of.items()}
        for (stem, *parameters), by_form in groups.items():
            families: list[Family] = []
            for drafts in sorted(by_form.values(), key=len, reverse=True):
                if not any(family.admit(drafts) for family in families[:_FAMILIES_TRIED]):
                    families.append(Family.of(drafts))
            for family in families:
                self.class_names[stem] += 1
                name = stem + str(self.class_names[stem]) * (self.class_names[stem] > 1)
                writer = self._noted(ClassWriter(family, shapes))
                self.classes.append(writer.source(name, parameters + self.context.sizes))
                for index, draft in enumerate(writer.drafts):
                    instances[block_of[draft]] = Instance(name, writer.signature.arguments, index)
        for stage in stages:
            self.context.constructors[stage] = constructor([instances[block] for block in stage.blocks])

    def _noted(self, writer: ClassWriter) -> ClassWriter:
        for row, attribute in zip(writer.rows, writer.attributes):
            self.attributes.update({x.part: attribute for x in row if x and x.part and attribute})
        return writer

    def _file(self, arch: Architecture) -> str:
        output = arch.structure.output
        ends = FlatWriter(arch.structure.inputs, arch.fixed_arguments)
        names, before = dict(ends.names), list(ends.statements)
        for number, node in enumerate([x for x in names if not names[x].isidentifier() and x.users], 1):
            before.append(f"input{number} = {names[node]}")
            names[node] = f"input{number}"
        draft = Draft(self.context, self.tree.parts, names, output.inputs)
        results = self.context.precision.operands(output, [draft.names[x] for x in output.inputs])
        result = ends.returned(output, results)
        if is_plain := output.attrs == ops.OUTPUT.defaults:
            draft.add(result)
        writer = self._noted(ClassWriter(Family.of([draft]), {}))
        network = writer.source(
            "Network",
            ends.parameters,
            list(map(laid_out, before)),
            [laid_out(result)] * (not is_plain),
            self._last_setup(),
        )
        source = file_source(arch, [*map(laid_out, ends.records), *self.classes, network])
        tables = "".join(_table_line(name, runs) for runs, name in self.context.tables.items())
        return source + f"\n\n{tables}" * bool(tables)


def _table_line(name: str, runs: str) -> str:
    """A table is data, and comes last on one line, however long."""
    line = f"{name} = {json.dumps(runs)}"
    return line + "  # noqa: E501, RUF100" * (len(line) > 120) + "\n"


def _extra_names(extras: list[Node]) -> dict[Node, str]:
    """A block's further inputs: a mask, a shared weight, or another tensor."""
    times: Counter[str] = Counter()
    names = {}
    for node in extras:
        is_mask = node.dtype == ops.BOOL or any(x.op is ops.ATTENTION and node in x.inputs[3:] for x in node.users)
        stem = "mask" if is_mask else "shared" if node.op in (ops.PARAMETER, ops.STATISTIC) else "context"
        times[stem] += 1
        names[node] = stem + str(times[stem]) * (times[stem] > 1)
    return names

"""`summary`: a network's stages and layers, its units or its modules, with their sizes and costs."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from arctext.architecture import Architecture, check_architecture, mac_count, parameter_count
from arctext.canon.fold import ADDITION, CONCATENATION
from arctext.editing.specialise import stated_sizes
from arctext.errors import ArcTextError
from arctext.ops import OUTPUT
from arctext.presentation import grid, outline
from arctext.presentation.memory import Activations, activations
from arctext.stages.blocks import blocks
from arctext.stages.tree import Block, Stage, Tree
from arctext.text.labels import input_name, module_name, shape_text, unit_label

if TYPE_CHECKING:
    from torch import nn

VIEWS = ("blocks", "units", "modules")

_UNIT_HEADINGS = ("id", "from", "operations", "output", "parameters", "MACs", "module")
_LINE_HEADINGS = ("#", "from", "layers", "output", "parameters", "share", "MACs", "share", "module")
_RIGHT_ALIGNED = ("id", "parameters", "share", "MACs")
_JOINERS = {ADDITION: "+", CONCATENATION: "|"}

Table = tuple[grid.Cells, list[grid.Cells | str | None]]


class Row(NamedTuple):
    id: int
    sources: tuple[int, ...]
    input_mode: str
    operations: str
    output: str  # in torch's axis order, without the batch
    parameters: int
    macs: int
    module: str  # empty if the network came from a text

    def cells(self) -> tuple[str, ...]:
        sources = _JOINERS.get(self.input_mode, ",").join(outline.abridged(list(map(str, self.sources))))
        counts = map(_count, (self.parameters, self.macs))
        return str(self.id), sources, self.operations, self.output, *counts, self.module


@dataclass(frozen=True, repr=False)
class Summary:
    architecture: Architecture
    by: str = "blocks"
    depth: int | None = None
    trainable: int | None = None  # both are None without a model
    frozen: int | None = None

    @cached_property
    def rows(self) -> tuple[Row, ...]:
        """One for each unit, whichever view is shown."""
        arch = self.architecture
        parameters: Counter[int] = Counter()
        macs: Counter[int] = Counter()
        for node in arch.nodes:
            parameters[node.unit] += parameter_count(node)
            macs[node.unit] += mac_count(node)
        return tuple(
            Row(
                unit.id,
                tuple([operand.id for operand in unit.operands]),
                unit.mode,
                unit_label(unit),
                "" if unit.layer.op is OUTPUT else shape_text(unit.chain[-1].shape),
                parameters[unit.id],
                macs[unit.id],
                module_name(unit.layer),
            )
            for unit in arch.structure.units
        )

    @property
    def inputs(self) -> list[str]:
        return [shape_text(node.shape) for node in self.architecture.structure.inputs]

    @cached_property
    def activations(self) -> Activations:
        return activations(self.architecture.nodes)

    def text(self) -> str:
        return "\n".join([*grid.aligned(*self._table(), _RIGHT_ALIGNED), *self._notes(), ""])

    def markdown(self) -> str:
        notes = [f"- {note}" for note in self._notes()]
        return "\n".join([*grid.markdown(*self._table(), _RIGHT_ALIGNED), "", *notes, ""])

    def csv(self) -> str:
        """The lines of the view with plain numbers, and without totals."""
        from arctext.tables.rows import write_rows

        if self.by == "units":
            units = [row._asdict() | {"sources": " ".join(map(str, row.sources))} for row in self.rows]
            return write_rows(Row._fields, units, ",")
        lines = [{"section": section.title} | line._asdict() for section in self._sections for line in section.lines]
        if self.by == "modules":
            return write_rows(("module", "parameters", "macs"), [x | {"module": x["label"]} for x in lines], ",")
        return write_rows(("section", *outline.Line._fields[:-1]), lines, ",")

    def to_json(self) -> str:
        arch = self.architecture
        totals = {"hash": arch.hash, "inputs": self.inputs, "parameters": arch.parameters, "macs": arch.macs}
        if arch.conditions:
            totals |= {"sizes": arch.sizes, "conditions": arch.conditions}
        memory = {"trainable": self.trainable, "frozen": self.frozen, "activation_bytes": self.activations._asdict()}
        units = [row._asdict() for row in self.rows]
        return json.dumps(totals | {"units": units, "stages": list(map(_stage_data, self._tree.stages))} | memory)

    def __repr__(self) -> str:
        return self.text().rstrip()

    @cached_property
    def _tree(self) -> Tree:
        return blocks(self.architecture)

    @cached_property
    def _sections(self) -> list[outline.Section]:
        if self.by == "modules":
            return outline.by_module(self.architecture.nodes, self.depth or 1)
        return outline.opened(self._tree, self.depth) if self.depth else outline.overview(self._tree)

    def _table(self) -> Table:
        if self.by == "units":
            return self._unit_table()
        rows: list[grid.Cells | str | None] = []
        for section in self._sections:
            cells = [_line_cells(line, section) for line in section.lines]
            if section.title:
                rows += ["", section.title, *cells]
            else:
                total = ("", "", "total", "", f"{section.parameters:,}", "", f"{section.macs:,}", "", "")
                rows += [*cells, None, total]
        # Empty columns are left out.
        kept = [index for index, column in enumerate(zip(*grid.with_cells(rows))) if any(column)]
        for number, row in enumerate(rows):
            if isinstance(row, tuple):
                rows[number] = [row[index] for index in kept]
        headings = [_LINE_HEADINGS[index] for index in kept]
        if self.by == "modules":
            headings[0] = "module"
        return headings, rows

    def _unit_table(self) -> Table:
        arch = self.architecture
        total = ("", "", "total", "", f"{arch.parameters:,}", f"{arch.macs:,}", "")
        has_modules = any(row.module for row in self.rows)
        width = len(total) if has_modules else len(total) - 1
        rows = [row.cells()[:width] for row in self.rows]
        return _UNIT_HEADINGS[:width], [*rows, None, total[:width]]

    def _notes(self) -> list[str]:
        arch = self.architecture
        notes = []
        if self.by != "units":
            notes.append(self._memory_note())
        names = map(input_name, arch.structure.inputs)
        inputs = "input " + ", ".join([f"{name}={size}" if name else size for name, size in zip(names, self.inputs)])
        if arch.conditions:
            notes.append(f"MACs and activations are{stated_sizes(arch)}; --at gives other sizes")
            inputs += f", for {', '.join(arch.conditions)}"
        return [*notes, inputs, f"hash  {arch.hash}"]

    def _memory_note(self) -> str:
        total, peak = map(_megabytes, self.activations)
        note = f"activations {total} a sample, {peak} at once"
        if self.trainable is None or self.frozen is None:
            return note
        counts = f"trainable {self.trainable:,}, frozen {self.frozen:,}"
        unused = self.trainable + self.frozen - self.architecture.parameters
        if unused > 0:
            counts += f", of which {unused:,} reach no output"
        return f"{counts}; {note}"


def _count(count: int) -> str:
    return f"{count:,}" if count else ""


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _line_cells(line: outline.Line, section: outline.Section) -> grid.Cells:
    label = "  " * line.indent + line.label
    parameters = _count(line.parameters), _share(line.parameters, section.parameters)
    macs = _count(line.macs), _share(line.macs, section.macs)
    return line.number, line.sources, label, line.output, *parameters, *macs, line.module


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if part else ""


def _stage_data(stage: Stage) -> dict[str, Any]:
    members = [_block_data(block) for block in stage.blocks]
    return {"number": stage.number, "count": stage.count, **_common_data(stage), "blocks": members}


def _block_data(block: Block) -> dict[str, Any]:
    return {**_common_data(block), "units": block.units, "stages": list(map(_stage_data, block.stages))}


def _common_data(group: Stage | Block) -> dict[str, Any]:
    return {key: getattr(group, key) for key in ("name", "output", "parameters", "macs", "module")}


def summary(
    arch: Architecture, model: nn.Module | None = None, *, by: str = "blocks", depth: int | None = None
) -> Summary:
    """`arctext.summary`, once any name has been opened."""
    check_architecture(arch, "summary")
    if by not in VIEWS:
        raise ArcTextError(f"a summary is by {', '.join(VIEWS[:-1])} or {VIEWS[-1]}, not by {by!r}")
    if depth is not None and (by == "units" or type(depth) is not int or depth < 1):
        raise ArcTextError(f"a depth is a whole number from 1, for blocks or modules, not {depth!r} for {by}")
    if by == "modules" and not any(node.origin.module for node in arch.nodes):
        raise ArcTextError("totals by module need a model that has modules; a text does not name them")
    if model is None:
        return Summary(arch, by, depth)
    if not hasattr(model, "parameters") or isinstance(model, Architecture):
        raise ArcTextError(f"summary takes a torch.nn.Module after the Architecture, not {type(model).__name__}")
    trainable = sum(x.numel() for x in model.parameters() if x.requires_grad)
    frozen = sum(x.numel() for x in model.parameters() if not x.requires_grad)
    return Summary(arch, by, depth, trainable, frozen)

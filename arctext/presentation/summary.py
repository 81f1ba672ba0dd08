"""`summary`: a network's stages and layers, its units or its modules, with their sizes and costs."""

from __future__ import annotations

import json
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
from arctext.stages.blocks import Stage, Tree, blocks
from arctext.text.labels import module_name, shape_text, unit_label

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
        parameters, macs = ([0] * (len(arch.structure.units) + 1) for _ in range(2))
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
        totals |= {"sizes": arch.sizes, "conditions": arch.conditions} if arch.conditions else {}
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
        rows: list[grid.Cells | str | None]
        if self.by == "units":
            arch = self.architecture
            total = ("", "", "total", "", f"{arch.parameters:,}", f"{arch.macs:,}", "")
            width = len(total) - (not any(row.module for row in self.rows))
            return _UNIT_HEADINGS[:width], [*(row.cells()[:width] for row in self.rows), None, total[:width]]
        rows = []
        for section in self._sections:
            rows += ["", section.title] * bool(section.title)
            rows += [_line_cells(line, section) for line in section.lines]
            if not section.title:
                rows += [None, ("", "", "total", "", f"{section.parameters:,}", "", f"{section.macs:,}", "", "")]
        filled = [row for row in rows if row and not isinstance(row, str)]
        kept = [index for index, column in enumerate(zip(*filled)) if any(column)]
        headings = [_LINE_HEADINGS[index] for index in kept]
        headings[0] = "module" if self.by == "modules" else headings[0]
        return headings, [row if not row or isinstance(row, str) else [row[index] for index in kept] for row in rows]

    def _notes(self) -> list[str]:
        notes = [f"input {', '.join(self.inputs)}", f"hash  {self.architecture.hash}"]
        if conditions := self.architecture.conditions:
            notes[0] += f", for {', '.join(conditions)}"
            notes.insert(0, f"MACs and activations are{stated_sizes(self.architecture)}; --at gives other sizes")
        if self.by == "units":
            return notes
        total, peak = map(_megabytes, self.activations)
        memory = f"activations {total} a sample, {peak} at once"
        if self.trainable is not None and self.frozen is not None:
            unused = self.trainable + self.frozen - self.architecture.parameters
            counts = f"trainable {self.trainable:,}, frozen {self.frozen:,}"
            memory = counts + f", of which {unused:,} reach no output" * (unused > 0) + f"; {memory}"
        return [memory, *notes]


def _count(count: int) -> str:
    return f"{count:,}" if count else ""


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _line_cells(line: outline.Line, section: outline.Section) -> grid.Cells:
    costs = (line.parameters, section.parameters), (line.macs, section.macs)
    counts = [text for part, whole in costs for text in (_count(part), f"{part / whole:.1%}" if part else "")]
    return line.number, line.sources, "  " * line.indent + line.label, line.output, *counts, line.module


def _stage_data(stage: Stage) -> dict[str, Any]:
    shared = ("name", "output", "parameters", "macs", "module")
    members = [
        {key: getattr(block, key) for key in (*shared, "units")} | {"stages": list(map(_stage_data, block.stages))}
        for block in stage.blocks
    ]
    return {key: getattr(stage, key) for key in ("number", "count", *shared)} | {"blocks": members}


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
    trainable, frozen = (sum(x.numel() for x in model.parameters() if x.requires_grad is on) for on in (True, False))
    return Summary(arch, by, depth, trainable, frozen)

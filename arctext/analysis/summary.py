"""`summary`: a table of units with their shapes and costs."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from arctext.analysis.graphs import check_architecture
from arctext.analysis.labels import module_name, shape_text, unit_label
from arctext.architecture import Architecture, mac_count, parameter_count
from arctext.canon.fold import ADDITION, CONCATENATION
from arctext.ops import OUTPUT

_HEADINGS = ("id", "from", "operations", "output", "parameters", "MACs", "module")
_RIGHT_ALIGNED = ("id", "parameters", "MACs")
_JOINERS = {ADDITION: "+", CONCATENATION: "|"}
_SHOWN_SOURCES = 4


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
        ids = list(map(str, self.sources))
        shown = ids if len(ids) <= _SHOWN_SOURCES else [ids[0], f"({len(ids) - 2} more)", ids[-1]]
        counts = [f"{count:,}" if count else "" for count in (self.parameters, self.macs)]
        sources = _JOINERS.get(self.input_mode, ",").join(shown)
        return str(self.id), sources, self.operations, self.output, *counts, self.module


@dataclass(frozen=True, repr=False)
class Summary:
    architecture: Architecture
    rows: tuple[Row, ...]

    @property
    def inputs(self) -> list[str]:
        return [shape_text(node.shape) for node in self.architecture.structure.inputs]

    def text(self) -> str:
        arch = self.architecture
        total = ("", "", "total", "", f"{arch.parameters:,}", f"{arch.macs:,}", "")
        headings = _HEADINGS if any(row.module for row in self.rows) else _HEADINGS[:-1]
        table = [headings, *(row.cells() for row in self.rows), total]
        widths = [max(map(len, column)) for column in zip(*table)]
        layout = "  ".join(f"{{:{'<>'[name in _RIGHT_ALIGNED]}{width}}}" for name, width in zip(headings, widths))
        head, *body, foot = (layout.format(*cells).rstrip() for cells in table)
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return "\n".join([head, rule, *body, rule, foot, f"input {', '.join(self.inputs)}", f"hash  {arch.hash}\n"])

    def to_json(self) -> str:
        arch = self.architecture
        totals = {"hash": arch.hash, "inputs": self.inputs, "parameters": arch.parameters, "macs": arch.macs}
        return json.dumps(totals | {"units": [row._asdict() for row in self.rows]})

    def __repr__(self) -> str:
        return self.text().rstrip()


def summary(arch: Architecture) -> Summary:
    """Each unit's operations, output size, parameters and multiply-accumulates for one sample."""
    check_architecture(arch, "summary")
    parameters, macs = ([0] * (len(arch.structure.units) + 1) for _ in range(2))
    for node in arch.nodes:
        parameters[node.unit] += parameter_count(node)
        macs[node.unit] += mac_count(node)
    rows = [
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
    ]
    return Summary(arch, tuple(rows))

"""Recognises which notation a cell is written in."""

import re
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from arctext import limits
from arctext.cells.cell import Cell
from arctext.cells.custom import DagCell
from arctext.cells.darts import FIELDS, DartsCell
from arctext.cells.graph import Graph
from arctext.cells.literals import ASSIGNMENT, read_literal
from arctext.cells.nb101 import NasBench101Cell, nasbench101
from arctext.cells.nb201 import NasBench201Cell
from arctext.errors import ArcTextError, suggestion

MAX_CHARACTERS = 1_000_000
SPACES: dict[str, type[Cell]] = {kind.space: kind for kind in (DartsCell, NasBench101Cell, NasBench201Cell, DagCell)}
MATRIX_FIELDS = ("matrix", "adjacency", "module_adjacency")
OPS_FIELDS = ("ops", "operations", "module_operations")
TEXT_START = re.compile(r"cell\s*:\s*(\w*)[\s;]*$", re.IGNORECASE)
_DIGITS_THEN_OPS = re.compile(r"([01][01\s/,;]*)(input\b.*)", re.IGNORECASE | re.DOTALL)


def parse(notation: Any, operations: Collection[str] = ()) -> Cell:
    """The cell that a notation describes. It runs no code.

    Args:
        notation: A string, a Genotype, a ModelSpec, a dict, a (matrix, ops) pair, or a cell's text.
        operations: The names of your own operations in a DARTS genotype. Such a cell has a hash, but no network.
    """
    operations = [operations] if isinstance(operations, str) else operations
    if isinstance(notation, str):
        return _parse_string(notation, operations)
    if isinstance(notation, Cell):
        return notation
    if isinstance(notation, Mapping):
        return _parse_fields({str(name).lower(): value for name, value in notation.items()}, operations)
    if hasattr(notation, "normal"):
        return DartsCell.from_fields({name: getattr(notation, name, None) for name in FIELDS}, operations)
    if hasattr(notation, "matrix") and hasattr(notation, "ops"):
        return nasbench101(notation.matrix, notation.ops)
    if isinstance(notation, list | tuple) and len(notation) == 2:
        return nasbench101(*notation)
    if isinstance(notation, list | tuple) and len(notation) == len(FIELDS):
        return DartsCell.from_fields(dict(zip(FIELDS, notation)), operations)
    raise _unknown(notation)


def _unknown(notation: Any) -> ArcTextError:
    return ArcTextError(
        f"{reprlib.repr(notation)} is not a cell: expected Genotype(...), |op~0|+|...|, a matrix with its operations, "
        "nodes and edges, or a cell's text"
    )


def _parse_string(notation: str, operations: Collection[str]) -> Cell:
    limits.check(len(notation), MAX_CHARACTERS, "characters in a cell")
    raw_lines = re.split(r"[\r\n]+", notation.lstrip("\ufeff"))
    lines = [line for line in map(uncommented, raw_lines) if line]
    if lines and (header := TEXT_START.match(lines[0])):
        return _parse_text(header[1].lower(), lines[1:])
    text = "\n".join(lines)
    if assignment := ASSIGNMENT.match(text):
        text = text[assignment.end() :]
    if text.startswith("|"):
        return NasBench201Cell.from_string(text.rstrip(",;"))
    if compact := _DIGITS_THEN_OPS.fullmatch(text):
        return nasbench101(*compact.groups())
    if not re.match(r"[\w.]+\s*\(|[(\[{'\"]", text):
        raise _unknown(notation.strip())
    return parse(read_literal(text), operations)


def uncommented(line: str) -> str:
    """A line without its `#` comment. A `#` with a quotation mark after it may lie in a string, and stays."""
    if line.lstrip().startswith("#"):
        return ""
    before, mark, after = line.rpartition("#")
    has_comment = mark and not re.search("[\"']", after)
    return before.strip() if has_comment else line.strip()


def _parse_text(space: str, lines: list[str]) -> Cell:
    if space not in SPACES:
        raise ArcTextError(f"there is no cell space {space[:40]!r}{suggestion(space, SPACES)}")
    if not lines:
        raise ArcTextError("the cell's text has no line after its first")
    graph = Graph.read(lines)
    cell = SPACES[space].from_graph(graph)
    if cell.graph().text() != graph.text():
        raise ArcTextError(f"no {space} cell has this text")
    return cell


def _parse_fields(fields: dict[str, Any], operations: Collection[str]) -> Cell:
    matrix = [name for name in MATRIX_FIELDS if name in fields]
    labels = [name for name in OPS_FIELDS if name in fields]
    if matrix and labels:
        return nasbench101(fields[matrix[0]], fields[labels[0]])
    if "edges" in fields:
        if unknown := fields.keys() - {"nodes", "edges"}:
            raise ArcTextError(f"a cell of nodes and edges has no field {min(unknown)!r}")
        return DagCell.from_lists(fields.get("nodes"), fields["edges"])
    if fields.keys() & set(FIELDS):
        return DartsCell.from_fields(fields, operations)
    raise _unknown(fields)

"""Finding the cells in a list, or in a column of a CSV, JSON or JSON Lines file."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from arctext import limits
from arctext.cells.cell import Cell
from arctext.cells.darts import FIELDS
from arctext.cells.notation import MATRIX_FIELDS, OPS_FIELDS, TEXT_START, parse, uncommented
from arctext.errors import ArcTextError
from arctext.files import decode
from arctext.tables.opening import MAX_BYTES, READERS, form_of, opened
from arctext.tables.rows import Row, Table, read_csv, read_json_lines, untitled

CELL_COLUMNS = ("genotype", "cell", "arch", "arch_str", "architecture")
HEADER_NAMES = (*CELL_COLUMNS, *MATRIX_FIELDS)
_NEW_CELL = re.compile(
    r"([\w.\-]+\s*=\s*)?((\w+\.)*(Genotype|ModelSpec)\s*\(|\|)|\{\s*['\"](normal|matrix|nodes|edges)", re.I
)


@dataclass(frozen=True)
class CellTable:
    """`columns` hold each row's cell. A plain list is a table of one column, and has no header."""

    table: Table
    columns: list[str]
    is_list: bool = False

    def cell(self, row: Row) -> Cell:
        if row.fault:
            raise ArcTextError(row.fault)
        if not self.columns:  # the row is the cell
            return parse(row.values)
        for column in self.columns:
            if row.values.get(column) in (None, ""):
                raise ArcTextError(f"the row has no {column}")
        values = [row.values[column] for column in self.columns]
        return parse(values if values[1:] else values[0])


def read_cells(argument: str, columns: Sequence[str] = (), form: str | None = None) -> CellTable:
    """The cells of a file, of stdin for `-`, or of the argument itself. `form` overrides the file's suffix."""
    if argument == "-" or os.path.exists(argument):
        source, text = "<stdin>" if argument == "-" else argument, _read(argument)
        form = form or form_of(argument)
    elif re.search(r"[|({\[\n]|^\s*[01][01\s/,;]+input", argument):
        source, text = "<argument>", argument
    else:
        raise ArcTextError(f"{argument} is neither a file nor a cell")
    if form in READERS or columns:
        read = READERS.get(form or "", read_json_lines if text.lstrip().startswith("{") else read_csv)
        table = read(untitled(text, columns or HEADER_NAMES) if read is read_csv else text, source)
        found = CellTable(table, [table.column(name) for name in columns] or cell_columns(table))
    else:
        found = CellTable(Table(source, ["cell"], list(_list_rows(text)), None), ["cell"], is_list=True)
    if not found.table.rows:
        raise ArcTextError(f"{source} holds no cell")
    return found


def _read(path: str) -> str:
    with opened(path) as file:
        content = file.read(MAX_BYTES + 1)
    limits.check(len(content), MAX_BYTES, "bytes in a file of cells")
    return decode(content, path)


def cell_columns(table: Table) -> list[str]:
    single, matrix, operations = (
        [found for name in names if (found := table.find(name))] for names in (CELL_COLUMNS, MATRIX_FIELDS, OPS_FIELDS)
    )
    if len(single) == 1:
        return single
    if not single and matrix and operations:
        return [matrix[0], operations[0]]
    if table.delimiter is None and not single and (not table.columns or {*FIELDS, "edges"} & set(table.columns)):
        return []
    raise ArcTextError(
        f"say with --column which column of {table.source} holds the cells. "
        f"Its first line names {', '.join(map(repr, table.columns[:20]))[:400] or 'none'}"
    )


def _list_rows(text: str) -> Iterator[Row]:
    """One cell a line. A cell goes on while a bracket is open, and a cell's text to its last `id:` line."""
    held: list[str] = []
    start = depth = 0
    for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1):
        if not (line := uncommented(raw)):
            continue
        in_text = held and TEXT_START.match(held[0]) and re.match(r"id\s*:", line, re.I)
        if held and not in_text and (depth <= 0 or _NEW_CELL.match(line)):
            yield Row(start, {"cell": "\n".join(held)})
            held = []
        if not held:
            start, depth = number, 0
        held.append(line)
        bare = re.sub(r"\"[^\"]*\"|'[^']*'", "", line)
        depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
    if held:
        yield Row(start, {"cell": "\n".join(held)})

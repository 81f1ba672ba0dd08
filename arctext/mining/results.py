"""Tables of results: a network in each row, with its metrics. A long CSV or JSON Lines file is read in pieces."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from arctext import limits
from arctext.cells.lists import HEADER_NAMES, CellTable, cell_columns, is_row_of_cells, read_cells, read_table
from arctext.errors import ArcTextError
from arctext.files import decode
from arctext.mining.corpus import Entry
from arctext.mining.numerals import decimal_mark, is_missing, read_number
from arctext.tables.opening import MAX_BYTES, READERS, form_of, opened
from arctext.tables.rows import MAX_TITLE_LENGTH, Row, Table, untitled

NETWORK_COLUMNS = ("network", "model", "file", "path", "hash")
NAME_COLUMNS = ("name", "id")
LINES_PER_PIECE = 4_000
_NOT_METRICS = ("hash", "index", "seed")
_NETWORK = re.compile(r".+\.arc|(torchvision|timm):[\w.]+|[0-9a-f]{6,56}", re.I)


class Results:
    """`rows` yields each row with the piece that it is in."""

    def __init__(self, path: str, columns: Sequence[str], decimal: str | None) -> None:
        self.path, self._columns, self._decimal = path, columns, decimal
        self._numeric: dict[str, bool] = {}

    def rows(self) -> Iterator[tuple[CellTable, Row]]:
        found = False
        for piece in self._pieces():
            self._survey(piece)
            for row in piece.table.rows:
                found = True
                yield piece, row
        if not found:
            raise ArcTextError(f"{self.path} has no rows")

    def entry(self, piece: CellTable, row: Row, source: str) -> Entry:
        """The row's numbers become metrics, and its other values details. It may be left without a name."""
        if row.fault:
            raise ArcTextError(row.fault)
        entry = Entry("", source)
        for column, value in row.values.items():
            if column in piece.columns:
                continue
            if is_missing(value):
                entry.metrics[column] = math.nan
            elif column.lower() in NAME_COLUMNS and not entry.name:
                entry.name = " ".join(str(value).split())
            elif not self._numeric[column]:
                entry.details[column] = value.strip() if isinstance(value, str) else value
            else:
                entry.metrics[column] = self._number(column, value)
        return entry

    def _number(self, column: str, value: Any) -> float:
        number = read_number(value, self._decimal or ".")
        if number is None:
            raise ArcTextError(f"{column} is {value!r:.40}, which is not a number; leave it empty if there is none")
        return number

    def _survey(self, piece: CellTable) -> None:
        """Settles the decimal mark, and which columns hold numbers, from the first rows that show it."""
        table, marked = piece.table, []
        for column in table.columns:
            values = ((row.line, row.values.get(column)) for row in table.rows)
            present = [(line, value) for line, value in values if not is_missing(value)]
            if column not in self._numeric and present and column not in piece.columns:
                is_label = column.lower() in NAME_COLUMNS + _NOT_METRICS
                self._numeric[column] = not is_label and _are_mostly_numbers([value for _, value in present])
            if self._numeric.get(column) and not self._decimal:
                marked += [(line, value) for line, value in present if isinstance(value, str) and not value.isdigit()]
        if marked:
            self._decimal = decimal_mark(marked, self.path, table.delimiter)

    def _pieces(self) -> Iterator[CellTable]:
        form = form_of(self.path)
        if form not in READERS:
            yield read_cells(self.path, self._columns)
            return
        columns = None
        for text in _texts(self.path, form, self._columns or (*HEADER_NAMES, *NETWORK_COLUMNS)):
            table = read_table(text, self.path, form)
            if not table.columns and not table.rows:
                continue
            if columns is None:
                columns = self._network_columns(table)
            yield CellTable(table, columns)

    def _network_columns(self, table: Table) -> list[str]:
        if self._columns:
            return [table.column(name) for name in self._columns]
        try:
            return cell_columns(table)
        except ArcTextError:
            for name in NETWORK_COLUMNS:
                if found := table.find(name):
                    return [found]
            raise


def _are_mostly_numbers(values: list[Any]) -> bool:
    sample = values[:: 1 + len(values) // 200]
    numbers = sum(any(read_number(value, mark) is not None for mark in ".,") for value in sample)
    return 2 * numbers >= len(sample)


def names_network(value: Any) -> bool:
    """Whether a value is a .arc file, a zoo's model or a hash. A table cannot name anything that would run its code."""
    return isinstance(value, str) and bool(_NETWORK.fullmatch(value.strip()))


def _texts(path: str, form: str, names: Sequence[str]) -> Iterator[str]:
    """Whole records. Each piece has the header, then blank lines for the rows before it, to keep line numbers."""
    is_csv = READERS[form] is READERS["csv"]
    header = b""
    lines: list[bytes] = []  # of this piece
    lines_before = quotes = size = 0

    def piece() -> str:
        start = b""
        if lines_before:
            start = header + b"\n" * (lines_before - header.count(b"\n"))
        return decode(start + b"".join(lines), path)

    with opened(path) as file:
        read_line = partial(file.readline, MAX_BYTES + 1)
        top = untitled(decode(file.read(MAX_TITLE_LENGTH) + read_line(), path), names) if is_csv else ""
        for line in chain(io.BytesIO(top.encode()), iter(read_line, b"")):
            size += len(line)
            limits.check(size, MAX_BYTES, "bytes in a piece of a table")
            lines.append(line)
            if is_csv:
                quotes += line.count(b'"')
            if quotes % 2:  # the record goes on in the next line
                continue
            if is_csv and not header and b"".join(lines).strip(b' \t\r\n,;"'):
                header = b"".join(lines)
                if is_row_of_cells(decode(header, path)):  # the table has no header
                    header = b"\n"
            if len(lines) >= LINES_PER_PIECE and form != "json":
                yield piece()
                lines_before += len(lines)
                lines, size = [], 0
    yield piece()

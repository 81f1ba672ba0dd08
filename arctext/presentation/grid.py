"""A table of text cells, laid out for a terminal or as Markdown."""

import re
from collections.abc import Collection, Sequence

Cells = Sequence[str]


def aligned(headings: Cells, rows: Sequence[Cells | str | None], right: Collection[str]) -> list[str]:
    """`right` names the right-aligned columns. Among the rows, a string is a line of its own and None is a rule."""
    widths = [max(map(len, column)) for column in zip(headings, *with_cells(rows))]
    justifiers = [str.rjust if name in right else str.ljust for name in headings]
    lines = []
    for row in headings, None, *rows:
        if row is None:
            lines.append("-" * (sum(widths) + 2 * len(widths) - 2))
        elif isinstance(row, str):
            lines.append(row)
        else:
            cells = [justify(cell, width) for justify, cell, width in zip(justifiers, row, widths)]
            lines.append("  ".join(cells).rstrip())
    return lines


def with_cells(rows: Sequence[Cells | str | None]) -> list[Cells]:
    """The rows that are neither a rule nor a line of their own."""
    return [row for row in rows if row and not isinstance(row, str)]


def markdown(headings: Cells, rows: Sequence[Cells | str | None], right: Collection[str]) -> list[str]:
    """The same as one Markdown table, in which a line of its own is a row in bold."""

    def cell(text: str) -> str:
        indent = "&nbsp;" * (len(text) - len(text.lstrip()))
        return indent + re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text.lstrip())

    def line(cells: Cells) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [line(headings), line(["---:" if name in right else "---" for name in headings])]
    for row in filter(None, rows):
        if isinstance(row, str):
            lines.append(line([f"**{cell(row)}**" if name == "layers" else "" for name in headings]))
        else:
            lines.append(line(list(map(cell, row))))
    return lines

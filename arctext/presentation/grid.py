"""A table of text cells, laid out for a terminal or as Markdown."""

import re
from collections.abc import Collection, Sequence

Cells = Sequence[str]


def aligned(headings: Cells, rows: Sequence[Cells | str | None], right: Collection[str]) -> list[str]:
    """`right` names the right-aligned columns. Among the rows, a string is a line of its own and None is a rule."""
    widths = [max(map(len, column)) for column in zip(headings, *(x for x in rows if x and not isinstance(x, str)))]
    layout = "  ".join(f"{{:{'<>'[name in right]}{width}}}" for name, width in zip(headings, widths))
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    return [
        rule if row is None else row if isinstance(row, str) else layout.format(*row).rstrip()
        for row in (headings, None, *rows)
    ]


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

"""Puts pictures into one HTML file, with the style and the script that lie beside this module.

Every string enters the page through `html.escape`, or as Graphviz's SVG, so text stays text.
"""

import html
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple

_CLOSE_BUTTON = '<button class="close" title="Close (Escape)" aria-label="Close">&times;</button>'


class Panel(NamedTuple):
    svg: str
    colour: str  # of its frame
    opener: tuple[int, int] | None  # the numbers of the panel and the box that open it


def page(title: str, notes: Sequence[tuple[str, Sequence[int]]], panels: Iterable[Panel]) -> str:
    """Each note is a line of text, with the numbers of the first panel's boxes that it leads to."""
    return Template(_packaged("page.html")).substitute(
        title=html.escape(title),
        style=_packaged("page.css"),
        script=_packaged("page.js"),
        notes=_notes(title, notes),
        panels="".join(map(_panel, panels)),
    )


def _packaged(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _notes(title: str, notes: Sequence[tuple[str, Sequence[int]]]) -> str:
    if not notes:
        return ""
    lines = [f"<h1>{html.escape(title)}</h1>"]
    for text, boxes in notes:
        if boxes:
            numbers = " ".join(map(str, boxes))
            lines.append(f'<button data-boxes="{numbers}" title="Go to its next place">{html.escape(text)}</button>')
        else:
            lines.append(f"<p>{html.escape(text)}</p>")
    return "\n".join(["<aside>", *lines, "</aside>"])


def _panel(panel: Panel) -> str:
    if panel.opener is None:
        return f'<div class="panel">{panel.svg}</div>\n'
    parent, box = panel.opener
    attributes = f'data-parent="{parent}" data-box="{box}" style="--frame: {html.escape(panel.colour)}" hidden'
    return f'<div class="panel" {attributes}>{_CLOSE_BUTTON}{panel.svg}</div>\n'

"""Boxes and arrows, laid out by the Graphviz in pygraphviz's wheel, and saved as SVG, PNG, HTML or DOT.

Every string enters the DOT source through `_quoted`, so text stays text.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from arctext import limits
from arctext.errors import ArcTextError, LimitError
from arctext.files import StrPath, replacing
from arctext.presentation.page import Panel, page

if TYPE_CHECKING:
    import networkx as nx

FORMATS = ("svg", "png", "html", "dot")
# Graphviz's work grows with the boxes, and with the rows that each arrow crosses.
MOST_BOXES = 5_000
MOST_CROSSED_ROWS = 30_000
LABEL_CHARACTERS, DETAIL_CHARACTERS = 60, 200  # of one line

INK, WHITE = "#445060", "#ffffff"
BLUE, GREEN, ORANGE, PURPLE, GREY = "#d6e6fa", "#d8f0dc", "#fde7c8", "#e8def8", "#eceff3"
PALETTE = (BLUE, GREEN, ORANGE, PURPLE, "#fadadd", "#d3f0f0", "#f5f0c4", GREY)

_MOST_LINES = 400  # of a label, or of a box's details
_OPENED_BOXES = 20_000  # in all the panels of a page; past it, further blocks stay closed
_PNG_INCHES = 300  # at 96 dots an inch, within the 32,767 pixels that the renderer can make
# Many arrows side by side would take minutes to curve and balance, so past this they are drawn straight.
_TANGLED = 150_000
_QUICK_LAYOUT = {"splines": "false", "nslimit": "0.2", "mclimit": "0.1"}
_LAYING_OUT = threading.Lock()  # Graphviz has global state


class Fills(dict[str, str]):
    """Gives each new label the palette's next colour."""

    def __missing__(self, label: str) -> str:
        self[label] = PALETTE[len(self) % len(PALETTE)]
        return self[label]


class Box(NamedTuple):
    label: str
    details: str = ""  # shown on hover, focus or tap
    fill: str = GREY
    outline: str = INK
    small: bool = False  # a junction, not a layer
    stacked: bool = False  # it stands for several alike
    inside: Callable[[], Picture] | None = None  # what a click on the page opens


class Arrow(NamedTuple):
    source: Hashable
    target: Hashable
    label: str = ""
    colour: str = INK
    dashed: bool = False


class Note(NamedTuple):
    """A line that the page shows before the picture."""

    text: str
    places: Sequence[Hashable] = ()  # the keys of the boxes that it leads to


@dataclass
class Picture:
    title: str = ""
    boxes: dict[Hashable, Box] = field(default_factory=dict)
    arrows: list[Arrow] = field(default_factory=list)
    insets: list[Picture] = field(default_factory=list)  # drawn beside it, each in a frame
    fill: str = WHITE  # of its frame
    notes: list[Note] = field(default_factory=list)

    def dot(self) -> str:
        lines = [
            "digraph network {",
            f"graph [label={_quoted(self.title, 2 * LABEL_CHARACTERS)} labelloc=t fontname=Helvetica fontsize=12",
            "  ranksep=0.25 nodesep=0.25 pad=0.2 nslimit=20 mclimit=0.5]",
            'node [shape=box style="rounded,filled" fontname=Helvetica fontsize=10 margin="0.12,0.04" height=0.3]',
            "edge [arrowsize=0.6 fontname=Helvetica fontsize=9]",
        ]
        if not self.insets:
            return "\n".join([*lines, *self._statements("n"), "}\n"])
        lines += ['subgraph cluster_network { label=" " peripheries=0 margin=14', *self._statements("n"), "}"]
        for index, inset in enumerate(self.insets):
            style = f'style="rounded,filled" color={_quoted(inset.fill)} fillcolor={_quoted(inset.fill + "40")}'
            lines.append(f"subgraph cluster_{index} {{ label={_quoted(inset.title)} {style} penwidth=2 margin=14")
            lines += [*inset._statements(f"inset{index}n"), "}"]
        return "\n".join([*lines, "}\n"])

    def _statements(self, prefix: str) -> Iterator[str]:
        names = {key: f"{prefix}{index}" for index, key in enumerate(self.boxes)}
        for key, box in self.boxes.items():
            yield f"{names[key]} [{_box_attributes(box)}]"
        for arrow in self.arrows:
            yield f"{names[arrow.source]} -> {names[arrow.target]} [{_arrow_attributes(arrow)}]"

    def svg(self) -> str:
        document = self._rendered("svg").decode()
        return document[document.index("<svg") :]

    def png(self) -> bytes:
        return self._rendered("png", size=f"{_PNG_INCHES},{_PNG_INCHES}")

    def html(self) -> str:
        """One offline page, with pan, zoom, search, each box's details, and boxes that open on a click."""
        numbers = {key: number for number, key in enumerate(self.boxes)}
        notes = [(_printable(note.text), [numbers[key] for key in note.places]) for note in self.notes]
        return page(_printable(self.title.partition("\n")[0]), notes, self._panels())

    def _panels(self) -> Iterator[Panel]:
        """The picture and all that opens from it, breadth first."""
        queue: list[tuple[Picture, tuple[int, int] | None]] = [(replace(self, insets=[]), None)]
        boxes = 0
        for number, (picture, opener) in enumerate(queue):
            yield Panel(picture.svg(), picture.fill, opener)
            for index, box in enumerate(picture.boxes.values()):
                if box.inside and boxes <= _OPENED_BOXES:
                    inside = box.inside()
                    if inside._fits():
                        boxes += len(inside.boxes)
                        queue.append((inside, (number, index)))

    def _fits(self) -> bool:
        return len(self.boxes) <= MOST_BOXES and sum(self._arrows_below_each_row()) <= MOST_CROSSED_ROWS

    def save(self, path: StrPath) -> None:
        """The suffix chooses the format."""
        content = getattr(self, format_of(path))()
        with replacing(path) as scratch:
            scratch.write_bytes(content if isinstance(content, bytes) else content.encode())

    def _repr_svg_(self) -> str | None:
        """A notebook falls back on `repr` for what is too large to lay out."""
        try:
            return self.svg()
        except LimitError:
            return None

    def __repr__(self) -> str:
        return f"<Picture of {len(self.boxes)} boxes>"

    def _rendered(self, form: str, **settings: str) -> bytes:
        import pygraphviz

        try:
            frames = self, *self.insets
            limits.check(sum(len(frame.boxes) for frame in frames), MOST_BOXES, "boxes to lay out")
            widths = [width for frame in frames for width in frame._arrows_below_each_row()]
            limits.check(sum(widths), MOST_CROSSED_ROWS, "rows crossed by arrows")
        except LimitError as error:
            raise LimitError(f"{error}; a .dot file has no limit") from None
        if sum(width**2 for width in widths) > _TANGLED:
            settings |= _QUICK_LAYOUT
        with _LAYING_OUT:
            graph = pygraphviz.AGraph(string=self.dot())
            graph.graph_attr.update(settings)
            return graph.draw(format=form, prog="dot")

    def _arrows_below_each_row(self) -> list[int]:
        sources = defaultdict(list)
        for arrow in self.arrows:
            sources[arrow.target].append(arrow.source)
        try:
            order = list(TopologicalSorter(sources).static_order())
        except CycleError:  # the two sides of a diff can disagree on what comes first
            return [1] * len(self.arrows)
        rows: dict[Hashable, int] = {}
        for key in order:
            rows[key] = 1 + max((rows[source] for source in sources[key]), default=0)
        first_use: dict[Hashable, int] = {}  # a box without sources sits just above its first use
        for source, target, *_ in self.arrows:
            if not sources[source]:
                first_use[source] = min(first_use.get(source, len(rows)), rows[target] - 1)
        rows |= first_use
        opened = Counter(rows[arrow.source] for arrow in self.arrows)
        opened.subtract(rows[arrow.target] for arrow in self.arrows)
        return list(accumulate(opened[row] for row in range(len(rows) + 1)))


def format_of(path: StrPath) -> str:
    form = Path(path).suffix[1:].lower()
    if form not in FORMATS:
        raise ArcTextError(f"cannot tell a format from {path}: the name must end in .{', .'.join(FORMATS)}")
    return form


def dag_picture(graph: nx.DiGraph, title: str = "") -> Picture:
    """A networkx DAG. Nodes may have `label`, `details` and `fill`, and edges `label`. Equal labels look alike."""
    picture, fills = Picture(title), Fills()
    for key, data in graph.nodes(data=True):
        label = str(data.get("label", key))
        fill = data.get("fill") or fills[label]
        picture.boxes[key] = Box(label, str(data.get("details", "")), str(fill))
    picture.arrows = [Arrow(a, b, str(data.get("label", ""))) for a, b, data in graph.edges(data=True)]
    return picture


def _box_attributes(box: Box) -> str:
    details = (box.details or box.label).replace("\\", "\\\\")  # a tooltip is unescaped twice
    text = f"label={_quoted(box.label)} tooltip={_quoted(details, DETAIL_CHARACTERS)}"
    text += f" fillcolor={_quoted(box.fill)} color={_quoted(box.outline)}"
    if box.small:
        text += ' width=0.25 height=0.25 margin="0.06,0.02"'
    if box.outline != INK:
        text += " penwidth=2"
    if box.stacked:
        text += " peripheries=2"
    return text


def _arrow_attributes(arrow: Arrow) -> str:
    text = f"color={_quoted(arrow.colour)}"
    if arrow.dashed:
        text += " style=dashed"
    if arrow.label:
        text += f" label={_quoted(' ' + arrow.label)}"
    return text


def _shown(line: str, width: int) -> str:
    if len(line) > width:
        line = line[: width - 3] + "..."
    return _printable(line)


def _printable(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(character if character.isprintable() else "?" for character in line)


def _quoted(text: str, width: int = LABEL_CHARACTERS) -> str:
    """Graphviz reads backslash escapes and XML entities inside a quoted string."""
    lines = (_shown(line, width) for line in text.split("\n")[:_MOST_LINES])
    escaped = (line.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'

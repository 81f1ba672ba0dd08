"""`draw`: the picture of a network, a diff, a cell or a labelled DAG."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from arctext.architecture import Architecture
from arctext.cells import Cell
from arctext.cells.graph import NO_LABEL
from arctext.diffing.diff import Diff
from arctext.errors import ArcTextError
from arctext.files import StrPath
from arctext.presentation.block_picture import BlockPictures
from arctext.presentation.diff_picture import diff_picture
from arctext.presentation.picture import WHITE, Arrow, Box, Fills, Picture, dag_picture, format_of
from arctext.presentation.unit_picture import network_title, unit_picture
from arctext.stages.blocks import blocks

if TYPE_CHECKING:
    import networkx as nx


def draw(
    subject: Architecture | Diff | Cell | nx.DiGraph,
    path: StrPath | None = None,
    *,
    units: bool = False,
    names: tuple[str, str] | None = None,
) -> Picture:
    """`arctext.draw`, once any name has been opened."""
    if path is not None:
        format_of(path)
    if isinstance(subject, Architecture) and units:
        picture = unit_picture(subject)
    elif isinstance(subject, Architecture):
        picture = BlockPictures(blocks(subject)).network(network_title(subject))
    elif isinstance(subject, Diff):
        picture = diff_picture(subject, units, names)
    elif isinstance(subject, Cell):
        picture = _cell_picture(subject)
    elif hasattr(subject, "successors"):
        picture = dag_picture(subject)
    else:
        raise ArcTextError(f"draw takes an Architecture, a diff, a cell or a DiGraph, not {type(subject).__name__}")
    if path is not None:
        picture.save(path)
    return picture


def _cell_picture(cell: Cell) -> Picture:
    """Each operation is a coloured box, whether the cell has them on its vertices or on its edges."""
    graph, fills = cell.graph(), Fills()
    picture = Picture(f"{cell.space} cell {cell.hash[:12]}")
    for vertex, label in enumerate(graph.labels):
        fill = WHITE if graph.edge_labels else fills[label]
        picture.boxes[vertex] = Box(_cell_label(label), fill=fill)
        for index, (source, operation) in enumerate(graph.entering(vertex)):
            if operation == NO_LABEL:
                picture.arrows.append(Arrow(source, vertex))
            else:
                edge = vertex, index
                picture.boxes[edge] = Box(_cell_label(operation), fill=fills[operation])
                picture.arrows += Arrow(source, edge), Arrow(edge, vertex)
    return picture


def _cell_label(label: str) -> str:
    """A label is JSON. A string is shown without its quotes."""
    if label == NO_LABEL:
        return ""
    value = json.loads(label)
    return value if isinstance(value, str) else label

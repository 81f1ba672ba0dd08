"""The pictures of a search and of an evaluation. A class's name is drawn as plain text, never as mathematics."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path as Curve
from torch import Tensor

from arctext.cells.darts import Block, DartsCell
from arctext.cells.operations import DARTS_CANDIDATES
from arctext.files import replacing

TITLES = ("normal block", "reduction block")


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
        figure.savefig(scratch, dpi=110)


def draw_cells(cell: DartsCell, path: Path) -> None:
    figure = Figure(figsize=(10, 8), layout="constrained")
    for axes, block, title in zip(figure.subplots(2), (cell.normal, cell.reduce), TITLES):
        _draw_block(axes, block)
        axes.set_title(title)
    _save(figure, path)


def _draw_block(axes: Axes, block: Block) -> None:
    """Each node has a row of its own. An edge drops from its source's column and runs along its target's row."""
    nodes = [0, 1, *block.nodes()]
    place = {node: (index, -index) for index, node in enumerate(nodes)}
    end = len(nodes) + 0.3, -(len(nodes) + 1) / 2

    def arrow(points: list[tuple[float, float]], colour: str) -> None:
        axes.add_patch(
            FancyArrowPatch(path=Curve(points), arrowstyle="-|>", mutation_scale=12, color=colour, fill=False)
        )

    for node in nodes:
        x, y = place[node]
        if node < 2:
            name, colour = f"block k-{2 - node}", "#cfe8cf"
        else:
            name, colour = f"node {node}", "#cfe0f5"
        axes.text(x, y, name, ha="center", va="center", bbox={"boxstyle": "round,pad=0.7", "fc": colour, "ec": "grey"})
        entering = sorted((edge for edge in block.edges if edge.target == node), key=lambda edge: -edge.source)
        for lane, edge in zip((0.17, -0.17), entering):
            start = place[edge.source]
            colour = f"C{DARTS_CANDIDATES.index(edge.operation)}"
            arrow([start, (start[0], y + lane), (x - 0.3, y + lane)], colour)
            axes.text(start[0] + 0.04, y + lane + 0.04, edge.operation, color=colour, fontsize=8)
        if node in block.concat:
            arrow([(x, y), (end[0] - 0.8, y), (end[0] - 0.3, end[1])], "grey")
    axes.text(
        *end, "concat", ha="center", va="center", bbox={"boxstyle": "round,pad=0.7", "fc": "#f5e8b8", "ec": "grey"}
    )
    axes.set(xlim=(-0.6, end[0] + 0.6), ylim=(0.4 - len(nodes), 0.6))
    axes.set_axis_off()


def draw_operation_weights(history: Sequence[tuple[int, Tensor]], path: Path) -> None:
    """Each candidate's softmax weight after every epoch, averaged over the edges; a pruned one counts as zero."""
    phases = [phase for phase, _ in history]
    shares = torch.stack([mixture for _, mixture in history]).mean(2)
    figure = Figure(figsize=(11, 4), layout="constrained")
    for kind, (axes, title) in enumerate(zip(figure.subplots(1, 2, sharey=True), TITLES)):
        axes.plot(range(1, len(history) + 1), shares[:, kind].numpy(), label=DARTS_CANDIDATES)
        for phase in sorted(set(phases))[1:]:
            axes.axvline(phases.index(phase) + 0.5, color="grey", linestyle=":")
        axes.set(title=title, xlabel="epoch (dotted: pruning)", ylabel="" if kind else "mean weight over the edges")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    _save(figure, path)


def draw_confusion(confusion: Tensor, classes: Sequence[str], path: Path) -> None:
    side = min(4 + 0.3 * len(classes), 20)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    shares = confusion / confusion.sum(1, keepdim=True).clamp(min=1)
    figure.colorbar(
        axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.7
    )
    if len(classes) <= 60:
        names = [_caption(name) for name in classes]
        axes.set_xticks(range(len(classes)), names, rotation=90, parse_math=False)
        axes.set_yticks(range(len(classes)), names, parse_math=False)
        for row, column in confusion.nonzero().tolist():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(int(confusion[row, column])), ha="center", va="center", color=colour, fontsize=7)
    axes.set(xlabel="predicted class", ylabel="true class")
    _save(figure, path)


def draw_activation_maps(images: Tensor, maps: Tensor, captions: Sequence[tuple[str, str]], path: Path) -> None:
    """`captions` holds each image's true and predicted class."""
    columns = min(5, len(images))
    rows = -(-len(images) // columns)
    figure = Figure(figsize=(2.2 * columns, 2.4 * rows), layout="constrained")
    for number, (image, heat, (truth, predicted)) in enumerate(zip(images, maps, captions), 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(image.permute(1, 2, 0).numpy(), extent=(0, 1, 0, 1))
        axes.imshow(heat.numpy(), extent=(0, 1, 0, 1), cmap="jet", alpha=0.4, interpolation="bicubic")
        title = _caption(truth) if truth == predicted else f"{_caption(truth)}, taken for {_caption(predicted)}"
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
    _save(figure, path)


def _caption(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name[:30])

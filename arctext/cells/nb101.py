"""NAS-Bench-101 cells: an upper triangular adjacency matrix, with an operation on each vertex."""

import json
import re
from collections.abc import Sequence
from typing import Any, Self

from arctext import limits, ops
from arctext.architecture import Architecture
from arctext.cells.cell import Cell, InputSize
from arctext.cells.expansion import Setting, apply, stem_name
from arctext.cells.graph import MAX_VERTICES, Graph, label
from arctext.cells.operations import NASBENCH101, conv_norm_relu, known
from arctext.errors import ArcTextError

CIFAR = Setting(128, 3, 10, (3, 32, 32))
_LABELS = {name: label(name) for name in ("input", *NASBENCH101, "output")}


class NasBench101Cell(Cell):
    """Holds the vertices on a path from the input to the output, in the order given, with the sources of each."""

    space = "nasbench101"

    def __init__(self, sources: Sequence[Sequence[int]], operations: Sequence[str]) -> None:
        if operations[0] != "input" or operations[-1] != "output" or not NASBENCH101.keys() >= set(operations[1:-1]):
            raise ArcTextError("the first operation must be input and the last output, and no other may be either")
        fed = {0}
        for vertex, own in enumerate(sources):
            if not fed.isdisjoint(own):
                fed.add(vertex)
        live = {len(sources) - 1}
        for vertex in range(len(sources) - 1, 0, -1):
            if vertex in live:
                live.update(sources[vertex])
        live &= fed
        if not live:
            raise ArcTextError("the cell has no path from its input to its output")
        if len(live) < len(sources):
            index = {vertex: position for position, vertex in enumerate(sorted(live))}
            sources = [[index[source] for source in sources[vertex] if source in live] for vertex in index]
            operations = [operations[vertex] for vertex in index]
        self.sources, self.ops = list(map(list, sources)), list(operations)

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        names = [known(json.loads(name), _LABELS, "NAS-Bench-101") for name in graph.labels]
        return cls([sorted(set(own)) for own in graph.sources], names)

    @property
    def matrix(self) -> list[list[int]]:
        return [[int(source in own) for own in self.sources] for source in range(len(self.sources))]

    def graph(self) -> Graph:
        return Graph([_LABELS[name] for name in self.ops], self.sources)

    def __str__(self) -> str:
        return f"ModelSpec(matrix={self.matrix}, ops={self.ops})"

    def network(
        self,
        *,
        channels: int | None = None,
        depth: int | None = None,
        classes: int | None = None,
        input_size: InputSize | None = None,
        stem: str | None = None,
    ) -> Architecture:
        stem_name(stem)
        setting = CIFAR.updated(channels, depth, classes, input_size)
        image = setting.image(3 * sum(map(len, self.sources)))
        x = apply(conv_norm_relu(3), image, setting.channels)
        for stage in range(3):
            if stage:
                x = ops.make(ops.MAX_POOL, x, kernel=2, stride=2, ceil_mode=True)
            widths = self._widths(setting.channels << stage)
            for _ in range(setting.depth):
                x = self._expand(x, widths)
        return setting.classify(image, x)

    def _widths(self, total: int) -> list[int]:
        """The output's width is shared among its inner sources; any other vertex is as wide as its widest reader."""
        widths = [0] * (len(self.ops) - 1) + [total]
        concatenated = [source for source in self.sources[-1] if source]
        if len(concatenated) > total:
            raise ArcTextError(f"{total} channels cannot be shared among {len(concatenated)} vertices")
        for position, vertex in enumerate(concatenated):
            widths[vertex] = total // len(concatenated) + (position < total % len(concatenated))
        for vertex in range(len(self.ops) - 2, 0, -1):
            for source in self.sources[vertex]:
                if source not in concatenated:
                    widths[source] = max(widths[source], widths[vertex])
        return widths

    def _expand(self, x: ops.Node, widths: list[int]) -> ops.Node:
        states = [x]
        for name, sources, width in zip(self.ops[1:], self.sources[1:], widths[1:]):
            terms = [states[source] for source in sources if source]
            if name != "output":
                terms = [ops.make(ops.SLICE, term, axes=(1,), start=(0,), stop=(width,)) for term in terms]
            elif terms:
                terms = [ops.make(ops.CONCAT, *terms)]
            if 0 in sources:
                terms.append(apply(conv_norm_relu(1), x, width))
            states.append(apply(NASBENCH101.get(name, ()), ops.make(ops.ADD, *terms), width))
        return states[-1]


def nasbench101(matrix: Any, ops: Any) -> NasBench101Cell:
    """A cell of NAS-Bench-101.

    Args:
        matrix: The adjacency matrix, as lists, an array, or digits such as "011/001/000".
        ops: The operation of each vertex, from "input" to "output".
    """
    if isinstance(ops, str):
        ops = re.findall(r"[^\s,;/'\"\[\]()]+", ops)
    if isinstance(matrix, str):
        matrix = _read_matrix(matrix)
    try:
        rows = matrix.tolist() if hasattr(matrix, "tolist") else matrix
        names = [name if name in _LABELS else known(name, _LABELS, "NAS-Bench-101") for name in ops]
        size = len(names)
        limits.check(size, MAX_VERTICES, "vertices in a cell")
        if size < 2 or len(rows) != size or set(map(len, rows)) != {size}:
            raise ArcTextError(
                f"the matrix needs a row and a column for each operation (there are {size}), two at least"
            )
        sources: list[list[int]] = [[] for _ in names]
        for source, row in enumerate(rows):
            for target, entry in enumerate(row):
                if entry != 0:
                    if entry != 1 or target <= source:
                        raise ArcTextError(
                            f"the matrix has {entry!r:.20} in row {source}, column {target}: "
                            "it must be upper triangular, of 0 and 1"
                        )
                    sources[target].append(source)
    except (TypeError, ValueError):
        raise ArcTextError("a NAS-Bench-101 cell needs a square matrix and a list of operations") from None
    return NasBench101Cell(sources, names)


def _read_matrix(text: str) -> list[list[int]]:
    if stray := re.search(r"[^01\s,;/\[\]()]", text):
        raise ArcTextError(f"the matrix has {stray[0]!r}: write it as rows of 0 and 1, such as 011/001/000")
    digits = [int(digit) for digit in text if digit in "01"]
    size = round(len(digits) ** 0.5)
    parts = re.split(r"[;/\])]", text)
    rows = list(filter(None, (re.findall("[01]", part) for part in parts)))
    if size * size != len(digits) or (len(rows) > 1 and any(len(row) != size for row in rows)):
        raise ArcTextError(f"the matrix {text[:80]!r} is not square")
    return [digits[row * size : (row + 1) * size] for row in range(size)]

"""NAS-Bench-201 cells: four nodes, each the sum of an operation on every earlier one.

A cell is identified by what it computes: its graph is the core's normal form of one instance of it.
"""

import itertools
import re
from collections.abc import Sequence
from functools import cache
from typing import Self

from arctext import ops
from arctext.architecture import Architecture
from arctext.cells.cell import Cell, InputSize
from arctext.cells.expansion import Setting, apply, stem_name, zeros
from arctext.cells.graph import Graph, label
from arctext.cells.operations import NASBENCH201, NONE, Conv, Norm, Relu, known, relu_conv_norm
from arctext.errors import ArcTextError
from arctext.graph.rewrite import rewrite
from arctext.rules.exact import EXACT

CIFAR = Setting(16, 5, 10, (3, 32, 32))
NODES = (1, 2, 3)
EDGES = tuple((source, target) for target in NODES for source in range(target))
EXAMPLE = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|avg_pool_3x3~1|nor_conv_1x1~2|"

_VERTICES = {
    ops.INPUT: "input",
    ops.OUTPUT: "output",
    ops.ADD: "sum",
    ops.CONSTANT: "zero",
    ops.AVG_POOL: "avg_pool_3x3",
}


class NasBench201Cell(Cell):
    """`ops` has an operation for each of `EDGES`."""

    space = "nasbench201"

    def __init__(self, operations: Sequence[str]) -> None:
        self.ops = tuple(operations)

    @classmethod
    def from_string(cls, notation: str) -> Self:
        nodes = [[part for part in node.split("|") if part] for node in re.sub(r"\s", "", notation).split("+")]
        if [len(node) for node in nodes] != list(NODES):
            raise ArcTextError(f"a NAS-Bench-201 cell has nodes of one, two and three edges, as in {EXAMPLE}")
        operations = []
        for target, node in zip(NODES, nodes):
            by_source = {source: name for name, _, source in (edge.partition("~") for edge in node)}
            sources = [str(source) for source in range(target)]
            if by_source.keys() != set(sources):
                raise ArcTextError(f"node {target} needs one edge from each of ~{', ~'.join(sources)}")
            operations += [known(by_source[source], NASBENCH201, "NAS-Bench-201") for source in sources]
        return cls(operations)

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """The first encoding of that graph that has no dead convolution."""
        counts = (graph.labels.count(label(name)) for name in ("nor_conv_1x1", "nor_conv_3x3"))
        if operations := _encodings(*counts).get(graph.text()):
            return cls(operations)
        raise ArcTextError("no NAS-Bench-201 cell has this text")

    def graph(self) -> Graph:
        index: dict[ops.Node, int] = {}
        labels: list[str] = []
        sources = []
        image = CIFAR.image(len(EDGES))
        for node in rewrite(ops.topological([ops.make(ops.OUTPUT, self._expand(image))]), EXACT):
            if node.op in (ops.RELU, ops.BATCH_NORM):  # parts of a convolution's vertex
                index[node] = index[node.inputs[0]]
            else:
                index[node] = len(labels)
                labels.append(label(_VERTICES.get(node.op) or "nor_conv_{}x{}".format(*node.attrs["kernel"])))
                sources.append([index[operand] for operand in node.inputs])
        return Graph(labels, sources)

    def __str__(self) -> str:
        nodes = [
            [f"{name}~{source}" for name, (source, target) in zip(self.ops, EDGES) if target == node] for node in NODES
        ]
        return "+".join(f"|{'|'.join(edges)}|" for edges in nodes)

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
        image = setting.image(3 * len(EDGES))
        x = apply((Conv(3, 3), Norm()), image, setting.channels)
        for stage in range(3):
            if stage:
                x = _residual_reduction(x)
            for _ in range(setting.depth):
                x = self._expand(x)
        return setting.classify(image, apply((Norm(), Relu()), x, x.shape[1]))

    def _expand(self, x: ops.Node) -> ops.Node:
        states = [x]
        for node in NODES:
            terms = [
                apply(NASBENCH201[name], states[source], x.shape[1])
                for name, (source, target) in zip(self.ops, EDGES)
                if target == node and name != NONE
            ]
            if not terms:
                states.append(zeros(x))
            elif len(terms) == 1:
                states.append(terms[0])
            else:
                states.append(ops.make(ops.ADD, *terms))
        return states[-1]


def _residual_reduction(x: ops.Node) -> ops.Node:
    width = 2 * x.shape[1]
    main = apply(relu_conv_norm(3), apply(relu_conv_norm(3), x, width, 2), width)
    shortcut = apply((Conv(1, 1),), ops.make(ops.AVG_POOL, x, kernel=2, stride=2, ceil_mode=True), width)
    return ops.make(ops.ADD, main, shortcut)


@cache
def _encodings(small: int, large: int) -> dict[str, tuple[str, ...]]:
    """By text, the first encoding with that many 1x1 and 3x3 convolutions."""
    found: dict[str, tuple[str, ...]] = {}
    for operations in itertools.product(NASBENCH201, repeat=len(EDGES)):
        if operations.count("nor_conv_1x1") == small and operations.count("nor_conv_3x3") == large:
            found.setdefault(NasBench201Cell(operations).graph().text(), operations)
    return found

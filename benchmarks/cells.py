"""Cell hashing and genotype expansion, beside their peers: python -m benchmarks.cells"""

import random
from functools import partial

import networkx as nx
import numpy as np
import torch

from arctext import cells
from arctext.cells.operations import NASBENCH101
from arctext.cells.spaces import sample_space
from benchmarks.timing import seconds, table
from tests.cells.darts_model import Darts
from tests.cells.tables import DARTS_V2

NAMES = ["input", *NASBENCH101, "output"]


def weisfeiler_lehman(matrix, ops):
    graph = nx.DiGraph()
    graph.add_nodes_from((vertex, {"op": name}) for vertex, name in enumerate(ops))
    graph.add_edges_from(
        (source, target) for source, row in enumerate(matrix) for target, edge in enumerate(row) if edge
    )
    return nx.weisfeiler_lehman_graph_hash(graph, node_attr="op")


def nauty(pynauty, matrix, ops):
    adjacency = {source: [target for target, edge in enumerate(row) if edge] for source, row in enumerate(matrix)}
    colours = [{vertex for vertex, name in enumerate(ops) if name == colour} for colour in NAMES]
    graph = pynauty.Graph(len(ops), True, adjacency, [colour for colour in colours if colour])
    return pynauty.certificate(graph), tuple(map(len, colours))


def compare(title, contenders):
    """Each contender is a function and its cases. Ratios are to the first."""
    loops = [lambda work=work, cases=cases: [work(*case) for case in cases] for work, cases in contenders.values()]
    each = [total / len(cases) for total, (_, cases) in zip(seconds(*loops), contenders.values())]
    rows = [(name, f"{cost * 1e6:,.0f} us", f"{cost / each[0]:.2f}x") for name, cost in zip(contenders, each)]
    table((title, "CPU time", "ratio"), *rows)


def main():
    import pynauty
    import torchinfo
    from nasbench_pytorch.model.graph_util import hash_module

    torch.set_num_threads(1)
    chance, specs = random.Random(0), []
    while len(specs) < 2000:
        if len((cell := sample_space("nasbench101", chance)).ops) == 7:
            specs.append((cell.matrix, cell.ops))
    arrays = [(np.array(matrix), [NAMES.index(name) for name in ops]) for matrix, ops in specs]
    hashers = {
        "arctext": (lambda matrix, ops: cells.nasbench101(matrix, ops).hash, specs),
        "NAS-Bench-101's hash_module": (hash_module, arrays),
        "networkx Weisfeiler-Lehman": (weisfeiler_lehman, specs),
        "pynauty": (partial(nauty, pynauty), specs),
    }
    compare("Hashing a NAS-Bench-101 cell of 7 vertices, from its matrix", hashers)
    genotype = cells.parse(DARTS_V2)
    describers = {
        "arctext": (lambda: cells.parse(DARTS_V2).network().text, [()]),
        "torch model and torchinfo": (lambda: str(torchinfo.summary(Darts(genotype), (1, 3, 32, 32), verbose=0)), [()]),
    }
    compare("DARTS_V2, 20 cells, from genotype to text", describers)


if __name__ == "__main__":
    main()

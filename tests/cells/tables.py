"""The published tables of cells, which lie outside the repository."""

import csv
import gzip
import json

from tests.data import data_file

DARTS_V2 = (
    "Genotype(normal=[('sep_conv_3x3', 0), ('sep_conv_3x3', 1), ('sep_conv_3x3', 0), ('sep_conv_3x3', 1), "
    "('sep_conv_3x3', 1), ('skip_connect', 0), ('skip_connect', 0), ('dil_conv_3x3', 2)], normal_concat=[2, 3, 4, 5], "
    "reduce=[('max_pool_3x3', 0), ('max_pool_3x3', 1), ('skip_connect', 2), ('max_pool_3x3', 1), ('max_pool_3x3', 0), "
    "('skip_connect', 2), ('skip_connect', 2), ('max_pool_3x3', 1)], reduce_concat=[2, 3, 4, 5])"
)
# The reference code makes a layer for each cell input, and this genotype's reduction cell never reads the newer one:
# a 1x1 convolution and a BatchNorm from 144 to 72 channels, and from 288 to 144.
UNREAD_PARAMETERS = {"SNAS_aggressive": (144 + 2) * 72 + (288 + 2) * 144}


def rows(name):
    with gzip.open(data_file(f"nas/{name}.csv.gz"), "rt") as lines:
        return list(csv.DictReader(lines))


def genotypes():
    return json.loads(data_file("nas/darts_genotypes.json").read_text())


def has_dead_edge(cell):
    """Whether a NAS-Bench-201 cell has a convolution whose node has no path to the output."""
    edges = list(zip(cell.ops, (0, 0, 1, 0, 1, 2), (1, 2, 2, 3, 3, 3)))
    live = {3}
    for name, source, target in reversed(edges):
        if name != "none" and target in live:
            live.add(source)
    return any("conv" in name and target not in live for name, _, target in edges)

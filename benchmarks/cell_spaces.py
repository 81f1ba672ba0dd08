"""The published cell spaces, whole, against their references: python -m benchmarks.cell_spaces"""

from collections import Counter, defaultdict

import torch

import arctext
from arctext import cells
from arctext.cells.spaces import enumerate_space
from tests.cells.tables import genotypes, has_dead_edge, rows


def nasbench101():
    encodings, hashes = 0, defaultdict(set)
    for cell in enumerate_space("nasbench101"):
        encodings += 1
        hashes[len(cell.ops)].add(cell.hash)
    print(f"101: {encodings:,} encodings, {len(set().union(*hashes.values())):,} hashes")
    print(f"101: by vertex count, { ({size: len(found) for size, found in hashes.items()}) }")
    table = rows("nb101_sample")
    equal = sum(cells.nasbench101(r["adjacency"], r["ops"]).network().parameters == int(r["params"]) for r in table)
    print(f"101: {equal:,} of {len(table):,} parameter counts equal the official ones", flush=True)


def nasbench201():
    pairs, counts, disconnected = set(), Counter(), {}
    for row in rows("nb201"):
        cell = cells.parse(row["arch"])
        network = cell.network()
        pairs.add((cell.hash, network.hash))
        if '"input"' not in cell.text:
            counts["disconnected"] += 1
            disconnected[network.hash] = network
        elif not has_dead_edge(cell):
            counts["live"] += 1
            counts["equal"] += network.parameters == int(row["params_cifar10_computed"])
    by_cell, by_network = map(set, zip(*pairs))
    print(f"201: {len(by_cell):,} cell hashes, {len(by_network):,} network hashes, {len(pairs):,} pairs of the two")
    print(f"201: {counts['equal']:,} of {counts['live']:,} parameter counts without dead edges equal the reference")
    ran = sum(arctext.build(network)(torch.randn(2, 3, 32, 32)).shape == (2, 10) for network in disconnected.values())
    print(f"201: {counts['disconnected']} disconnected cells give {len(disconnected)} networks, of which {ran} run")


def darts():
    counted = [entry for entry in genotypes() if entry["parameters"]]
    surplus = {e["name"]: e["parameters"] - cells.parse(e["genotype"]).network().parameters for e in counted}
    different = {name: amount for name, amount in surplus.items() if amount}
    print(
        f"DARTS: {len(counted) - len(different)} of {len(counted)} counts equal the reference; its surplus: {different}"
    )


def main():
    torch.set_num_threads(1)
    darts()
    nasbench201()
    nasbench101()


if __name__ == "__main__":
    main()

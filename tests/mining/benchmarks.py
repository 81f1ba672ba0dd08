"""The NAS-Bench tables as corpora, for the tests and benchmarks of mining."""

from pathlib import Path

import numpy as np

from arctext.mining import Corpus, add_sources
from tests.data import data_file

TABLES = {"201": "nas/nb201.csv.gz", "101": "nas/nb101_sample.csv.gz"}
METRICS = {"201": ("cifar10_valid", "cifar10_test"), "101": ("test_acc", "test_acc")}  # to train on, to score against


def corpus_of(space, folder):
    """Made on first use, and kept in the folder."""
    corpus = Corpus(Path(folder, f"nb{space}.db"))
    report = add_sources(corpus, data_file(TABLES[space]), jobs=-1)
    assert not report.failed, report.faults
    return corpus


def rows_of(corpus, space):
    """For each row of the table, in its order: the network, the label to train on, and the one to score against."""
    rows = []
    for digest in corpus:
        network = corpus[digest]
        rows += [(int(entry.details["index"]), network, entry.metrics) for entry in corpus.entries(digest)]
    rows.sort(key=lambda row: row[0])
    labels, truth = (np.array([metrics[name] for _, _, metrics in rows]) for name in METRICS[space])
    return [network for _, network, _ in rows], labels, truth

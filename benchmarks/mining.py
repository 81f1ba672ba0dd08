"""The corpus at scale, its behaviour under kills, and what the motif search and `similar` find."""

import argparse
import multiprocessing
import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from arctext.cells.spaces import enumerate_space
from arctext.mining import Corpus, Predictor, add_sources, similar
from arctext.mining.fingerprint import distances
from arctext.mining.items import Settings
from arctext.mining.layers import layer_graph
from tests.data import data_file
from tests.mining.benchmarks import TABLES, corpus_of, rows_of

ARCTEXT = [str(Path(sys.executable).with_name("arctext")), "corpus"]


@contextmanager
def timed(what):
    """CPU time includes child processes that have ended."""

    def now():
        used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return np.array([time.perf_counter(), sum(part.ru_utime + part.ru_stime for part in used)])

    start = now()
    yield
    print("{}: {:.2f} s wall, {:.2f} s CPU, load {:.1f}".format(what, *(now() - start), os.getloadavg()[0]), flush=True)


def command(*arguments):
    result = subprocess.run([*ARCTEXT, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout + "".join(result.stderr.splitlines(keepends=True)[-1:])


def add(folder):
    with tempfile.TemporaryDirectory() as scratch:
        for what in "command: add NAS-Bench-201", "command: the same again":
            with timed(what):
                print(command("add", "-c", f"{scratch}/a.db", "-j", 2, data_file(TABLES["201"])), end="")
        print(f"{os.path.getsize(f'{scratch}/a.db') / 1e6:.1f} MB")
        with Corpus(f"{scratch}/b.db") as corpus, timed("Python: add NAS-Bench-201 with one job"):
            add_sources(corpus, data_file(TABLES["201"]), jobs=1)


def rank(folder):
    with corpus_of("101", folder) as corpus:
        networks, scores, _ = rows_of(corpus, "101")
    with timed(f"Python: fit 424 and rank {len(networks) - 424:,}"):
        Predictor().fit(networks[:424], scores[:424]).predict(networks[424:], return_std=True)
    with Corpus(folder / "nb101.db") as corpus:
        for network, score in zip(networks[:424], scores):
            corpus.add(network, "label", "benchmark", {"label": score})
    with timed("command: the same, with 5-fold cross-validation"):
        print(command("predict", "-c", folder / "nb101.db", "-m", "label", "-n", 3), end="")


def resident_megabytes():
    """Of this process and its workers."""
    return sum(process.memory_info().rss for process in [psutil.Process(), *psutil.Process().children()]) / 1e6


def write_cells(path, count):
    """The first distinct cells of NAS-Bench-101."""
    found, cells = {}, enumerate_space("nasbench101")
    while len(found) < count:
        cell = next(cells)
        found.setdefault(cell.hash, "/".join("".join(map(str, row)) for row in cell.matrix) + "," + " ".join(cell.ops))
    path.write_text("\n".join(["adjacency,ops", *found.values()]))


def scale(folder):
    table = folder / "many.csv"
    writer = multiprocessing.Process(target=write_cells, args=[table, 100_000])  # leaves this one's memory alone
    writer.start()
    writer.join()
    memory = {}

    def progress(report, _):
        step = -(-report.added // 20_000) * 20_000
        memory[step] = max(memory.get(step, 0), round(resident_megabytes()))

    with Corpus(folder / "many.db") as corpus:
        with timed("Python: add 100,000 (the workers' CPU is not counted)"):
            add_sources(corpus, table, settings=Settings(skeleton={"depth": 1}), jobs=2, progress=progress)
        print(f"{len(corpus):,} networks in {corpus.path.stat().st_size / 1e6:.0f} MB; most MB resident up to", memory)
        hashes = random.Random(0).sample(list(corpus), 5_000)
        with timed("10,000 look-ups, half of them misses"):
            assert sum(digest in corpus for found in hashes for digest in (found, found[::-1])) == 5_000
        with timed("5,000 texts by hash"):
            for digest in hashes:
                corpus[digest]
        with timed("Python: similar, 10 times"):
            for digest in hashes[:10]:
                similar(corpus, corpus[digest])
        corpus[hashes[0]].save(folder / "query.arc")
    for query in hashes[0], folder / "query.arc":
        with timed(f"command: similar, to a {'file' if isinstance(query, Path) else 'hash'}"):
            command("similar", "-c", folder / "many.db", query)


def zoo(folder):
    path = folder / "torchvision.db"
    with timed("command: add torchvision"):
        print(command("add", "-c", path, "torchvision:*"), end="")
    for arguments in ["motifs"], ["similar", "torchvision:resnet50"]:
        with timed(f"command: {arguments[0]}"):
            print(command(*arguments, "-c", path), end="")


def motifs(folder):
    with corpus_of("201", folder) as corpus:
        hashes = list(corpus)
        graphs = [layer_graph(corpus[digest].text) for digest in hashes]
        found = 0
        for index in range(20):
            tenth = np.sort(distances(graphs[index], graphs))[10]
            found += sum(near.distance <= tenth + 1e-9 for near in similar(corpus, corpus[hashes[index]]))
        print(f"similar found {found} of the 200 nearest that comparing all gives")
    with timed("command: motifs on half of NAS-Bench-201"):
        print(command("motifs", "-c", folder / "nb201.db", "-m", "cifar10_test", "--holdout"), end="")


def kills(folder):
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        path, table = Path(scratch, "a.db"), Path(scratch, "cells.csv")
        write_cells(table, 12_000)
        arguments = ["add", "-c", str(path), str(table), "--depth", "1", "-j", "1"]
        kept = killed = 0
        while killed < 20:
            process = subprocess.Popen([*ARCTEXT, *arguments], stderr=subprocess.PIPE, text=True)
            time.sleep(chance.uniform(0.5, 3))
            process.kill()
            reported = max(map(int, re.findall(r"added: (\d+)", process.communicate()[1])), default=0)
            assert process.returncode in (0, -signal.SIGKILL), "corpus add failed by itself"
            killed += process.returncode == -signal.SIGKILL
            with Corpus(path) as corpus:
                assert corpus.database.value("PRAGMA integrity_check") == "ok"
                count = corpus.database.value("SELECT count(*) FROM entries")
            assert count >= max(kept, reported)
            kept = count
            if kept == 12_000 and killed < 20:  # nothing is left to interrupt, so start again
                path.unlink()
                kept = 0
        print(f"{killed} kills lost nothing, and left {kept:,} entries; then", command(*arguments), end="")


def main():
    parts = {part.__name__: part for part in (add, rank, scale, zoo, motifs, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--keep", metavar="FOLDER", help="where the corpora stay between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts:
            parts[name](Path(arguments.keep or scratch))


if __name__ == "__main__":
    main()

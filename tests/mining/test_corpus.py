import csv
import json
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

import arctext
from arctext import ArcTextError
from arctext.mining import Corpus, select, similar
from arctext.mining.fingerprint import distances, sketches
from arctext.mining.layers import layer_graph
from arctext.mining.query import stored_sketches
from tests.mining.golden import FOLDER
from tests.mining.networks import bottleneck, excited, inverted, plain, run, sampled, stack


@pytest.fixture
def golden():
    shutil.copy(FOLDER / "corpus-1.db", "corpus.db")
    with Corpus("corpus.db", create=False) as corpus:
        yield corpus


def names(*arguments):
    return [row["name"] for row in run(*arguments).rows]


def test_a_network_is_kept_once_with_every_name(corpus):
    network = stack(bottleneck)
    assert network not in corpus
    assert corpus.add(network, "a", "here", {"accuracy": 90}) is True
    assert corpus.add(network, "b", "there", {"Accuracy": np.float32(92), "loss": float("nan")}) is False
    assert network in corpus and network.hash in corpus and "0" * 56 not in corpus
    assert list(corpus) == [network.hash] and corpus[network.hash[:8].upper()] == network
    assert [(entry.name, entry.source) for entry in corpus.entries(network.hash)] == [("a", "here"), ("b", "there")]
    assert corpus.scores("ACCURACY") == {network.hash: 91} and len(corpus.metric_names()) == 1
    with pickle.loads(pickle.dumps(corpus)) as copy:
        assert network in copy


def test_a_named_entry_is_updated_and_unnamed_measurements_add_up(corpus):
    named, unnamed = stack(plain), stack(inverted)
    for score in 1, 3:
        corpus.add(named, "a", metrics={"score": score, f"only{score}": 0})
        corpus.add(unnamed, metrics={"score": score})
    assert corpus.entries(named.hash)[0].metrics == {"score": 3, "only1": 0, "only3": 0}
    assert corpus.scores("score") == {named.hash: 3, unnamed.hash: 2}


def test_a_metric_cannot_hide_a_size(corpus):
    network = stack(plain)
    corpus.add(network, metrics={"parameters": 1})
    assert corpus.scores("parameters") == {network.hash: network.parameters}
    assert corpus.scores("reported_parameters") == {network.hash: 1}


def test_the_golden_corpus_opens(golden):
    by_name = {golden.entries(digest)[0].name: digest for digest in golden}
    assert list(by_name) == ["bottleneck", "deeper", "mobile", "plain"]
    assert golden.scores("accuracy") == {by_name["bottleneck"]: 90.5, by_name["deeper"]: 92, by_name["plain"]: 80}
    assert all(arctext.parse(golden[digest].text).hash == digest for digest in golden)
    ((_, stored),) = stored_sketches(golden)
    assert np.allclose(stored, sketches([layer_graph(golden[digest].text) for digest in golden]), atol=1e-3)
    assert not golden.add(stack(inverted, excited)) and golden.add(stack(excited))


def test_list_filters_and_sorts(golden):
    assert names("list", "--sort", "accuracy", "-d") == ["deeper", "bottleneck", "plain", "mobile"]
    assert names("list", "--sort", "accuracy", "-n", 1) == ["plain"]
    assert names("list", "-w", "Accuracy >= 90.5", "-w", f"parameters<{stack(bottleneck).parameters + 1}") == [
        "bottleneck"
    ]
    assert names("list", "-w", "parameters>1M") == []
    assert names("list", "--without", "accuracy") == ["mobile"]
    assert names("list", "--name", "*AGAIN") == names("list", "--name", "second") == ["bottleneck"]
    for wrong, cause in ("acuracy>1", "did you mean accuracy"), ("accuracy", "compares"), ("accuracy>9O", "compares"):
        result = run("list", "-w", wrong)
        assert result.exit_code == 2 and cause in result.stderr


def test_show_stats_and_duplicates(golden):
    network = stack(bottleneck)
    shown = json.loads(run("show", "bottleneck again").stdout)
    assert (shown["hash"], shown["macs"], shown["accuracy"]) == (network.hash, network.macs, 90.5)
    assert shown["sources"] == ["first", "second"]
    assert run("show", network.hash[:6], "--text").stdout == network.text
    assert run("show", "abcdef").exit_code == 2
    stats = run("stats").stdout
    assert "networks 4, entries 5" in stats and "accuracy\t3\t80\t90.5\t92\t87.5" in stats
    assert names("duplicates") == ["bottleneck", "bottleneck again"]


def test_the_three_exports_agree(golden):
    for form in "jsonl", "csv", "parquet":
        assert run("export", "-o", f"out.{form}").exit_code == 0
    with open("out.csv", newline="") as file:
        tables = [list(csv.DictReader(file)), parquet.read_table("out.parquet").to_pylist()]
    tables.append(list(map(json.loads, Path("out.jsonl").read_text().splitlines())))
    for table in tables:
        assert [row["text"] for row in table] == [golden[digest].text for digest in golden]
        assert [float(row["accuracy"] or 0) for row in table] == [90.5, 92, 0, 80]
    assert run("export", "-o", "out.xls").exit_code == 2 and not Path("out.xls").exists()


def test_text_stays_text(corpus):
    texts = ["=SUM(A1)", "@x", "+cmd", "-2+3", "'); DROP TABLE networks; --", "$\\frac{$", "\x1b[2J\ttab", "\udcff"]
    for width, text in enumerate(texts, 1):
        corpus.add(stack(plain, width=width), text, text, {text: -1})
    for text in texts:
        assert len(select(corpus, [f"{text} < 0"], name=text, sort=text)) == 1
    assert run("export", "-o", "out.csv").exit_code == 0
    with open("out.csv", newline="") as file:
        fields = {field for row in csv.reader(file) for field in row}
    assert "'=SUM(A1)" in fields and [field for field in fields if field[:1] in tuple("=@+-")] == ["-1.0"]
    listed = run("list")
    assert "\x1b" not in listed.stdout and len(listed.rows) == len(corpus) == len(texts)
    assert run("map", "-o", "map.svg", "-m", texts[5]).exit_code == 0


def test_other_files_are_refused_and_left_alone(golden):
    Path("notes.txt").write_text("some notes that are long enough to fill a header " * 9)
    shutil.copy("corpus.db", "newer.db")
    for path, statement in ("other.db", "CREATE TABLE mine (x)"), ("newer.db", "PRAGMA user_version = 2"):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(statement)
    for path, cause in ("notes.txt", "not a database"), ("other.db", "another database"), ("newer.db", "upgrade"):
        before = Path(path).read_bytes()
        with pytest.raises(ArcTextError, match=cause):
            Corpus(path)
        assert Path(path).read_bytes() == before
    assert "no corpus" in run("list", "-c", "missing.db").stderr and not Path("missing.db").exists()


def test_a_damaged_text_is_not_returned(golden):
    golden.database.read("UPDATE texts SET deflated = (SELECT deflated FROM texts WHERE network = 2)")
    with pytest.raises(ArcTextError, match="damaged"):
        golden[next(iter(golden))]


def test_similar_agrees_with_comparing_all(corpus):
    networks = list(dict.fromkeys(sampled("nasbench101", 60)))
    for network in networks:
        corpus.add(network)
    graphs = [layer_graph(network.text) for network in networks]
    for index in range(5):
        exact = sorted(zip(distances(graphs[index], graphs), (network.hash for network in networks)))
        assert exact[0] == (0, networks[index].hash)
        assert [found.hash for found in similar(corpus, networks[index], 3)] == [digest for _, digest in exact[1:4]]


def test_similar_takes_a_file_a_name_or_a_hash(golden):
    stack(bottleneck, width=9).save("wider.arc")
    assert names("similar", "wider.arc", "-n", 2) == ["bottleneck", "deeper"]
    assert (
        names("similar", "bottleneck", "-n", 1) == names("similar", stack(bottleneck).hash[:9], "-n", 1) == ["deeper"]
    )


def test_the_corpus_needs_no_extra_and_the_predictor_says_which():
    program = """
import sys
sys.modules.update(dict.fromkeys(["sklearn", "scipy", "joblib", "matplotlib", "pyarrow", "torch"]))
import arctext
assert "0" not in arctext.mining.Corpus("corpus.db")
try:
    arctext.mining.Predictor
except arctext.ArcTextError as error:
    print(error)
"""
    assert "mining extra" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout

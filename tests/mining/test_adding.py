import json
import multiprocessing
import os
import random
import resource
import signal
import time
from pathlib import Path

import joblib
import pytest
from click.testing import CliRunner

from arctext import ArcTextError, cells
from arctext.cli import main
from arctext.mining import Corpus, add_sources, adding, items, results
from arctext.mining.items import Settings
from tests.mining.networks import inverted, notations, plain, run, stack

CELLS = notations("nasbench201", 3)
SMALL = Settings(skeleton={"depth": 1})
FORK = multiprocessing.get_context("fork")

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def add_table(content, *options, name="table.csv"):
    Path(name).write_bytes(content.encode())
    return run("add", name, "--depth", 1, "-j", 1, *options)


def hash_of(notation):
    return cells.parse(notation).network(depth=1).hash


def write_table(path, count, seed=0):
    Path(path).write_text(
        "cell,score\n" + "".join(f"{x},{i}\n" for i, x in enumerate(notations("nasbench201", count, seed)))
    )
    return path


def contents(corpus):
    return [(digest, entry.name, entry.metrics) for digest in sorted(corpus) for entry in corpus.entries(digest)]


@pytest.mark.parametrize(
    "table",
    [
        "arch,accuracy\n{},93.5\n{},1234.25\n{},\n",
        "\ufeff\r\n ARCH , Accuracy \r\n {} , 93.50 \r\n\r\n{},1.23425E+03\r\n{},N/A\r\n,\r\n",
        "arch;accuracy\n{};93,5\n{};1.234,25\n{};-\n",
        '"Results, by cell";\r\n12" model run;\r\n;\r\narch;accuracy\r\n{};93,5\r\n{};1.234,25\r\n{};-\r\n',
        'accuracy\tarch\n93.5%\t{}\n"1,234.25"\t{}\nNaN\t{}',
        'arch,accuracy,note\r{},"93,5","two\nlines"\r{},"1 234,25",\r{},,ok\r',
    ],
)
def test_tables_as_people_save_them(corpus, table):
    assert add_table(table.format(*CELLS)).exit_code == 0
    assert corpus.scores("accuracy") == {hash_of(CELLS[0]): 93.5, hash_of(CELLS[1]): 1234.25}
    assert len(corpus) == 3 and len(corpus.metric_names()) == 1


def test_a_doubtful_number_is_refused_with_its_cause(corpus):
    table = f"arch;size\n{CELLS[0]};1,234\n"
    assert "table.csv:2: '1,234'" in add_table(table).stderr and not len(corpus)
    for mark, value in (",", 1.234), (".", 1234):
        assert add_table(table, "--decimal", mark).exit_code == 0
        assert list(corpus.scores("size").values()) == [value]


@pytest.mark.parametrize("title", ["", "My results"])
def test_bad_rows_are_reported_at_their_lines_and_the_rest_go_in(corpus, monkeypatch, title):
    monkeypatch.setattr(results, "LINES_PER_PIECE", 3)
    table = '\ncell,score,note\n{},1,"a\nb"\n|conv~0|,2\n{},9O\n\n{},3\n{},4,x,y\n'.format(*CELLS, CELLS[0])
    result = add_table(title + table)
    assert result.exit_code == 2 and not result.stdout
    assert [line.split(":")[2] for line in result.stderr.splitlines() if "not added" in line] == ["5", "6", "9"]
    assert corpus.scores("score") == {hash_of(CELLS[0]): 1, hash_of(CELLS[2]): 3}


def test_repeated_rows_are_averaged_and_a_corrected_table_replaces_its_values(corpus, monkeypatch):
    add_table(f"cell,score\n{CELLS[0]},1\n{CELLS[0]},3\n")
    assert list(corpus.scores("score").values()) == [2]
    monkeypatch.setattr(items, "_cell_network", lambda *arguments: pytest.fail("made again"))
    add_table(f"cell,score\n\n{CELLS[0]},1\n{CELLS[0]},5\n")
    assert list(corpus.scores("score").values()) == [3]
    add_table(f"cell,score\n{CELLS[0]},1\n{CELLS[0]},\n")
    assert list(corpus.scores("score").values()) == [1]


def test_removing_a_source_leaves_the_others(corpus):
    add_table(f"cell,score\n{CELLS[0]},1\n", name="right.csv")
    before = contents(corpus)
    add_table(f"cell,score\n{CELLS[0]},7\n{CELLS[1]},8\n")
    assert [run("remove", "table.csv").exit_code for _ in range(2)] == [0, 2]
    assert contents(corpus) == before and corpus.scores("score") == {hash_of(CELLS[0]): 1}
    add_table(f"cell\n{CELLS[2]}\n{CELLS[1]}\n")
    assert list(corpus) == [hash_of(CELLS[index]) for index in (0, 2, 1)]


def test_every_encoding_gets_its_own_network(corpus):
    """Two NAS-Bench-201 encodings of one network, and two NAS-Bench-101 cells that differ only in vertex order."""
    twins = [f"|{a}~0|+|none~0|none~1|+|nor_conv_1x1~0|none~1|none~2|" for a in ("none", "nor_conv_3x3")]
    fans = [f"01110/00001/00001/00001/00000 input {ops} maxpool3x3 output" for ops in (
        "conv1x1-bn-relu conv3x3-bn-relu", "maxpool3x3 conv3x3-bn-relu")]  # fmt: skip
    fans.append("01110/00001/00001/00001/00000 input maxpool3x3 conv1x1-bn-relu conv3x3-bn-relu output")
    for notation in twins + fans:
        assert add_table(notation, name="cells.txt").exit_code == 0
    assert list(corpus) == list(dict.fromkeys(map(hash_of, twins + fans))) and len(corpus) == 4


def test_files_folders_json_and_tables_that_name_them(corpus):
    first, second = stack(plain), stack(inverted)
    Path("nets/deep").mkdir(parents=True)
    first.save("nets/a.arc")
    Path("nets/deep/B.ARC").write_bytes(second.text.replace("\n", "\r\n").encode("utf-8-sig"))
    Path("nets/bad.arc").write_text("id:1;")
    Path("a.json").write_text(first.to_json())
    result = run("add", "nets", "a.json", "missing.arc", "-", "-j", 1, "-m", "round=2", input=first.text)
    assert result.exit_code == 2 and "bad.arc:1" in result.stderr and "missing.arc" in result.stderr
    assert corpus.scores("round") == {first.hash: 2, second.hash: 2}
    assert [entry.name for entry in corpus.entries(first.hash)] == ["a", "a", "<stdin>"]

    Path("model.py").write_text("open('ran', 'w')")
    rows = [{"model": name, "top1": 70 + i} for i, name in enumerate(["nets/a.arc", second.hash[:10], "model.py"])]
    assert add_table("\n".join(map(json.dumps, rows)), name="table.jsonl").exit_code == 2
    assert corpus.scores("top1") == {first.hash: 70, second.hash: 71} and not Path("ran").exists()


def test_models_and_zoos(corpus):
    Path("tiny.py").write_text("from torch import nn\nmodel = nn.Linear(4, 2)\n")
    assert run("add", "tiny.py:model", "--input", 4, "-j", 1).exit_code == 0
    result = run("add", "torchvision:squeezenet*", "torchvision:nothing*", "-j", 1)
    assert "no model of torchvision matches" in result.stderr
    assert {row["name"]: int(row["parameters"]) for row in run("list").rows} == {
        "tiny.py:model": 10,
        "torchvision:squeezenet1_0": 1_248_424,
        "torchvision:squeezenet1_1": 1_235_496,
    }


def test_a_producer_writes_what_its_run_would_add(corpus):
    command = "produce cells nasbench201 --sample 6 --depth 1 -o run --corpus corpus.db"
    assert CliRunner().invoke(main, command.split()).exit_code == 0
    written = contents(corpus)
    assert len(written) == 6 and all(hash_of(name) == digest for digest, name, _ in written)
    with Corpus("other.db") as other:
        for target in corpus, other:
            assert add_sources(target, "run").added == 6 and contents(target) == written


def test_a_dask_cluster_takes_the_work(corpus):
    from distributed import Client

    table = write_table("table.csv", 70)
    settings = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**settings) as client, joblib.parallel_config(backend="dask"):
        report = add_sources(corpus, table, settings=SMALL)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    assert report.added == 70 and hash_of(notations("nasbench201", 70)[-1]) in corpus


def test_an_item_that_kills_its_worker_is_reported():
    good = stack(plain)
    made = adding._run([[lambda: good, lambda: os.kill(os.getpid(), signal.SIGKILL)]], jobs=2)
    assert made[0][0].hash == good.hash and "died" in made[1][0].cause


def add_in_small_waves(table, pipe=None, most_bytes=None):
    adding.MOST_ITEMS_IN_A_WAVE = 2
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    try:
        with Corpus("corpus.db") as corpus:
            add_sources(corpus, table, settings=SMALL, progress=lambda report, _: pipe and pipe.send(report.added))
    except ArcTextError as error:
        pipe.send(str(error))


def test_several_processes_add_at_once():
    tables = [write_table(f"{seed}.csv", 20, seed) for seed in range(3)]
    workers = [FORK.Process(target=add_in_small_waves, args=[table]) for table in tables * 2]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert {worker.exitcode for worker in workers} == {0}
    with Corpus("corpus.db") as shared, Corpus("alone.db") as alone:
        add_sources(alone, tables, settings=SMALL)
        assert sorted(contents(shared), key=str) == sorted(contents(alone), key=str) and len(contents(alone)) == 60


def received(reader):
    messages = []
    while reader.poll():
        messages.append(reader.recv())
    return messages


def test_twenty_kills_lose_nothing_that_was_reported():
    chance, kills = random.Random(0), 0
    for seed in range(20):
        table = write_table(f"{seed}.csv", 60, seed)
        reader, writer = FORK.Pipe(duplex=False)
        worker = FORK.Process(target=add_in_small_waves, args=[table, writer])
        worker.start()
        assert reader.poll(30)
        time.sleep(chance.uniform(0, 0.01))
        worker.kill()
        worker.join()
        kills += worker.exitcode == -signal.SIGKILL
        with Corpus("corpus.db") as corpus:
            assert corpus.database.value("PRAGMA integrity_check") == "ok"
            kept = [entry for digest in corpus for entry in corpus.entries(corpus[digest].hash)]
        kept = {entry.metrics["score"] for entry in kept if Path(entry.source).name == table}
        assert kept >= set(range(received(reader)[-1]))
    with Corpus("corpus.db") as corpus:
        report = add_sources(corpus, table, settings=SMALL)
    assert kills > 10 and report.added == 60 and report.new <= 60 - len(kept)


def test_a_full_disk_loses_nothing():
    table = write_table("table.csv", 60)
    reader, writer = FORK.Pipe(duplex=False)
    worker = FORK.Process(target=add_in_small_waves, args=[table, writer, 70_000])
    worker.start()
    worker.join()
    *reported, error = received(reader)
    assert "cannot use the corpus" in error and 0 < reported[-1] < 60
    with Corpus("corpus.db") as corpus:
        assert len(contents(corpus)) == reported[-1]
        assert add_sources(corpus, table, settings=SMALL).added == len(contents(corpus)) == 60

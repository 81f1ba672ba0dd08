import codecs
import json
import random
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import arctext
from arctext import ArcTextError, cells, producers
from arctext.cli import main
from arctext.producers import Producer, Record

ROOT = Path(__file__).parents[2]
ARCTEXT = [sys.executable, "-c", "from arctext.cli import main; main()"]
SAMPLE = ["cells", "nasbench201", "--depth", "1", "--sample"]


def produce(*arguments):
    return CliRunner().invoke(main, ["produce", *map(str, arguments)], catch_exceptions=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_run_has_a_line_for_each_record_and_a_file_for_each_network(tmp_path):
    assert produce("cells", "nasbench101", "--vertices", 4, "--depth", 1, "-o", tmp_path).exit_code == 0
    records = list(producers.read_run(tmp_path))
    assert len({record.provenance["cell_hash"] for record in records}) == 1 + 6 + 84 < len(records)
    assert {path.stem for path in (tmp_path / "networks").iterdir()} == {record.hash for record in records}
    for record in records[::20]:
        network = arctext.load(producers.network_path(tmp_path, record.hash))
        assert network == cells.parse(record.genotype).network(depth=1)
        assert (network.hash, network.parameters) == (record.hash, record.metrics["parameters"])


def test_distinct_skips_repeated_cells(tmp_path):
    produce("cells", "nasbench101", "--vertices", 3, "--sample", 60, "--distinct", "--depth", 1, "-o", tmp_path)
    assert len(list(producers.read_run(tmp_path))) == 7


def test_a_third_party_package_becomes_a_producer(tmp_path, monkeypatch):
    source = shutil.copytree(ROOT / "examples" / "producer-plugin", tmp_path / "source")
    install = [
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "perceptrons\tPerceptrons" in produce("--list").stdout
    produce("perceptrons", "--width", 5, "--width", 7, "--width", 5, "-o", tmp_path / "run")
    assert [r.metrics["parameters"] for r in producers.read_run(tmp_path / "run")] == [3985, 5575, 3985]
    assert len(list((tmp_path / "run" / "networks").iterdir())) == 2


@pytest.mark.parametrize("code", ["1 / 0", "raise SystemExit(1)", "producer = 3"])
def test_a_broken_plugin_breaks_only_itself(tmp_path, monkeypatch, code):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info" / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info" / "entry_points.txt").write_text(
        "[arctext.producers]\nbroken = broken_one:producer"
    )
    (tmp_path / "broken_one.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    listing, failure = produce("--list"), produce("broken", "-o", tmp_path / "run")
    sys.modules.pop("broken_one", None)
    assert (listing.exit_code, failure.exit_code) == (0, 2)
    assert "cells\t" in listing.stdout
    assert "'broken' failed to load" in listing.stderr
    assert produce(*SAMPLE, 1, "-o", tmp_path / "run").exit_code == 0


def test_nothing_is_overwritten(tmp_path):
    produce(*SAMPLE, 3, "-o", tmp_path / "run")
    before = contents(tmp_path)
    assert "its seed is 0, not 1" in produce(*SAMPLE, 3, "--seed", 1, "-o", tmp_path / "run").stderr
    assert "holds other files" in produce(*SAMPLE, 3, "-o", tmp_path).stderr
    assert produce(*SAMPLE, 3, "-o", tmp_path / "run").exit_code == 0
    assert contents(tmp_path) == before


def test_a_command_that_failed_at_once_can_be_corrected(tmp_path):
    assert "too large to enumerate" in produce("cells", "darts", "-o", tmp_path).stderr
    assert produce("cells", "darts", "--sample", 1, "--depth", 2, "-o", tmp_path).exit_code == 0


def test_a_running_run_is_locked(tmp_path):
    settings = {"space": "nasbench201", "depth": 1}
    first, second = (producers.write_run("cells", producers.load("cells"), tmp_path, settings) for _ in range(2))
    next(first)
    with pytest.raises(ArcTextError, match="another process"):
        next(second)
    first.close()


def test_a_stored_run_opens_and_resumes(tmp_path):
    stored = ROOT / "tests" / "golden" / "run-1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    for record in producers.read_run(tmp_path):
        network = arctext.load(producers.network_path(tmp_path, record.hash))
        assert network.hash == record.hash and network == cells.parse(record.genotype).network(depth=1)
    (tmp_path / "records.jsonl").write_bytes((stored / "records.jsonl").read_bytes().splitlines(keepends=True)[0])
    assert produce("cells", "nasbench101", "--depth", 1, "--sample", 3, "-o", tmp_path).exit_code == 0
    assert contents(tmp_path) == contents(stored)


def test_a_producer_that_cannot_repeat_itself_does_not_resume(tmp_path):
    cell, depths = cells.nasbench101("01/00", "input output"), iter((1, 2))
    producer = Producer("", lambda folder: [Record(cell.network(depth=next(depths)), metrics={"loss": float("nan")})])
    list(producers.write_run("mine", producer, tmp_path, {}))
    assert [record.metrics for record in producers.read_run(tmp_path)] == [{}]
    with pytest.raises(ArcTextError, match="record 1 is now another network"):
        list(producers.write_run("mine", producer, tmp_path, {}))


def test_an_invalid_record_is_named(tmp_path):
    with pytest.raises(ArcTextError, match="not a valid Record"):
        list(producers.write_run("mine", Producer("", lambda folder: ["text"]), tmp_path, {}))


def test_kills_and_a_full_disk_lose_nothing(tmp_path):
    arguments = ["produce", *SAMPLE, "150", "-o"]
    produce(*arguments[1:], tmp_path / "whole")
    records, chance = tmp_path / "run" / "records.jsonl", random.Random(0)
    full = subprocess.run(
        [*ARCTEXT, *arguments, records.parent],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        capture_output=True,
        text=True,
    )
    assert (full.returncode, full.stderr[:19]) == (2, "Error: cannot write")
    assert not records.read_bytes().endswith(b"\n")
    for _ in range(2):
        kept, goal = list(producers.read_run(records.parent)), records.stat().st_size + chance.randrange(1, 9000)
        with subprocess.Popen([*ARCTEXT, *arguments, records.parent]) as process:
            while process.poll() is None and records.stat().st_size < goal:
                time.sleep(0.002)
            process.kill()
        assert list(producers.read_run(records.parent))[: len(kept)] == kept != []
    produce(*arguments[1:], records.parent)
    assert contents(records.parent) == contents(tmp_path / "whole")


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(("kept", "rest"), [(1, b""), (2, b""), (2, b"\n"), (2, b'\n{"hash": "a')])
def test_records_saved_by_an_editor_are_read_and_resumed(tmp_path, ending, kept, rest):
    produce(*SAMPLE, 3, "-o", tmp_path)
    path, whole = tmp_path / "records.jsonl", list(producers.read_run(tmp_path))
    saved = b"\n".join(path.read_bytes().splitlines()[:kept]) + rest
    path.write_bytes(codecs.BOM_UTF8 + saved.replace(b"\n", ending))
    assert list(producers.read_run(tmp_path)) == whole[:kept]
    produce(*SAMPLE, 3, "-o", tmp_path)
    assert list(producers.read_run(tmp_path)) == whole


@pytest.mark.parametrize("ending", ["\n", ""])
def test_a_later_format_and_a_damaged_record_are_named(tmp_path, ending):
    produce(*SAMPLE, 2, "-o", tmp_path)
    with (tmp_path / "records.jsonl").open("a") as lines:
        lines.write('{"hash": "../../elsewhere"}' + ending)
    with pytest.raises(ArcTextError, match="jsonl:3: not a record"):
        list(producers.read_run(tmp_path))
    (tmp_path / "run.json").write_text(json.dumps({"format": 2, "producer": "cells", "settings": {}}))
    with pytest.raises(ArcTextError, match="upgrade"):
        list(producers.read_run(tmp_path))

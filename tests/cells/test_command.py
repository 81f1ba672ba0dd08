import csv
import gzip
import io
import json
import re

import pytest
from click.testing import CliRunner

import arctext
from arctext import cells
from arctext.cli import main
from tests.cells.tables import DARTS_V2

ONE = "|nor_conv_3x3~0|+|none~0|nor_conv_1x1~1|+|nor_conv_3x3~0|none~1|none~2|"
SAME = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|none~1|skip_connect~2|"
OTHER = "|nor_conv_1x1~0|+|none~0|skip_connect~1|+|none~0|none~1|skip_connect~2|"
TABLE = f"name,arch,score\na,{ONE},1.5\nb,{OTHER},-2\nc,{SAME},3\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(main, ["cell", *arguments], catch_exceptions=False)

    return run


def hashes(result):
    return [line.split()[0] for line in result.stdout.splitlines()]


def test_one_cell(run):
    cell = cells.parse(DARTS_V2)
    assert run("hash", DARTS_V2).stdout == f"{cell.hash}\n"
    assert run("hash", DARTS_V2, "--network", "--depth", "3").stdout == f"{cell.network(depth=3).hash}\n"
    assert run("describe", DARTS_V2, "--as", "cell").stdout == cell.text
    run("describe", DARTS_V2, "--depth", "3", "--input", "1x28x20", "-o", "net.arc")
    assert arctext.load("net.arc") == cell.network(depth=3, input_size=(1, 28, 20))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t_csv", TABLE),
        ("t_csv", "\ufeff\r\n" + TABLE.replace(",", " ; ").replace("arch", "ARCH").replace("\n", "\r\n;;\r\n")),
        ("t_tsv", TABLE.replace(",", "\t")),
        ("t_csv", "Cells, by score\nexported today\n\n" + TABLE.replace(",", ";")),
        ("t_csv_gz", gzip.compress(TABLE.encode())),
        ("t_jsonl", "".join(json.dumps(row) + "\n\n" for row in csv.DictReader(io.StringIO(TABLE)))),
        ("t_json", json.dumps(list(csv.DictReader(io.StringIO(TABLE))), indent=2)),
        ("t_txt", f"# mine\r\n{ONE}\r\n\r\nB = '{OTHER}'  # the second\r\n{cells.parse(SAME).text}"),
    ],
    ids=["csv", "spreadsheet", "tsv", "title", "gzip", "jsonl", "json", "list"],
)
def test_every_kind_of_file(run, name, content):
    assert hashes(run("hash", name.replace("_", "."), **{name: content})) == [
        cells.parse(c).hash for c in (ONE, OTHER, SAME)
    ]


def test_matrix_and_operations_columns(run):
    result = run("hash", "t.csv", t_csv="adjacency,ops\n010/001/000,input maxpool3x3 output\n")
    assert hashes(result) == [cells.nasbench101("010/001/000", "input maxpool3x3 output").hash]


def test_dedup_keeps_the_other_columns_and_reports_the_classes(run):
    result = run("dedup", "t.csv", t_csv=TABLE.replace("\nb,", "\n=1+1,"))
    kept = [
        (r["name"], r["score"], r["class_size"], r["class_lines"]) for r in csv.DictReader(io.StringIO(result.stdout))
    ]
    assert kept == [("a", "1.5", "2", "2 4"), ("'=1+1", "-2", "1", "3")]
    assert "3 cells in 2 classes" in result.stderr
    assert len(run("dedup", "t.csv", "--all").stdout.splitlines()) == 4
    run("dedup", "t.csv", "-o", "u.jsonl")
    assert hashes(run("hash", "u.jsonl")) == [cells.parse(ONE).hash, cells.parse(OTHER).hash]


def test_a_deduplicated_list_is_a_list(run):
    run("dedup", "t.txt", "-o", "u.txt", t_txt=f"{ONE}\n{SAME}\n{DARTS_V2.replace('], ', '],' + chr(10))}\n")
    assert hashes(run("hash", "u.txt")) == [cells.parse(ONE).hash, cells.parse(DARTS_V2).hash]


def test_a_bad_row_is_reported_by_line_and_the_rest_go_on(run):
    result = run("hash", "t.txt", t_txt=f"{ONE}\n\n{DARTS_V2[:100]}\n{DARTS_V2}\n{ONE.replace('none', 'nome')}\n")
    assert (result.exit_code, len(hashes(result))) == (2, 2)
    assert "t.txt:3: " in result.stderr
    assert "t.txt:5: 'nome' is not an operation" in result.stderr


def test_several_networks_go_into_a_folder(run, tmp_path):
    run("describe", "t.csv", "--depth", "1", "-o", "nets", t_csv=TABLE)
    assert {path.stem for path in (tmp_path / "nets").iterdir()} == {
        cells.parse(c).network(depth=1).hash for c in (ONE, OTHER)
    }


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["hash", "t.csv"], "net,kind\n|none~0|,small\n", "say with --column"),
        (["hash", "t.csv", "--column", "archs"], TABLE, "did you mean arch"),
        (["hash", "t.csv"], "cell,score\n[[0, 1], [0, 0]],1\n", "t.csv:2: .* quote"),
        (["hash", "t.csv"], TABLE.encode("utf-16"), "UTF-16"),
        (["hash", "t.csv", "--depth", "2"], TABLE, "add --network"),
        (["hash", "missing.csv"], "", "neither a file nor a cell"),
        (["describe", "t.csv"], TABLE, "need a folder"),
        (["dedup", "t.csv", "-o", "t.csv"], TABLE, "is the input"),
    ],
    ids=range(8),
)
def test_faults_name_their_cause(run, arguments, content, message):
    result = run(*arguments, t_csv=content)
    assert result.exit_code == 2
    assert re.search(message, result.stderr)

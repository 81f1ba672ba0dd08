"""Lists of cells as people keep them."""

from pathlib import PureWindowsPath

import pytest
from click.testing import CliRunner

from arctext import ArcTextError, cells
from arctext.cli import main
from arctext.mining.database import file_uri
from arctext.mining.results import LINES_PER_PIECE, Results

EDGES = "[('sep_conv_3x3', 0), ('skip_connect', 1)]"
GENOTYPE = f"Genotype(normal={EDGES}, normal_concat=[2], reduce={EDGES}, reduce_concat=[2])"
OWN = GENOTYPE.replace("3x3", "9x9")
BENCHMARK = "|nor_conv_3x3~0|+|none~0|nor_conv_1x1~1|+|nor_conv_3x3~0|none~1|none~2|"


def hashed(path, content, *options):
    path.write_text(content)
    return CliRunner().invoke(main, ["cell", "hash", str(path), *options])


@pytest.mark.parametrize(
    ("row", "cell"),
    [
        (f'"{GENOTYPE}",97.1', GENOTYPE),
        (f"{GENOTYPE},97.1", GENOTYPE),
        (f"7;{BENCHMARK};91,5", BENCHMARK),
        (f"{BENCHMARK},1", BENCHMARK),
    ],
)
def test_a_table_without_a_header(tmp_path, row, cell):
    result = hashed(tmp_path / "results.csv", f"{row}\n{row}\n")
    assert (result.exit_code, result.stdout.count(cells.parse(cell).hash)) == (0, 2)


def test_a_long_table_without_a_header_has_each_row_once(tmp_path):
    count = LINES_PER_PIECE + 5
    (path := tmp_path / "results.csv").write_text("".join(f"{BENCHMARK},{line}\n" for line in range(1, count + 1)))
    rows = [row for _, row in Results(str(path), (), None).rows()]
    assert [(row.line, int(row.values["column 2"])) for row in rows] == [(line, line) for line in range(1, count + 1)]


def test_a_python_file_of_genotypes(tmp_path):
    content = (
        '"""My cells."""\nfrom collections import namedtuple\nGenotype = namedtuple("Genotype", "normal reduce")\n'
        f"PRIMITIVES = [\n    'none',\n    'sep_conv_9x9',\n]\nLAST = [2]\nMINE = {GENOTYPE.replace('[2]', 'LAST')}\n"
        f"WIDE = {OWN}\nBEST = MINE\nif __name__ == '__main__':\n    raise SystemExit(1)\n"
    )
    result = hashed(tmp_path / "genotypes.py", content)
    wanted = [cells.parse(text, ["sep_conv_9x9"]).hash for text in (GENOTYPE, OWN)]
    assert (result.exit_code, [line.split()[0] for line in result.stdout.splitlines()]) == (0, wanted)


def test_operations_of_ones_own(tmp_path):
    cell = cells.parse(OWN, operations=["sep_conv_9x9"])
    assert cells.parse(cell.text) == cell != cells.parse(GENOTYPE)
    assert hashed(tmp_path / "own.txt", OWN, "--operation", "sep_conv_9x9").stdout.strip() == cell.hash
    with pytest.raises(ArcTextError, match="no network"):
        cell.network()
    with pytest.raises(ArcTextError, match=r"did you mean sep_conv_3x3.*--operation"):
        cells.parse(GENOTYPE.replace("sep_conv", "sep_cnov"), operations=["wide"])


def test_a_corpus_on_a_network_share_has_no_host_in_its_uri():
    assert file_uri(PureWindowsPath(r"\\server\share\my corpus.db")) == "file:////server/share/my%20corpus.db"
    assert file_uri(PureWindowsPath(r"C:\corpus.db")) == "file:///C:/corpus.db"

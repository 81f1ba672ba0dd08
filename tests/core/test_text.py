import hashlib
import random
import re
from pathlib import Path

import networkx as nx
import pydantic
import pytest
import torch

import arctext
from arctext.loading.network import open_network
from arctext.text.layout import BASIC_FIELDS
from tests.core.cases import CASES
from tests.core.models import function

EXAMPLES = Path(__file__).parents[2] / "examples"
PAPER = (EXAMPLES / "paper.arc").read_text()

# Tables IV to VI: in_size, out_size, kernel, stride, ope_order, connect_to, input_mode.
TABLES = {
    "S": ((32, 32, 3), (32, 32, 3), (1, 1), (1, 1), "CAB", "ABDG", None),
    "A": ((32, 32, 3), (16, 16, 10), (2, 2), (2, 2), "CAB", "E", "Direct"),
    "B": ((32, 32, 3), (32, 32, 10), (1, 1), (1, 1), "CAB", "C", "Direct"),
    "D": ((32, 32, 3), (16, 16, 3), (2, 2), (2, 2), "CAB", "F", "Direct"),
    "G": ((32, 32, 3), (31, 31, 10), (2, 2), (1, 1), "CBA", "H", "Direct"),
    "C": ((32, 32, 10), (16, 16, 10), (2, 2), (2, 2), "ABC", "E", "Direct"),
    "F": ((16, 16, 3), (16, 16, 10), (1, 1), (1, 1), "CAB", "E", "Direct"),
    "H": ((31, 31, 10), (16, 16, 10), (2, 2), (2, 2), "PAB", "E", "Direct"),
}


def paper_units():
    ids = {name: 10 * number for number, name in enumerate("HEFCGDBAS")}
    for name, (in_size, out_size, kernel, stride, order, targets, mode) in TABLES.items():
        fields = {"id": ids[name], "in_size": in_size, "out_size": out_size, "kernel": kernel, "stride": stride}
        fields |= {"ope_order": order, "connect_to": [ids[target] for target in targets], "input_mode": mode}
        if name == "H":
            yield arctext.PoolArcUnit(type="Max", padding=(1, 0, 1, 0), **fields)
        else:
            yield arctext.ConvArcUnit(act_fun="ReLU", bn_used=True, **fields)
    yield arctext.FullArcUnit(
        id=ids["E"], in_size=2560, out_size=512, dropout=0.5, act_fun="ReLU", input_mode="Addition"
    )


def test_the_papers_network_as_units_as_a_model_and_as_a_text():
    arch = arctext.Architecture(paper_units())
    assert arch.text == PAPER == open_network(str(EXAMPLES / "paper.py")).architecture.text
    by_sizes = {(unit.in_size, unit.out_size, getattr(unit, "ope_order", "")): unit for unit in arch.units}
    unit = {name: by_sizes[row[0], row[1], row[4]] for name, row in TABLES.items()}
    assert (len(arch.units), unit["S"].id, unit["A"].id, arch.units[8].out_size) == (9, 1, 8, 512)
    assert [unit[second].id - unit[first].id for first, second in ("BC", "DF", "GH")] == [1, 1, 1]
    assert (unit["H"].padding, unit["H"].stride, unit["A"].kernel) == ((1, 0, 1, 0), (2, 2), (2, 2))
    for line, parsed in zip(PAPER.splitlines(), arch.units):
        assert tuple(re.findall(r"(\w+):", line)) == BASIC_FIELDS[type(parsed).__name__]


def test_the_papers_axes():
    make, size = CASES["conv_everything"]  # kernel (3, 2), stride (1, 2), padding (2, 1) on 6 rows of 10
    assert "in_size:10-6-4;out_size:5-6-6;kernel:2-3;stride:1-2;padding:0-2-0-2-0-1-0-1;dilation:2-3" in (
        arctext.describe(make(), input_size=size).text
    )


def test_the_public_views():
    arch = arctext.parse(PAPER)
    assert arch.hash == hashlib.sha224(PAPER.encode()).hexdigest()
    assert nx.is_directed_acyclic_graph(arch.graph)
    assert sorted(arch.graph.predecessors(9)) == [3, 5, 7, 8]
    assert arch.graph.nodes[9]["unit"] == arctext.FullArcUnit.model_validate_json(arch.units[8].model_dump_json())
    assert len({arch, arctext.Architecture.from_json(arch.to_json())}) == 1


def test_a_long_table_keeps_every_value():
    values = torch.randint(-3, 4, (80_000,)).repeat_interleave(torch.randint(1, 3, (80_000,))) / 2e5
    x = torch.ones(1, len(values))
    arch = arctext.describe(function(lambda x: x * values), x)
    assert arctext.parse(arch.text.replace("--", ", -")) == arch
    assert torch.equal(arctext.build(arch)(x)[0], values)


def test_a_unit_cannot_smuggle_in_fields():
    with pytest.raises(pydantic.ValidationError):
        arctext.MFArcUnit(id=1, name="ReLU", in_size=(3,), out_size=(3,), attributes={"slope": "1;id:2"})


@pytest.mark.parametrize("name", ["transformer", "lstm", "pair_sub", "conv_shared", "class_token", "structured"])
def test_any_numbering_parses_to_the_canonical_text(name):
    make, size = CASES[name]
    arch, rng = arctext.describe(make(), input_size=size), random.Random(0)
    new = dict(zip(arch.graph, rng.sample(range(1000), len(arch.units))))
    units = [
        unit.model_copy(
            update={
                "id": new[unit.id],
                "connect_to": tuple(new[target] for target in unit.connect_to),
                "operands": tuple(new[source] for source in unit.operands or sorted(arch.graph.predecessors(unit.id))),
            }
        )
        for unit in rng.sample(arch.units, len(arch.units))
    ]
    assert arctext.Architecture(units) == arch


def test_any_folding_parses_to_the_canonical_text():
    spelt_out = """
    id:1;name:Input;in_size:Null;out_size:8-8-3;connect_to:2;input_mode:Null
    id:2;name:Conv;in_size:8-8-3;out_size:8-8-4;kernel:3;padding:1;connect_to:3;input_mode:Direct
    id:3;name:BatchNorm;in_size:8-8-4;out_size:8-8-4;connect_to:4;input_mode:Direct
    id:4;name:ReLU;in_size:8-8-4;out_size:8-8-4;connect_to:5;input_mode:Direct
    id:5;name:Output;in_size:8-8-4;out_size:Null;connect_to:Null;input_mode:Direct
    """
    assert arctext.parse(spelt_out).text == (
        "id:1;in_size:8-8-3;out_size:8-8-4;kernel:3-3;stride:1-1;padding:0-1-0-1-0-1-0-1;dilation:1;groups:1;"
        "act_fun:ReLU;bias_used:No;bn_used:Yes;ope_order:CBA;connect_to:Null;input_mode:Null\n"
    )


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


ORDINARY = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n\t\n"),
    "spaces": each_line(lambda line: "  " + re.sub("([;:-])", r" \1\t", line) + " \xa0"),
    "trailing semicolon": each_line(lambda line: line + "; "),
    "upper case": str.upper,
    "lower case": str.lower,
    "fields reversed": each_line(lambda line: ";".join(reversed(line.split(";")))),
    "lines reversed": lambda text: "\n".join(reversed(text.splitlines())),
    "comments": lambda text: "# Figure 2: id:1\n" + text.replace("\n", " # a unit; really\n") + "# end",
    "commas": lambda text: text.replace("0-0-0-0-0-0-0-0", "(0,0),(0,0),(0,0),(0,0)").replace("-", ","),
    "short padding": lambda text: text.replace("0-0-0-0-0-0-0-0", "0"),
}


@pytest.mark.parametrize("variant", ORDINARY)
def test_a_file_as_people_save_it(variant, tmp_path):
    (tmp_path / "net.arc").write_bytes(ORDINARY[variant](PAPER).encode())
    assert arctext.load(tmp_path / "net.arc").text == PAPER


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_is_named(encoding, tmp_path):
    (tmp_path / "net.arc").write_text(PAPER, encoding)
    with pytest.raises(arctext.ArcTextError, match="UTF-16"):
        arctext.load(tmp_path / "net.arc")


@pytest.mark.parametrize(
    ("old", "new", "line", "at", "cause"),
    [
        ("out_size:31-31-10", "out_size:16-16-10", 4, "out_size", "unit 4: out_size says 16-16-10, but a 2x2 kernel at stride 1 gives 31-31-10"),
        ("in_size:2560", "in_size:2500", 9, "in_size", "in_size says 2500, but what connects to it gives 2560"),
        ("connect_to:7", "connect_to:17", 6, "connect_to", "unit 17, which is not there"),
        ("connect_to:Null", "connect_to:8", 8, "connect_to", "cycle: 8 -> 9 -> 8"),
        ("id:8", "id:7", 8, "id", "line 7 has the same id"),
        ("input_mode:Addition", "input_mode:Direct", 9, "input_mode", "with 4 input(s) it is Addition or Concatenation"),
        ("input_mode:Addition", "input_mode:Adition", 9, "input_mode", "did you mean Addition?"),
        ("dropout:0.5", "drop_out:0.5", 9, "drop_out", "did you mean dropout?"),
        ("dropout:0.5", "dropout:0.5;dropout:0.1", 9, "dropout:0.1", "dropout is given twice"),
        ("dropout:0.5", "dropout:0.5;colour:red", 9, "colour", "colour is not a field of this FullArcUnit"),
        ("dropout:0.5", "dropout:1.5", 9, "dropout", "between 0 and 1"),
        ("dropout:0.5;act_fun:ReLU", "dropout:0.5;act_fun:Relu7", 9, "act_fun", "did you mean ReLU"),
        ("dropout:0.5;", "dropout:0.5 ", 9, ":ReLU", "fields are joined by ';'"),
        ("dropout:0.5;", "", 9, "id", "needs the field dropout"),
        ("type:Max;in_size:31-31-10", "type:Max;in_size:31 31 10", 5, "in_size", "joined by '-'"),
        ("id:1;", "My network\nid:1;", 1, "My", "a title or a comment starts with #"),
    ],
)  # fmt: skip
def test_a_fault_has_its_place_and_its_cause(old, new, line, at, cause):
    text = PAPER.replace(old, new, 1)
    with pytest.raises(arctext.ParseError) as caught:
        arctext.parse(text, "net.arc")
    head, excerpt, caret = str(caught.value).split("\n")
    assert head.startswith(f"net.arc:{line}:{text.splitlines()[line - 1].index(at) + 1}: ")
    assert cause in head
    assert excerpt[caret.index("^") :].startswith(at)


def test_every_truncation_of_a_text_without_extra_fields_is_detected():
    for length in range(0, len(PAPER) - 1):
        with pytest.raises(arctext.ArcTextError):
            arctext.parse(PAPER[:length])
    with pytest.raises(arctext.ArcTextError):
        arctext.parse(PAPER.partition("\n")[2])

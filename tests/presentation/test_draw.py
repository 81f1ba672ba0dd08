import random
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import networkx as nx
import pygraphviz
import pytest
import torch
import transformers
from PIL import Image
from torch import nn

import arctext
from arctext.presentation.picture import INK, MOST_BOXES, dag_picture
from tests.analysis.models import Function, conv, described, run, zoo
from tests.stages import stacks

AWKWARD = ["</svg><script>alert(1)</script>", 'a"] b [c="\\', "\\N \\G \\l", "&lt; &#60; &x;", "{{}} ]]> -->", "<b>"]


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize("name", ["torchvision:densenet121", "torchvision:googlenet", "torchvision:shufflenet_v2_x0_5"])
def test_the_arrows_connect_what_the_text_connects(name):
    arch = zoo(name)
    drawn = nx.DiGraph(arrow[:2] for arrow in arctext.draw(arch, units=True).arrows)
    assert drawn.number_of_edges() < 2.5 * len(arch.units)
    concatenations = {unit.id for unit in arch.structure.units if unit.layer.op.name == "Concat"}
    passed = nx.subgraph_view(drawn, filter_edge=lambda _, to: not isinstance(to, int) or to in concatenations)
    for unit in arch.units:
        direct = set(drawn.predecessors(unit.id))
        reached = direct.union(*(nx.ancestors(passed, x) for x in direct))
        assert {x for x in direct if isinstance(x, int)} - {0} - concatenations <= set(arch.graph.predecessors(unit.id))
        assert set(arch.graph.predecessors(unit.id)) <= reached


def test_every_format(tmp_path):
    arch = described(Function(lambda x, a: a(x).relu() + x, conv()))
    arch.save(net := tmp_path / "net.arc")
    for suffix in "svg", "png", "html", "dot":
        assert run("draw", net, "--units", "-o", tmp_path / f"net.{suffix}").exit_code == 0
    svg = (tmp_path / "net.svg").read_text()
    assert {"2: Conv 3x3", "ReLU", "3x12x16"} <= set(texts(svg))
    assert "kernel: 3-3" in [link.attrib.popitem()[1] for link in ElementTree.fromstring(svg).iterfind(".//{*}a")][1]
    assert svg == run("draw", net, "--units").stdout
    assert run("draw", net).stdout == arctext.load(net)._repr_svg_()
    assert svg in (tmp_path / "net.html").read_text()
    assert Image.open(tmp_path / "net.png").convert("L").getextrema()[0] < 100
    assert pygraphviz.AGraph(str(tmp_path / "net.dot")).number_of_edges() == 3
    assert run("draw", net, "-o", tmp_path / "net.jpg").exit_code == 2


def test_text_stays_text():
    graph = nx.path_graph(AWKWARD, nx.DiGraph)
    picture = dag_picture(graph, title=AWKWARD[0])
    assert texts(picture.svg()) == [AWKWARD[0], *AWKWARD]
    assert [link.attrib.popitem()[1] for link in ElementTree.fromstring(picture.svg()).iterfind(".//{*}a")] == AWKWARD
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(picture.html())
    assert [tag for tag, _ in tags if tag in ("script", "b")] == ["script"]
    assert not any({"src", "href", "xlink:href"} & attributes.keys() for _, attributes in tags)
    assert texts(dag_picture(nx.DiGraph([("a\0\x1b\ud800", "b")])).svg()) == ["a???", "b"]


def test_a_diff_colours_its_units():
    first = described(conv(), nn.MaxPool2d(3, 1, 1), conv(kernel=5), nn.ReLU(), conv(kernel=1))
    second = described(conv(), conv(kernel=5), nn.Tanh(), conv(kernel=1), conv(kernel=7))
    picture = arctext.draw(arctext.diff(first, second))
    marks = {
        key: (box.fill, box.details.split()[0])
        for key, box in picture.boxes.items()
        if box.fill != picture.boxes[1].fill
    }
    assert {key: mark[1] for key, mark in marks.items()} == {2: "replaced", 4: "added", ("removed", 2): "removed"}
    assert len({fill for fill, _ in marks.values()}) == 3
    assert [arrow[:2] for arrow in picture.arrows if arrow.dashed] == [(("removed", 2), 2), (1, ("removed", 2))][::-1]


@pytest.mark.parametrize("word", ["removed", "added"])
def test_a_block_that_one_network_lacks_is_one_box_where_it_stands(word):
    pair = [zoo("torchvision:resnet34"), zoo("torchvision:resnet18")]
    picture = arctext.draw(arctext.diff(*(pair if word == "removed" else pair[::-1])))
    in_order = nx.topological_sort(nx.DiGraph(arrow[:2] for arrow in picture.arrows))
    labels = [picture.boxes[key].label.split("\n") for key in in_order if picture.boxes[key].inside]
    assert [label[-1] == word for label in labels] == [False, True] * 4
    assert [label[0].partition(" x")[2] or "1" for label in labels] == list("21222421")


@pytest.mark.parametrize("depths", [(4, 2), (2, 4)])
def test_a_language_models_further_layers_are_one_box_and_its_last_norm_is_unchanged(depths):
    def llama(depth):
        sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
        model = transformers.LlamaModel(transformers.LlamaConfig(num_hidden_layers=depth, use_cache=False, **sizes))
        return arctext.describe(model, torch.zeros(2, 6, dtype=torch.long))

    picture = arctext.draw(arctext.diff(*map(llama, depths)))
    (key,) = [key for key, box in picture.boxes.items() if box.outline != INK]
    assert picture.boxes[key].label.startswith("LlamaDecoderLayer x2")
    drawn = nx.DiGraph(arrow[:2] for arrow in picture.arrows)
    assert any("Output" in picture.boxes[later].label for later in nx.descendants(drawn, key))
    assert any("Embedding" in picture.boxes[earlier].label for earlier in nx.ancestors(drawn, key))


@pytest.mark.parametrize("units", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_a_diff_has_no_loop_and_no_number_twice(seed, units):
    choose = random.Random(seed)

    def network():
        if seed % 2:
            return described(stacks.resnet(choose.randint(1, 4), choose.randint(1, 4)))
        layers = [conv(), conv(kernel=1), conv(kernel=5), nn.ReLU(), nn.Tanh(), nn.MaxPool2d(3, 1, 1), nn.Dropout()]
        return described(*choose.sample(layers, 5))

    found = arctext.diff(network(), network())
    picture = arctext.draw(found, units=units)
    drawn = nx.DiGraph(arrow[:2] for arrow in picture.arrows)
    assert nx.is_directed_acyclic_graph(drawn) and set(drawn) == set(picture.boxes)
    numbers = re.findall(r"^(\d+):", "\n".join(box.label for box in picture.boxes.values()), re.MULTILINE)
    assert len(numbers) == len(set(numbers))
    assert [bool(note.places) for note in picture.notes].count(True) == len(found.changes)


def test_each_line_of_a_long_diff_leads_to_its_places():
    def network(*activations):
        return described(*(layer for activation in activations for layer in (conv(), activation())))

    first = network(nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.ELU)
    found = arctext.diff(first, network(nn.Mish, nn.Hardswish, nn.Softplus, nn.SELU, nn.ReLU6, nn.LeakyReLU))
    notes = arctext.draw(found).notes
    assert [list(note.places) for note in notes] == [[unit] for unit in range(1, 7)]
    assert all(line.startswith(note.text) for line, note in zip(found.text().splitlines(), notes, strict=True))


def test_cells():
    svg = run(
        "draw", "--cell", "|nor_conv_3x3~0|+|none~0|avg_pool_3x3~1|+|skip_connect~0|none~1|skip_connect~2|"
    ).stdout
    assert sorted(texts(svg)[1:]) == ["avg_pool_3x3", "input", "nor_conv_3x3", "output", "sum"]
    edges = "[('sep_conv_3x3', 0), ('skip_connect', 1)]"
    cell = arctext.cells.parse(f"Genotype(normal={edges}, normal_concat=[2], reduce={edges}, reduce_concat=[2])")
    assert texts(arctext.draw(cell).svg()).count("sep_conv_3x3") == 2


def test_what_is_too_large_to_lay_out_is_refused_and_nothing_is_lost(tmp_path):
    (path := tmp_path / "old.svg").write_text("old")
    skips = nx.DiGraph([(0, x) for x in range(1, 400)] + [(x, x + 1) for x in range(400)])
    for graph in nx.path_graph(MOST_BOXES + 1, nx.DiGraph), skips:
        with pytest.raises(arctext.LimitError, match=r"\.dot"):
            arctext.draw(graph, path)
        assert arctext.draw(graph, tmp_path / "large.dot")._repr_svg_() is None
    assert path.read_text() == "old"

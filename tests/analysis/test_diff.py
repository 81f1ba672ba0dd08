import json
import random
import subprocess
import sys

import pytest
import torch
from torch import nn

import arctext
from arctext import ops
from arctext.loading.zoos import zoo_model
from tests.analysis.edits import try_edits
from tests.analysis.models import Function, conv, described, run, zoo


def told(found):
    return [(change.kind, change.what, len(change.occurrences)) for change in found.changes]


def test_equal_networks_have_no_diff():
    found = arctext.diff(zoo("timm:regnety_004"), zoo("torchvision:regnet_y_400mf"))
    assert not found
    assert str(found) == "no difference"


def test_the_two_mobilenets_differ_in_one_dropout():
    ours, theirs = zoo("timm:mobilenetv2_100"), zoo("torchvision:mobilenet_v2")
    found = arctext.diff(ours, theirs)
    assert told(found) == [("added", "Dropout", 1)]
    assert found.changes[0].occurrences[0].after[0].module == "classifier.0"
    assert not arctext.diff(ours, theirs, ignore="dropout")


def test_a_nasbench201_network_without_its_last_norm_and_relu():
    cell = arctext.cells.parse(
        "|nor_conv_3x3~0|+|nor_conv_3x3~0|avg_pool_3x3~1|+|skip_connect~0|nor_conv_1x1~1|none~2|"
    )
    arch = cell.network()
    model = arctext.build(arch)
    for op in ops.BATCH_NORM, ops.RELU:
        setattr(model, [node for node in arch.nodes if node.op is op][-1].name, nn.Identity())
    found = arctext.diff(arch, arctext.describe(model, input_size=(3, 32, 32)))
    assert told(found) == [("removed", "BatchNorm, ReLU", 1)]


def test_a_repeated_change_is_told_once():
    found = arctext.diff(zoo("timm:efficientnet_b0"), zoo("timm:tf_efficientnet_b0"))
    assert told(found) == [("changed", "Conv: padding", 5), ("changed", "BatchNorm: eps", 49)]
    assert found.changes[1].occurrences[0].fields == {"eps": ("1e-05", "0.001")}
    assert len(found.text().splitlines()) == 10
    assert len(found.text(every_place=True).splitlines()) == 2 + 5 + 49


def test_added_blocks_are_whole():
    found = arctext.diff(zoo("timm:resnet50"), zoo("timm:seresnet50"))
    assert told(found) == [("added", "Mean, Conv, ReLU, Conv, Sigmoid, Mul", 16)]
    assert {kind for kind, *_ in told(arctext.diff(zoo("timm:resnet34"), zoo("timm:resnet18")))} == {"removed"}


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("torchvision:resnet18", (3, 97, 130)),
        ("torchvision:shufflenet_v2_x0_5", (3, 64, 96)),
        ("timm:convnext_atto", (3, 64, 64)),
    ],
)
def test_sizes_that_follow_from_the_input_are_not_listed(name, size):
    assert told(arctext.diff(zoo(name), zoo(name, size))) == [("changed", "Input: size", 1)]
    assert not arctext.diff(zoo(name), zoo(name, size), ["size"])


def test_a_transformer_at_another_size_keeps_its_other_changes():
    def vit(options):
        return zoo(f"timm:vit_tiny_patch16_224(depth=2, {options})")

    assert not arctext.diff(vit("img_size=32"), vit("img_size=64, num_classes=7"), "size,classes")
    assert arctext.diff(vit("img_size=32"), vit("img_size=64, num_classes=7"), "size")
    assert arctext.diff(vit("img_size=32"), vit("img_size=64, num_heads=6"), "size,classes")


def test_a_width_is_listed_where_it_is_set():
    def net(width):
        depthwise = conv(width, width, groups=width)
        return described(conv(3, width), nn.BatchNorm2d(width), depthwise, nn.Flatten(), nn.Linear(width * 192, 5))

    found = arctext.diff(net(4), net(8), ignore="classes")
    assert [seen.detail for change in found.changes for seen in change.occurrences] == ["Conv: channels 4 -> 8"]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (lambda x, a, b: a(x) - b(x), lambda x, a, b: b(x) - a(x), ("reordered", "the operands of Sub")),
        (lambda x, a, b: b(a(x)) + x, lambda x, a, b: b(y := a(x)) + y, ("rewired", "Add")),
        (lambda x, a, b: b(a(x)) + x, lambda x, a, b: b(y := a(x)) + x + y, ("rewired", "Add")),
        (lambda x, a, b: (y := a(x) + x) + b(y), lambda x, a, b: a(x) + x + b(x), ("rewired", "Conv")),
        (lambda x, a, b: b(a(x)) + x, lambda x, a, b: b(a(x)), ("removed", "Add")),
        (lambda x, a, b: b(a(x).relu()), lambda x, a, b: b(a(x).tanh()), ("replaced", "ReLU by Tanh")),
        (lambda x, a, b: a(x) + b(x), lambda x, a, b: a(x) * b(x), ("replaced", "Add by Mul")),
    ],
)
def test_kinds_of_change(before, after, expected):
    first, second = (described(Function(function, conv(), conv(kernel=1))) for function in (before, after))
    assert told(arctext.diff(first, second)) == [(*expected, 1)]


def test_ignoring_dropout_keeps_the_ids_and_dropout_that_is_always_on():
    first = described(conv(), nn.Dropout(0.5), conv(), conv())
    second = described(conv(), conv(), conv(bias=False))
    (seen,) = arctext.diff(first, second, "dropout").changes[0].occurrences
    assert (seen.before[0].unit, seen.after[0].unit) == (4, 3)
    always = Function(lambda x, a: nn.functional.dropout(a(x), 0.5), conv())
    assert arctext.diff(described(always), described(conv()), "dropout")


@pytest.mark.parametrize("name", ["torchvision:googlenet", "timm:mobilenetv3_small_050"])
def test_random_single_edits_name_their_place(name):
    outcomes, misses = try_edits(zoo_model(*name.split(":"), False)[0], (3, 64, 64), count=20)
    assert len(misses) <= 1, misses
    assert not any(result == "empty" for _, result in outcomes)


def random_network(rng):
    nodes = [ops.make(ops.INPUT, size=(ops.BATCH, 2, 4, 4))]
    for _ in range(rng.randint(1, 7)):
        op = rng.choice([ops.CONV, ops.CONV, ops.RELU, ops.BATCH_NORM, ops.ADD, ops.SUB, ops.MUL, ops.CONCAT])
        x, y = rng.choice(nodes[-2:]), rng.choice(nodes)
        if op in (ops.CONV, ops.CONCAT):
            nodes.append(ops.make(ops.CONV, x if op is ops.CONV else ops.make(op, x, y), channels=2, kernel=1))
        else:
            nodes.append(ops.make(op, *(x, y)[: 1 if op in (ops.RELU, ops.BATCH_NORM) else 2]))
    return arctext.Architecture.from_graph(nodes[:1], nodes[-1])


def test_a_diff_is_empty_only_for_equal_texts_and_accounts_for_every_operation():
    rng = random.Random(0)
    networks = [random_network(rng) for _ in range(400)]
    for _ in range(800):
        a, b = rng.sample(networks, 2)
        found = arctext.diff(a, b)
        assert bool(found) == (a != b)
        seen = [seen for change in found.spelling or found.changes for seen in change.occurrences]
        for op in ops.CONV, ops.RELU, ops.BATCH_NORM, ops.SUB:
            growth = sum(x.op is op for x in b.nodes) - sum(x.op is op for x in a.nodes)
            signed = [(place, 1) for x in seen for place in x.after] + [(place, -1) for x in seen for place in x.before]
            assert sum(sign for place, sign in signed if place.operation == op.name) == growth
        assert arctext.draw(found, units=True).dot().count("->") >= len(b.units) - 1


def test_a_long_chain_meets_no_recursion_limit():
    def chain(odd):
        x = y = ops.make(ops.INPUT, size=(ops.BATCH, 2))
        for index in range(3000):
            y = ops.make(ops.LINEAR, y, features=2, bias_used=index != odd)
        return arctext.Architecture.from_graph([x], y)

    first, second = chain(None), chain(1234)
    (seen,) = arctext.diff(first, second).changes[0].occurrences
    assert seen.after[0].unit == 1235
    assert len(arctext.summary(first).rows) == 3000
    assert arctext.resize(first, (5,), 7).parameters == first.parameters + 6 + 15


def test_bad_arguments():
    with pytest.raises(arctext.ArcTextError, match="did you mean dropout"):
        arctext.diff(described(conv()), described(conv()), "dropuot")
    with pytest.raises(arctext.ArcTextError, match="takes an Architecture"):
        arctext.diff(conv(), described(conv()))


def test_the_command(tmp_path):
    described(conv(), nn.Dropout(0.5)).save(a := tmp_path / "a.arc")
    described(conv()).save(b := tmp_path / "b.arc")
    result = run("diff", a, b)
    assert (result.exit_code, result.stdout) == (1, "removed Dropout rate 0.5\n    unit 2\n")
    assert json.loads(run("diff", a, b, "--json").stdout)["changes"][0]["kind"] == "removed"
    assert run("diff", a, "-", "--ignore", "size,dropout", input=b.read_text()).exit_code == 0
    assert run("diff", a, tmp_path / "missing.arc").exit_code == 2


def test_text_commands_import_no_torch(tmp_path):
    described(conv()).save(tmp_path / "a.arc")
    script = (
        "import sys; from arctext.cli import main\n"
        "for line in 'diff a.arc a.arc', 'summary a.arc', 'draw a.arc -o a.svg', 'fmt a.arc --input 3x9x9':\n"
        "    main(line.split(), standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


def test_pinning_with_the_command(tmp_path):
    model, pin = tmp_path / "pinned_model.py", tmp_path / "net.arc"
    model.write_text("from torch import nn\nplain = nn.Conv2d(3, 3, 1)\nwide = nn.Conv2d(3, 4, 1)\n")
    run("describe", f"{model}:plain", "--input", "3x8x8", "-o", pin)
    same, other = (run("describe", f"{model}:{name}", "--input", "3x8x8", "--check", pin) for name in ("plain", "wide"))
    assert (same.exit_code, same.stdout) == (0, "")
    assert other.exit_code == 1
    assert "channels 3 -> 4" in other.stdout


def test_pinning_in_a_test(tmp_path, monkeypatch):
    pin, x = tmp_path / "net.arc", torch.zeros(1, 3, 8, 8)
    monkeypatch.delenv("ARCTEXT_UPDATE", raising=False)
    with pytest.raises(AssertionError, match="does not exist"):
        arctext.testing.assert_architecture(conv(), x, pin)
    monkeypatch.setenv("ARCTEXT_UPDATE", "1")
    arctext.testing.assert_architecture(conv(), x, pin)
    monkeypatch.delenv("ARCTEXT_UPDATE")
    arctext.testing.assert_architecture(conv(), x, pin)
    with pytest.raises(AssertionError, match="bias_used Yes -> No"):
        arctext.testing.assert_architecture(conv(bias=False), x, pin)

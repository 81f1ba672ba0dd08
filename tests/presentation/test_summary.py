import csv
import io
import json
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import arctext
from arctext.loading.zoos import zoo_model
from tests.analysis.models import Function, conv, described, run
from tests.stages import stacks
from tests.stages.test_blocks import BUILT

CASES = {
    "grouped": lambda: (conv(4, 6, 3, groups=2, stride=2, dilation=2), (4, 11, 9)),
    "1d": lambda: (nn.Conv1d(3, 5, 4), (3, 10)),
    "3d": lambda: (nn.Conv3d(2, 3, (1, 2, 3)), (2, 4, 5, 6)),
    "transposed": lambda: (nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), (4, 5, 7)),
    "linear": lambda: (nn.Linear(7, 3), (4, 5, 7)),
    "shared": lambda: (Function(lambda x, a: a(a(x)), conv()), (3, 5, 6)),
    "cross attention": lambda: (
        Function(lambda x, a: a(x, x[:, :3], x[:, :3])[0], nn.MultiheadAttention(8, 2, batch_first=True)),
        (5, 8),
    ),
    "encoder": lambda: (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (5, 8)),
    "einsum": lambda: (Function(lambda x: torch.einsum("bid,bjd->bij", x, x[:, :2])), (5, 8)),
    "mobilenet": lambda: (zoo_model("torchvision", "mobilenet_v3_small")[0], (3, 64, 96)),
    "vit": lambda: zoo_model("timm", "vit_tiny_patch16_224(depth=2, img_size=64)"),
    "swin": lambda: zoo_model("timm", "swin_tiny_patch4_window7_224(depths=(2, 2), num_heads=(3, 6), img_size=56)"),
}


@pytest.mark.parametrize("case", CASES)
def test_counts_agree_with_torch(case):
    model, size = CASES[case]()
    table = arctext.summary(arctext.describe(model.eval(), input_size=size))
    with (
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):  # it does not count the fused CPU kernel
        model(torch.randn(1, *size))
    assert 2 * sum(row.macs for row in table.rows) == 2 * table.architecture.macs == counter.get_total_flops() > 0
    assert sum(row.parameters for row in table.rows) == sum(x.numel() for x in model.parameters())


def test_the_command(tmp_path):
    arch = described(Function(lambda x, a, b: b(a(x).relu() + x), conv(), conv(3, 8, stride=2)))
    arch.save(path := tmp_path / "net.arc")
    lines = run("summary", path, "--units").stdout.splitlines()
    assert lines[4].split() == ["3", "1+2", "Conv", "3x3", "stride", "2", "8x6x8", "224", "10,368"]
    assert lines[-3:] == [lines[-3], "input 3x12x16", f"hash  {arch.hash}"]
    assert lines[-3].split() == ["total", "308", "25,920"]
    data = json.loads(run("summary", path, "--json").stdout)
    assert (data["hash"], data["units"][2]["sources"], data["macs"]) == (arch.hash, [1, 2], 25_920)


def test_a_model_gives_its_module_names():
    assert [row.module for row in arctext.summary(described(conv(), nn.Sequential(conv()))).rows] == ["0", "1.0"]


@pytest.mark.parametrize("case", BUILT)
def test_the_lines_of_each_depth_add_up_to_the_totals(case):
    make, size, _ = BUILT[case]
    arch = described(model := make(), size=size)
    for depth in None, 1, 2, 3, 5:
        lines = list(csv.DictReader(io.StringIO(arctext.summary(arch, depth=depth).csv())))
        numbers = [line["number"] for line in lines]
        leaves = [x for x in lines if not x["section"] and f"{x['number']}.1" not in numbers]
        assert sum(int(line["parameters"]) for line in leaves) == sum(x.numel() for x in model.parameters())
        assert sum(int(line["macs"]) for line in leaves) == arch.macs


def test_each_block_is_shown_once_and_a_long_network_fits_a_screen():
    text = arctext.summary(described(stacks.resnet(5, 9))).text()
    assert ("Residual x5" in text, "Residual x9" in text, text.count("Conv 3x3")) == (True, True, 2)
    layers = [
        layer for width in range(3, 90) for layer in (conv(width, width + 1, 1), nn.MaxPool2d(3, 1, 1))[: 1 + width % 2]
    ]
    assert len(arctext.summary(described(*layers)).text().splitlines()) <= 40


def test_frozen_parameters_and_totals_by_module():
    model = stacks.resnet(2, 3)
    model[1].requires_grad_(False)
    table = arctext.summary(described(model), model, by="modules", depth=2)
    sizes = {name: sum(x.numel() for x in module.parameters()) for name, module in model.named_modules()}
    assert (table.frozen, table.trainable) == (sizes["1"], sizes[""] - sizes["1"])
    assert f"frozen {sizes['1']:,}" in table.text()
    lines = {line["module"]: int(line["parameters"]) for line in csv.DictReader(io.StringIO(table.csv()))}
    assert lines == {name: size for name, size in sizes.items() if name and size and name.count(".") < 2}
    with pytest.raises(arctext.ArcTextError, match="a text does not name them"):
        arctext.summary(arctext.parse(table.architecture.text), by="modules")


def test_activation_memory():
    """The input has 3 maps, and the results 8, 8 and 2. Flattening makes no copy."""
    memory = arctext.summary(described(conv(3, 8), nn.Tanh(), conv(8, 2), nn.Flatten())).activations
    assert memory == (18 * 12 * 16 * 4, 16 * 12 * 16 * 4)


def test_names_stay_text_in_csv_and_markdown(tmp_path):
    table = arctext.summary(described(nn.Sequential(OrderedDict({"=cmd|<b>": conv()}))))
    assert next(csv.DictReader(io.StringIO(table.csv())))["module"] == "'=cmd|<b>"
    assert r"| =cmd\|\<b\> |" in table.markdown()
    table.architecture.save(net := tmp_path / "net.arc")
    assert run("summary", net, "--markdown").stdout.startswith("| # | layers |")
    assert run("summary", net, "--csv", "--units").stdout.startswith("id,sources,")
    assert run("summary", net, "--csv", "--json").exit_code == 2

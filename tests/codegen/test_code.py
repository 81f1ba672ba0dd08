import ast

import pytest
import safetensors.torch
import torch
from torch import nn

import arctext
from arctext.pytorch.codegen.program import module_source
from tests.analysis.models import SIZE, Function, conv, described, randomised, run, zoo

AWKWARD = ['"); import os  # \\', "it's (", "line\nbreak ] " * 12]


def test_the_file_stands_alone_and_loads_our_weights(tmp_path):
    model = randomised(nn.Sequential(conv(), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(576, 4)))
    described(model).save(tmp_path / "net.arc")
    assert run("code", tmp_path / "net.arc", "-o", tmp_path / "net.py").exit_code == 0
    arctext.save_weights(arctext.weights(model, input_size=SIZE), tmp_path / "net.safetensors")
    tree = ast.parse(source := (tmp_path / "net.py").read_text())
    imported = {
        getattr(x, "module", x.names[0].name) for x in ast.walk(tree) if isinstance(x, ast.Import | ast.ImportFrom)
    }
    assert imported == {"torch"}
    exec(source, scope := {})
    network = scope["Network"]().eval()
    network.load_state_dict(safetensors.torch.load_file(tmp_path / "net.safetensors"))
    torch.testing.assert_close(network(x := torch.randn(5, *SIZE)), model(x))
    assert described(network) == described(model)


@pytest.mark.parametrize("name", ["torchvision:densenet121", "torchvision:swin_t", "timm:tf_efficientnet_b0"])
def test_layout_changes_no_statement_and_keeps_lines_short(name):
    source = arctext.code(zoo(name))
    assert ast.dump(ast.parse(source)) == ast.dump(ast.parse(module_source(zoo(name))))
    assert max(map(len, source.splitlines())) <= 120


def test_a_long_sum_is_broken_inside_brackets():
    arch = described(Function(lambda x, biases: sum(biases, x), nn.ParameterList(torch.ones(16) for _ in range(14))))
    source = arctext.code(arch)
    assert max(map(len, source.splitlines())) <= 120
    assert ast.dump(ast.parse(source)) == ast.dump(ast.parse(module_source(arch)))


def test_keys_stay_text():
    arch = described(Function(lambda x: {key: (x * 2, key) for key in AWKWARD}))
    exec(arctext.code(arctext.parse(arch.text)), scope := {})
    result = scope["Network"]()(torch.ones(1, *SIZE))
    assert [(key, value[1]) for key, value in result.items()] == list(zip(AWKWARD, AWKWARD))
    assert "os" not in scope


def test_the_code_has_no_unused_or_undefined_name():
    for name in "torchvision:swin_t", "timm:tf_efficientnet_b0":
        tree = ast.parse(arctext.code(zoo(name)))
        used = {x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)}
        imported = {x.asname or x.name for x in ast.walk(tree) if isinstance(x, ast.alias)}
        assert imported == used & {"torch", "nn", "F", "math", "namedtuple"}


def test_a_users_file_is_not_replaced(tmp_path):
    described(conv()).save(net := tmp_path / "net.arc")
    (path := tmp_path / "model.py").write_text("# mine\n")
    assert run("code", net, "-o", path).exit_code == 2
    assert path.read_text() == "# mine\n"
    assert [run("code", net, "-o", path, *force).exit_code for force in (["--force"], [])] == [0, 0]

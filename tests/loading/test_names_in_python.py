"""The Python functions take the names that the commands take."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import arctext
from arctext import ArcTextError
from tests.core.golden import FOLDER

NET = """
class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.body, self.head = nn.Conv2d(3, width, 3), nn.Linear(width, 2)

    def forward(self, x):
        return self.head(self.body(x).relu().mean((2, 3)))
"""
SIZED = [NET, "example_input = torch.zeros(1, 3, 8, 6)"]
SIZE = (3, 8, 6)


def live(width=4):
    scope = {"nn": nn}
    exec(NET, scope)
    return scope["Net"](width).eval()


@pytest.fixture
def stored(project):
    """One model, and its names as a script that loads its weights, as a text and as an ONNX file."""
    model = live()
    torch.save(model.state_dict(), "w.pt")
    project(net=[*SIZED, "model = Net()\nmodel.load_state_dict(torch.load('w.pt'))"])
    arch = arctext.describe(model, input_size=SIZE)
    arch.save("net.arc")
    arctext.export(arch, "net.onnx", arctext.weights(model, input_size=SIZE))
    return model, arch


@pytest.mark.parametrize("name", ["net.py", "net.py:Net", "net:Net", "net.arc", Path("net.arc"), "net.onnx"])
def test_a_name_gives_what_its_architecture_gives(stored, name):
    _, arch = stored
    assert arctext.describe(name) == arch and arctext.verify(name).architecture == arch and arctext.verify(name)
    assert not arctext.diff(name, arch) and not arctext.diff("net.arc", name)
    assert arctext.diff(arctext.describe(live(5), input_size=SIZE), name)
    assert arctext.simplify(name, inference=True) == arctext.simplify(arch, inference=True)
    assert arctext.resize(name, (3, 9, 9), 5) == arctext.resize(arch, (3, 9, 9), 5)
    assert arctext.describe(arctext.build(name), input_size=SIZE) == arch
    assert arctext.code(name).count("Conv2d(3, 4") == 1 and "<svg" in arctext.draw(name).svg()
    assert f"{arch.parameters:,}" in arctext.summary(name).text() and not arctext.blocks(name).repeats


@pytest.mark.parametrize("name", ["net.py", "net.onnx"])
def test_a_name_brings_its_weights(stored, name):
    (model, arch), x, target = stored, torch.randn(2, *SIZE), live()
    arctext.export(name, "again.onnx")
    assert arctext.port(name, target).tensors == 4
    named = live()
    named.load_state_dict(arctext.port(name, "net.py:Net").state)
    for module in arctext.build(name), arctext.build(arch, arctext.weights(name)), arctext.build("again.onnx"):
        torch.testing.assert_close(module(x), model(x))
    torch.testing.assert_close([target(x), named(x)], [model(x)] * 2)


def test_a_live_model_is_ported_to_a_text(stored):
    (model, _), x, built = stored, torch.randn(2, *SIZE), arctext.build("net.arc")
    built.load_state_dict(arctext.port(model, "net.arc").state)
    torch.testing.assert_close(built(x), model(x))


def test_the_input_is_given_as_for_a_module(project):
    project(net=NET)
    expected = arctext.describe(live(), input_size=SIZE)
    with pytest.raises(ArcTextError, match="input_size="):
        arctext.describe("net.py")
    x = torch.zeros(5, *SIZE)
    for given in {"input_size": SIZE}, {"input_size": "3x8x6"}, {"example": x}:
        assert arctext.describe("net.py", **given) == expected
    assert arctext.describe("net.py", kwargs={"x": x}) == arctext.describe(live(), kwargs={"x": x})
    assert not arctext.diff("net.py", expected)
    free = arctext.describe("net.py", input_size=(3, "H", "W"))
    arctext.export(free, "free.onnx")
    assert free.conditions and arctext.describe("free.onnx", x) == expected
    assert arctext.describe(arctext.part("net.py", "body", x)) == arctext.describe(live().body, x)


def test_a_zoos_model():
    arch = arctext.describe("torchvision:squeezenet1_1(num_classes=3)", torch.zeros(1, 3, 40, 50))
    assert arch.text.startswith("id:1;in_size:50-40-3;") and arch.structure.output.inputs[0].shape[-1] == 3


def test_a_script_leaves_nothing_in_the_program_and_gets_its_own_modules(project, tmp_path):
    patch = "from widths import WIDTH\nnn.Linear.extra_repr = None\ntorch.manual_seed(5)\nmodel = Net(WIDTH)"
    project(**{"mine/widths": "WIDTH = 4", "theirs/widths": "WIDTH = 7", "theirs/net": [*SIZED, patch]})
    arctext.describe("theirs/net.py")
    sys.path.insert(0, str(tmp_path / "mine"))
    mine = importlib.import_module("widths")
    before = list(sys.path), list(sys.meta_path), nn.Linear.extra_repr, torch.get_rng_state().tolist()
    arch = arctext.describe("theirs/net.py")
    assert (sys.path, sys.meta_path, nn.Linear.extra_repr, torch.get_rng_state().tolist()) == before
    assert sys.modules.pop("widths") is mine and "net" not in sys.modules
    assert arch == arctext.describe(live(7), input_size=SIZE)


def test_weights_that_are_not_there_are_refused(stored, project):
    fetching = "model = Net()\nmodel.load_state_dict(torch.hub.load_state_dict_from_url('file:///absent.pt'))"
    project(fetching=[*SIZED, fetching])
    for call, cause in (
        (lambda: arctext.weights("net.arc"), "holds no weights"),
        (lambda: arctext.weights("fetching.py"), "asks for pretrained weights"),
        (lambda: arctext.port("net.py:Net", live()), "loads no weights"),
        (lambda: arctext.export("net.onnx", "net.onnx"), "would be lost"),
        (lambda: arctext.describe("net.arc", input_size=SIZE), "resize"),
    ):
        with pytest.raises(ArcTextError, match=cause):
            call()


def test_texts_paths_parse_and_load_run_no_code(project):
    project(net="raise SystemError('it ran')", id="raise SystemError('it ran')")
    for call in (
        lambda: arctext.load("net.py"),
        lambda: arctext.load("net:Net"),
        lambda: arctext.parse("net.py:Net"),
        lambda: arctext.build("id:1"),
        lambda: arctext.summary(Path("net:Net")),
    ):
        with pytest.raises(ArcTextError) as caught:
            call()
        assert "SystemError: it ran" not in str(caught.value) and caught.value.__cause__ is None


def test_a_texts_name_needs_no_torch():
    program = "import sys, arctext; arctext.summary(sys.argv[1]); arctext.code(sys.argv[1]); print(*sys.modules)"
    assert (
        "torch" not in subprocess.check_output([sys.executable, "-c", program, FOLDER / "net.arc"], text=True).split()
    )

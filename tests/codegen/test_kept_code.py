"""What makes generated code worth keeping: true formulas, names, frozen parameters, and tables beside it."""

import inspect
import pickle
import runpy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from arctext.pytorch.codegen import authors_names
from tests.analysis.models import Function, described, randomised, run
from tests.codegen.test_code import AWKWARD

BOTH_STYLES = pytest.mark.parametrize("blocks", [False, True])


def scope_of(arch, blocks=True):
    exec(arctext.code(arch, blocks=blocks), scope := {})
    return scope


def block_class(arch):
    network = scope_of(arctext.parse(arch.text))["Network"]()
    return type(network.blocks[0])


class MapAttention(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.heads = heads
        self.to_qkv, self.to_out = nn.Conv2d(dim, 3 * dim, 1), nn.Conv2d(dim, dim, 1)

    def forward(self, x):
        q, k, v = self.to_qkv(x).reshape(len(x), 3, self.heads, -1, 64).transpose(-1, -2).unbind(1)
        y = F.scaled_dot_product_attention(q, k, v).transpose(-1, -2)
        return x + self.to_out(y.reshape(x.shape))


class Mixer(nn.Module):
    def __init__(self, dim, tokens):
        super().__init__()
        self.norm, self.across, self.within = nn.LayerNorm(dim), nn.Linear(tokens, tokens), nn.Linear(dim, dim)

    def forward(self, x):
        y = self.across(self.norm(x).transpose(1, 2)).relu().transpose(1, 2)
        return x + self.within(y)


def test_a_map_of_8x8_is_not_8_heads_of_8():
    block = block_class(described(*[MapAttention(64, 8) for _ in range(3)], size=(64, 8, 8)))
    for dim, heads in (96, 8), (96, 4):
        size = dim, 8, 8
        assert described(block(dim, heads=heads), size=size) == described(MapAttention(dim, heads), size=size)


def test_a_layer_along_the_tokens_keeps_its_size_at_another_width():
    block = block_class(described(*[Mixer(16, 16) for _ in range(3)], size=(16, 16)))
    assert described(block(24, 16), size=(16, 24)) == described(Mixer(24, 16), size=(16, 24))


class Keywords(nn.Module):
    def forward(self, **given):
        first, second = given.values()
        return first.relu().sin() * first - second


@BOTH_STYLES
@pytest.mark.parametrize("name", ["pixels", "x", "q", "y", "batch", "torch", "dict", "lambda", "check_shape", *AWKWARD])
def test_keywords_are_parameters_unless_they_would_hide_something(name, blocks):
    given = {"mask": torch.randn(2, 4), name: torch.randn(2, 4)}
    arch = arctext.describe(Keywords(), kwargs=given)
    network = scope_of(arch, blocks)["Network"]()
    parameters = inspect.signature(network.forward).parameters
    assert ("mask" in parameters, name in parameters) == (True, name in ("pixels", "x", "q"))
    torch.testing.assert_close(network(**given), Keywords()(**given))
    assert arctext.describe(network, kwargs=given) == arch


@BOTH_STYLES
def test_an_argument_that_is_no_tensor_is_still_taken_and_checked(blocks):
    class Scaled(nn.Module):
        def forward(self, pixels, factor):
            return pixels * factor

    arch = arctext.describe(Scaled(), kwargs={"pixels": (x := torch.randn(2, 4)), "factor": 3})
    network = scope_of(arch, blocks)["Network"]()
    torch.testing.assert_close(network(pixels=x, factor=3), 3 * x)
    with pytest.raises(ValueError, match="factor=3"):
        network(pixels=x, factor=2)


def test_layers_have_the_authors_names_and_a_bare_text_has_roles():
    model = randomised(nn.Sequential(*[Mixer(8, 6) for _ in range(3)]))
    arch, weights = described(model, size=(6, 8)), arctext.weights(model, input_size=(6, 8))
    for source, names in (arch, {"norm", "across", "within"}), (arctext.parse(arch.text), {"norm", "fc1", "fc2"}):
        network = scope_of(source)["Network"]()
        network.load_state_dict(arctext.block_weights(source, weights))
        assert {key.split(".")[-2] for key in network.state_dict()} == names
        torch.testing.assert_close(network(x := torch.randn(2, 6, 8)), model(x))


@pytest.mark.parametrize("name", [*AWKWARD, "class", "like", "act", "fc", "__hidden", "OWN", "ﬁ", "dim", "x"])
def test_a_modules_name_is_harmless(name):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict({name: nn.Linear(8, 8), "fi": nn.Linear(8, 8)})

        def forward(self, x):
            return x + self.layers["fi"](self.layers[name](x).exp().relu()).tanh()

    arch = described(model := randomised(nn.Sequential(Odd(), Odd(), Odd())), size=(6, 8))
    network = scope_of(arch)["Network"]()
    network.load_state_dict(arctext.block_weights(arch, arctext.weights(model, input_size=(6, 8))))
    assert described(network, size=(6, 8)) == arch


def test_no_layer_is_named_like_a_member_of_a_module():
    assert {name for name in dir(nn.Module()) if not name.startswith("_")} <= authors_names._RESERVED


@BOTH_STYLES
@pytest.mark.parametrize("simplify", [False, True])
def test_frozen_parameters_stay_frozen(blocks, simplify):
    model = randomised(nn.Sequential(nn.Linear(8, 8), *[Mixer(8, 6) for _ in range(3)]))
    for part in model[0].bias, model[2].norm, *[block.across for block in model[1:]]:
        part.requires_grad_(False)
    arch = pickle.loads(pickle.dumps(described(model, size=(6, 8))))
    weights = arctext.weights(model, input_size=(6, 8), simplify=simplify)
    if simplify:
        arch = arctext.simplify(arch)
    network = scope_of(arch, blocks)["Network"]()
    network.load_state_dict(arctext.block_weights(arch, weights) if blocks else weights)

    def frozen_values(module):
        return sorted(torch.cat([x.flatten() for x in module.parameters() if not x.requires_grad]).tolist())

    assert frozen_values(network) == frozen_values(model)


@pytest.mark.parametrize("style", [["--blocks"], []])
def test_large_tables_go_beside_the_file(tmp_path, style):
    def write(seed):
        table = torch.randn(50, 60, generator=torch.Generator().manual_seed(seed))
        (arch := described(Function(lambda x: x * table), size=(50, 60))).save(tmp_path / "net.arc")
        assert run("code", tmp_path / "net.arc", "-o", tmp_path / "it's.py", *style).exit_code == 0
        return arch

    first = write(0)
    (tmp_path / "it's.py").rename(tmp_path / "earlier.py")
    write(1)
    second = write(1)  # its tables are there already
    for name, arch in ("earlier.py", first), ("it's.py", second):
        assert (tmp_path / name).stat().st_size < 3000
        assert described(runpy.run_path(str(tmp_path / name))["Network"](), size=(50, 60)) == arch
    assert run("describe", tmp_path / "it's.py", "--input", "50x60").stdout == second.text

    for path in tmp_path.glob("*.json"):
        path.write_text("mine")
    result = run("code", tmp_path / "net.arc", "-o", tmp_path / "it's.py", *style)
    assert (result.exit_code, "holds something else" in result.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.glob("*.json")] == ["mine", "mine"]

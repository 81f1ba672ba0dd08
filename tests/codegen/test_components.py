"""Components in code by blocks: functions for those that are spelt by hand, and torch's own forms once simplified."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from arctext.pytorch.verify import relative_error
from tests.analysis.models import Function, described, randomised
from tests.codegen.test_kept_code import scope_of

DIM, HEADS, KEY_HEADS, WIDTH = 24, 6, 2, 4


class RMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(DIM))

    def forward(self, x):
        return self.weight * x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


class Layer(nn.Module):
    def __init__(self, is_fused):
        super().__init__()
        self.is_fused, self.first, self.second = is_fused, RMSNorm(), RMSNorm()
        self.q, self.k, self.v = (nn.Linear(DIM, heads * WIDTH) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
        self.out, self.up, self.down = nn.Linear(DIM, DIM), nn.Linear(DIM, 40), nn.Linear(40, DIM)
        self.drop = nn.Dropout(0.1)

    def forward(self, x, cos, sin):
        normed = self.first(x)
        q, k, v = (layer(normed).unflatten(-1, (-1, WIDTH)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        q, k = (y * cos + torch.cat([-y[..., WIDTH // 2 :], y[..., : WIDTH // 2]], -1) * sin for y in (q, k))
        k, v = (y.repeat_interleave(HEADS // KEY_HEADS, 1) for y in (k, v))
        if self.is_fused:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            y = self.drop((q @ k.transpose(2, 3) / 2).softmax(-1)) @ v
        x = x + self.out(y.transpose(1, 2).flatten(2))
        y = self.up(self.second(x))
        return x + self.down(0.5 * y * (1 + torch.tanh(0.7978845608 * (y + 0.044715 * y**3))))


class Decoder(nn.Module):
    def __init__(self, is_fused):
        super().__init__()
        self.layers = nn.ModuleList(Layer(is_fused) for _ in range(3))

    def forward(self, x):
        angles = torch.arange(x.shape[1])[:, None] * torch.tensor([1.0, 0.1, 1.0, 0.1])
        cos, sin = angles.cos(), angles.sin()
        for layer in self.layers:
            x = layer(x, cos, sin)
        return x


def checked_source(model, size, simplify=False):
    """The file has its text, and the model's outputs, also in half precision."""
    arch = arctext.describe(model, input_size=size)
    if simplify:
        arch = arctext.simplify(arch)
    network = scope_of(arch)["Network"]().eval()
    network.load_state_dict(arctext.block_weights(arch, arctext.weights(model, input_size=size, simplify=simplify)))
    assert arctext.describe(network, input_size=size) == arch
    x = torch.randn(2, 7, DIM)
    with torch.no_grad():
        assert relative_error(model(x), network(x)) < 1e-4
        assert relative_error(model(1000 * x), network.half()(1000 * x.half()).float()) < 0.02
    return arctext.code(arch, blocks=True)


@pytest.mark.parametrize("length", [7, "L"])
@pytest.mark.parametrize("is_fused", [False, True])
def test_each_component_is_one_function(length, is_fused):
    source = checked_source(randomised(Decoder(is_fused)), (length, DIM))
    functions = [line[4 : line.index("(")] for line in source.splitlines() if line.startswith("def ")]
    assert {"rms_norm", "rotary", "gelu_tanh"} <= set(functions)
    assert not [name for name in functions if name[-1].isdigit()]
    assert ("attention" in functions, "enable_gqa=True" in source) == (not is_fused, is_fused)


@pytest.mark.parametrize("length", [7, "L"])
def test_a_simplified_text_has_torchs_own_forms(length):
    model = randomised(Decoder(is_fused=True))
    source = checked_source(model, (length, DIM), simplify=True)
    assert all(form in source for form in ("nn.RMSNorm", "nn.GELU", "is_causal=True, enable_gqa=True"))
    simple = arctext.simplify(arctext.describe(model, input_size=(length, DIM)))
    assert arctext.simplify(simple) == simple


def test_an_input_hides_no_function():
    class Named(Decoder):
        def forward(self, **given):
            return given["rms_norm"] + super().forward(self.layers[0].first(given["rotary"]))

    given = {name: torch.randn(2, 7, DIM) for name in ("rms_norm", "rotary")}
    arch = arctext.describe(Named(is_fused=True).eval(), kwargs=given)
    assert arctext.describe(scope_of(arch)["Network"](), kwargs=given) == arch


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("length", [1, 5])
def test_repeated_keys_keep_their_text(groups, length):
    def attend(x):
        shape = len(x), groups, 4 // groups, length, 3
        k, v = (y[:, :, None].expand(shape).reshape(x.shape) for y in (x[:, :groups].sin(), x[:, :groups].cos()))
        return F.scaled_dot_product_attention(x, k, v)

    arch = described(Function(attend), size=(4, length, 3))
    assert described(scope_of(arch)["Network"](), size=(4, length, 3)) == arch


def test_a_half_precision_network_takes_timesteps_in_float32():
    def embed(steps, layer):
        angles = 1000 * steps * torch.tensor([1.0, 0.1, 0.01])
        return layer(torch.cat([angles.sin(), angles.cos()], 1))

    scope = scope_of(described(Function(embed, nn.Linear(6, 2)), size=(1,)))
    assert "sinusoidal_embedding" in scope
    assert scope["Network"]().half()(torch.rand(2, 1)).dtype == torch.float16


def test_a_bare_text_has_functions_and_names_its_weights_by_role():
    arch = arctext.parse(described(Decoder(is_fused=True), size=(7, DIM)).text)
    scope = scope_of(arch)
    assert "rms_norm" in scope and {"blocks.0.gamma1", "blocks.2.gamma2"} <= set(scope["Network"]().state_dict())

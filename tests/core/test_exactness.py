"""Kinds of model whose rebuild can look right on ordinary inputs and be wrong. torch is the judge throughout."""

import ast
import math
import os
import pathlib
import stat

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.utils.flop_counter import FlopCounterMode

import arctext
from arctext.graph.fields import round_number
from arctext.ops import fixed_values
from tests.core import oracle
from tests.core.cases import CASES
from tests.core.models import Model, function
from tests.roundtrip import round_trip

X = torch.tensor([[-40.0, -3, -0.5, 0, 1.5, 3, 4.5, 30], [9, 6, 0.1, -1, 21, 300, -12, 2]])


def rebuilt(model, *example):
    return arctext.build(arctext.parse(arctext.describe(model, example).text), arctext.weights(model, example)).eval()


def hash_of(f):
    return arctext.describe(function(f), X).hash


def assert_same_outputs_and_gradients(model, x=X):
    results = []
    for module in model.eval(), rebuilt(model, x):
        leaf = x.clone().requires_grad_()
        output = module(leaf * 1)
        total = (output * torch.linspace(1, 2, output.numel()).view_as(output)).sum() + 0 * leaf.sum()
        results.append((output, *torch.autograd.grad(total, leaf)))
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-4, check_dtype=False)
    round_trip(model, x, count=False)


def masked_diagonal(x):
    a = x[:, :, None] @ x[:, None]
    a.diagonal(dim1=1, dim2=2).fill_(-1e4)
    return a


def stale_diagonal(x):
    a = x[:, :, None] * x[:, None]
    diagonal = a.diagonal(1, 1, 2)
    a += 1
    return diagonal


def without_gradient(x):
    with torch.no_grad():
        scale = x.sin().mean(1, keepdim=True)
    return x * scale


def binarised(x):
    y = x.tanh()
    y.data = y.data.sign()
    return y * x


def clipped_in_secret(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-1, 1)
    return y * x


def custom(forward, backward):
    def saving(ctx, x):
        ctx.save_for_backward(x)
        return forward(x)

    members = {
        "forward": staticmethod(saving),
        "backward": staticmethod(lambda ctx, g: backward(*ctx.saved_tensors, g)),
    }
    return type("Custom", (torch.autograd.Function,), members).apply


def watched(x):
    y = x.sin()
    if y.requires_grad:
        y.register_hook(lambda gradient: [].append(gradient))
    return y


FUNCTIONS = {
    "epsilon after a cancellation": lambda x: torch.log(1 - torch.tanh(x) ** 2 + 1e-6),
    "tensor after a cancellation": lambda x: torch.log(1 - x.sigmoid() + torch.full((8,), 1e-9).cumsum(0)),
    "bound near one": lambda x: torch.log(1 - x.sigmoid().clamp(1e-7, 1 - 1e-7)),
    "factor near one": lambda x: torch.atanh(x.tanh() * (1 - 1e-7)),
    "minimum near one": lambda x: torch.acos(torch.minimum(x.sigmoid(), torch.tensor(1 - 1e-7))),
    "frequencies": lambda x: torch.sin(x[..., None] * 2.0 ** torch.arange(16) * math.pi),
    "frequencies last": lambda x: torch.cos(2 * math.pi * x[..., None] * 3.0 ** torch.arange(10)),
    "frequency matrix": lambda x: torch.sin(x @ (torch.arange(16.0).view(8, 2) * 100).sqrt()),
    "ceiling of a quotient": lambda x: torch.ceil(x / 1.5),
    "floor of a tenth": lambda x: (x * 7 * 0.1).floor() + (x / 3).floor(),
    "remainder": lambda x: (x * 100) % (2 * math.pi),
    "comparison": lambda x: x * (x / 4.5 >= 1 / 3),
    "Python's int": lambda x: x.to(int) * 2.5,
    "Python's bool": lambda x: x * torch.ones(len(x), dtype=bool)[:, None] + x.sum(1, True, dtype=float).float(),
    "new from values": lambda x: x[:, :2] * x.new([1, 2]) + x.new(1, 2).zero_(),
    "range by keyword": lambda x: x * torch.arange(start=0, end=2 * len(x), step=2)[:, None],
    "factor before the tensors": lambda x: x.addcdiv(0.5, x.cos(), x.sin() + 2),
    "no axes": lambda x: x + (x > 0).any(dim=()),
    "write to a diagonal": masked_diagonal,
    "write under a diagonal": stale_diagonal,
    "floor division": lambda x: torch.div(x, 2, rounding_mode="floor") + x,
    "keywords": lambda x: torch.baddbmm(x[:, None], batch1=x[:, None, :1], batch2=x[:, None].sin()),
    "comparison with None": lambda x: x if x == None else -x,  # noqa: E711
    "at least two axes": lambda x: torch.atleast_2d(x[:, 0]) + torch.atleast_3d(x).sum(),
    "no_grad": without_gradient,
    "data": binarised,
    "write under no_grad": clipped_in_secret,
    "straight through": custom(torch.sign, lambda x, g: g),
    "clipped straight through": custom(torch.round, lambda x, g: g * (x.abs() <= 1)),
    "reversal": custom(lambda x: x, lambda x, g: -0.3 * g),
    "watching hook": watched,
}


@pytest.mark.filterwarnings("ignore:This overload")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_outputs_and_gradients(name):
    assert_same_outputs_and_gradients(function(FUNCTIONS[name]))


def test_an_epsilon_that_matters_shows_in_the_hash():
    assert hash_of(FUNCTIONS["epsilon after a cancellation"]) != hash_of(lambda x: torch.log(1 - torch.tanh(x) ** 2))
    assert hash_of(lambda x: x * (1 - 1e-7)) != hash_of(lambda x: x)


def test_digits_that_do_not_matter_stay_out_of_the_hash():
    assert hash_of(lambda x: (x / 3).tanh()) == hash_of(lambda x: (x * 0.333333).tanh())
    assert hash_of(lambda x: x / (x.var(1, keepdim=True) + 2**-23)) == hash_of(
        lambda x: x / (x.var(1, keepdim=True) + 1.19209e-7)
    )


def test_a_function_with_the_true_derivative_keeps_its_text():
    swish = custom(lambda x: x * x.detach().sigmoid(), lambda x, g: g * x.sigmoid() * (1 + x * (1 - x.sigmoid())))
    assert hash_of(swish) == hash_of(F.silu)


def test_no_grad_around_what_has_no_gradient_leaves_no_mark():
    assert hash_of(lambda x: x * torch.no_grad()(lambda y: (y > 0).float())(x)) == hash_of(
        lambda x: x * (x > 0).float()
    )


def written_through(view):
    def forward(x):
        y = x * 2
        view(y).add_(1)
        return y

    return forward


def rewritten_after_use(x):
    y = x * 2
    z = y.sin()
    y.data = y.data.sign()
    return y + z


def hooked(x):
    x.register_hook(lambda gradient: -gradient)
    return x


def layer_with_hook():
    layer = nn.Linear(8, 2)
    layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2,))
    return layer


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x: (x > 0).sum(1, dtype=torch.uint8), "wraps around"),
        (lambda x: x[:, torch.tensor(True)], "True or False"),
        (lambda x: x[:, 0] * torch.arange(0, len(x), step=2), "multiple of the batch"),
        (lambda x: torch.tril(torch.ones(len(x), len(x))) @ x, "along the batch axis"),
        (lambda x: torch.round(x, decimals=2), "decimals"),
        (lambda x: F.embedding(x.argmax(1), x), "along the batch axis"),
        (lambda x: F.layer_norm(x, (8,), eps=-1e-5), "eps"),
        (written_through(lambda y: y.unfold(1, 2, 2)), "may or may not share"),
        (written_through(lambda y: y[:, None].expand(-1, 2, -1)[:, 0]), "may or may not share"),
        (written_through(lambda y: torch.einsum("ab->ba", y)), "may or may not share"),
        (rewritten_after_use, "backward pass would read"),
        (custom(lambda x: x * 1, lambda x, g: g.clamp(-1, 1)), "neither the derivative"),
        (hooked, "backward hook"),
        (layer_with_hook(), "backward hook"),
        (lambda x: torch.fft.fft(x), "complex"),
    ],
)
def test_refused(model, cause):
    with pytest.raises(arctext.UnsupportedError, match=cause):
        arctext.describe(model if isinstance(model, nn.Module) else function(model), X)


def test_no_handler_ignores_an_argument():
    """An argument that says nothing about the result is deleted with its reason, or has a name that starts with _."""
    ignored = []
    for path in (pathlib.Path(arctext.__file__).parent / "pytorch" / "bindings").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.Lambda) and path.name != "registry.py":
                used = {x.id for x in ast.walk(node) if isinstance(x, ast.Name)} | {"t"}
                names = [x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)]
                ignored += [(path.name, node.lineno, name) for name in names if name not in used and name[0] != "_"]
    assert ignored == []


def test_torchs_own_samples():
    counts, faults = oracle.judge(lambda index, name: index % 16 == 0)
    assert faults == []
    assert counts["parameters", "exact"] > 100 < counts["result written", "exact"]


def test_a_query_that_sees_no_key():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    model = Model(lambda m, x, padded: m.layer(x, torch.ones(5, 5).triu(1).bool(), padded), layer=layer)
    x, padded = torch.randn(2, 5, 8), torch.tensor([[1, 1, 0, 0, 0], [0, 0, 0, 0, 0]]).bool()
    torch.testing.assert_close(rebuilt(model, x, padded)(x, padded), model(x, padded))
    round_trip(model, (x, torch.zeros_like(padded)))


class Decoder(nn.Module):
    """What a language model does in float32: its norm, its rotary angles, and the mask's least value."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
        self.embed.weight.data[:, 0] = 300

    def forward(self, tokens):
        x = self.embed(tokens)
        x = (x.float() * x.float().pow(2).mean(-1, keepdim=True).rsqrt()).to(x.dtype)
        x = x * torch.arange(32.0).view(4, 8).cos().to(x.dtype)
        mask = torch.full((4, 4), torch.finfo(x.dtype).min, dtype=x.dtype).triu(1)
        return self.head((x @ x.mT + mask).softmax(-1) @ x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    model, tokens = Decoder(), torch.randint(9, (2, 4))
    single = arctext.describe(model, tokens)
    assert arctext.describe(model.to(dtype), tokens) == single
    torch.testing.assert_close(rebuilt(model, tokens)(tokens), model(tokens), atol=0.03, rtol=0.03)
    round_trip(model, tokens)


def test_double_precision_keeps_all_digits():
    x = X.double()
    model = Model(lambda m, x: torch.sin(m.layer(x) * 1e6 * math.pi), layer=nn.Linear(8, 3).double())
    torch.testing.assert_close(rebuilt(model, x)(x), model(x))


def autoencoder(decoder_weight):
    model = nn.Sequential(nn.Linear(8, 3), nn.Tanh(), nn.Linear(3, 8))
    model[2].weight = nn.Parameter(decoder_weight(model[0].weight))
    return model


def test_shared_memory_is_sharing():
    tied = autoencoder(lambda weight: weight.t())
    by_hand = Model(lambda m, x: F.linear(m.a(x).tanh(), m.a.weight.t(), m.bias), a=tied[0], bias=tied[2].bias)
    arch = round_trip(tied, X, count=False).architecture
    assert arch == arctext.describe(by_hand, X) != arctext.describe(autoencoder(lambda w: w.t().clone()), X)
    with pytest.raises(arctext.ArcTextError):
        arctext.port(autoencoder(lambda weight: torch.randn(8, 3)), tied, X)


def test_parts_of_one_buffer_are_not_shared():
    model = autoencoder(lambda weight: torch.randn(8, 3))
    apart = arctext.describe(model, X)
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(model.parameters()).detach(), model.parameters())
    assert round_trip(model, X).architecture == apart


def test_a_parameter_as_a_result():
    round_trip(
        Model(lambda m, x: (m.mean(x), m.log_std), mean=nn.Linear(8, 2), log_std=nn.Parameter(torch.zeros(2))), X
    )


def test_a_reparametrised_sample():
    model = Model(lambda m, x: torch.distributions.Normal(m.mean(x), x.exp()).rsample(), mean=nn.Linear(8, 8))
    samples = rebuilt(model, X)(torch.zeros(4000, 8))
    assert (samples.std(0) - 1).abs().max() < 0.1
    round_trip(model, X)


def fresh(model, size, **options):
    return arctext.build(arctext.describe(model, input_size=size, **options))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("normed", [parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_spectral_norm_starts_at_one(normed, training):
    module = fresh(normed(nn.Linear(40, 30, bias=False)), (40,), training=training)
    assert float(torch.linalg.matrix_norm(module(torch.eye(40)).detach(), 2)) == pytest.approx(1, abs=0.05)


def test_each_shared_weight_starts_as_its_role():
    shared = Model(lambda m, x: m.act(m.act(x) - 1), act=nn.PReLU())
    assert [x.item() for x in fresh(shared, (8,)).parameters()] == [0.25]
    crossing = Model(
        lambda m, x: m.attend(x, x.sin(), x.cos())[0], attend=nn.MultiheadAttention(8, 2, batch_first=True)
    )
    assert [float(x.abs().max()) for x in fresh(crossing, (5, 8)).parameters() if x.shape == (24,)] == [0]
    length, direction = sorted(
        fresh(parametrizations.weight_norm(nn.Linear(8, 3, False)), (8,)).parameters(), key=torch.numel
    )
    torch.testing.assert_close(length.flatten(), direction.norm(dim=1))


def counted_flops(model, x):
    """With the kernels that torch's counter can see into."""
    plain_attention = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    with torch.backends.mkldnn.flags(enabled=False), plain_attention, FlopCounterMode(display=False) as counter:
        model.eval()(x.requires_grad_())
    return counter.get_total_flops()


def test_macs_are_half_of_torchs_flops():
    attention = Model(lambda m, x: m.layer(x, x, x), layer=nn.MultiheadAttention(16, 4, batch_first=True))
    assert arctext.describe(attention, input_size=(7, 16)).macs == 8_736
    assert arctext.describe(nn.LSTM(8, 4, batch_first=True), input_size=(5, 8)).macs == 960
    counted, different = 0, {}
    for name, (make, size) in CASES.items():
        # torch counts no product of a matrix and a vector, and one of complex numbers as one of real numbers.
        if any(isinstance(n, str) for n in size) or name in ("matmul", "fourier_layer"):
            continue
        macs, flops = (
            arctext.describe(model := make(), input_size=size).macs,
            counted_flops(model, torch.randn(1, *size)),
        )
        counted += bool(macs and flops)
        if macs and flops and 2 * macs != flops:
            different[name] = 2 * macs, flops
    assert different == {}
    assert counted > 30


def test_a_long_table_is_rounded_as_a_scalar_is():
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [rng.normal(size=20_000) * 10.0 ** rng.integers(-30, 30, 20_000), np.arange(1, 4000, 2) / 1024]
    )
    for array in values, values.astype("f4"):
        assert fixed_values.expand(fixed_values.encode(array)).tolist() == list(map(round_number, array.tolist()))


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
def test_a_new_weights_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    arctext.save_weights({"a": torch.ones(1)}, tmp_path / "new.safetensors")
    assert stat.S_IMODE((tmp_path / "new.safetensors").stat().st_mode) == stat.S_IMODE(
        (tmp_path / "usual").stat().st_mode
    )


def test_rounding_at_a_kink_does_not_move_the_gradients_that_verify_compares():
    """The text reorders its concatenations, so the sums round differently."""
    assert 0 < arctext.verify("timm:dpn68").gradient_error < 1e-3

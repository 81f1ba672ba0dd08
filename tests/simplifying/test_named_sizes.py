"""A simplified text with named sizes holds wherever the model's own text does."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from arctext import ops
from tests.simplifying.checks import check_simplified
from tests.simplifying.named import Attending, Moving, check_at_sizes, judge, scramble

TOKENS = {"example": arctext.with_named_axes(torch.zeros(1, 1, dtype=torch.long), {1: "L"})}
LENGTHS = [(length,) for length in (1, 2, 3, 4, 5, 6, 8, 32, 50, 131)]
IMAGES = {"input_size": (3, "H", "W")}
SIDES = [(32, 32), (33, 32), (32, 35), (36, 47), (48, 48), (63, 65), (64, 64), (65, 96), (97, 33), (128, 100)]


def tokens(L):
    return torch.randint(50, (2, L))


def images(H, W):
    return torch.randn(2, 3, H, W, dtype=torch.float64)


def language_model(kind, attention, **changes):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    others = {"pad_token_id": None, "eos_token_id": 2, "rms_norm_eps": 1e-5, "use_cache": False}
    config = transformers.AutoConfig.for_model(kind, **sizes | heads | others | changes)
    torch.manual_seed(0)
    return scramble(transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention))


def attentions(arch):
    return [node for node in arch.nodes if node.op is ops.ATTENTION]


@pytest.mark.parametrize("kind", [Moving, Attending])
def test_random_networks_give_their_outputs_at_every_size(kind):
    texts = [judge(kind, seed) for seed in range(25)]
    assert sum(arch is not None for arch in texts) >= 22
    for seed, arch in enumerate(texts):
        assert arch is None or arctext.simplify(arch, inference=seed % 2 == 1) == arch


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_llama_and_phi_3_are_one_at_any_length(attention):
    llama, phi = (
        check_at_sizes(language_model(kind, attention), TOKENS, tokens, LENGTHS) for kind in ("llama", "phi3")
    )
    assert llama == phi
    assert [(node.attrs["causal"], len(node.inputs)) for node in attentions(llama)] == [(True, 3)] * 2
    assert sum(node.op is ops.RMS_NORM for node in llama.nodes) == 5
    assert all(node.dtype != ops.BOOL for node in llama.nodes)


def test_a_window_stays_however_long_it_is():
    check_at_sizes(language_model("mistral", "eager", sliding_window=4), TOKENS, tokens, LENGTHS)
    wide = arctext.simplify(arctext.describe(language_model("mistral", "eager", sliding_window=4096), **TOKENS))
    assert [(node.attrs["causal"], node.inputs[3].dtype) for node in attentions(wide)] == [(False, ops.BOOL)] * 2
    assert "4095" in wide.text


def test_convnext_is_one_in_three_libraries():
    timm, transformers = pytest.importorskip("timm"), pytest.importorskip("transformers")
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    widths, depths = [8, 16, 24, 32], [1, 1, 2, 1]
    stages = [CNBlockConfig(*stage) for stage in zip(widths, [*widths[1:], None], depths)]
    config = transformers.ConvNextConfig(hidden_sizes=widths, depths=depths, num_labels=5, layer_norm_eps=1e-6)
    models = [
        ConvNeXt(stages, num_classes=5),
        timm.models.ConvNeXt(dims=widths, depths=depths, num_classes=5),
        transformers.ConvNextForImageClassification(config),
    ]
    assert len({arctext.describe(model, **IMAGES) for model in models}) > 1
    assert len({check_at_sizes(scramble(model), IMAGES, images, SIDES) for model in models}) == 1


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def simple(function):
    return arctext.simplify(arctext.describe(Function(function), input_size=(2, "L", 4)))


def attend(mask):
    return simple(lambda x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), mask(torch.arange(x.shape[2]))))


def test_masks_are_one_where_they_hide_the_same_keys():
    causal = simple(lambda x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True))
    assert attend(lambda at: at[:, None] + 1 > at) == causal
    assert attend(lambda at: at[:, None] > at) != causal
    assert attend(lambda at: at[:, None] <= at) != causal

    window = attend(lambda at: (at <= at[:, None]) & (at > at[:, None] - 500))
    assert attend(lambda at: ~((at[:, None] - at >= 500) | (at[:, None] < at))) == window != causal
    assert attend(lambda at: (at <= at[:, None]) & (at >= at[:, None] - 500)) != window


def test_a_sum_is_a_mean_only_over_its_own_count():
    assert simple(lambda x: x.sum(2) / x.shape[2]) == simple(lambda x: x.mean(2))
    assert simple(lambda x: x.sum(2) / 128) != simple(lambda x: x.mean(2))
    assert simple(lambda x: x.sum(3) / x.shape[2]) != simple(lambda x: x.mean(3))


def test_verifying_runs_at_a_size_that_the_text_allows():
    model = nn.Sequential(nn.Conv2d(3, 4, 5), nn.BatchNorm2d(4))
    assert check_simplified(model, **IMAGES, inference=True).conditions == ("H>=5", "W>=5")


def test_a_diff_that_ignores_spelling_holds_at_any_length():
    llama, phi = (arctext.describe(language_model(kind, "eager"), **TOKENS) for kind in ("llama", "phi3"))
    mistral = arctext.describe(language_model("mistral", "eager", sliding_window=4096), **TOKENS)
    assert not arctext.diff(llama, phi, ignore="spelling")
    assert arctext.diff(llama, mistral, ignore="spelling")

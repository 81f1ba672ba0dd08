"""Regions get the field's names, in summaries and diffs, and only if they are what the name says."""

import pytest
import torch
import transformers
from torch import nn

import arctext
from arctext.components.finding import components
from tests.components.look_alikes import WIDTH, Attention, judge

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}


def language_model(kind, **settings):
    configuration = transformers.AutoConfig.for_model(kind, **(SIZES | HEADS | settings))
    model = transformers.AutoModelForCausalLM.from_config(configuration).eval()
    return arctext.describe(model, kwargs={"input_ids": torch.zeros(1, 9, dtype=torch.int64), "use_cache": False})


def labels(arch):
    return {component.label for component in components(arch)}


def test_a_look_alike_gets_no_name():
    results = [judge(seed) for seed in range(90)]
    assert all(is_true for _, _, is_true in results)
    assert all(is_named for is_right, is_named, _ in results if is_right)
    assert 10 < sum(is_right for is_right, _, _ in results) < 45


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("window", [3, 5000])
def test_an_attentions_settings(fused, window):
    arch = arctext.describe(Attention(100_000, window, fused=fused, key_heads=1), input_size=("L", WIDTH))
    assert f"Attention, 2 heads, 1 for keys, causal, window {window:,}, rotary base 100,000" in labels(arch)


def test_a_norm_with_a_gate():
    def gated(x, gate):
        return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * gate.sigmoid()

    assert labels(arctext.describe(gated, (torch.randn(1, 3, 4), torch.randn(1, 3, 4)))) == {"RMSNorm, gated"}


def test_a_language_models_summary():
    text = arctext.summary(language_model("llama")).text()
    for words in "RMSNorm", "Linear, Rotary", "Gated MLP, SiLU, width 48", "4 heads, 2 for keys, causal, rotary base":
        assert words in text
    assert "input_ids=9" in text
    assert "Rsqrt" not in text and "Concat" not in text


def test_the_diff_of_two_language_models():
    found = arctext.diff(language_model("llama"), language_model("mixtral", rms_norm_eps=1e-6))
    assert [f"{change.kind} {change.occurrences[0].detail}" for change in found.changes] == [
        "changed Attention: rotary base 10,000 -> 1,000,000",
        "replaced Gated MLP (SiLU, width 48) by Experts (8 in all, 2 for each token)",
    ]


@pytest.mark.parametrize("window", [300, 5000])
def test_a_far_window_is_no_spelling(window):
    first, second = (arctext.describe(Attention(window=x), input_size=("L", WIDTH)) for x in (window, 2 * window))
    assert f"window {window:,} -> {2 * window:,}" in arctext.diff(first, second, ignore="spelling").text()


def test_two_spellings_at_a_named_length():
    first, second = (arctext.describe(Attention(fused=x), input_size=("L", WIDTH)) for x in (True, False))
    assert not arctext.diff(first, second, ignore="spelling")


def test_more_heads_are_told():
    found = arctext.diff(language_model("llama"), language_model("llama", num_attention_heads=8))
    assert "changed Attention: heads 4 -> 8 (2 times)" in found.text()


def test_a_changed_setting_hides_no_other_change_in_its_component():
    other = language_model("llama", mlp_bias=True, hidden_act="gelu")
    changes = {change.occurrences[0].detail for change in arctext.diff(language_model("llama"), other).changes}
    assert changes == {"Gated MLP: activation SiLU -> GELU", "Linear: bias_used No -> Yes"}


def test_an_edit_that_no_component_covers_is_still_told():
    class Shuffled(Attention):
        def forward(self, x):
            return super().forward(x).transpose(2, 3)

    first, second = (arctext.describe(x, input_size=(WIDTH, WIDTH)) for x in (Attention(100), Shuffled(200)))
    text = arctext.diff(first, second).text()
    assert "rotary base 100 -> 200" in text
    assert "Permute" in text


def test_a_plain_perceptron_is_not_gated():
    class Product(nn.Module):
        def __init__(self, gate):
            super().__init__()
            self.both, self.down, self.gate = nn.Linear(4, 12), nn.Linear(6, 4), gate

        def forward(self, x):
            a, b = self.both(x).chunk(2, -1)
            return self.down(self.gate(a) * b)

    assert labels(arctext.describe(Product(nn.GELU()), input_size=(3, 4))) == {"Gated MLP, GELU, width 6"}
    assert not labels(arctext.describe(Product(torch.exp), input_size=(3, 4)))

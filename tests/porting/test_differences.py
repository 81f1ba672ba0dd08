"""Pairs that agree on their example, or would with swapped weights, and must not port in silence."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import arctext
from arctext.porting.pairing import MismatchError
from tests.core.models import Model
from tests.porting import near_misses
from tests.porting.decoders import VOCABULARY, Decoder, trained

TOKENS = torch.randint(VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(0))
X = torch.randn(2, 6, 8)


def heads(function):
    return Model(lambda m, x: function(m.a(x), m.b(x)), a=nn.Linear(8, 3), b=nn.Linear(8, 3))


@pytest.mark.parametrize("wrap", [lambda found: found, lambda found: (None, [found])])
def test_outputs_pair_by_key(wrap):
    source, target = heads(lambda a, b: {"mu": a, "logvar": b}), heads(lambda a, b: wrap({"logvar": a, "mu": b}))
    assert arctext.port(source, target, X).notes == ()
    assert torch.equal(target.b.weight, source.a.weight) and torch.equal(target.a.weight, source.b.weight)


def test_outputs_of_one_key_must_agree():
    source, target = heads(lambda a, b: {"mu": a, "logvar": b.exp()}), heads(lambda a, b: {"logvar": a, "mu": b.exp()})
    with pytest.raises(MismatchError):
        arctext.port(source, target, X)


def test_a_tuple_that_was_reordered_is_told():
    source, target = heads(lambda a, b: (a, b.exp())), heads(lambda a, b: (a.exp(), b))
    assert "reordered" in arctext.port(source, target, X).notes[0]
    assert torch.equal(target(X)[0], source(X)[1])


def small(kind, **settings):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(vocab_size=VOCABULARY, num_key_value_heads=2, **sizes | settings)
    return getattr(transformers, f"{kind}ForCausalLM")(config).eval()


def test_a_window_beyond_the_example():
    with pytest.raises(MismatchError, match=r"different networks at L=4\d\d\d"):
        arctext.port(small("Mistral", sliding_window=4096), small("Llama"), TOKENS)
    assert arctext.port(small("Mistral", sliding_window=None), small("Llama"), TOKENS).error < 1e-4


def test_rotary_that_is_scaled_beyond_the_trained_length():
    dynamic = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10_000.0}
    with pytest.raises(MismatchError, match="although they agree at L=13"):
        arctext.port(small("Llama", rope_parameters=dynamic, max_position_embeddings=2048), small("Llama"), TOKENS)


def test_two_windows_at_a_named_size():
    def windowed(width):
        def attend(m, x):
            behind = torch.arange(x.shape[1])[:, None] - torch.arange(x.shape[1])
            return F.scaled_dot_product_attention(m.q(x), x, x, (behind >= 0) & (behind < width))

        return Model(attend, q=nn.Linear(8, 8))

    with pytest.raises(MismatchError, match="at L="):
        arctext.port(windowed(256), windowed(4096), input_size=("L", 8))
    first, second = (arctext.describe(windowed(width), input_size=("L", 8)) for width in (256, 4096))
    assert "256" in str(arctext.diff(first, second))


def masked(by_hand, pools):
    def attend(m, x, mask):
        y, seen = m.layer(x), (mask[:, :, None] * mask[:, None, :]).bool()
        if by_hand:
            y = (y @ y.mT / 8**0.5).masked_fill(~seen, torch.finfo().min).softmax(-1) @ y
        else:
            y = F.scaled_dot_product_attention(y, y, y, seen)
        return y.mean(1) if pools else y

    return Model(attend, layer=nn.Linear(8, 8))


def test_queries_that_see_no_key():
    unpadded = X, torch.ones(2, 6, dtype=torch.long)
    target = masked(False, pools=True)
    before = copy.deepcopy(target.state_dict())
    with pytest.raises(arctext.ArcTextError, match="on padded input"):
        arctext.port(masked(True, pools=True), target, unpadded)
    torch.testing.assert_close(target.state_dict(), before)
    assert "padded positions" in arctext.port(masked(True, pools=False), masked(False, pools=False), unpadded).notes[0]
    assert arctext.diff(*(arctext.describe(masked(by_hand, True), unpadded) for by_hand in (True, False)), "spelling")


def test_near_misses():
    assert near_misses.judge_all(range(60)) == {"told apart": 60}


def test_a_difference_that_ordinary_values_hide_says_where_it_shows():
    source, target = (nn.Sequential(nn.Linear(8, 8), activation) for activation in (nn.ReLU(), nn.Hardtanh(0, 1e4)))
    with pytest.raises(MismatchError, match="they differ on values of about 1e"):
        arctext.port(source, target, X)


def test_a_partial_port_carries_the_blocks_that_pair():
    for depths in (2, 3), (3, 2):
        source, target = trained(Decoder(depths[0])), Decoder(depths[1], rotary="pairs")
        report = arctext.port(source, target, TOKENS, partial=True)
        assert {key.split(".")[1] for key in report.unfilled + report.unused} == {"2"}
        assert report.error > 1e-2 and len(report.diff.changes) == 1
        del source.blocks[2:], target.blocks[2:]
        torch.testing.assert_close(target(TOKENS), source(TOKENS), rtol=1e-4, atol=1e-4)


def test_a_partial_port_across_another_activation_and_head():
    source = trained(nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 3)))
    target = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 5))
    report = arctext.port(source, target, X, partial=True)
    assert report.unfilled == report.unused == ("4.weight", "4.bias")
    torch.testing.assert_close(target[:3].state_dict(), source[:3].state_dict())


def test_a_real_difference_is_all_that_is_listed():
    with pytest.raises(MismatchError) as refusal:
        arctext.port(Decoder(), Decoder(rotary="complex", packed=True, norm="length", window=4), TOKENS)
    assert {place.operation for x in refusal.value.diff.changes for y in x.occurrences for place in y.after} <= {
        "Attention",
        "Constant",
    }
    with pytest.raises(MismatchError) as refusal:
        arctext.port(Decoder(), Decoder(rotary="pairs", base=1e5), TOKENS)
    assert len(refusal.value.diff.changes) <= 2 and "decoders.py:" in str(refusal.value)

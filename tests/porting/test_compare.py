"""`compare` and `diff --values`, and the options that `port` shares with them."""

import copy
import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import arctext
from tests.analysis.models import randomised, run
from tests.porting import planted_bugs
from tests.porting.decoders import VOCABULARY, Decoder, trained

TOKENS = torch.randint(VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(0))
FILE = """
import torch
from torch import nn

example_input = torch.zeros(1, 5, 4)


class Right(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(4, 12), nn.Linear(4, 2)

    def forward(self, x):
        return self.out(torch.nn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1)))


class Apart(nn.Module):
    def __init__(self, axis=-1):
        super().__init__()
        self.v, self.k, self.q, self.out = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)
        self.axis = axis

    def forward(self, tokens):
        scores = self.q(tokens) @ self.k(tokens).mT / 2
        weights = scores.softmax(self.axis)
        return self.out(weights @ self.v(tokens))


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.inner = nn.Linear(7, 4), Apart()

    def forward(self, x):
        return self.inner(self.stem(x))
"""
SOFTMAX_LINE = FILE.splitlines().index("        weights = scores.softmax(self.axis)") + 1


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(FILE)
    exec(FILE, scope := {})
    scope["right"] = scope["Right"]()
    torch.save(scope["right"].state_dict(), "right.pt")
    return scope


def test_planted_bugs():
    count = len(planted_bugs.KINDS)
    held, _ = planted_bugs.judge_all(range(count))
    assert held["the right one is equal"] == held["the wrong one differs"] == count
    assert held["its line is named"] >= 0.9 * count


def test_both_models_are_left_as_they_were():
    source, target = trained(Decoder()), trained(Decoder(rotary="pairs"))
    before = copy.deepcopy(target.state_dict())
    found = arctext.compare(source, target, TOKENS)
    assert not found and str(found).startswith("the two compute the same; the outputs agree to")
    torch.testing.assert_close(target.state_dict(), before, rtol=0, atol=0)


def test_a_difference_at_another_length():
    found = arctext.compare(Decoder(), Decoder(window=100), TOKENS)
    assert found and found.error < 1e-4 and "at L=" in found.parting.when


def test_a_model_and_its_export_with_their_own_weights(tmp_path):
    model = randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3)))
    x = torch.randn(2, 3, 8, 8)
    torch.onnx.export(model, x, tmp_path / "m.onnx", dynamo=False)
    assert not arctext.compare(model, tmp_path / "m.onnx", x, own_weights=True)
    model[3].weight.data[0] += 0.1
    found = arctext.compare(model, tmp_path / "m.onnx", x, own_weights=True)
    assert (found.parting.source.module, found.parting.when) == ("3", "in their weights")
    assert not arctext.compare(model, tmp_path / "m.onnx", x)


def test_the_command_names_the_line(models):
    assert run("diff", "nets.py:Right", "nets.py:Apart", "--values").exit_code == 0
    np.save("x.npy", np.random.default_rng(0).normal(size=(1, 5, 4)))
    for options in [], ["--example", "x.npy", "--weights", "right.pt"]:
        result = run("diff", "nets.py:Right", "nets.py:Apart(axis=1)", "--values", *options)
        assert result.exit_code == 1
        assert result.stdout.splitlines()[1].endswith(f"nets.py:{SOFTMAX_LINE}")
    found = json.loads(run("diff", "nets.py:Right", "nets.py:Apart(axis=1)", "--values", "--json").stdout)
    assert found["parting"]["target"]["line"] == SOFTMAX_LINE and found["parting"]["error"] > 0.01
    assert f"nets.py:{SOFTMAX_LINE}" in run("diff", "nets.py:Apart", "nets.py:Apart(axis=1)").stdout


def test_the_mapping(models):
    result = run(
        "port", "nets.py:Right", "nets.py:Apart", "--weights", "right.pt", "-o", "out.pt", "--mapping", "map.json"
    )
    assert result.exit_code == 0
    with open("map.json") as file:
        mapping = json.load(file)
    assert mapping.keys() == torch.load("out.pt").keys()
    assert mapping["k.weight"] == {"sources": ["qkv.weight"], "transform": "rows 4:8"}
    assert mapping["out.bias"] == {"sources": ["out.bias"], "transform": "copied"}


def test_partial(models):
    arguments = "port", "nets.py:Right", "nets.py:Apart(axis=1)", "--weights", "right.pt", "-o", "out.pt"
    assert run(*arguments).exit_code == 1
    result = run(*arguments, "--partial")
    assert result.exit_code == 0 and "8 tensors carried over; the outputs differ by" in result.stdout
    (target := models["Apart"]()).load_state_dict(torch.load("out.pt"))
    x = torch.randn(2, 5, 4)
    torch.testing.assert_close(target(x), models["right"](x))


def test_each_side_has_its_own_input_and_part(models):
    own = "--target-input", "5x7", "--target-part", "inner"
    result = run("port", "nets.py:Right", "nets.py:Wrapped", *own, "--weights", "right.pt", "-o", "out.pt")
    assert result.exit_code == 0, result.output
    (target := models["Wrapped"]()).load_state_dict(torch.load("out.pt"), strict=False)
    x = torch.randn(2, 5, 4)
    torch.testing.assert_close(target.inner(x), models["right"](x))


def test_a_folder_that_transformers_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    saved = randomised(transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes)))
    saved.half().save_pretrained("published")
    assert run("port", "hf:published", "hf:published", "-o", "copy").exit_code == 0
    expected, written = (safetensors.torch.load_file(f"{x}/model.safetensors") for x in ("published", "copy"))
    torch.testing.assert_close(written, expected, rtol=0, atol=0)
    assert "would be lost" in run("port", "hf:published", "hf:published", "-o", "copy").stderr

    assert run("port", "hf:published:ViTModel", "hf:published", "-o", "x").exit_code == 2  # it has no pooler's weights
    result = run("port", "hf:published", "hf:published:ViTModel", "--partial", "-o", "body")
    assert result.exit_code == 0, result.output
    x = torch.randn(1, 3, 32, 32)
    body = transformers.AutoModel.from_pretrained("body", dtype=torch.float32)
    torch.testing.assert_close(body(x).last_hidden_state, saved.float().vit(x).last_hidden_state)


def test_a_key_that_holds_two_copies_is_a_choice(models):
    average = models["Right"]().state_dict()
    torch.save({"ema": {"online_model": models["right"].state_dict(), "ema_model": average}}, "both.pt")
    arguments = "port", "nets.py:Right", "nets.py:Right", "--weights", "both.pt", "-o", "out.pt", "--key"
    result = run(*arguments, "ema")
    assert result.exit_code == 2 and "ema.online_model or --key ema.ema_model" in result.stderr
    assert run(*arguments, "ema.ema_model").exit_code == 0
    torch.testing.assert_close(torch.load("out.pt"), dict(average))

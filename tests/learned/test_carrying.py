"""Weights know their text, and follow their layers into an edited one."""

import onnxruntime
import pytest
import safetensors.torch
import torch
from torch import nn

import arctext
from tests.analysis.models import randomised, run
from tests.core.models import Model, conv
from tests.learned.hand_edits import outcomes

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def edited():
    """The weights of a gated layer, its text with GELU for ReLU, and what that should compute."""
    model = Model(lambda m, x: m.act(m.a(x)) * m.b(x).sigmoid(), a=nn.Linear(4, 4), b=nn.Linear(4, 4), act=nn.ReLU())
    text, weights = arctext.describe(model, X).text, arctext.weights(model, X)
    model.act = nn.GELU()
    return weights, text.replace("ReLU", "GELU"), model(X).detach()


def test_weights_follow_their_layers_when_the_units_are_renumbered(tmp_path):
    weights, text, expected = edited()
    arch = arctext.parse(text)
    assert not torch.allclose(arctext.build(arch, dict(weights))(X), expected)
    arctext.save_weights(weights, tmp_path / "old.safetensors")
    for given in weights, tmp_path / "old.safetensors", arctext.load_weights(tmp_path / "old.safetensors"):
        torch.testing.assert_close(arctext.build(arch, given)(X), expected)


def test_every_other_way_to_load_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = nn.Sequential(nn.Linear(4, 4), nn.Softmax(1), nn.Linear(4, 4))
    weights, trained = arctext.weights(model, X), arctext.build(arctext.describe(model, X), arctext.weights(model, X))
    del model[1]
    arch, expected = arctext.describe(model, X), model(X).detach()

    torch.save(trained.state_dict(), "old.pt")
    module = arctext.build(arch)
    module.load_state_dict(torch.load("old.pt"))
    torch.testing.assert_close(module(X), expected)

    arctext.export(arch, "new.onnx", weights)
    (exported,) = onnxruntime.InferenceSession("new.onnx").run(None, {"input": X.numpy()})
    torch.testing.assert_close(torch.tensor(exported), expected)

    exec(arctext.code(arch, blocks=True), scope := {})
    module = scope["Network"]()
    module.load_state_dict(arctext.block_weights(arch, weights))
    torch.testing.assert_close(module(X), expected)

    arch.save("new.arc")
    assert run("port", "new.arc", "new.arc", "--weights", "old.pt", "-o", "new.safetensors").exit_code == 0
    torch.testing.assert_close(arctext.build(arch, "new.safetensors")(X), expected)


def test_like_branches_of_which_one_was_edited_and_renumbered_are_refused():
    model = Model(lambda m, x: m.a(x).relu() * m.b(x).relu(), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    edited = arctext.parse(arctext.describe(model, X).text.replace("ReLU", "GELU", 1))
    with pytest.raises(arctext.ArcTextError, match="could each stand for the other"):
        arctext.build(arctext.parse(edited.text), arctext.weights(model, X))


def test_a_new_head_that_was_put_among_the_weights():
    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    arch, weights = arctext.describe(model, X), arctext.weights(model, X)
    model[2] = nn.Linear(6, 5)
    weights.update({"linear2.weight": model[2].weight, "linear2.bias": model[2].bias})
    torch.testing.assert_close(arctext.build(arctext.resize(arch, classes=5), weights)(X), model(X))


def test_a_removed_skip_connection():
    def make(skips):
        return lambda m, x: m.c(m.b(y := m.a(x).relu()) + y if skips else m.b(m.a(x).relu()))

    model = randomised(Model(make(True), a=conv(), b=conv(), c=conv()))
    x = torch.randn(2, 4, 5, 5)
    weights, model.function = arctext.weights(model, x), make(False)
    torch.testing.assert_close(arctext.build(arctext.describe(model, x), weights)(x), model(x))


def test_a_file_without_a_text_loads_by_key(tmp_path):
    weights, text, _ = edited()
    safetensors.torch.save_file(dict(weights), tmp_path / "plain.safetensors")
    module = arctext.build(arctext.parse(text), tmp_path / "plain.safetensors")
    assert torch.equal(module.linear2.weight, weights["linear2.weight"])


def test_hand_edits_are_right_or_refused(tmp_path):
    counts = outcomes(40, tmp_path)
    assert counts["by key", "misplaced"] > 0
    assert [way for way, outcome in counts if outcome == "misplaced"] == ["by key"]
    assert min(counts["mapping", "right"], counts["file", "right"]) >= 30

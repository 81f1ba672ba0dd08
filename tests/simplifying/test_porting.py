"""`port` and `diff` across spellings, and checkpoints as people save them."""

import argparse
import copy
import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

import arctext
from arctext.learned.checkpoints import read_checkpoint
from arctext.learned.matching import find_weights
from arctext.porting.pairing import MismatchError
from tests.analysis.models import randomised, run
from tests.core.models import Model, conv

IMAGE = (3, 32, 32)
FILE = """
import torch
from torch import nn

input_size = (3, 8, 8)
make = lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(144, 2))
dropping = lambda: nn.Sequential(nn.Sequential(*make()[:3]), nn.Dropout(), nn.Linear(144, 2))


def trained():
    model = make()
    model.load_state_dict(torch.load("in.pt"))
    return model


def converting():
    model = make()
    model.register_load_state_dict_pre_hook(lambda _, state, *rest: state.update({"3.weight": -state["3.weight"]}))
    return model
"""


def transformers(classes=5, eps=1e-6):
    """One small ViT as torchvision and as timm spell it."""
    first = torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 64, num_classes=5)
    options = {"embed_dim": 16, "depth": 2, "num_heads": 2, "norm_layer": lambda width, **_: nn.LayerNorm(width, eps)}
    second = timm.models.VisionTransformer(32, 8, num_classes=classes, **options)
    for block in second.blocks:
        block.attn.fused_attn = False
    return randomised(first).eval(), randomised(second).eval()


def assert_agree(source, target, size=IMAGE):
    x = torch.randn(3, *size)
    torch.testing.assert_close(target.eval()(x), source.eval()(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("direction", [1, -1])
def test_between_libraries(direction):
    source, target = transformers()[::direction]
    report = arctext.port(source, target, input_size=IMAGE)
    assert report.unused == report.unfilled == ()
    assert_agree(source, target)


def test_a_diff_tells_substance_from_spelling():
    first, same = (arctext.describe(model, input_size=IMAGE) for model in transformers())
    other = arctext.describe(transformers(eps=1e-3)[1], input_size=IMAGE)
    assert arctext.diff(first, same).text() == "one network: the two differ only in spelling\n"
    assert arctext.diff(first, same) and not arctext.diff(first, same, ignore="spelling")
    found = arctext.diff(first, other)
    assert [change.what for change in found.changes] == ["LayerNorm: eps"]
    assert found.changes[0].occurrences[0].after[0].module == "blocks.0.norm1"
    assert found.text().endswith("the rest is spelling\n")
    assert "LayerNorm" in arctext.draw(found)._repr_svg_()
    assert arctext.diff(first, other, ignore="spelling") and not arctext.diff(first, other, ignore="spelling,eps")


def test_another_eps():
    source, target = transformers(eps=0.1)
    with pytest.raises(MismatchError) as refusal:
        arctext.port(source, target, input_size=IMAGE)
    assert "spelling" not in str(refusal.value) and len(refusal.value.diff.changes) == 1
    assert arctext.port(source, target, input_size=IMAGE, ignore="eps").error > 1e-4
    assert torch.equal(target.blocks[1].mlp.fc2.weight, source.encoder.layers[1].mlp[3].weight)


@pytest.mark.parametrize("classes", [0, 9])
def test_a_new_head_stays_as_it_is(classes):
    source, target = transformers(classes)
    head = copy.deepcopy(target.head.state_dict())
    with pytest.raises(MismatchError):
        arctext.port(source, target, input_size=IMAGE)
    report = arctext.port(source, target, input_size=IMAGE, ignore="classes")
    assert report.unused == ("heads.head.weight", "heads.head.bias")
    torch.testing.assert_close(target.head.state_dict(), head, rtol=0, atol=0)
    source.heads, target.head = nn.Identity(), nn.Identity()
    assert_agree(source, target)


@pytest.mark.parametrize("direction", [1, -1])
def test_folded_and_unfolded_batch_norm(direction):
    unfolded = nn.Sequential(conv(3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), conv(), nn.BatchNorm2d(4, affine=False))
    source, target = (randomised(unfolded), nn.Sequential(conv(3), nn.ReLU(), conv()))[::direction]
    with pytest.raises(MismatchError, match="BatchNorm"):
        arctext.port(source, target, input_size=IMAGE)
    arctext.port(source, target, input_size=IMAGE, ignore="inference")
    assert_agree(source, target)
    assert not arctext.diff(*(arctext.describe(model, input_size=IMAGE) for model in (source, target)), "inference")


def test_a_source_with_more_outputs():
    source = Model(
        lambda m, x: {"states": (y := m.body(x)), "other": m.side(x).mean((2, 3)), "pooled": y.mean((2, 3))},
        body=conv(3),
        side=conv(3, kernel=1),
    )
    target = nn.Sequential(conv(3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert arctext.port(source, target, input_size=IMAGE).unused == ("side.weight", "side.bias")
    assert torch.equal(target[0].weight, source.body.weight)
    source.side = conv(3)
    with pytest.raises(arctext.ArcTextError, match="outputs other and pooled both"):
        arctext.port(source, target, input_size=IMAGE)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(FILE)
    exec(FILE, scope := {})
    return randomised(scope["make"]())


def ported(*options, source="nets.py:make"):
    result = run("port", source, "nets.py:dropping", *options, "-o", "out.safetensors")
    assert result.exit_code == 0, result.output
    return safetensors.torch.load_file("out.safetensors")["2.weight"], result.stderr


@pytest.mark.parametrize(
    ("wrap", "said"),
    [
        (lambda state: {"args": argparse.Namespace(rate=0.1), "best": np.float64(0.9), "model": state}, "under model"),
        (lambda state: {"params_ema": state, "mean": np.ones(3)}, "under params_ema"),
        (lambda state: {f"backbone.{key}": value for key, value in state.items()}, "under backbone"),
        (
            lambda state: state | {"loss.weight": torch.ones(2)},
            "left out 1 other tensors of the checkpoint: loss.weight",
        ),
    ],
)
@pytest.mark.parametrize("is_zipped", [True, False])
def test_weights_are_found(model, wrap, said, is_zipped):
    torch.save(wrap(model.state_dict()), "in.pt", _use_new_zipfile_serialization=is_zipped)
    weight, notes = ported("--weights", "in.pt")
    assert torch.equal(weight, model[3].weight) and said in notes


def test_a_checkpoint_with_two_sets_of_weights(model):
    average = randomised(copy.deepcopy(model))
    torch.save({"state_dict_ema": average.state_dict(), "state_dict": model.state_dict()}, "in.pt")
    weight, notes = ported("--weights", "in.pt")
    assert torch.equal(weight, model[3].weight) and "--key state_dict_ema" in notes
    assert torch.equal(ported("--weights", "in.pt", "--key", "state_dict_ema")[0], average[3].weight)
    assert (
        "did you mean state_dict_ema"
        in run(
            "port", "nets.py:make", "nets.py:make", "--weights", "in.pt", "--key", "state_dict_em", "-o", "x.pt"
        ).stderr
    )


@pytest.mark.parametrize("named", ["shards", "shards/model.safetensors.index.json"])
def test_shards(model, tmp_path, named):
    (tmp_path / "shards").mkdir()
    files = {key: f"model-0000{1 + key.startswith('3')}-of-00002.safetensors" for key in model.state_dict()}
    for name in set(files.values()):
        arctext.save_weights({key: x for key, x in model.state_dict().items() if files[key] == name}, f"shards/{name}")
    (index := tmp_path / "shards" / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert torch.equal(ported("--weights", named)[0], model[3].weight)
    index.write_text(json.dumps({"weight_map": files | {"x": "../out.safetensors"}}))
    assert "not in its folder" in run("port", "nets.py:make", "nets.py:make", "--weights", named, "-o", "x.pt").stderr


def test_the_sources_own_way_of_loading_is_followed(model):
    torch.save(model.state_dict(), "in.pt")
    assert torch.equal(ported("--weights", "in.pt", source="nets.py:converting")[0], -model[3].weight)


def test_a_folder_that_transformers_saved(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = ViTConfig(image_size=32, **sizes)
    saved = randomised(ViTForImageClassification(config))
    saved.save_pretrained(tmp_path)
    found = find_weights(read_checkpoint(tmp_path), ViTForImageClassification(config))
    torch.testing.assert_close(found.state, dict(saved.state_dict()))


def test_the_sources_own_weights_but_never_fresh_ones(model):
    torch.save(model.state_dict(), "in.pt")
    assert torch.equal(ported(source="nets.py:trained")[0], model[3].weight)
    refused = run("port", "nets.py:make", "nets.py:dropping", "-o", "x.pt")
    assert (refused.exit_code, "only random ones" in refused.stderr) == (2, True)


def test_the_commands_take_simplify_and_inference(model):
    names = "nets.py:make", "nets.py:dropping"
    assert len({line.split()[0] for line in run("hash", *names, "--simplify").stdout.splitlines()}) == 2
    assert len({line.split()[0] for line in run("hash", *names, "--inference").stdout.splitlines()}) == 1
    assert run("verify", names[0], "--inference").exit_code == 0
    assert run("code", names[0], "--inference", "-o", "folded.py", "--weights", "folded.pt").exit_code == 0
    assert list(torch.load("folded.pt")) == ["conv1.weight", "conv1.bias", "linear2.weight", "linear2.bias"]
    run("corpus", "add", *names, "-j", 1)
    assert names[1] not in run("corpus", "duplicates", "--simplify").stdout
    assert names[1] in run("corpus", "duplicates", "--inference").stdout

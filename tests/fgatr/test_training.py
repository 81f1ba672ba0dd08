import json
import os
import shutil
from hashlib import sha224
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch import nn

import arctext
from arctext import cells, producers
from arctext.cli import main
from arctext.fgatr import presets, workers
from arctext.fgatr.classifier import Classifier
from arctext.fgatr.evaluation import activation_maps
from arctext.fgatr.muon import Muon
from arctext.fgatr.producer import network
from tests.fgatr.conftest import CLASSES

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden" / "fgatr"


def fgatr(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            presets.TRAININGS, "paper", presets.Training(epochs=8, batch=6, rate=0.05, kernel_rate=0.05, augmented=1)
        )
        return CliRunner().invoke(main, ["fgatr", *map(str, arguments)], catch_exceptions=False)


def small_network(outputs=5):
    features = [nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 5, 1, 2, groups=8, bias=False)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(8, outputs)]
    return arctext.describe(nn.Sequential(*features, *head), input_size=(3, 12, 16))


@pytest.fixture(scope="module")
def trained(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    small_network().save(folder / "net.arc")
    assert fgatr("train", folder / "net.arc", colours, "-o", folder / "model").stdout.startswith(
        "test accuracy 100.00%"
    )
    return folder / "model"


def test_evaluate_and_predict(trained, colours):
    assert "overall accuracy 100.00% on 6 images, 485 parameters" in fgatr("evaluate", trained).stdout
    report = json.loads((trained / "evaluation" / "report.json").read_text())
    assert report["classes"] == {name: {"images": 2, "accuracy": 1} for name in CLASSES}
    assert {path.name for path in (trained / "evaluation").glob("*.png")} == {"confusion.png", "activation-maps.png"}
    lines = fgatr("predict", trained, colours / "blue" / "0.png", colours / min(CLASSES)).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == ["blue"] + 10 * [f"'{min(CLASSES)}"]


def test_evaluating_other_data_counts_mistakes_and_keeps_the_earlier_report(trained, colours, tmp_path):
    shutil.copytree(colours / "blue", tmp_path / "data" / "green")
    assert (
        "overall accuracy 0.00% on 10" in fgatr("evaluate", trained, tmp_path / "data", "-o", tmp_path / "out").stdout
    )
    assert json.loads((tmp_path / "out" / "report.json").read_text())["confusion"][2] == [0, 10, 0]
    assert "another evaluation" in fgatr("evaluate", trained, "-o", tmp_path / "out").stderr


def test_an_interrupted_training_ends_with_the_same_weights(trained, colours, tmp_path, monkeypatch):
    save = workers.Team.save

    def interrupting(self, folder, state):
        save(self, folder, state)
        if len(state["log"]) in (1, 5, 8):
            raise KeyboardInterrupt

    monkeypatch.setattr(workers.Team, "save", interrupting)
    command = "train", trained / "network.arc", colours, "-o", tmp_path
    assert [fgatr(*command).exit_code for _ in range(4)] == [130, 130, 130, 0]
    assert (tmp_path / "weights.safetensors").read_bytes() == (trained / "weights.safetensors").read_bytes()
    assert "another run (its epochs is 8, not 9)" in fgatr(*command, "--epochs", 9).stderr


def test_a_checkpoint_runs_no_code(trained, colours, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = shutil.copytree(trained, tmp_path / "model")
    torch.save({"fingerprint": Payload()}, folder / "checkpoint.pt")
    assert "is damaged" in fgatr("train", folder / "network.arc", colours, "-o", folder).stderr
    assert not (tmp_path / "ran").exists()


def test_a_network_that_cannot_classify_the_images_is_refused(colours, tmp_path):
    for refused, message in (
        (small_network(2), "each of the 3 classes"),
        (arctext.describe(nn.Linear(4, 3), input_size=(4,)), "one image"),
    ):
        refused.save(tmp_path / "net.arc")
        assert message in fgatr("train", tmp_path / "net.arc", colours, "-o", tmp_path / "model").stderr


def test_an_activation_map_averages_to_its_class_score():
    model, images = Classifier(small_network(), ["a", "b", "c"]).eval(), torch.randn(4, 3, 12, 16)
    maps, best = activation_maps(model, images), model(images).max(1)
    (head,) = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    assert maps.shape == (4, 5, 7)
    torch.testing.assert_close(maps.mean((1, 2)) + head.bias[best.indices], best.values)


def test_stored_runs_still_open(colours):
    records = list(producers.read_run(GOLDEN / "search"))
    assert [record.provenance["stage"] for record in records[-2:]] == ["search", "final"]
    for record in records:
        path = producers.network_path(GOLDEN / "search", record.hash)
        assert sha224(path.read_bytes()).hexdigest() == record.hash == arctext.load(path).hash
        assert cells.parse(record.genotype).space == "darts"
    lines = fgatr("predict", GOLDEN / "model", colours / "blue", colours / "green").stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == 10 * ["blue"] + 10 * ["green"]


def test_the_example_network_is_its_genotypes():
    cell, settings = cells.parse((ROOT / "examples" / "fgatr-net.txt").read_text()), presets.SEARCHES["cpu"]
    assert network(cell, settings, 20).text == (ROOT / "examples" / "fgatr-net.arc").read_text()


def test_muon_steps_along_the_gradients_polar_factor():
    kernels = [nn.Parameter(torch.zeros(shape)) for shape in ((4, 3, 2, 2), (9, 2, 1, 1), (4, 3, 2, 2))]
    for scale, kernel in zip((1, 100, 0.01), kernels):
        kernel.grad = scale * torch.randn_like(kernel)
    Muon(kernels, rate=1, decay=0).step()
    for kernel in kernels:
        left, _, right = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
        assert torch.linalg.matrix_norm(kernel.flatten(1) + left @ right, 2) < 0.35

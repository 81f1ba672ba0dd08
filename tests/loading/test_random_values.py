"""A value that a skipped line would have changed unseen gives an error. Otherwise the text is the script's own."""

import runpy

import pytest
import torch

import arctext
from tests.loading.describing import describe

NET = """
import copy, random
import numpy as np
from torch.nn.utils import prune

class Net(nn.Module):
    def __init__(self, width=4, mask=None):
        super().__init__()
        self.fc = nn.Linear(6, width)
        self.register_buffer("mask", torch.arange(6.0) if mask is None else mask)

    def forward(self, x):
        return self.fc(x * self.mask)

class Centred(Net):
    def forward(self, x):
        if self.training:
            self.mask.lerp_(x.mean(0), 0.1)
        return super().forward(x)

class Counting(Net):
    steps = 0
    def forward(self, x):
        if self.training:
            self.steps += 1
        return super().forward(x)

class Annealed(Counting):
    def forward(self, x):
        return super().forward(x) / (2 + self.steps)

def train(model, resume=None):
    if resume:
        model.load_state_dict(torch.load(resume))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.randn(3, 2, 6):
        model(x).square().mean().backward()
        optimiser.step()
"""
SEED = "torch.manual_seed(0)\nnp.random.seed(0)\nrandom.seed(0)\n"
DATA = "data = torch.utils.data.TensorDataset(torch.randn(7))\n"


@pytest.mark.parametrize(
    "script",
    [
        SEED + DATA + "model = Net(mask=torch.rand(6) > 0.5)",
        SEED + DATA + "mask = torch.ones(6)\nmask.view(2, 3)[0].bernoulli_()\nmodel = copy.deepcopy(Net(mask=mask))",
        SEED + DATA + "model = Net(torch.randint(2, 9, ()))",
        SEED + DATA + "model = Net(2 + int(9 * torch.rand(1).item()))",
        SEED + DATA + "model = Net(len(torch.ones(20)[torch.rand(20) > 0.5]))",
        SEED + DATA + "model = Net(np.random.randint(2, 9))",
        SEED + DATA + "model = Net(random.randint(2, 9))",
        SEED + DATA + "model = Net()\nprune.l1_unstructured(model.fc, 'weight', 0.5)",
        "g = torch.Generator().manual_seed(0)\ndata = torch.utils.data.TensorDataset(torch.randn(7, generator=g))\n"
        "model = Net(mask=torch.rand(6, generator=g))",
        "model = Net()\ntrain(model)\nprune.l1_unstructured(model.fc, 'weight', 0.5)",
        "big = Net(9)\ntrain(big)\nmodel = Net(1 + int((big.fc.bias > 0).sum()))",
        "model = Centred()\ntrain(model)",
        "model = Annealed()\ntrain(model)",
        "model = Net()\nmodel.load_state_dict(torch.load('missing.pt'))",
        "model = Net()\ntrain(model, 'missing.pt')",
    ],
)
def test_a_fixed_value_that_a_skipped_line_would_change_is_an_error(project, script):
    project(train=[NET, script])
    assert "of train.py was not run" in describe("train.py", "--input", "6", status=2).stderr


@pytest.mark.parametrize(
    "script",
    [
        SEED + DATA + "model = Net()\ntrain(model)",
        SEED + "model = Net(random.randint(2, 9), torch.rand(6))\n" + DATA + "train(model)",
        SEED + DATA + SEED + "model = Net(np.random.randint(2, 9), torch.rand(6))",
        SEED + DATA + "model = Net()\nmodel.example_input_array = torch.randn(1, 6)\ntrain(model)",
        SEED + DATA + "model = Net()\nnn.init.trunc_normal_(model.fc.weight)\nnn.init.orthogonal_(model.fc.weight)",
        SEED + DATA + "model = Net()\nmodel.fc.bias = nn.Parameter(torch.tensor(np.random.rand(4)).float())",
        SEED + DATA + "model = Net()\nmodel.mask = torch.ones_like(model.fc.weight[0]).to(model.fc.weight) * 2",
        SEED + DATA + "model = Net()\nnn.utils.spectral_norm(model.fc)",
        "model = Counting()\ntrain(model)",
        "model = Net()\ntrain(model)\ntorch.save(model.state_dict(), 'b')\nmodel.load_state_dict(torch.load('b'))",
    ],
)
def test_random_and_trained_parameters_do_not_matter(project, script):
    project(train=[NET, script])
    text = describe("train.py", "--input", "6").stdout
    assert text == arctext.describe(runpy.run_path("train.py")["model"], torch.zeros(2, 6)).text


def test_a_mask_made_from_weights_that_are_not_fetched_is_an_error(project):
    loading = """
    model = nn.Sequential(nn.Linear(6, 2), nn.BatchNorm1d(2))
    model.register_buffer("epoch", torch.tensor(0))
    model.load_state_dict(torch.hub.load_state_dict_from_url("file:///weights"))
    model = copy.deepcopy(model).cpu()
    """
    project(whole=[NET, loading], pruned=[NET, loading, "prune.l1_unstructured(model[0], 'weight', 0.5)"])
    describe("whole.py:model", "--input", "6")
    assert "which are not fetched" in describe("pruned.py:model", "--input", "6", status=2).stderr


def test_a_zoos_buffer_that_waits_for_a_missing_checkpoint_is_an_error(project):
    layer = """
    class Router(nn.Linear):
        __module__ = "transformers.models.routing"
        def forward(self, x): return super().forward(x) + self.correction
    model = Router(6, 2)
    model.register_buffer("correction", {})
    model.load_state_dict(torch.load("missing.pt"))
    """
    project(waiting=layer.format("torch.zeros(2)"), computed=layer.format("torch.arange(2.0)"))
    assert "a buffer or a mask" in describe("waiting.py", "--input", "6", status=2).stderr
    assert "Constant" in describe("computed.py", "--input", "6").stdout


def test_an_unseeded_mask_and_a_model_of_your_own_are_described(project):
    project(unseeded=[NET, DATA, "model = Net(mask=torch.rand(6))"], seeded=[NET, SEED, DATA])
    assert "Constant" in describe("unseeded.py", "--input", "6").stdout
    assert "Constant" in describe("seeded.py:Net(mask=torch.rand(6))", "--input", "6").stdout

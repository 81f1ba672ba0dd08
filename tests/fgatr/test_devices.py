"""What the GPU path and the processes of torchrun rely on, as far as a CPU can show it."""

import gc
import weakref

import pytest
import torch
from torch import nn

from arctext import ArcTextError
from arctext.fgatr import gradients, presets
from arctext.fgatr.bilevel import Bilevel
from arctext.fgatr.images import Labelled
from arctext.fgatr.pruning import SHAPE, mixture
from arctext.fgatr.supernet import Supernet
from arctext.fgatr.training import Trainer, fresh_model
from arctext.fgatr.workers import Team
from tests.fgatr.conftest import TINY_SEARCH
from tests.fgatr.test_training import small_network

CPU = torch.device("cpu")
ALL = torch.ones(SHAPE, dtype=torch.bool)


def test_finished_learners_are_freed_without_the_collector(monkeypatch):
    monkeypatch.setattr(Team, "replays", True)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", tuple)
    images = Labelled(torch.zeros(4, 3, 12, 16, dtype=torch.uint8), torch.zeros(4, dtype=torch.int64))
    gc.disable()
    try:
        learner = Bilevel(torch.zeros(SHAPE), ALL, 1, 3, TINY_SEARCH, Team(CPU))
        trainer = Trainer(fresh_model(small_network(), ["a", "b"], 0), images, presets.TRAININGS["smoke"], 0, Team(CPU))
        held = [weakref.ref(part) for part in (learner.update_weights, learner.supernet, trainer.step)]
        del learner, trainer
        assert [part() for part in held] == [None] * 3
    finally:
        gc.enable()


def test_five_processes_share_a_batch_of_twelve_exactly():
    teams, scores, labels = [Team(CPU, rank, 5) for rank in range(5)], torch.randn(30, 4), torch.randint(4, (30,))
    shares = [team.batches(30, team.batch_size(30, 12), seed=1)[0] for team in teams]
    whole = Team(CPU).batches(30, 12, seed=1)[0]
    assert torch.cat(shares).equal(whole)
    losses = [team.loss(scores[share], labels[share], 12) for team, share in zip(teams, shares)]
    torch.testing.assert_close(sum(losses) / 5, nn.functional.cross_entropy(scores[whole], labels[whole]))
    with pytest.raises(ArcTextError, match="give --batch 16 or more"):
        Team(CPU, 0, 8).batch_size(30, 12)


class SecondDevice(str):
    """The CPU under a name that the check takes for a GPU's."""

    type = "cuda"


def test_a_wrong_pooling_gradient_stops_the_run(monkeypatch):
    arguments = Supernet(ALL, 2, 4, 5), (3, 32, 32), SecondDevice("cpu"), mixture(torch.zeros(SHAPE), ALL)
    gradients.check_gradients(*arguments)
    pool, right = nn.functional.avg_pool2d, gradients._gradients

    def shifted_backward(x, *window, **options):
        wrong = pool(x.roll((1, 1), (2, 3)), *window, **options)
        return pool(x, *window, **options).detach() + wrong - wrong.detach()

    def on_device(model, inputs, device):
        with monkeypatch.context() as patch:
            if device.type == "cuda":
                patch.setattr(nn.functional, "avg_pool2d", shifted_backward)
            return right(model, inputs, device)

    monkeypatch.setattr(gradients, "_gradients", on_device)
    with pytest.raises(ArcTextError, match=r"the GPU's gradient of .* differs from the CPU's by \d+%"):
        gradients.check_gradients(*arguments)


def test_only_padded_average_poolings_are_guarded(monkeypatch):
    guarded = []
    monkeypatch.setattr(gradients, "poolable", lambda x: guarded.append(x.shape[2]) or x)
    model = nn.Sequential(nn.AvgPool2d(2), nn.AvgPool2d(3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1, (0, 1)))
    gradients.guard_poolings(model)
    model(torch.zeros(1, 2, 16, 16))
    assert guarded == [8, 2]

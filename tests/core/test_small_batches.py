"""Code that looks at the batch size is described only if small batches get the same function."""

import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import arctext
from arctext.errors import UnsupportedError


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 4), function

    def forward(self, x):
        return self.function(self.layer(x))


def by_count(count, x):
    return x * 2 if count == 1 else x * 3


DIFFERING = {
    "shape": (lambda x: x * 2 if x.shape[0] == 1 else x * 3, 1),
    "size": (lambda x: x.relu() if x.size(0) > 1 else x, 1),
    "len": (lambda x: x if len(x) < 2 else x.tanh(), 1),
    "reversed": (lambda x: x if 1 in x.shape else x.tanh(), 1),
    "helper": (lambda x: by_count(x.shape[0], x), 1),
    "moved": (lambda x: by_count(x.transpose(0, 1).reshape(-1, 4).shape[0] // 5, x), 1),
    "whole shape": (lambda x: x if x.shape == (1, 5, 4) else -x, 1),
    "numel": (lambda x: x if x.numel() <= 20 else -x, 1),
    "table": (lambda x: x * {1: 2}.get(x.shape[0], 3), 1),
    "subtracted": (lambda x: x * 2 if x.shape[0] - 1 else x, 1),
    "even": (lambda x: x if x.shape[0] % 2 else -x, 2),
    "eight": (lambda x: -x if x.shape[0] == 8 else x, 8),
    "middling": (lambda x: -x if 4 < x.shape[0] < 16 else x, 15),
    "range of a float": (lambda x: -x if 2 < 1.0 * x.shape[0] < 9 else x, 3),
    "range of a share": (lambda x: -x if 0.5 < x.shape[0] / 128 < 0.7 else x, 72),
    "float bounds": (lambda x: -x if 4.5 < x.shape[0] and 6.5 > x.shape[0] else x, 5),  # noqa: SIM300
    "set": (lambda x: -x if x.shape[0] in {4, 6} else x, 4),
    "typed": (lambda x: -x if type(x.shape[0]) is int and x.shape[0] == 1 else x, 1),
    "undescribable": (lambda x: x * x.max().item() if x.shape[0] == 1 else x, 1),
}


@pytest.mark.parametrize("case", DIFFERING)
def test_another_function_for_a_small_batch_is_refused(case):
    function, batch = DIFFERING[case]
    with pytest.raises(UnsupportedError, match=rf"(?s)another path for a batch of {batch},.*test_small_batches\.py:"):
        arctext.describe(Net(function), input_size=(5, 4))


def test_named_sizes_and_models_without_values_are_checked_too():
    with pytest.raises(UnsupportedError, match="batch of 1"):
        arctext.describe(Net(DIFFERING["shape"][0]), input_size=("L", 4))
    with pytest.raises(UnsupportedError, match="batch of 1"):
        arctext.describe(Net(DIFFERING["shape"][0]).to("meta"), input_size=(5, 4))


def refusing(x):
    if x.shape[0] == 1:
        raise ValueError("it needs two samples")
    return x.tanh()


def if_whole(count, x):
    return x.tanh() if type(count) is int else x


HARMLESS = {
    "type in a helper": lambda x: if_whole(x.shape[0], x),
    "same": lambda x: x.tanh() if x.shape[0] == 1 else torch.tanh(x),
    "squeezed": lambda x: x.tanh()[0] if len(x) == 1 else x.tanh(),
    "another formula": lambda x: 2 * (2 * x).sigmoid() - 1 if x.shape[0] == 1 else x.tanh(),
    "type": lambda x: x.tanh() if type(x.shape[0]) is int and isinstance(x.size(0), int) else x,
    "raises": refusing,
    "copied": lambda x: x.reshape(pickle.loads(pickle.dumps(x.shape))).tanh(),
    "reshaped": lambda x: x.view(x.shape[0] * 5, 4)[: x.shape[0] * 5].view(int(x.shape[0]), 5, 4).tanh(),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_the_same_function_keeps_its_text_and_the_model_its_values(case):
    model = Net(HARMLESS[case])
    weight, random_state = model.layer.weight.clone(), torch.get_rng_state()
    text = arctext.describe(model, input_size=(5, 4))
    assert torch.equal(model.layer.weight, weight) and torch.equal(torch.get_rng_state(), random_state)
    assert text == arctext.describe(Net(torch.tanh), input_size=(5, 4))


def test_a_harmless_question_needs_no_values():
    def positions(x):
        steps = torch.arange(5.0)[None, :, None]
        return x * (steps.expand(x.shape[0], 5, 1) if x.shape[0] != 1 else steps).cumsum(1)

    assert arctext.describe(Net(positions).to("meta"), input_size=(5, 4)) == arctext.describe(
        Net(positions), input_size=(5, 4)
    )


def test_another_layer_of_the_same_size_is_another_function():
    model = Net(lambda x: model.heads[x.shape[0] == 1](x))
    model.heads = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
    with pytest.raises(UnsupportedError, match="batch of 1"):
        arctext.describe(model, input_size=(5, 4))


def test_a_model_without_values_is_run_on_lent_ones():
    model = Net(HARMLESS["another formula"]).to("meta")
    assert arctext.describe(model, input_size=(5, 4)) == arctext.describe(Net(torch.tanh), input_size=(5, 4))
    assert all(x.is_meta for x in model.parameters())


def scaled_in_place(x):
    table = torch.linspace(1, 2, 4)
    table[1:].mul_(1.0 / x.shape[0])
    return x * table


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (1.0 / x.shape[0]),
        lambda x: x * math.log(x.shape[0]),
        lambda x: x * (torch.arange(4) * x.shape[0]).sin(),
        lambda x: x * (torch.arange(4) * (0.5 * x.shape[0])).sin(),
        lambda x: x * torch.tensor([1.0, 2.0, 3.0, 1.0 / x.shape[0]]),
        lambda x: x * torch.from_numpy(np.arange(4, dtype="f4") / x.shape[0]),
        lambda x: x * torch.from_numpy(np.arange(4, dtype="f4") / x.shape[0]).sqrt(),
        scaled_in_place,
    ],
)
def test_the_batch_size_does_not_leak_into_a_number_or_a_table(function):
    with pytest.raises(UnsupportedError, match="batch"):
        arctext.describe(Net(function), input_size=(5, 4))

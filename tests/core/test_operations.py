"""Every operation's shape rule, binding and code, against torch."""

import random

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import arctext
from arctext.ops import OPS
from tests.core.cases import CASES
from tests.roundtrip import round_trip


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name):
    make, size = CASES[name]
    arch = round_trip(make(), input_size=size).architecture
    assert arctext.Architecture.from_json(arch.to_json()) == arch
    assert [unit.text for unit in arch.units] == arch.text.splitlines()


def test_the_cases_cover_every_operation():
    used = {node.op.name for make, size in CASES.values() for node in arctext.describe(make(), input_size=size).nodes}
    assert OPS.keys() - used == set()


@pytest.mark.parametrize(
    "name", ["conv_everything", "conv_transposed", "conv_3d", "linear", "class_token", "conv_shared"]
)
def test_macs_agree_with_torch(name):
    make, size = CASES[name]
    model = make().eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(1, *size))
    assert 2 * arctext.describe(model, input_size=size).macs == counter.get_total_flops()


def test_random_windows():
    """Convolutions and poolings of any geometry, where the canonical spelling differs most from the given one."""
    rng = random.Random(0)

    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    checked = 0
    for _ in range(400):
        kernel, stride, ceil = pair(1, 4), pair(1, 4), rng.random() < 0.5
        padding = tuple(rng.randint(0, k // 2) for k in kernel)
        layer = rng.choice([
            nn.Conv2d(2, 2, kernel, stride, pair(0, 3), pair(1, 2)),
            nn.MaxPool2d(kernel, stride, padding, pair(1, 2), ceil_mode=ceil),
            nn.AvgPool2d(kernel, stride, padding, ceil, rng.random() < 0.5),
            rng.choice([nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d])(pair(1, 5)),
        ])  # fmt: skip
        pad = nn.ConstantPad2d(
            pair(0, 2) + pair(0, 1), rng.choice([0, 1.5, -torch.inf][: 2 + isinstance(layer, nn.MaxPool2d)])
        )
        model, x = nn.Sequential(pad, layer) if rng.random() < 0.4 else layer, torch.randn(1, 2, *pair(1, 7))
        try:
            valid = model(x).isfinite().all()
        except RuntimeError:
            valid = False
        if valid:
            round_trip(model, x, count=False)
            checked += 1
    assert checked > 250

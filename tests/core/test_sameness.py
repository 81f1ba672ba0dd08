import pytest
from torch import nn

import arctext
from arctext.loading.zoos import zoo_model
from tests.core.models import conv
from tests.core.sameness import DIFFERENT, SAME, SIZE, layers
from tests.roundtrip import round_trip


def texts(group):
    return [round_trip(layers(f), input_size=SIZE, count=False).architecture.text for f in group]


@pytest.mark.parametrize("rule", SAME)
def test_same(rule):
    first, *others = texts(SAME[rule])
    assert others == [first] * len(others)


@pytest.mark.parametrize("rule", DIFFERENT)
def test_different(rule):
    assert len(set(texts(DIFFERENT[rule]))) == len(DIFFERENT[rule])


@pytest.mark.parametrize("order", ["BAC", "CBA", "ACB", "CAB"])
def test_repeated_blocks_fold_into_one_line_each(order):
    make = {"C": conv, "B": lambda: nn.BatchNorm2d(4), "A": nn.ReLU}
    arch = arctext.describe(nn.Sequential(*(make[letter]() for letter in order * 2)), input_size=SIZE)
    assert [unit.ope_order for unit in arch.units] == [order, order]


def test_a_residual_chain_grows_linearly():
    def chain(m, x):
        for _ in range(50):
            x = x + x.sin()
        return x

    assert arctext.describe(layers(chain), input_size=SIZE).graph.number_of_edges() <= 3 * 50


def zoo_hash(zoo, name):
    model, size = zoo_model(zoo, name, initialised=False)
    return arctext.describe(model, input_size=size).hash


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "resnext50_32x4d", "wide_resnet50_2", "densenet121", "regnet_y_400mf"]
)
def test_torchvision_and_timm_give_one_hash(name):
    assert zoo_hash("torchvision", name) == zoo_hash("timm", name.replace("regnet_y_400mf", "regnety_004"))


def test_the_tensorflow_port_of_efficientnet_differs():
    assert zoo_hash("timm", "tf_efficientnet_b0") != zoo_hash("timm", "efficientnet_b0")

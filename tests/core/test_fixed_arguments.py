"""An argument that is no tensor is fixed when a model is described. Another value is an error, never ignored."""

import pickle

import pytest
import torch
from torch import nn

import arctext
from tests.core.models import function

X = torch.randn(2, 4)


class Tempered(nn.Module):
    def forward(self, x, temperature=1.0):
        return x.tanh() / temperature


def from_code(arch, blocks):
    scope = {}
    exec(arctext.code(arch, blocks=blocks), scope)
    return scope["Network"]()


ROUTES = {
    "built": arctext.build,
    "pickled architecture": lambda arch: arctext.build(pickle.loads(pickle.dumps(arch))),
    "pickled module": lambda arch: pickle.loads(pickle.dumps(arctext.build(arch))),
    "flat code": lambda arch: from_code(arch, blocks=False),
    "block code": lambda arch: from_code(arch, blocks=True),
}


@pytest.mark.parametrize("route", ROUTES)
def test_only_the_described_value_is_taken(route):
    rebuilt = ROUTES[route](arctext.describe(Tempered(), X, kwargs={"temperature": 2.0}))
    for result in rebuilt(X), rebuilt(X, temperature=2.0), rebuilt(X, 2):
        torch.testing.assert_close(result, X.tanh() / 2)
    with pytest.raises(ValueError, match=r"temperature=2, not 0\.5"):
        rebuilt(X, temperature=0.5)
    with pytest.raises(ValueError, match=r"not 0\.5"):
        rebuilt(X, 0.5)


def test_a_saved_text_keeps_its_hash_and_takes_no_value(tmp_path):
    arch = arctext.describe(Tempered(), (X, 2.0))
    assert arch == arctext.describe(function(lambda x: x.tanh() / 2.0), X)
    arch.save(tmp_path / "net.arc")
    rebuilt = arctext.build(arctext.load(tmp_path / "net.arc"))
    torch.testing.assert_close(rebuilt(X), X.tanh() / 2)
    with pytest.raises(ValueError, match="Leave the argument out"):
        rebuilt(X, temperature=2.0)


def test_values_between_and_among_tensors_are_checked_too():
    model = function(lambda batch, mode, y, mask=None: batch["x"] * batch["scale"] + (y if mode == "add" else -y))
    batch = {"x": X, "scale": 3}
    arch = arctext.describe(model, (batch, "add", X), kwargs={"mask": None})
    rebuilt = arctext.build(arch)
    torch.testing.assert_close(rebuilt(batch, "add", X, mask=None), 4 * X)
    for args, kwargs in [
        ((batch, "sub", X), {}),
        ((batch | {"scale": 1}, "add", X), {}),
        ((batch, "add", X), {"mask": X}),
    ]:
        with pytest.raises(ValueError, match="was described with"):
            rebuilt(*args, **kwargs)
    reloaded = from_code(arctext.parse(arch.text), blocks=False)
    torch.testing.assert_close(reloaded({"x": X}, None, X), 4 * X)
    with pytest.raises(ValueError, match="argument 1"):
        reloaded({"x": X}, "sub", X)

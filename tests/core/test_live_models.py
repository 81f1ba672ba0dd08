"""A model that was given to us behaves as if it never had been, and its batch may be on any axis."""

import functools
import types

import loralib
import numpy as np
import pytest
import torch
from torch import nn

import arctext
from arctext.pytorch.state.model_state import ModelState

CALLS = []


class Restless(nn.Module):
    """Changes all that it can reach, none of which its output depends on."""

    made = 0

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.config = types.SimpleNamespace(seen={"sizes": []})
        self.steps, self.counts = torch.zeros(1), np.zeros(2)
        self.hooked = False
        self.generator = np.random.default_rng(0)

    @functools.cache  # noqa: B019
    def offset(self):
        return self.fc.bias.exp()

    def forward(self, x):
        if not self.hooked:
            self.hooked = True
            self.fc.register_forward_hook(lambda layer, args, result: result.relu())
        Restless.made += 1
        CALLS.append(x)
        self.config.seen["sizes"].append(x.shape)
        self.steps += 1
        self.counts += 1
        self.fc.extra = x
        self.generator.random()
        return self.fc(x) + self.offset()


def refused_port(model, x):
    with pytest.raises(arctext.ArcTextError, match="different networks"):
        arctext.port(model, nn.Linear(4, 4), x)


@pytest.mark.parametrize("use", [arctext.describe, arctext.weights, arctext.verify, refused_port])
def test_nothing_is_left_behind(use):
    model = Restless()
    use(model, torch.randn(2, 4))
    assert (model.hooked, model.fc._forward_hooks, model.config.seen) == (False, {}, {"sizes": []})
    assert (Restless.made, CALLS, model.steps.item(), model.counts.sum()) == (0, [], 0, 0)
    assert not hasattr(model.fc, "extra")
    assert model.generator.random() == np.random.default_rng(0).random()
    assert torch.equal(model.offset(), model.fc.bias.exp())


def test_gradients_may_be_taken_from_a_borrowed_model():
    model = nn.Linear(4, 2)
    model.weight.grad = kept = torch.ones(2, 4)
    with ModelState(model).borrowed(False), torch.enable_grad():
        model(torch.full((3, 4), 2.0)).sum().backward()
        assert model.weight.grad.eq(6).all()
    assert model.weight.grad is kept
    assert kept.eq(1).all()
    assert model.bias.grad is None


def test_a_lora_layer_has_one_text_and_one_set_of_weights():
    model, x = loralib.Linear(4, 3, r=2), torch.randn(2, 4)
    nn.init.normal_(model.lora_B)
    texts = set()
    for training in True, False:
        model.train(training)
        weight, expected = model.weight.clone(), model(x)
        arch = arctext.describe(model, x)
        texts.add(arch.text)
        assert arctext.verify(model, x)
        torch.testing.assert_close(arctext.build(arch, arctext.weights(model, x))(x), expected)
        assert torch.equal(model.weight, weight)
        assert model.merged != training
    assert len(texts) == 1


@pytest.mark.parametrize("modes", [(True, True), (False, False), (True, False), (False, True)])
def test_porting_lora_layers_is_right_or_refused(modes):
    layers, x = [loralib.Linear(4, 3, r=2) for _ in modes], torch.randn(2, 4)
    for layer, training in zip(layers, modes):
        nn.init.normal_(layer.lora_B)
        layer.train(training)
    before = layers[1](x)
    try:
        arctext.port(*layers, x)
    except arctext.ArcTextError:
        assert modes[0] != modes[1]
        assert torch.equal(layers[1](x), before)
    else:
        torch.testing.assert_close(layers[1](x), layers[0](x))


@pytest.mark.parametrize("signature", ["", "trainer=None, **options", "data, epochs=3", "epochs=3", "verbose=True"])
def test_a_train_that_trains_is_never_called(signature):
    scope = {"fail": pytest.fail}
    exec(f"def train(self, {signature}): fail('it trained')", scope)
    trainer = type("Trainer", (nn.Module,), {"train": scope["train"]})()
    trainer.model = nn.Linear(4, 2)
    with pytest.raises(arctext.ArcTextError, match=r"give model\.model"):
        arctext.describe(trainer, input_size=(4,))

    class Parent(nn.Module):
        def train(self, mode=True):
            return super().train(mode)

        def forward(self, x):
            return self.trainer.model(x)

    parent = Parent()
    parent.trainer = trainer
    assert arctext.verify(parent, input_size=(4,))


@pytest.mark.parametrize("layer", [nn.GRU(6, 4), nn.LSTM(6, 4), nn.TransformerEncoderLayer(6, 2, 8)])
def test_steps_are_not_taken_for_the_batch(layer):
    with pytest.raises(arctext.UnsupportedError, match="5xBx6"):
        arctext.describe(layer, torch.zeros(5, 3, 6))
    assert arctext.verify(layer, input_size=(5, "B", 6))


def test_a_named_batch_axis():
    examples = [arctext.with_batch_axis(torch.zeros(5, batch, 6), 1) for batch in (1, 3, 5)]
    assert {arctext.describe(nn.GRU(6, 4), x).macs for x in examples} == {600}
    assert arctext.verify(nn.Embedding(9, 4), arctext.with_batch_axis(torch.randint(9, (5, 4)), -1))

"""Every weight and setting of a Keras file is used, harmless or refused, and reaches the right place."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest
import torch

import arctext
from arctext.formats.model_files import read_model_file
from tests.formats.keras_models import in_torch_layout, keras, layers, outputs_of, random_inputs
from tests.formats.runtimes import error_between, rebuilt

pytestmark = pytest.mark.filterwarnings("ignore")
both_formats = pytest.mark.parametrize("suffix", [".keras", ".h5"])


def one_layer(layer, path, shape=(4, 3), **kwargs):
    x = keras.Input(shape)
    model = keras.Model(
        x, layer(x, x, **kwargs) if isinstance(layer, layers.MultiHeadAttention) else layer(x, **kwargs)
    )
    model.save(path)
    return model


def assert_as_keras(model, path, inputs=None):
    generator = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(generator.uniform(-0.5 * ("variance" not in weight.name), 1, weight.shape).astype("f4"))
    model.save(path)
    inputs, module = inputs or random_inputs(model), rebuilt(path)
    found = module(*(torch.from_numpy(in_torch_layout(x)) for x in inputs))
    assert error_between(list(map(in_torch_layout, outputs_of(model, inputs))), found) < 1e-5
    return module


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.LSTM(8, dropout=0.5),
        lambda: layers.GRU(8, dropout=0.5, go_backwards=True),
        lambda: layers.Bidirectional(layers.SimpleRNN(4, dropout=0.5)),
        lambda: layers.MultiHeadAttention(2, 4, dropout=0.5),
    ],
)
def test_dropout_within_a_layer_varies_the_outputs_as_in_keras(make, tmp_path):
    keras.utils.set_random_seed(0)
    model = one_layer(make(), path := tmp_path / "model.keras")
    module = assert_as_keras(model, path).train()
    x = random_inputs(model)[0][:1].repeat(8000, 0)
    expected, found = outputs_of(model, [x], training=True)[0], module(torch.from_numpy(x)).detach().numpy()
    assert expected.std(0).mean() > 0.01
    np.testing.assert_allclose(found.std(0), expected.std(0), rtol=0.1, atol=0.005)


def test_recurrent_dropout_is_named_or_refused(tmp_path):
    one_layer(layers.GRU(2, recurrent_dropout=0.25, name="memory"), path := tmp_path / "model.keras")
    read_model_file(path, report=(notes := []).append)
    assert notes == ["recurrent_dropout=0.25 of the GRU layer 'memory' is left out: torch has no such thing"]
    one_layer(layers.Bidirectional(layers.LSTM(2, recurrent_dropout=0.25)), path, training=True)
    with pytest.raises(arctext.UnsupportedError, match="recurrent_dropout in a call with training=True"):
        arctext.load(path)


@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_attention_under_a_mask_that_hides_a_row(rate, tmp_path):
    x, mask = keras.Input((4, 3)), keras.Input((4, 4), dtype="bool")
    model = keras.Model([x, mask], layers.MultiHeadAttention(2, 2, dropout=rate)(x, x, attention_mask=mask))
    visible = np.tril(np.ones((3, 4, 4), bool), -1)
    assert_as_keras(model, tmp_path / "model.keras", [random_inputs(model)[0], visible])


@both_formats
def test_gated_attention_is_refused(suffix, tmp_path):
    one_layer(layers.MultiHeadAttention(2, 2, use_gate=True), path := tmp_path / f"model{suffix}")
    with pytest.raises(arctext.UnsupportedError, match="gate"):
        arctext.load(path)


def rewrite(path, change_layers=lambda layers: None, change_weights=lambda file: None):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config, weights = json.loads(members["config.json"]), io.BytesIO(members["model.weights.h5"])
    change_layers(config["config"]["layers"])
    with h5py.File(weights, "r+") as file:
        change_weights(file)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (
            members | {"config.json": json.dumps(config), "model.weights.h5": weights.getvalue()}
        ).items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    "place",
    [
        lambda layers: layers[0],
        lambda layers: layers[1],
        lambda layers: layers[1]["config"]["backward_layer"],
    ],
)
def test_an_unknown_setting_is_refused(place, tmp_path):
    one_layer(layers.Bidirectional(layers.GRU(2)), path := tmp_path / "model.keras")
    rewrite(path, lambda layers: place(layers)["config"].update(peepholes=False))
    with pytest.raises(arctext.UnsupportedError, match="its setting peepholes=False is not described"):
        arctext.load(path)


@pytest.mark.parametrize("where", ["vars/0", "layers/flatten/vars/0", "layers/flatten/inner/vars/0", "layers/x/vars/0"])
def test_a_weight_that_no_layer_uses_is_refused(where, tmp_path):
    one_layer(layers.Flatten(), path := tmp_path / "model.keras")
    rewrite(path, change_weights=lambda file: file.create_dataset(where, data=np.ones(3, "f4")))
    with pytest.raises(arctext.UnsupportedError, match=r"holds the weight|has 1 weights for it"):
        arctext.load(path)


@both_formats
def test_the_state_of_training_is_harmless(suffix, tmp_path):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2, kernel_regularizer="l2"), layers.Dropout(0.1, seed=1)])
    model.compile("adam", "mse", metrics=["mae"])
    model.train_on_batch(np.ones((2, 3)), np.ones((2, 2)))
    assert_as_keras(model, tmp_path / f"model{suffix}")


def nested_with_a_dict():
    z, a, first, second = (keras.Input((3,), name=name) for name in ("z", "a", "first", "second"))
    listed = keras.Model([z, a], layers.Subtract()([z, a]))
    return keras.Model([first, second], listed({"z": first, "a": second}))


def frozen_forward_half():
    x, both = keras.Input((4, 3)), layers.Bidirectional(layers.LSTM(2))
    model = keras.Model(x, both(x))
    both.forward_layer.trainable = False
    return model


def states_for_both_halves():
    x, ahead, back = keras.Input((4, 3)), keras.Input((2,)), keras.Input((2,))
    return keras.Model([x, ahead, back], layers.Bidirectional(layers.GRU(2))(x, initial_state=[ahead, back]))


@both_formats
@pytest.mark.parametrize("make", [nested_with_a_dict, frozen_forward_half, states_for_both_halves])
def test_inputs_and_weights_reach_their_places(make, suffix, tmp_path):
    assert_as_keras(make(), tmp_path / f"model{suffix}")


@both_formats
def test_a_nested_layer_on_two_layouts_keeps_its_tie(suffix, tmp_path):
    head = keras.Sequential([keras.Input((12,)), layers.Dense(2)])
    image, line = keras.Input((2, 3, 2)), keras.Input((12,))
    flat = layers.Flatten()(image)
    for order in 1, -1:
        model = keras.Model([image, line], [head(flat), head(line)][::order])
        assert assert_as_keras(model, tmp_path / f"model{suffix}").architecture.parameters == model.count_params()


class Dense(layers.Layer):
    """The user's own, under a name of Keras's."""

    def __init__(self, units, weight_names, **kwargs):
        super().__init__(**kwargs)
        self.units, self.weight_names = units, weight_names

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], self.units), name=self.weight_names[0])
        self.bias = self.add_weight((self.units,), name=self.weight_names[1])

    def call(self, x):
        return (x + 1) @ self.kernel.value - self.bias.value

    def get_config(self):
        return {"name": self.name, "units": self.units}


@pytest.mark.parametrize("weight_names", [("w", "b"), ("kernel", "bias")])
def test_a_namesake_in_an_h5_file_is_refused(weight_names, tmp_path):
    one_layer(Dense(2, weight_names), path := tmp_path / "model.h5")
    with pytest.raises(arctext.UnsupportedError, match="Keras's Dense"):
        arctext.load(path)


def dict_between_the_models_of_a_sequence():
    x, z, a = keras.Input((3,)), keras.Input((3,), name="z"), keras.Input((3,), name="a")
    first = keras.Model(x, {"z": layers.Dense(3)(x), "a": layers.Dense(3)(x)})
    second = keras.Model([z, a], layers.Concatenate()([z, a]))
    return keras.Sequential([keras.Input((3,)), first, second])


def frozen_parts_in_a_nested_model():
    x, attention, norm = keras.Input((4, 3)), layers.MultiHeadAttention(1, 3), layers.BatchNormalization()
    both = layers.Bidirectional(layers.GRU(3), backward_layer=layers.GRU(3, go_backwards=True, name="other"))
    inner = keras.Model(x, both(norm(attention(x, x))))
    attention.query_dense.trainable = norm.gamma.trainable = both.forward_layer.trainable = False
    return keras.Model(outer := keras.Input((4, 3)), inner(outer))


def one_head_on_two_grids():
    line, tall, wide = keras.Input((12,)), keras.Input((3, 2, 2)), keras.Input((2, 2, 3))
    head = keras.Model(line, layers.Dense(2)(line))
    return keras.Model([tall, wide], [head(layers.Flatten()(tall)), head(layers.Flatten()(wide))])


def one_layer_in_two_nested_models():
    x, conv = keras.Input((4, 3)), layers.Conv1D(3, 1)
    return keras.Model(x, keras.Sequential([conv, layers.ReLU()])(keras.Sequential([conv])(x)))


def one_layer_within_and_without_a_wrapper():
    x, dense = keras.Input((4, 3)), layers.Dense(3)
    return keras.Model(x, dense(layers.TimeDistributed(dense)(x)))


@pytest.mark.parametrize(
    ("make", "suffix"),
    [
        (dict_between_the_models_of_a_sequence, ".keras"),
        (frozen_parts_in_a_nested_model, ".h5"),
        (one_head_on_two_grids, ".h5"),
        (one_layer_in_two_nested_models, ".keras"),
        (one_layer_within_and_without_a_wrapper, ".keras"),
    ],
)
def test_models_within_models(make, suffix, tmp_path):
    module = assert_as_keras(model := make(), tmp_path / f"model{suffix}")
    if make is not frozen_parts_in_a_nested_model:
        assert module.architecture.parameters == model.count_params()


def test_a_layer_that_an_h5_file_stores_twice_is_read_as_keras_reads_it(tmp_path):
    one_layer_in_two_nested_models().save(path := tmp_path / "model.h5")
    arch = read_model_file(path, report=(notes := []).append).architecture
    assert arch.parameters == keras.saving.load_model(path).count_params()
    assert "stored twice" in notes[0]


class Conv1D(layers.Conv1D):
    """A subclass with a setting of its own."""

    def get_config(self):
        return super().get_config() | {"standardised": True}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Conv1D(2, 1), "standardised=True"),
        (lambda: layers.AlphaDropout(0.1, noise_shape=(None, 1, 3)), "noise_shape"),
        (lambda: layers.Activation("relu", dtype="int32"), "dtype int32"),
    ],
)
def test_settings_that_keras_saves_and_no_function_reads(make, words, tmp_path):
    one_layer(make(), path := tmp_path / "model.h5")
    with pytest.raises(arctext.UnsupportedError, match=words):
        arctext.load(path)


def test_dropout_of_causal_attention_that_stays_on_at_inference(tmp_path):
    model = one_layer(layers.MultiHeadAttention(2, 3, dropout=0.3), path := tmp_path / "m.h5", use_causal_mask=True)
    assert "rate:0.3" in assert_as_keras(model, path).architecture.text
    one_layer(layers.MultiHeadAttention(2, 3, dropout=0.3), path, training=True)
    module, x = rebuilt(path), torch.randn(3, 4, 3)
    assert not torch.equal(module(x), module(x))


@both_formats
def test_a_frozen_batch_norm_keeps_its_statistics_in_training(suffix, tmp_path):
    thawed = layers.BatchNormalization()
    base = keras.Sequential([keras.Input((6, 5, 3)), layers.Conv2D(4, 3), layers.BatchNormalization(), thawed])
    base.trainable = False
    thawed.trainable = True
    x = keras.Input((6, 5, 3))
    bare = layers.BatchNormalization(scale=False, center=False, trainable=False)
    model = keras.Model(x, bare(base(x), training=True))
    module = assert_as_keras(model, path := tmp_path / f"model{suffix}").train()
    norms = [node for node in arctext.load(path).nodes if node.op.family == "norm"]
    assert [node.attrs["frozen"] for node in norms] == [True, False, True]
    inputs = random_inputs(model)
    expected = list(map(in_torch_layout, outputs_of(model, inputs, training=True)))
    assert error_between(expected, module(torch.from_numpy(in_torch_layout(inputs[0])))) < 1e-4

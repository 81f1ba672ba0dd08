"""Keras models with weights under which every layer shows, and Keras's own outputs. It runs on torch."""

import os

import numpy as np

os.environ["KERAS_BACKEND"] = "torch"

import keras
import torch

layers = keras.layers

APPLICATIONS = [name for name in dir(keras.applications) if name[0].isupper()]


def random_inputs(model, batch=3):
    generator = np.random.default_rng(0)
    return [
        generator.integers(0, 9, (batch, *x.shape[1:]))
        if "int" in x.dtype
        else generator.normal(size=(batch, *x.shape[1:])).astype("f4")
        for x in model.inputs
    ]


def outputs_of(model, inputs, training=False):
    with torch.no_grad():
        result = model(inputs if len(inputs) > 1 else inputs[0], training=training)
    return [x.numpy() for x in keras.tree.flatten(result)]


def trained_looking(model, inputs):
    """Biases and scales are perturbed, and the norms' statistics are those of the inputs."""
    generator = np.random.default_rng(0)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign(weight.numpy() + generator.normal(0, 0.1, weight.shape).astype("f4"))
    norms = [x for x in model._flatten_layers() if isinstance(x, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    outputs_of(model, inputs, training=True)
    for norm in norms:
        variance = norm.moving_variance.numpy()
        norm.moving_variance.assign(variance + 0.1 * variance.mean())
    return model


def flatten_then_dense():
    return keras.Sequential(
        [
            keras.Input((9, 12, 3)),
            layers.Conv2D(4, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.25),
            layers.Dense(6, activation="relu"),
            layers.Dense(5, activation="softmax"),
        ]
    )


def windows():
    """Each convention for padding, on sides that are even and odd."""
    x = keras.Input((10, 13, 4))
    kinds = [
        layers.Conv2D(3, (2, 4), strides=2, padding="same"),
        layers.Conv2D(4, 3, dilation_rate=2, padding="same", groups=2, use_bias=False),
        layers.DepthwiseConv2D(3, strides=2, padding="same", depth_multiplier=2),
        layers.SeparableConv2D(3, 3, depth_multiplier=2, activation="gelu"),
        *(
            layers.Conv2DTranspose(2, k, s, padding)
            for k, s in ((3, 2), (4, 2), (2, 3))
            for padding in ("same", "valid")
        ),
        layers.Conv2DTranspose(2, 3, 2, "same", output_padding=1),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D(3, 1, "same"),
        layers.AveragePooling2D(3, 2, "same"),
        layers.ZeroPadding2D(((0, 1), (2, 0))),
        layers.Cropping2D(((1, 2), (0, 3))),
        layers.UpSampling2D((2, 3)),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Resizing(7, 20),
        layers.GlobalMaxPooling2D(keepdims=True),
    ]
    return keras.Model(x, [layer(x) for layer in kinds])


def values():
    x = keras.Input((5, 6, 4))
    gate = layers.Dense(4, activation="hard_sigmoid")(layers.GlobalAveragePooling2D()(x))
    kinds = [
        layers.BatchNormalization(scale=False),
        layers.LayerNormalization(),
        layers.GroupNormalization(2),
        layers.PReLU(keras.initializers.RandomNormal(stddev=1), shared_axes=[1, 2]),
        layers.PReLU(keras.initializers.RandomNormal(stddev=1)),
        layers.ReLU(1.0, 0.1, 0.5),
        layers.LeakyReLU(0.3),
        layers.Softmax(1),
        layers.Rescaling(0.5, -1),
        layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        layers.Permute((2, 1, 3)),
        layers.Reshape((-1, 8)),
        layers.Flatten(),
        layers.Dense(3),
    ]
    merged = [layers.Multiply()([x, gate]), layers.Concatenate(2)([x, x * 2.0 + 1.0]), layers.Average()([x, x, x * x])]
    return keras.Model(x, [*(layer(x) for layer in kinds), *merged])


def sequences():
    tokens = keras.Input((7,), dtype="int32")
    x = layers.Embedding(9, 6)(tokens)
    sequence, hidden, cell = layers.LSTM(5, return_sequences=True, return_state=True)(x)
    results = [
        layers.LSTM(5, go_backwards=True)(sequence, initial_state=[hidden, cell]),
        layers.Bidirectional(layers.GRU(4, return_sequences=True))(x),
        layers.SimpleRNN(3)(x),
        layers.TimeDistributed(layers.Dense(2))(x),
        layers.MultiHeadAttention(2, 4)(x, sequence, use_causal_mask=True),
        layers.Dense(3)(layers.Flatten()(layers.Conv1D(4, 3, padding="causal", dilation_rate=2)(x))),
    ]
    return keras.Model(tokens, results)


def siamese():
    """Nested models of both kinds, each called twice."""
    inner = keras.Input((6, 7, 2))
    tower = keras.Model(inner, layers.Conv2D(3, 1)(layers.BatchNormalization()(layers.Conv2D(3, 3)(inner))))
    head = keras.Sequential([keras.Input((4, 5, 3)), layers.Flatten(), layers.Dense(4)])
    left, right = keras.Input((6, 7, 2)), keras.Input((6, 7, 2))
    a, b = tower(left), tower(right)
    return keras.Model([left, right], [layers.Subtract()([head(a), head(b)]), b, a])


SMALL = flatten_then_dense, windows, values, sequences, siamese


def in_torch_layout(array):
    return np.moveaxis(array, -1, 1) if array.ndim > 3 else array


def application(name):
    """At a small size, which is not square wherever Keras allows that."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(96, 96 if "NAS" in name else 107, 3), classes=10
    )
    inputs = [random_inputs(model)[0] * 50 + 120]
    return trained_looking(model, inputs), inputs

"""Keras models with weights under which every layer shows, and Keras's own outputs. It runs on torch."""

import os

import numpy as np

os.environ["KERAS_BACKEND"] = "torch"

import keras
import torch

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


def application(name):
    """At a small size, which is not square wherever Keras allows that."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(96, 96 if "NAS" in name else 107, 3), classes=10
    )
    inputs = [random_inputs(model)[0] * 50 + 120]
    return trained_looking(model, inputs), inputs

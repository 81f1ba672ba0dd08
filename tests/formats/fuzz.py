"""Damages the bytes and fields of ONNX and Keras files. Every outcome must be a result or an ArcTextError."""

import io
import json
import zipfile
from collections import Counter

import onnx
import torch
from torch import nn

import arctext
from arctext.learned.slots import weight_shapes
from tests.formats import keras_models
from tests.formats.exports import export, model_and_inputs

NUMBERS = [0, 1, 2, 3, -1, -2, 7, 100, 2**31, -(2**40)]
VALUES = [*NUMBERS, 0.5, float("nan"), None, True, "", "same", "channels_first", "relu", [], [0], [1, 2, 3], [None], {}]


class Windows(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.up = nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 4, 2)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = self.up(self.norm(self.conv(nn.functional.pad(x, (1, 0, 0, 1))))).clamp(0, 6)
        y = nn.functional.interpolate(nn.functional.max_pool2d(x, 2), size=x.shape[2:], mode="bilinear")
        return self.head(nn.functional.avg_pool2d(torch.cat([x, y], 1), 3)[:, :, 1:].mean((2, 3))).softmax(1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, activation="gelu", batch_first=True)

    def forward(self, x):
        return self.layer(x)


def onnx_seeds(folder):
    torch.manual_seed(0)
    attention = Attention().eval(), (torch.randn(2, 5, 8),)
    models = (Windows().eval(), (torch.randn(2, 3, 8, 8),)), attention, model_and_inputs("lstm", 2)
    paths = [export(*model, folder / f"seed{number}.onnx") for number, model in enumerate(models)]
    return [(".onnx", path.read_bytes()) for path in paths]


def keras_seeds(folder):
    seeds = []
    for make in keras_models.SMALL:
        for suffix in ".keras", ".h5":
            make().save(path := folder / f"seed{suffix}")
            seeds.append((suffix, path.read_bytes()))
    return seeds


def with_other_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        data[rng.randrange(min(len(data), rng.choice([2000, len(data)])))] = rng.randrange(256)
    return bytes(data[: rng.choice([len(data)] * 9 + [rng.randrange(len(data))])])


def with_another_onnx_field(data, rng):
    model = onnx.load_from_string(data)
    graph = model.graph
    node, tensor = rng.choice(graph.node), rng.choice(graph.initializer)
    attribute = rng.choice([attribute for each in graph.node for attribute in each.attribute])
    match rng.randrange(8):
        case 0:
            node.op_type = rng.choice([*[other.op_type for other in graph.node], "Loop", "Einsum", "Tile"])
        case 1:
            node.input[:] = rng.sample(
                [*node.input, rng.choice(graph.node).output[0], tensor.name, ""], rng.randrange(4)
            )
        case 2:
            graph.node.remove(node)
        case 3:
            tensor.dims[:] = [rng.choice([*tensor.dims, *NUMBERS]) for _ in range(rng.randrange(4))]
        case 4:
            tensor.data_type = rng.randrange(24)
        case 5:
            rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(NUMBERS)
        case 6 if attribute.HasField("t"):
            values = onnx.numpy_helper.to_array(attribute.t).copy()
            values[...] = rng.choice(NUMBERS[:8])
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(values))
        case _:
            value = rng.choice([rng.choice(NUMBERS), rng.choices(NUMBERS, k=rng.randint(1, 4)), 0.5, "x"])
            attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, value))
    return model.SerializeToString()


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if not str(key).endswith(("initializer", "regularizer", "constraint", "compile_config")):
            yield value, key
            yield from _places(value[key])


def with_another_keras_setting(data, rng):
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result := io.BytesIO(), "w") as changed:
        places = list(_places(config := json.loads(source.read("config.json"))))
        (holder, key), (other, other_key) = rng.choices(places, k=2)
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(rng.choice([*rng.choices(VALUES, k=3), other[other_key]])))
        for name in source.namelist():
            changed.writestr(name, json.dumps(config) if name == "config.json" else source.read(name))
    return result.getvalue()


FIELD_CHANGES = {".onnx": with_another_onnx_field, ".keras": with_another_keras_setting}


def fuzz_files(seeds, count, rng, folder):
    """A file that is accepted must also give weights that fit its text."""
    outcomes = Counter()
    for _ in range(count):
        suffix, data = rng.choice(seeds)
        change = FIELD_CHANGES.get(suffix, with_other_bytes) if rng.random() < 0.7 else with_other_bytes
        (path := folder / f"damaged{suffix}").write_bytes(change(data, rng))
        try:
            arch, weights = arctext.load(path), arctext.load_weights(path)
        except arctext.ArcTextError as error:
            assert str(error)
            outcomes["refused"] += 1
        else:
            assert arctext.parse(arch.text) == arch
            assert {key: value.shape for key, value in weights.items()} == weight_shapes(arch)
            outcomes["read"] += 1
    return outcomes

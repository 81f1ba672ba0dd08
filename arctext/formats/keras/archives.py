"""Reads a .keras or .h5 file into plain values: a tree of layers, each with its configuration and its weights."""

import io
import json
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from arctext import limits
from arctext.errors import ArcTextError, UnsupportedError
from arctext.files import StrPath
from arctext.formats.keras.apart import read_apart

MODELS = ("Functional", "Model", "Sequential")
# The layers within a layer, in the order of Keras's own list of its weights.
_PARTS = ("cell", "layer", "forward_layer", "backward_layer", "query_dense", "key_dense", "value_dense", "output_dense")
_MOST_COMPRESSION = 100  # Keras compresses nothing, and weights hardly shrink


@dataclass(eq=False)
class Layer:
    kind: str
    name: str
    config: dict[str, Any]
    calls: list[Any]  # Keras's `inbound_nodes`
    weights: list[np.ndarray] = field(default_factory=list)
    layers: list["Layer"] = field(default_factory=list)  # of a model
    made: dict[Any, Any] = field(default_factory=dict)  # its weights as torch holds them, which all its calls share

    def __str__(self) -> str:
        return f"the {self.kind[:60]} layer {self.name[:80]!r}"

    def walk(self) -> list["Layer"]:
        return [self, *(inner for layer in self.layers for inner in layer.walk())]


def read_archive(path: StrPath) -> tuple[Layer, int]:
    """The model, and the major version of the Keras that saved it."""
    with open(path, "rb") as start:
        is_zip = start.read(2) == b"PK"  # h5py also finds the weights inside a zip, if they start at a power of two
    if not is_zip and h5py.is_hdf5(path):
        return read_apart(_read_h5, path)  # a zip's checksums find any damage before HDF5 meets it
    reading = _Reading()
    try:
        with zipfile.ZipFile(path) as archive:
            model = reading.layer(json.loads(_unzipped(archive, "config.json", limits.TEXT_BYTES)))
            version = json.loads(_unzipped(archive, "metadata.json", limits.TEXT_BYTES))["keras_version"]
            weights = io.BytesIO(_unzipped(archive, "model.weights.h5", 4 * limits.BUILT_VALUES))
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ArcTextError("it is not a Keras file, or it is damaged") from None
    with h5py.File(weights, "r") as file:
        reading.fill_from_keras(model, file)
    return model, _major(version)


def _read_h5(path: str) -> tuple[Layer, int]:
    reading = _Reading()
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ArcTextError("it holds no Keras model. Weights alone are not enough: save it with model.save")
        model = reading.layer(json.loads(file.attrs["model_config"]))
        reading.fill_from_h5(model, _member(file, "model_weights"))
        return model, _major(file.attrs.get("keras_version", "2"))


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _major(version: Any) -> int:
    return int(_text(version).partition(".")[0])


def _unzipped(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if name not in archive.namelist():
        raise ArcTextError(f"it has no {name}")
    member = archive.getinfo(name)
    limits.check(member.file_size, min(limit, 2**26 + _MOST_COMPRESSION * member.compress_size), f"bytes in its {name}")
    return archive.read(member)


def _member(group: h5py.Group, path: str) -> Any:
    """A group or a dataset, or None. HDF5 can link to any other file, so no link is followed."""
    for name in filter(None, path.split("/")):
        link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
        if link is None:
            return None
        if not isinstance(link, h5py.HardLink):
            raise ArcTextError(f"its {path[:80]!r} is a link, and only what the file itself holds is read")
        group = group[name]
    return group


class _Reading:
    def __init__(self) -> None:
        self.layers = self.values = 0
        self.shared: dict[int, Layer] = {}

    def layer(self, entry: dict[str, Any], depth: int = 0) -> Layer:
        self.layers += 1
        limits.check(self.layers, limits.UNITS, "layers")
        limits.check(depth, limits.NESTING, "levels of nested models")
        config = entry["config"] if isinstance(entry["config"], dict) else {"layers": entry["config"]}
        layer = Layer(
            class_name(entry), entry.get("name") or config.get("name", ""), config, entry.get("inbound_nodes", [])
        )
        if layer.kind in MODELS:
            layer.layers = [self.layer(inner, depth + 1) for inner in config["layers"]]
        if "shared_object_id" in entry and (first := self.shared.setdefault(entry["shared_object_id"], layer)) != layer:
            if len(first.walk()) != len(layer.walk()):
                raise ArcTextError(f"it is damaged: {layer} is shared with a model of other layers")
            layer.weights, layer.layers, layer.made = first.weights, first.layers, first.made
        return layer

    def array(self, dataset: Any, layer: Layer) -> np.ndarray:
        if not isinstance(dataset, h5py.Dataset):
            raise ArcTextError(f"it is damaged: a weight of {layer} is missing")
        if dataset.external or dataset.is_virtual:
            raise ArcTextError(f"a weight of {layer} lies in another file, and only what the file itself holds is read")
        if dataset.dtype.kind != "f" and dataset.shape:
            raise UnsupportedError(f"{layer} is quantised, or has weights of the type {dataset.dtype}")
        self.values += dataset.size
        limits.check(self.values, limits.BUILT_VALUES, "learned values")
        if dataset.nbytes > 2**20 + _MOST_COMPRESSION * dataset.id.get_storage_size():
            raise ArcTextError(f"it is damaged: a weight of {layer} has no values")
        return np.asarray(dataset[()], dtype=np.float32)

    def fill_from_keras(self, model: Layer, group: Any) -> None:
        """A layer's group is named after its class, and counts the earlier layers of that class."""
        layers = _member(group, "layers") or _member(group, "_layer_checkpoint_dependencies")
        seen: Counter[str] = Counter()
        for layer in model.layers:
            stem = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", layer.kind)).lower()
            own = _member(layers, f"{stem}_{seen[stem]}" if seen[stem] else stem)
            seen[stem] += 1
            if layer.kind in MODELS:
                self.fill_from_keras(layer, own)
            elif own and not layer.weights:
                layer.weights += self._variables(own, layer)

    def _variables(self, group: Any, layer: Layer, depth: int = 0) -> list[np.ndarray]:
        limits.check(depth, 3, "levels of layers within a layer")
        own = _member(group, "vars") or ()
        found = [self.array(_member(own, str(index)), layer) for index in range(len(own))]
        for part in _PARTS if len(group) > 1 else ():
            if inner := _member(group, part) or _member(group, f"_{part}"):
                found += self._variables(inner, layer, depth + 1)
        return found

    def fill_from_h5(self, model: Layer, group: Any) -> None:
        """A nested model's weights are in one list, where their paths tell the layers apart."""
        for outer in model.layers:
            own = _member(group, outer.name)
            keys = sorted((key for key in own.attrs if key.startswith("weight_names")), key=_by_length) if own else []
            paths = [_text(path) for key in keys for path in own.attrs[key]]
            by_layer: dict[str, list[str]] = {}
            for path in paths:
                for name in set(path.split("/")[:-1]) | {path.rpartition("/")[0]}:
                    by_layer.setdefault(name, []).append(path)
            for layer in outer.walk():
                if layer.kind not in MODELS and not layer.weights:
                    mine = paths if layer is outer else by_layer.get(layer.name, [])
                    layer.weights += [self.array(_member(own, path), layer) for path in mine]


def _by_length(key: str) -> tuple[int, str]:
    """A long list is cut into weight_names0, weight_names1 and so on."""
    return len(key), key


def class_name(entry: dict[str, Any]) -> str:
    """A class of the user's own may have the name of one of Keras's, so it gets its module's name in front."""
    module = entry.get("module", "keras") or "custom"
    is_own = module.partition(".")[0] not in ("keras", "tf_keras", "tensorflow")
    return f"{module}.{entry['class_name']}" if is_own else entry["class_name"]

"""Reads a .keras or .h5 file into a tree of layers. A stored weight that no layer takes is a refusal."""

import io
import json
import re
import zipfile
import zlib
from collections import Counter
from functools import partial
from typing import Any

import h5py
import numpy as np

from arctext import limits
from arctext.errors import ArcTextError, UnsupportedError
from arctext.files import StrPath
from arctext.formats.keras.in_subprocess import read_in_subprocess
from arctext.formats.keras.layer_tree import MODELS, Layer, class_name
from arctext.formats.keras.weight_order import in_order

# The layers within a layer, in the order of Keras's own list of its weights.
_PARTS = ("cell", "forward_layer", "backward_layer", "query_dense", "key_dense", "value_dense", "output_dense")
# The groups of a .keras file that hold the state of training.
_OF_TRAINING = set(
    "optimizer metrics compiled_metrics compile_metrics compiled_loss loss_tracker seed_generator".split()
)
_MOST_COMPRESSION = 100  # Keras compresses nothing, and weights hardly shrink


def read_archive(path: StrPath, kinds: set[str]) -> tuple[Layer, int]:
    """The model, and the major version of the Keras that saved it. It may have layers of these `kinds`."""
    with open(path, "rb") as start:
        is_zip = start.read(2) == b"PK"  # h5py also finds the weights inside a zip, if they start at a power of two
    if not is_zip and h5py.is_hdf5(path):
        # A zip's checksums find any damage before HDF5 meets it.
        return read_in_subprocess(partial(_read_h5, kinds), path)
    reading = _Reading()
    try:
        with zipfile.ZipFile(path) as archive:
            model = reading.layer(json.loads(_unzipped(archive, "config.json", limits.TEXT_BYTES)))
            _check_kinds(model, kinds)
            version = json.loads(_unzipped(archive, "metadata.json", limits.TEXT_BYTES))["keras_version"]
            weights = io.BytesIO(_unzipped(archive, "model.weights.h5", 4 * limits.BUILT_VALUES))
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ArcTextError("it is not a Keras file, or it is damaged") from None
    with h5py.File(weights, "r") as file:
        reading.fill_from_keras(model, file)
        reading.check_all_taken(file, _OF_TRAINING)
    _tie_repeated(model)
    return model, _major(version)


def _read_h5(kinds: set[str], path: str) -> tuple[Layer, int]:
    reading = _Reading()
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ArcTextError("it holds no Keras model. Weights alone are not enough: save it with model.save")
        model = reading.layer(json.loads(file.attrs["model_config"]))
        _check_kinds(model, kinds)
        weights = _member(file, "model_weights")
        reading.fill_from_h5(model, weights)
        reading.check_all_taken(weights, set())
        return model, _major(file.attrs.get("keras_version", "2"))


def _check_kinds(model: Layer, known: set[str]) -> None:
    kinds = dict.fromkeys(layer.kind for layer in model.walk())
    if model.kind not in MODELS:
        raise UnsupportedError(f"{model.kind[:80]} is a subclass of Model, whose code the file does not hold")
    if "Lambda" in kinds:
        name = next(layer.name for layer in model.walk() if layer.kind == "Lambda")
        raise UnsupportedError(f"it has the Lambda layer {name[:80]!r}, and reading that would run its code")
    if unknown := [kind[:80] for kind in kinds if kind not in (*known, *MODELS, "InputLayer")]:
        raise UnsupportedError(f"it has layers that ArcText does not describe: {', '.join(unknown[:12])}")


def _tie_repeated(model: Layer) -> None:
    """A .keras file has a layer's weights where it first comes, and may not mark its later entries as shared."""
    stored: dict[tuple[str, str], list[Layer]] = {}
    for layer in model.walk():
        namesakes = stored.setdefault((layer.kind, layer.name), [])
        if layer.weights:
            namesakes.append(layer)
        elif len(namesakes) == 1:
            layer.tie_to(namesakes[0])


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
        self.taken: set[str] = set()  # the paths of datasets

    def layer(self, entry: dict[str, Any], depth: int = 0) -> Layer:
        self.layers += 1
        limits.check(self.layers, limits.UNITS, "layers")
        limits.check(depth, limits.NESTING, "levels of nested models")
        config = entry["config"] if isinstance(entry["config"], dict) else {"layers": entry["config"]}
        name = entry.get("name") or config.get("name", "")
        layer = Layer(class_name(entry), name, config, entry.get("inbound_nodes", []))
        if layer.kind in MODELS:
            if "layers" not in config:
                raise UnsupportedError(f"its {layer.kind} is a subclass of Model, whose code the file does not hold")
            layer.layers = [self.layer(inner, depth + 1) for inner in config["layers"]]
        elif layer.kind == "TimeDistributed":
            layer.layers = [self.layer(config["layer"], depth + 1)]
        if "shared_object_id" in entry:
            self._share(layer, entry["shared_object_id"])
        return layer

    def _share(self, layer: Layer, shared_id: int) -> None:
        first = self.shared.setdefault(shared_id, layer)
        if first is layer:
            return
        if len(first.walk()) != len(layer.walk()):
            raise ArcTextError(f"it is damaged: {layer} is shared with a model of other layers")
        layer.tie_to(first)

    def array(self, dataset: Any, layer: Layer) -> np.ndarray:
        if not isinstance(dataset, h5py.Dataset):
            raise ArcTextError(f"it is damaged: a weight of {layer} is missing")
        if dataset.external or dataset.is_virtual:
            raise ArcTextError(f"a weight of {layer} lies in another file, and only what the file itself holds is read")
        if dataset.dtype.kind != "f" and dataset.shape:
            raise UnsupportedError(f"{layer} is quantised, or has weights of the type {dataset.dtype}")
        self.taken.add(dataset.name)
        self.values += dataset.size
        limits.check(self.values, limits.BUILT_VALUES, "learned values")
        if dataset.nbytes > 2**20 + _MOST_COMPRESSION * dataset.id.get_storage_size():
            raise ArcTextError(f"it is damaged: a weight of {layer} has no values")
        return np.asarray(dataset[()], dtype=np.float32)

    def check_all_taken(self, group: h5py.Group, harmless: set[str]) -> None:
        """Apart from what lies in a `harmless` group."""

        def left_over(path: str, member: Any) -> str | None:
            if not isinstance(member, h5py.Dataset) or member.name in self.taken:
                return None
            return path if harmless.isdisjoint(name.lstrip("_") for name in path.split("/")) else None

        if path := group.visititems(left_over):
            raise UnsupportedError(f"it holds the weight {path[:120]!r}, which is not described")

    def fill_from_keras(self, model: Layer, group: Any) -> None:
        """A layer's group is named after its class, and counts the earlier layers of that class."""
        layers = _member(group, "layers") or _member(group, "_layer_checkpoint_dependencies")
        seen: Counter[str] = Counter()
        for layer in model.layers:
            stem = _snake_case(layer.kind)
            own = _member(layers, f"{stem}_{seen[stem]}" if seen[stem] else stem)
            seen[stem] += 1
            while layer.kind == "TimeDistributed":
                layer, own = layer.layers[0], _member(own, "layer")
            if layer.kind in MODELS:
                self.fill_from_keras(layer, own)
            elif own and not layer.weights:
                layer.weights += self._variables(own, layer)

    def _variables(self, group: Any, layer: Layer, depth: int = 0) -> list[np.ndarray]:
        limits.check(depth, 3, "levels of layers within a layer")
        own = _member(group, "vars") or ()
        found = [self.array(_member(own, str(index)), layer) for index in range(len(own))]
        has_parts = len(group) > int("vars" in group)
        if not has_parts:
            return found
        for part in _PARTS:
            if inner := _member(group, part) or _member(group, f"_{part}"):
                found += self._variables(inner, layer, depth + 1)
        return found

    def fill_from_h5(self, model: Layer, group: Any) -> None:
        """A nested model's weights are in one list, where their paths tell the layers apart."""
        for outer in model.layers:
            own = _member(group, outer.name)
            paths = _weight_paths(own) if own else []
            by_layer: dict[str, list[str]] = {}
            for path in paths:
                for name in set(path.split("/")[:-1]) | {path.rpartition("/")[0]}:
                    by_layer.setdefault(name, []).append(path)
            self._fill_by_name(outer, paths, by_layer, own)

    def _fill_by_name(self, layer: Layer, paths: list[str], by_layer: dict[str, list[str]], group: Any) -> None:
        if layer.kind in MODELS:
            for inner in layer.layers:
                self._fill_by_name(inner, by_layer.get(inner.name, []), by_layer, group)
        elif layer.kind == "TimeDistributed":
            inner = layer.layers[0]
            self._fill_by_name(inner, paths or by_layer.get(inner.name, []), by_layer, group)
        elif paths:
            # A shared layer is stored once for each model that has it.
            layer.weights[:] = [self.array(_member(group, path), layer) for path in in_order(paths, layer)]


def _snake_case(name: str) -> str:
    words_apart = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)
    return re.sub("([a-z])([A-Z])", r"\1_\2", words_apart).lower()


def _weight_paths(group: h5py.Group) -> list[str]:
    """A long list is cut into the attributes weight_names0, weight_names1 and so on."""
    keys = [key for key in group.attrs if key.startswith("weight_names")]
    keys.sort(key=lambda key: (len(key), key))
    return [_text(path) for key in keys for path in group.attrs[key]]

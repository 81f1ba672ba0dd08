"""A Keras file's architecture and weights: its layers run as torch calls, and `capture` records them."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from arctext import limits
from arctext.errors import ArcTextError, UnsupportedError
from arctext.files import StrPath
from arctext.formats.declared import Declared, GivenSize, by_input, completed, examples
from arctext.formats.keras import sequence_layers  # noqa: F401 (it adds its layers to LAYERS)
from arctext.formats.keras.archives import read_archive
from arctext.formats.keras.calls import LAYERS, Call, Value, numbers
from arctext.formats.keras.layer_tree import MODELS, Layer
from arctext.formats.keras.plain_layers import AUGMENTING
from arctext.formats.keras.settings import check_all_read, check_precision
from arctext.formats.recording import label, naming_file, recorded
from arctext.learned.captured import Captured


class Source(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


def read_keras(path: StrPath, sizes: Sequence[GivenSize], report: Callable[[str], None]) -> Captured:
    with naming_file(path):
        model, version = read_archive(path, set(LAYERS))
        kinds = dict.fromkeys(layer.kind for layer in model.walk())
        if left_out := [kind for kind in kinds if kind in AUGMENTING]:
            report(f"{', '.join(left_out)} act only in training, and are left out")
        if twin := _stored_twice(model):
            report(f"{twin} is stored twice with equal weights. As in Keras, they are read as two layers, not one")
        run = _Run(model, version)
        inputs = [_declared(layer, model, run.moves) for layer in _input_layers(model)]
        example = examples(completed(inputs, by_input(inputs, sizes)))
        captured = recorded(run.forward, example, lambda: run.place)
        if any(len(layer.layouts) > 1 for layer in model.walk()):
            # A Dense layer met a second layout after its kernel was reordered. Now that it knows, all calls share one.
            captured = recorded(run.forward, example, lambda: run.place)
        for note in dict.fromkeys(run.notes):
            report(note)
        return captured


def _stored_twice(model: Layer) -> Layer | None:
    """An .h5 file may not tell a layer that two nested models share from a copy of it."""
    firsts: dict[tuple[str, str], Layer] = {}
    for layer in model.walk():
        first = firsts.setdefault((layer.kind, layer.name), layer)
        if (
            layer.weights
            and first.weights is not layer.weights
            and all(map(np.array_equal, first.weights, layer.weights))
        ):
            return layer
    return None


def _input_layers(model: Layer) -> list[Layer]:
    if model.kind == "Sequential":
        first = model.layers[0]
        return _input_layers(first) if first.kind in MODELS else [first]
    by_name = {layer.name: layer for layer in model.layers}
    return [by_name[source.layer] for source in _sources(_linked(model.config["input_layers"]))]


def _dtype_of(layer: Layer) -> torch.dtype:
    name = str(layer.config.get("dtype"))
    if name == "bool":
        return torch.bool
    return torch.int64 if name.removeprefix("u") in ("int8", "int16", "int32", "int64") else torch.float32


def _conformed(x: Value, start: Layer) -> Value:
    """A model casts what it is given to its input's type, and adds or drops a last axis of one."""
    check_all_read(start)
    shape = numbers(start.config.get("batch_shape") or start.config.get("batch_input_shape")) or []
    if shape and x.tensor.dim() == len(shape) + 1 and x.plain.shape[-1] == 1:
        x = Value(x.plain.squeeze(-1))
    elif x.tensor.dim() == len(shape) - 1 and shape[-1] == 1:
        x = Value(x.plain.unsqueeze(-1))
    dtype = _dtype_of(start)
    return x if x.tensor.dtype is dtype else x.holding(x.tensor.to(dtype))


def _paired(starts: Any, given: Any) -> list[tuple[Source, Value]]:
    """Each of a model's inputs with its value. A dict goes by its keys, which for a list are the inputs' names."""
    if isinstance(given, dict):
        by_key = starts if isinstance(starts, dict) else {source.layer: source for source in _sources(starts)}
        if missing := by_key.keys() - given.keys():
            raise UnsupportedError(f"it is called with a dict that lacks its input {min(missing)[:60]!r}")
        return [pair for key in by_key for pair in _paired(by_key[key], given[key])]
    if isinstance(starts, list) and isinstance(given, list) and len(starts) == len(given):
        return [pair for start, x in zip(starts, given) for pair in _paired(start, x)]
    return list(zip(_sources(starts), _sources(given, Value), strict=True))


def _declared(layer: Layer, model: Layer, moves: bool) -> Declared:
    config = layer.config
    shape = numbers(
        config.get("batch_shape") or config.get("batch_input_shape") or model.config.get("build_input_shape")
    )
    dtype = _dtype_of(layer)
    if not shape:
        return Declared(layer.name, None, dtype)
    names = "DHW"[5 - len(shape) :] + "C" if len(shape) in (4, 5) else "LMNPQRSTUVWXYZAC"
    names = names if moves or len(shape) not in (4, 5) else "C" + names[:-1]
    dims = [size or name for size, name in zip(shape[1:], names)]
    return Declared(layer.name, ("B", *(dims[-1:] + dims[:-1] if moves and len(shape) > 3 else dims)), dtype)


def _linked(value: Any) -> Any:
    """A configuration's value, with a Source for each tensor in it."""
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        return Source(*value["config"]["keras_history"])
    value = numbers(value)
    if isinstance(value, dict):
        return {key: _linked(item) for key, item in value.items()}
    if isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str):
        return Source(*value[:3]) if value[0] != "_CONSTANT_VALUE" else value[2]
    return [_linked(item) for item in value] if isinstance(value, list) else value


def _sources(value: Any, kind: type = Source) -> Iterator[Any]:
    """Those within lists and dicts, in Keras's order."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | dict):
        for item in value if isinstance(value, list) else (value[key] for key in sorted(value)):
            yield from _sources(item, kind)


def _filled(value: Any, find: Callable[[Source], Value]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, find) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, find) for item in value]
    return find(value) if isinstance(value, Source) else value


def _arguments(call: Any) -> tuple[list[Any], dict[str, Any]]:
    """Keras 3 saves a call's arguments. Keras 2 lists its tensors, each followed by the keyword arguments."""
    if isinstance(call, dict) and call.keys() == {"args", "kwargs"}:
        return _linked(call["args"]), _linked(call["kwargs"])
    if isinstance(call, dict):
        first = next(iter(call.values()))
        return [_linked(call)], _linked(first[3]) if isinstance(first[0], str) and first[3:] else {}
    entries = [call] if isinstance(call[0], str) else call
    operands = _linked(entries)
    return [operands if len(operands) > 1 else operands[0]], _linked(entries[0][3]) if entries[0][3:] else {}


class _Run:
    def __init__(self, model: Layer, version: int) -> None:
        self.model, self.version, self.place, self.calls = model, version, "", 0
        self.notes: list[str] = []
        self.moves = all(layer.config.get("data_format") != "channels_first" for layer in model.walk())

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Images and volumes come and go with their channels first."""
        given = [Value(x, self.moves and x.dim() > 3) for x in inputs]
        results = _sources(self._model(self.model, given if len(given) > 1 else given[0], False), Value)
        outputs = tuple(y.first if self.moves and y.tensor.dim() > 3 else y.plain for y in results)
        self.place = ""
        return outputs if len(outputs) > 1 else outputs[0]

    def _model(self, model: Layer, inputs: Any, training: bool) -> Any:
        """It takes and gives values in the lists and dicts that Keras has."""
        self.place = str(model)
        check_precision(model, takes_floats=True)
        check_all_read(model)
        if model.kind != "Sequential":
            return self._functional(model, inputs, training)
        for layer in model.layers:
            if layer.kind != "InputLayer":
                inputs = self._layer(layer, [inputs], {"training": training})
            elif len(values := list(_sources(inputs, Value))) == 1:
                self.place = str(layer)
                inputs = _conformed(values[0], layer)
        return inputs

    def _functional(self, model: Layer, inputs: Any, training: bool) -> Any:
        layers = {layer.name: layer for layer in model.layers}
        calls = {name: list(map(_arguments, layer.calls)) for name, layer in layers.items()}
        ends = _linked(model.config["output_layers"])
        outputs = list(_sources(ends))
        inner = [source for own in calls.values() for args, kwargs in own for source in _sources([args, kwargs])]
        # Keras counts a nested model's own construction as its first call: version 2 always, and 3 among the outputs.
        counted = {x.layer for x in (*outputs, *inner) if self.version < 3 and x.call == len(calls[x.layer]) > 0}
        if self.version >= 3:
            outputs = [x._replace(call=max(0, x.call - (layers[x.layer].kind == "Functional"))) for x in outputs]

        def key(source: Source) -> tuple[str, int]:
            return source.layer, source.call - (source.layer in counted)

        results = {}
        for source, x in _paired(_linked(model.config["input_layers"]), inputs):
            self.place = str(layers[source.layer])
            results[key(source)] = [_conformed(x, layers[source.layer])]
        pending, started = list(map(key, outputs)), set()
        while pending:
            if (call := pending[-1]) in results:
                pending.pop()
                continue
            args, kwargs = calls[call[0]][call[1]]
            if missing := [key(source) for source in _sources([args, kwargs]) if key(source) not in results]:
                if call in started:
                    raise ArcTextError(f"it is damaged: {layers[call[0]]} reads its own result")
                started.add(call)
                pending += missing
            else:
                args, kwargs = _filled([args, kwargs], lambda source: results[key(source)][source.result])
                result = self._layer(layers[call[0]], args, kwargs | ({"training": True} if training else {}))
                results[call] = list(_sources(result, Value))
        found = {end: results[key(source)][source.result] for end, source in zip(_sources(ends), outputs)}
        return _alone(_filled(ends, found.__getitem__))

    def _layer(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self.place, self.calls = str(layer), self.calls + 1
        limits.check(self.calls, limits.OPERATIONS, "operations")
        training = bool(kwargs.pop("training", False))
        # An argument at its default, such as `mask=None` or `return_attention_scores=False`, changes nothing.
        kwargs = {name: x for name, x in kwargs.items() if name != "name" and not _is_default(x)}
        function = LAYERS.get(layer.kind)
        if unknown := kwargs.keys() - (inspect.signature(function).parameters if function and kwargs else ()):
            raise UnsupportedError(f"its argument {min(unknown)[:60]} is not described")
        if not function:
            if not all(map(_is_default, args[1:])):
                raise UnsupportedError("its arguments after the first are not described")
            return self._model(layer, args[0], training)
        operands = list(_sources([args, kwargs], Value))
        result = Call(layer, self.version, self.notes.append, training).run(operands, *args, **kwargs)
        for value in _sources(result, Value):
            label(value.tensor, layer.name)
        return _alone(result)


def _alone(result: Any) -> Any:
    """Keras saves a lone output as a list of one."""
    return result[0] if isinstance(result, list) and len(result) == 1 else result


def _is_default(argument: Any) -> bool:
    return argument is None or argument is False or (type(argument) is list and all(x is None for x in argument))

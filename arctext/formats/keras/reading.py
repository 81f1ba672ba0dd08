"""A Keras file's architecture and weights: its layers run as torch calls, and `capture` records them."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arctext import limits
from arctext.errors import ArcTextError, UnsupportedError
from arctext.files import StrPath
from arctext.formats.declared import Declared, GivenSize, by_input, completed, examples
from arctext.formats.keras.archives import MODELS, Layer, read_archive
from arctext.formats.keras.calls import LAYERS, Call, Value, numbers
from arctext.formats.keras.plain_layers import AUGMENTING
from arctext.formats.recording import label, naming_file, recorded
from arctext.learned.captured import Captured


class Source(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


def read_keras(path: StrPath, sizes: Sequence[GivenSize], report: Callable[[str], None]) -> Captured:
    with naming_file(path):
        model, version = read_archive(path)
        kinds = dict.fromkeys(layer.kind for layer in model.walk())
        _check_kinds(model, list(kinds))
        if left_out := [kind for kind in kinds if kind in AUGMENTING]:
            report(f"{', '.join(left_out)} act only in training, and are left out")
        run = _Run(model, version)
        inputs = [_declared(layer, model, run.moves) for layer in _input_layers(model)]
        return recorded(run.forward, examples(completed(inputs, by_input(inputs, sizes))), lambda: run.place)


def _check_kinds(model: Layer, kinds: list[str]) -> None:
    if model.kind not in MODELS:
        raise UnsupportedError(f"{model.kind[:80]} is a subclass of Model, whose code the file does not hold")
    if "Lambda" in kinds:
        name = next(layer.name for layer in model.walk() if layer.kind == "Lambda")
        raise UnsupportedError(f"it has the Lambda layer {name[:80]!r}, and reading that would run its code")
    if unknown := [kind[:80] for kind in kinds if kind not in (*LAYERS, *MODELS, "InputLayer")]:
        raise UnsupportedError(f"it has layers that ArcText does not describe: {', '.join(unknown[:12])}")


def _input_layers(model: Layer) -> list[Layer]:
    if model.kind == "Sequential":
        first = model.layers[0]
        return _input_layers(first) if first.kind in MODELS else [first]
    by_name = {layer.name: layer for layer in model.layers}
    return [by_name[source.layer] for source in _sources(_linked(model.config["input_layers"]))]


def _declared(layer: Layer, model: Layer, moves: bool) -> Declared:
    config = layer.config
    shape = numbers(
        config.get("batch_shape") or config.get("batch_input_shape") or model.config.get("build_input_shape")
    )
    name = str(config.get("dtype"))
    dtype = torch.bool if name == "bool" else torch.int64 if "int" in name else torch.float32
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
    if isinstance(call, dict):
        return _linked(call["args"]), _linked(call["kwargs"])
    entries = [call] if isinstance(call[0], str) else call
    operands = _linked(entries)
    return [operands if len(operands) > 1 else operands[0]], _linked(entries[0][3]) if entries[0][3:] else {}


class _Run:
    def __init__(self, model: Layer, version: int) -> None:
        self.model, self.version, self.place, self.calls = model, version, "", 0
        self.moves = all(layer.config.get("data_format") != "channels_first" for layer in model.walk())

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Images and volumes come and go with their channels first."""
        results = self._model(self.model, [Value(x, self.moves and x.dim() > 3) for x in inputs], False)
        outputs = tuple(y.first if self.moves and y.tensor.dim() > 3 else y.plain for y in results)
        self.place = ""
        return outputs if len(outputs) > 1 else outputs[0]

    def _model(self, model: Layer, inputs: list[Value], training: bool) -> list[Value]:
        if model.kind != "Sequential":
            return self._functional(model, inputs, training)
        for layer in model.layers:
            if layer.kind != "InputLayer":
                inputs = self._layer(layer, [inputs if len(inputs) > 1 else inputs[0]], {"training": training})
        return inputs

    def _functional(self, model: Layer, inputs: list[Value], training: bool) -> list[Value]:
        layers = {layer.name: layer for layer in model.layers}
        calls = {name: list(map(_arguments, layer.calls)) for name, layer in layers.items()}
        outputs = list(_sources(_linked(model.config["output_layers"])))
        inner = [source for own in calls.values() for args, kwargs in own for source in _sources([args, kwargs])]
        # Keras counts a nested model's own construction as its first call: version 2 always, and 3 among the outputs.
        counted = {x.layer for x in (*outputs, *inner) if self.version < 3 and x.call == len(calls[x.layer]) > 0}
        if self.version >= 3:
            outputs = [x._replace(call=max(0, x.call - (layers[x.layer].kind == "Functional"))) for x in outputs]

        def key(source: Source) -> tuple[str, int]:
            return source.layer, source.call - (source.layer in counted)

        starts = _sources(_linked(model.config["input_layers"]))
        results = {key(source): [x] for source, x in zip(starts, inputs, strict=True)}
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
                results[call] = self._layer(layers[call[0]], args, kwargs | ({"training": True} if training else {}))
        return [results[key(source)][source.result] for source in outputs]

    def _layer(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> list[Value]:
        self.place, self.calls = str(layer), self.calls + 1
        limits.check(self.calls, limits.OPERATIONS, "operations")
        training = bool(kwargs.pop("training", False))
        # An argument at its default, such as `mask=None` or `return_attention_scores=False`, changes nothing.
        kwargs = {name: x for name, x in kwargs.items() if name != "name" and not _is_default(x)}
        function = LAYERS.get(layer.kind)
        if unknown := kwargs.keys() - (inspect.signature(function).parameters if function and kwargs else ()):
            raise UnsupportedError(f"its argument {min(unknown)[:60]} is not described")
        if not function:
            return self._model(layer, list(_sources(args, Value)), training)
        results = list(_sources(function(Call(layer, self.version, training), *args, **kwargs), Value))
        for result in results:
            label(result.tensor, layer.name)
        return results


def _is_default(argument: Any) -> bool:
    return argument is None or argument is False or (type(argument) is list and all(x is None for x in argument))

"""Runs a file's steps as torch calls, for `capture` to record."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arctext import limits
from arctext.errors import UnsupportedError
from arctext.formats.declared import Declared, examples
from arctext.formats.onnx import read_elementwise, read_layers, read_movement, read_recurrent, read_resize  # noqa: F401
from arctext.formats.onnx.batches import Batching
from arctext.formats.onnx.protos import Program, Step
from arctext.formats.onnx.size_arithmetic import computed, tensor_of_sizes
from arctext.formats.onnx.table import READERS, Context
from arctext.formats.recording import is_live, label, parameter_of, recorded, tensor_of
from arctext.graph.shapes import batched
from arctext.learned.captured import Captured

_MOST_RETRIES = 40
_RECENT_QUESTIONS = 6


class Interpreter:
    def __init__(self, program: Program, inputs: list[Declared], baked_batch: int | None) -> None:
        self.program, self.inputs, self.batching = program, inputs, Batching(baked_batch)
        self.users = program.users()
        self.reached = 0  # how many steps have run

    def record(self) -> Captured:
        """Where a fixed batch could lie on several axes and a later step does not fit, the other axes are tried."""
        try:
            return self._attempt()
        except UnsupportedError as error:
            failure = error
        batching, furthest = self.batching, self.reached
        kept: dict[Hashable, int] = {}
        trials = self._other_choices()
        for _ in range(_MOST_RETRIES):
            if not trials:
                break
            batching.choices = kept | trials.pop()
            try:
                return self._attempt()
            except UnsupportedError as error:
                if self.reached > furthest:
                    failure, furthest, kept, trials = error, self.reached, batching.choices, self._other_choices()
        raise failure

    def _other_choices(self) -> list[dict[Hashable, int]]:
        """The likeliest comes last."""
        asked = list(self.batching.asked.items())
        questions = dict(asked[: len(self.inputs)] + asked[-_RECENT_QUESTIONS:])
        taken = self.batching.choices
        return [{q: n} for q, count in questions.items() for n in reversed(range(count)) if n != taken.get(q, 0)]

    def _attempt(self) -> Captured:
        self.batching.asked, self.reached = {}, 0
        return recorded(self._forward, examples(list(map(self._with_batch, self.inputs))), self._place)

    def _with_batch(self, declared: Declared) -> Declared:
        """In a file with a fixed batch, any axis of that size may be the batch."""
        dims = declared.dims or ()
        axes = [axis for axis, size in enumerate(dims) if size == self.batching.baked]
        if "B" in dims or not axes:
            return declared
        usual = next(((x.dims or ()).index("B") for x in self.inputs if "B" in (x.dims or ())), 0)
        axis = self.batching.choose(declared.name, sorted(axes, key=lambda axis: axis != usual))
        return declared._replace(dims=(*dims[:axis], "B", *dims[axis + 1 :]))

    def _place(self) -> str:
        return str(self.program.steps[self.reached]) if self.reached < len(self.program.steps) else ""

    def _forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        self.batching.size = next(size for x in inputs for size in x.shape if batched(size))
        context = Context(self.program, self.batching)
        values: dict[str, Any] = {"": None} | {declared.name: x for declared, x in zip(self.inputs, inputs)}

        def value(name: str) -> Any:
            if name not in values:
                values[name] = self._stored(name, context)
            return values[name]

        fixed_values = 0
        for self.reached, step in enumerate(self.program.steps):  # noqa: B020
            results = self._run(context, step, list(map(value, step.inputs)))
            values.update((name, result) for name, result in zip(step.outputs, results) if name)
            if unmade := [name for name in step.outputs[len(results) :] if name and name in self.users]:
                raise UnsupportedError(f"its output {unmade[0][:80]!r} is not described")
            fixed_values += sum(x.numel() for x in results if isinstance(x, Tensor) and not is_live(x))
            limits.check(fixed_values, limits.FOLDED_VALUES, "fixed values computed in reading a file")
        self.reached = len(self.program.steps)
        outputs = tuple(_tensor(value(name)) for name in self.program.outputs)
        return outputs if len(outputs) > 1 else outputs[0]

    def _stored(self, name: str, context: Context) -> Tensor:
        array = self.program.stored[name]
        if array.dtype.kind == "f":
            array = array.astype(np.float64 if context.float_dtype is torch.float64 else np.float32, copy=False)
        if name not in self.program.learned:
            limits.check(array.size, limits.FIXED_VALUES, "fixed values")
            return tensor_of(array)
        if array.ndim == 2 and all(_reads_transposed(*use) for use in self.users[name]):
            return parameter_of(array.T).t()  # held as torch holds it, so that the layer can own it
        return parameter_of(array)

    def _run(self, context: Context, step: Step, operands: list[Any]) -> list[Any]:
        if (sizes := computed(step, operands)) is not None:
            return [sizes]
        reader, context.step = READERS[step.op], step
        if unknown := step.attrs.keys() - set(reader.names):
            raise UnsupportedError(f"its attribute {min(unknown)[:60]} is not described")
        arguments = []
        for position, operand in enumerate(operands):
            if position in reader.plain and is_live(operand):
                raise UnsupportedError(f"its operand {reader.names[position]} depends on a tensor's values")
            is_plain = position in reader.plain and operand is not None
            arguments.append(operand.tolist() if is_plain else _tensor(operand))
        result = reader.function(context, *arguments, **step.attrs)
        results = list(result) if isinstance(result, list | tuple) else [result]
        if self.batching.baked:
            self.batching.follow(operands, results)
        for result in results:
            label(result, step.name)
        return results


def _tensor(value: Any) -> Any:
    return tensor_of_sizes(value) if isinstance(value, np.ndarray) else value


def _reads_transposed(step: Step, position: int) -> bool:
    return position == 1 and (step.op == "linear" or (step.op == "Gemm" and not step.attrs.get("transB")))

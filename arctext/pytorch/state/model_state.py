"""Puts a model in the mode to be described, and afterwards puts back everything that its `forward` changed."""

import random
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from arctext.errors import UnsupportedError
from arctext.pytorch.source.patches import stand_in_for_this_thread
from arctext.pytorch.state.modes import overrides_train, switches_mode
from arctext.pytorch.state.saved_tensors import SavedTensors
from arctext.pytorch.state.snapshot import Snapshot

Tensor = torch.Tensor

# Buffers that training sets: norm statistics, spectral norm's vectors, and a rebuilt module's own.
_STATISTIC_NAME = re.compile(r"(running|moving)_\w+|_[uv]|weight_[uv]|statistic\d+")
_UPDATES_IN_PLACE = re.compile(
    r"(?!__).*_|__i(add|sub|mul|truediv|div|floordiv|mod|pow|and|or|xor|lshift|rshift)__|__setitem__"
)
# A library that skips work by looking at values asks these whether it is being traced.
_TRACING_FLAGS = [("transformers.masking_utils", "is_tracing"), ("transformers.modeling_utils", "is_tracing")]
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def _random_state() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _named_modules(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """What `named_modules` gives, without a generator for each level."""
    found: dict[int, tuple[str, nn.Module]] = {id(model): ("", model)}

    def visit(prefix: str, parent: nn.Module) -> None:
        for key, module in parent._modules.items():
            if module is not None and id(module) not in found:
                name = prefix + key
                found[id(module)] = name, module
                if module._modules:
                    visit(name + ".", module)

    visit("", model)
    return list(found.values())


@lru_cache(maxsize=1024)
def _is_learned(buffer_name: str, in_a_norm: bool) -> bool:
    return bool(_STATISTIC_NAME.fullmatch(buffer_name)) or (in_a_norm and buffer_name in ("weight", "bias"))


def written_by(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """The tensor that a torch call changes, if there is one."""
    in_place = _UPDATES_IN_PLACE.fullmatch(func.__name__) or kwargs.get("inplace") or func == _SET_DATA
    target = kwargs.get("out")
    if in_place:
        target = args[0] if args else kwargs.get("tensor")
    return target if isinstance(target, Tensor) else None


class ModelState:
    """A survey of a model's modules and tensors, which can lend the model out and take it back unchanged."""

    def __init__(self, model: Any) -> None:
        named = _named_modules(model) if isinstance(model, nn.Module) else []
        self.modules: list[nn.Module] = [module for _, module in named]
        self.module_names = {id(module): name for name, module in named}
        self._classes = set(map(type, self.modules))
        for module in self.of_kind(torch.jit.ScriptModule):
            name = self.module_names[id(module)]
            what = f"module {name}" if name else "the model"
            raise UnsupportedError(f"cannot describe {what}: it is TorchScript; pass the module it was made from")
        self.statistics: dict[int, Tensor] = {}
        self.buffers: list[Tensor] = []
        self.parameters: list[Tensor] = []
        self._survey()
        tensors = (self.parameters or self.buffers)[:1] + self.parameters[-1:]
        self.float_dtype = next((x.dtype for x in tensors if x.is_floating_point()), torch.get_default_dtype())
        self.on_accelerator = any(not (x.is_cpu or x.is_meta) for x in tensors)
        self.has_meta_tensors = any(x.is_meta for x in (*tensors, *self.buffers[:1], *self.buffers[-1:]))
        self._switching = self.of_kind(tuple(filter(overrides_train, self._classes)))
        self._modes: dict[int, bool] = {}  # the own `training` of those that change mode, while they are borrowed
        self._switched: list[nn.Module] = []
        self._snapshot = Snapshot()
        self._saved = SavedTensors()
        self._cpu_copies: dict[int, tuple[Tensor, Tensor]] = {}
        self._random = _random_state()

    def of_kind(self, kind: Any) -> list[Any]:
        """The modules that are instances of it. A model has few classes, so those are asked first."""
        classes = {cls for cls in self._classes if issubclass(cls, kind)}
        return [module for module in self.modules if type(module) in classes] if classes else []

    def _survey(self) -> None:
        self.parameters += [x for module in self.modules for x in module._parameters.values() if x is not None]
        for buffers in filter(None, [module._buffers for module in self.modules]):
            frozen_norm = "running_var" in buffers
            for key, buffer in buffers.items():
                if buffer is not None:
                    self.buffers.append(buffer)
                    if _is_learned(key, frozen_norm) and buffer.is_floating_point():
                        self.statistics[id(buffer)] = buffer

    @cached_property
    def tensor_names(self) -> dict[int, str]:
        """The path of each parameter and statistic, by its id."""
        names = {}
        for module in self.modules:
            if module._parameters or module._buffers:
                path = self.module_names[id(module)]
                for key, tensor in *module._parameters.items(), *module._buffers.items():
                    if tensor is not None and (key in module._parameters or id(tensor) in self.statistics):
                        names[id(tensor)] = f"{path}.{key}" if path else key
        return names

    def held_tensors(self) -> list[Tensor]:
        """The buffers, and the tensors in plain attributes, as they were when the model was borrowed."""
        return [*self.buffers, *self._snapshot.tensors]

    def holds(self, tensor: Tensor) -> bool:
        """Whether the model keeps this tensor from one call to the next."""
        return any(tensor is held for held in self.held_tensors()) or bool(self.name_of(tensor))

    def name_of(self, tensor: Tensor) -> str:
        """The path of a buffer, or of a tensor in a plain attribute. Empty if no module holds it."""
        for module in self.modules:
            for key, value in (*module._buffers.items(), *vars(module).items()):
                if value is tensor:
                    return f"{self.module_names[id(module)]}.{key}".removeprefix(".")
        return ""

    @property
    def is_lazy(self) -> bool:
        return any(module.has_uninitialized_params() for module in self.of_kind(nn.modules.lazy.LazyModuleMixin))

    @contextmanager
    def borrowed(self, training: bool, *, traced: bool = False) -> Iterator[None]:
        """Within this, the modules are in the given mode, gradients are off and wrappers only call what they wrap.

        Afterwards attributes, hooks, gradients and fixed values are as they were. So are the learned values, unless
        the caller or a real `forward` wrote to them: a caller that runs the model for real gives it copies to hold.
        With `traced`, the caller reports each write to `before_writing`, which saves copying the fixed values.
        """
        self._switched = [module for module in self.modules if module.training is not training]
        self._modes = {id(module): module.training for module in (*self._switched, *self._switching)}
        wrappers = [x for x in self.of_kind(_WRAPPERS) if "forward" not in vars(x)]
        with ExitStack() as undo:
            undo.callback(self._set_attributes_back, wrappers)
            for module in self._switched:
                module.__dict__["training"] = training
            for module in wrappers:
                module.__dict__["forward"] = module.module
            undo.enter_context(self._kept(traced))
            undo.enter_context(torch.no_grad())
            if "torch._dynamo" in sys.modules:
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            # The fused path's checks read a padding mask's values.
            stand_in_for_this_thread(undo, vars(torch.backends.mha), "get_fastpath_enabled", lambda: False)
            for name, flag in _TRACING_FLAGS:
                if hasattr(library := sys.modules.get(name), flag):
                    stand_in_for_this_thread(undo, vars(library), flag, lambda *args: True)
            yield

    def _set_attributes_back(self, wrappers: list[nn.Module]) -> None:
        for module in self._switched:
            module.__dict__["training"] = self._modes[id(module)]
        for module in wrappers:
            del module.__dict__["forward"]

    @contextmanager
    def _kept(self, traced: bool) -> Iterator[None]:
        """Undoes, at its end, what was done to the model within it."""
        self._snapshot = snapshot = Snapshot()
        snapshot.add_modules(self.modules)
        for outsider in snapshot.modules:  # one that a plain list holds; this list grows as they are added
            if id(outsider) not in self.module_names:
                snapshot.add_modules([outsider])
                snapshot.add((*outsider.children(), *outsider.buffers(recurse=False)))
        # Only a `train` or a real run touches these, and reading them would slow every description.
        watched = self.parameters if self._switching or not traced else []
        switches = [(x, x.requires_grad, x.grad) for x in watched if x.is_leaf]
        try:
            for module in self._switching:
                if not switches_mode(type(module).train):  # a parent's `train` would call it
                    module.__dict__["train"] = partial(nn.Module.train, module)
            if not traced:
                for tensor in self.held_tensors():
                    if id(tensor) not in self.statistics:
                        self.before_writing(tensor)
                for parameter, _, _ in switches:
                    parameter.grad = None  # `backward` would add to it in place
            yield
        finally:
            snapshot.restore()
            self._snapshot = Snapshot()  # frees the copies now, so that the garbage collector need not walk them
            self._saved.restore()
            for parameter, requires_grad, gradient in switches:
                if parameter.requires_grad != requires_grad:
                    parameter.requires_grad = requires_grad
                if not traced:
                    _put_back_gradient(parameter, gradient)
            if not snapshot.is_intact and self.drew_random_numbers():
                random.setstate(self._random[0])
                np.random.set_state(self._random[1])

    @contextmanager
    def as_when_training(self) -> Iterator[None]:
        """Within this, the learned values are those that the model holds in training mode.

        A LoRA layer adds its update to its weight on entering eval mode, and takes it off again on leaving. The text
        always starts from the weight without the update, so weights for the text are read within this.
        """
        if not self._switching:
            yield
            return
        with self._kept(traced=True):
            self.leave_eval_mode()
            yield

    def apply_custom_modes(self, training: bool) -> None:
        """Runs each `train` that a module overrides. Going through training mode clears inference caches."""
        self.leave_eval_mode()
        with _SavingWrites(self):
            self.enter_mode(training)

    def leave_eval_mode(self) -> None:
        for module in self._switching:  # its `train` may ask which mode it comes from
            module.__dict__["training"] = self._modes.get(id(module), module.training)
        with torch.no_grad(), _SavingWrites(self):
            self.enter_mode(True)

    def enter_mode(self, training: bool) -> None:
        """Calls the overriding `train` methods. The caller watches for writes."""
        for module in self._switching:
            module.train(training)

    def before_writing(self, tensor: Tensor) -> None:
        self._saved.save(tensor)

    def on_cpu(self, tensor: Tensor) -> Tensor:
        if not tensor.is_cpu and id(tensor) not in self._cpu_copies:
            self._cpu_copies[id(tensor)] = tensor, tensor.cpu()
        return tensor if tensor.is_cpu else self._cpu_copies[id(tensor)][1]

    def changed(self) -> bool:
        """Whether the model holds anything that it did not hold before."""
        if self._saved.has_any():
            with_values = [x for x in self.held_tensors() if not x.is_meta and x.layout is torch.strided]
            if any(self._saved.has_memory_of(self.on_cpu(x)) for x in with_values):
                return True
        return self._snapshot.changed()

    def skip_restoring(self) -> None:
        """For when `changed` and `drew_random_numbers` said no, and the model will not run again. It saves time."""
        self._snapshot.is_intact = True

    def drew_random_numbers(self) -> bool:
        (python, numpy), (old_python, old_numpy) = _random_state(), self._random
        return python != old_python or numpy[2:] != old_numpy[2:] or numpy[1].tobytes() != old_numpy[1].tobytes()


def _put_back_gradient(parameter: Tensor, gradient: Tensor | None) -> None:
    """A parameter may be holding a copy of another dtype or device, beside which torch would refuse the gradient."""
    data = parameter.data
    if gradient is not None:
        parameter.data = gradient.new_empty(()).expand(gradient.shape) if not gradient.is_sparse else data
    parameter.grad = gradient
    parameter.data = data


class _SavingWrites(TorchFunctionMode):
    def __init__(self, state: ModelState) -> None:
        super().__init__()
        self.state = state

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (target := written_by(func, args, kwargs)) is not None:
            self.state.before_writing(target)
        return func(*args, **kwargs)

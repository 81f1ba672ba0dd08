"""Puts a model in the mode to be described, and afterwards puts back everything that its `forward` changed."""

import operator
import random
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from arctext.errors import UnsupportedError

Tensor = torch.Tensor

# Buffers that training sets: norm statistics, spectral norm's vectors, and a rebuilt module's own.
_STATISTIC_NAME = re.compile(r"(running|moving)_\w+|_[uv]|weight_[uv]|statistic\d+")
_MODULE_INTERNALS = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
# A library that skips work by looking at values asks these whether it is being traced.
_TRACING_FLAGS = [("transformers.masking_utils", "is_tracing")]
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def _random_state() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


class ModelState:
    def __init__(self, model: Any) -> None:
        self.modules: list[nn.Module] = []
        self.module_names: dict[int, str] = {}
        self.tensor_names: dict[int, str] = {}
        self.statistics: dict[int, Tensor] = {}
        self.buffers: list[Tensor] = []
        self.parameters: list[Tensor] = []
        for name, module in model.named_modules() if isinstance(model, nn.Module) else ():
            self._survey(name, module)
        tensors = (self.parameters or self.buffers)[:1] + self.parameters[-1:]
        self.float_dtype = next((x.dtype for x in tensors if x.is_floating_point()), torch.get_default_dtype())
        self.on_accelerator = any(not (x.is_cpu or x.is_meta) for x in tensors)
        self._saved: list[tuple[Any, Any]] = []
        self._written: dict[int, tuple[Tensor, Tensor, torch.UntypedStorage]] = {}
        self._cpu_copies: dict[int, tuple[Tensor, Tensor]] = {}
        self._random = _random_state()

    def _survey(self, name: str, module: nn.Module) -> None:
        if isinstance(module, torch.jit.ScriptModule):
            what = f"module {name}" if name else "the model"
            raise UnsupportedError(f"cannot describe {what}: it is TorchScript; pass the module it was made from")
        self.modules.append(module)
        self.module_names[id(module)] = name
        for key, tensor in module._parameters.items():
            if tensor is not None:
                self.parameters.append(tensor)
                self.tensor_names[id(tensor)] = f"{name}.{key}" if name else key
        frozen_norm = "running_var" in module._buffers
        for key, buffer in module._buffers.items():
            if buffer is not None:
                self.buffers.append(buffer)
                if (_STATISTIC_NAME.fullmatch(key) or (frozen_norm and key in ("weight", "bias"))) and (
                    buffer.is_floating_point()
                ):
                    self.statistics[id(buffer)] = buffer
                    self.tensor_names[id(buffer)] = f"{name}.{key}" if name else key

    @property
    def is_lazy(self) -> bool:
        return any(
            isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params()
            for module in self.modules
        )

    @contextmanager
    def borrowed(self, training: bool) -> Iterator[None]:
        """Within this, the modules are in the given mode and wrappers only call what they wrap."""
        flags = [module.training for module in self.modules]
        with ExitStack() as undo:
            undo.callback(self._restore, flags)
            undo.enter_context(torch.no_grad())
            if "torch._dynamo" in sys.modules:
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)  # its checks read a padding mask's values
            for name, flag in _TRACING_FLAGS:
                if hasattr(library := sys.modules.get(name), flag):
                    undo.callback(setattr, library, flag, getattr(library, flag))
                    setattr(library, flag, lambda *args: True)
            for module in self.modules:
                attributes = module.__dict__
                attributes["training"] = training
                self._save(module, attributes)
                if isinstance(module, _WRAPPERS):
                    attributes["forward"] = module.module
            yield

    def _save(self, module: nn.Module, attributes: dict[str, Any]) -> None:
        self._saved.append((attributes, attributes.copy()))
        stock = type(module).__module__.startswith("torch.nn.modules.") and not isinstance(module, nn.RNNBase)
        if stock and not (attributes["_forward_hooks"] or attributes["_forward_pre_hooks"]):
            return
        for name in attributes.keys() - _MODULE_INTERNALS:
            if isinstance(value := attributes[name], dict | list | set | deque):
                self._saved.append((value, dict(value) if isinstance(value, dict) else list(value)))
            elif isinstance(value, Tensor):
                self.buffers.append(value)

    def apply_custom_modes(self, training: bool) -> None:
        """Runs each `train` that a module overrides. Going through training mode clears inference caches."""
        for module in self.modules:
            if type(module).train is not nn.Module.train and type(module).__name__ != "OptimizedModule":
                module.train(True)
                module.train(training)

    def before_writing(self, tensor: Tensor) -> None:
        if not tensor.is_meta and (key := tensor.untyped_storage()._cdata) not in self._written:
            self._written[key] = tensor, tensor.detach(), tensor.untyped_storage().clone()

    def on_cpu(self, tensor: Tensor) -> Tensor:
        if not tensor.is_cpu and id(tensor) not in self._cpu_copies:
            self._cpu_copies[id(tensor)] = tensor, tensor.cpu()
        return tensor if tensor.is_cpu else self._cpu_copies[id(tensor)][1]

    def changed(self) -> bool:
        """Whether the model holds anything that it did not hold before."""
        if self._written and any(
            self.on_cpu(x).untyped_storage()._cdata in self._written
            for x in self.buffers
            if not x.is_meta and x.layout is torch.strided
        ):
            return True
        return not all(_same_items(now, before) for now, before in self._saved)

    def drew_random_numbers(self) -> bool:
        python, numpy = _random_state()
        return python != self._random[0] or numpy[2:] != self._random[1][2:] or (numpy[1] != self._random[1][1]).any()

    def _restore(self, flags: list[bool]) -> None:
        for container, before in self._saved:
            if not _same_items(container, before):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(before)
        for module, flag in zip(self.modules, flags):
            module.__dict__["training"] = flag
        for tensor, view, values in self._written.values():
            view.untyped_storage().copy_(values)
            if tensor.shape != view.shape:
                tensor.data = view
        if self.drew_random_numbers():
            random.setstate(self._random[0])
            np.random.set_state(self._random[1])


def _same_items(now: Any, before: Any) -> bool:
    if isinstance(before, dict):
        now, before = now.values(), before.values()
    return len(now) == len(before) and all(map(operator.is_, now, before))

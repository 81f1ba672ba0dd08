"""What a call into a library does, as far as its package and its name tell."""

import re
import sys
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

# Their functions change an argument only where the name says so. Any other library may do anything.
_FAMILIAR = {
    "torch", "torchvision", "timm", "transformers", "safetensors", "numpy", "scipy", "sklearn", "pandas", "einops",
    "matplotlib", "PIL", "tqdm", "yaml", "onnx", "joblib", "h5py", "cv2", "tensorboardX", "wandb",
}  # fmt: skip
_CHANGES = re.compile(
    r"(?<!clip_grad)_norm$|prune|parametriz|quantiz|fuse|convert|replace_|prepare|freeze|adapt|accelerate|patch"
    r"|\.(set_?attr|delattr|setitem|delitem|shuffle|insort\w*|heap\w+|exec|eval|update\w*|merge\w*|remove_\w+)$"
    r"|\.(parse_args|parse_known_args|copyto|put|fill\w*|__\w+attr__)$|(?<!_)(?<!clip_grad_norm)(?<!clip_grad_value)_$"
)
_WRITES = re.compile(
    r"_?save(?!_hyperparameters|_for_|d_)\w*|\w+_save|dump|write\w*|imwrite|imsave|tofile|serialize_file|export\w*"
    r"|to_(csv|pickle|parquet|excel|hdf|sql|feather|onnx|disk|json_file)|push_to_hub"
)
_ONLY_LOOKS = re.compile(
    r"fit|test|validate|predict|evaluate|stat|print\w*|log\w*|watch|step|add_(graph|scalars?|text|histogram|images?)"
    r"|\w*(summar|profile|flop|complexity|count)\w*",
    re.IGNORECASE,
)
_READS_FILES = re.compile(r"load|read|open|from|parse|exists|is_?file|get|config|^File$", re.IGNORECASE)
WRITING_MODE = re.compile(r"[wax][bt+-]*|r[bt]?\+[bt]?")
_SETS = re.compile(r"set_|register|seed|^use_|^enable|^disable|patch|^chdir$")


class Callee(NamedTuple):
    module: str
    name: str

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_standard(self) -> bool:
        return self.package in sys.stdlib_module_names

    @property
    def is_familiar(self) -> bool:
        return self.is_standard or self.package in _FAMILIAR

    @property
    def writes_files(self) -> bool:
        return bool(_WRITES.fullmatch(self.name))

    @property
    def reads_files(self) -> bool:
        return bool(_READS_FILES.search(self.name))

    @property
    def changes_settings(self) -> bool:
        """Such as `torch.manual_seed` and `timm.layers.set_fused_attn`."""
        return bool(_SETS.search(self.name)) and self.package != "atexit"

    @property
    def may_change_arguments(self) -> bool:
        if self.writes_files or _ONLY_LOOKS.fullmatch(self.name):
            return False
        return not self.is_familiar or bool(_CHANGES.search(f"{self.module}.{self.name}"))


def callee_of(function: Any) -> Callee:
    while isinstance(function, partial):
        function = function.func
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(function).__module__
    if owner is not None and not isinstance(owner, ModuleType) and module == "builtins":  # a method written in C
        module = (owner if isinstance(owner, type) else type(owner)).__module__
    return Callee(str(module), str(getattr(function, "__name__", "")))


def is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


def is_loss(name: str) -> bool:
    return "loss" in name.lower() or "criterion" in name.lower()


def makes_module(function: Any) -> bool:
    """Whether calling it gives a network or a layer."""
    if is_module_class(function):
        return not is_loss(function.__name__) and "transforms" not in function.__module__
    if not callable(function) or isinstance(function, type | nn.Module):
        return False
    callee = callee_of(function)
    if callee.name in ("from_pretrained", "from_config"):
        return "Model" in getattr(getattr(function, "__self__", None), "__name__", "")
    return callee.module.startswith(("torchvision.models", "timm.models")) or function is torch.hub.load


def harm_of_making(cls: Any) -> str | None:
    """Why an object of this class is never made."""
    if not isinstance(cls, type):
        return None
    if issubclass(cls, torch.optim.Optimizer):
        return "sets up training"
    if issubclass(cls, torch.utils.data.Dataset | torch.utils.data.DataLoader):
        return "loads data"
    for base in cls.__mro__:
        if base.__name__ == "Thread" or base.__module__.startswith(("multiprocessing", "concurrent.futures")):
            return "starts a thread or a process"
    return None

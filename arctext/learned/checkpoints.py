"""Reading and writing a `state_dict`, as safetensors or as a torch file. Reading runs no code."""

import pickle
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from arctext.errors import ArcTextError
from arctext.files import StrPath, replacing
from arctext.learned.slots import load_weights, save_weights

State = dict[str, torch.Tensor]

TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".tar")
_HOLDERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "module", "weights")
_WRAPPER_PREFIX = re.compile(r"(module|model|net|_orig_mod)\.")


def read_checkpoint(path: StrPath) -> State:
    """The tensors of a file, taken out of the dict that a training script put around them."""
    with open(path, "rb") as file:
        if file.read(9)[8:] == b"{":
            return load_weights(path)
    try:
        found: Any = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        name = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it holds a {name[1]}, and loading that would run code" if name else "it is not a file of weights"
        raise ArcTextError(f"cannot read {path}: {cause}. Save the state_dict alone.") from None
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise ArcTextError(f"cannot read {path} as safetensors or a torch file: {error!r:.200}") from None
    for _ in _HOLDERS:
        if isinstance(found, Mapping) and (key := next((k for k in _HOLDERS if isinstance(found.get(k), Mapping)), "")):
            found = found[key]
    if not (isinstance(found, Mapping) and found):
        raise ArcTextError(f"{path} holds no state_dict")
    if odd := [key for key, value in found.items() if not (isinstance(key, str) and isinstance(value, torch.Tensor))]:
        raise ArcTextError(
            f"{path} is not a state_dict, nor has it one under {', '.join(_HOLDERS)}: see {odd[0]!r:.60}"
        )
    return dict(found)


def unwrapped(state: State, keys: Collection[str]) -> State:
    """The state under a model's own keys, whichever of the two has the prefixes of wrappers such as DataParallel."""
    own = {_bare(key): key for key in keys}
    if state.keys() <= set(keys) or len(own) < len(keys) or len({*map(_bare, state)}) < len(state):
        return state
    return {own.get(_bare(key), key): value for key, value in state.items()}


def _bare(key: str) -> str:
    while prefix := _WRAPPER_PREFIX.match(key):
        key = key[prefix.end() :]
    return key


def check_checkpoint_name(path: StrPath) -> None:
    if Path(path).suffix.lower() not in (".safetensors", *TORCH_SUFFIXES):
        raise ArcTextError(f"cannot tell a format from {path}: the name must end in .safetensors, .pt or .pth")


def write_checkpoint(state: State, path: StrPath) -> None:
    check_checkpoint_name(path)
    if Path(path).suffix.lower() not in TORCH_SUFFIXES:
        return save_weights({key: value.clone() for key, value in state.items()}, path)  # it refuses shared memory
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            raise ArcTextError(f"cannot write {path}: {error}") from None

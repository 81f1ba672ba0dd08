"""Reading and writing checkpoints: safetensors, torch files, and folders of shards. Reading runs no code."""

import json
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from arctext import limits
from arctext.errors import ArcTextError
from arctext.files import StrPath, read_text, replacing
from arctext.learned.slots import load_weights, save_weights, text_of, with_text

State = dict[str, torch.Tensor]

TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".tar")
_USUAL_FILES = (
    "*.safetensors.index.json",
    "*.safetensors",
    "*.bin.index.json",
    "*model*.bin",
    "*.pt",
    "*.pth",
    "*.ckpt",
)
_MOST_CLASSES = 64  # that a torch file may name beside its tensors
_MOST_LEVELS = 6


class _Inert:
    """Stands for any class or function that a torch file names, so that none of the file's code is run."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


def checkpoint_files(path: StrPath) -> list[Path]:
    """The files of a checkpoint, which may be one file, a folder, or the index of a folder's shards."""
    path = Path(path)
    if path.is_dir():
        found = next(filter(None, (sorted(path.glob(pattern)) for pattern in _USUAL_FILES)), [])
        are_shards = all(re.search(r"-\d+-of-\d+\.", file.name) for file in found)
        if not found or (len(found) > 1 and not are_shards):
            held = (
                f"several checkpoints; name one of {', '.join(file.name for file in found[:8])}"
                if found
                else "no checkpoint"
            )
            raise ArcTextError(f"{path} holds {held}")
        if len(found) > 1:
            return found
        path = found[0]
    if path.suffix.lower() != ".json":
        return [path]
    try:
        names = sorted(set(json.loads(read_text(path))["weight_map"].values()))
    except ValueError as error:
        raise ArcTextError(f"{path} is not an index of shards: {error}") from None
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ArcTextError(f"{path} is not an index of shards, which has a weight_map from names to files") from None
    for name in names:
        if not isinstance(name, str) or Path(name).name != name or not (path.parent / name).is_file():
            raise ArcTextError(f"{path} names the shard {name!r:.80}, which is not in its folder")
    return [path.parent / name for name in names]


def read_checkpoint(path: StrPath) -> State:
    """Every tensor of a checkpoint. The keys of the dicts around one come before its name, joined by dots.

    The files are mapped into memory one by one, so that no copy of them is held.
    """
    state: State = {}
    text = None
    for file in checkpoint_files(path):
        contents = _read_file(file)
        state.update(_tensors(contents, "", _MOST_LEVELS, set()))
        text = text or text_of(contents)
    if not state:
        raise ArcTextError(f"{path} holds no state_dict. If it holds a whole module, save its state_dict instead.")
    return with_text(state, text)


def _read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError as error:
        raise ArcTextError(f"cannot read {path}: {error.strerror}") from None
    if start[8:] == b"{":
        return load_weights(path)
    stand_ins: list[Any] = []
    while True:
        try:
            with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=start.startswith(b"PK"))
        except pickle.UnpicklingError as error:
            name = re.search(r"GLOBAL (\S+)", str(error))
            if not name or name[1] in [known for _, known in stand_ins]:
                cause = (
                    f"it holds a {name[1]}, and loading that would run code"
                    if name
                    else "it is not a plain file of weights"
                )
                raise ArcTextError(f"cannot read {path}: {cause}. Save the state_dict alone.") from None
            stand_ins.append((type("Inert", (_Inert,), {}), name[1]))
            limits.check(len(stand_ins), _MOST_CLASSES, "classes in a checkpoint")
        except Exception as error:  # a damaged file can fail anywhere in the unpickler
            raise ArcTextError(f"cannot read {path} as safetensors or a torch file: {error!r:.200}") from None


def _tensors(value: Any, name: str, levels: int, seen: set[int]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value.detach()
    elif levels and isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, f"{name}.{key}" if name else str(key), levels - 1, seen)


def is_checkpoint_name(path: StrPath) -> bool:
    return Path(path).suffix.lower() in (".safetensors", *TORCH_SUFFIXES)


def check_checkpoint_name(path: StrPath) -> None:
    if not is_checkpoint_name(path):
        raise ArcTextError(f"cannot tell a format from {path}: the name must end in .safetensors, .pt or .pth")


def write_checkpoint(state: State, path: StrPath) -> None:
    check_checkpoint_name(path)
    if Path(path).suffix.lower() not in TORCH_SUFFIXES:
        return save_weights(_unshared(state), path)
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            raise ArcTextError(f"cannot write {path}: {error}") from None


def _unshared(state: State) -> State:
    """safetensors refuses tensors that share memory, as tied weights do."""
    seen, result = set[int](), {}
    for key, value in state.items():
        storage = value.untyped_storage().data_ptr()
        result[key] = value.clone() if storage in seen else value
        seen.add(storage)
    return with_text(result, text_of(state))

"""Writes a folder that transformers' `from_pretrained` loads."""

import os
import shutil
from pathlib import Path
from typing import Any

from arctext.errors import ArcTextError
from arctext.files import StrPath
from arctext.learned.checkpoints import State
from arctext.loading.hub import quietly
from arctext.loading.hub_weights import without_progress_bar


def check_folder(path: StrPath) -> None:
    if os.path.exists(path) and not (os.path.isdir(path) and not os.listdir(path)):
        raise ArcTextError(f"{path} exists, and what it holds would be lost: name a new or empty folder")


def write_folder(model: Any, state: State, path: StrPath) -> None:
    """With the keys that the library publishes, which are not always the module's own. The model takes the state."""
    import transformers

    check_folder(path)
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{os.urandom(6).hex()}.partial")
    for key, tensor in model.state_dict(keep_vars=True).items():
        tensor.data = state[key]
    try:
        scratch.mkdir()
        with quietly(transformers), without_progress_bar():
            model.save_pretrained(scratch)
        scratch.replace(target)
    except OSError as error:
        raise ArcTextError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

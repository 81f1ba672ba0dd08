"""A run's folder. `run.json` says whose it is, so that the same command resumes it and no other overwrites it."""

import inspect
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from arctext.errors import ArcTextError
from arctext.files import read_text, write_text

FORMAT = 1
MANIFEST = "run.json"


def is_leader() -> bool:
    """Whether this process writes files: under torchrun only the first does."""
    return "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0"


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise ArcTextError(f"{folder} is not a run: it has no {MANIFEST}")
    try:
        manifest = json.loads(read_text(path))
        version, _, _ = manifest["format"], manifest["producer"], manifest["settings"].keys()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ArcTextError(f"{path} is damaged: {error!r}") from None
    if version != FORMAT:
        raise ArcTextError(f"{folder} is a run of format {version!r}, and this release reads {FORMAT}: upgrade arctext")
    return manifest


@contextmanager
def claim(folder: Path, producer: str, settings: Mapping[str, Any]) -> Iterator[None]:
    """Holds `folder` for one run. It must be new, empty, or this very run's."""
    if not is_leader():
        yield
        return
    text = json.dumps({"format": FORMAT, "producer": producer, "settings": dict(settings)}, indent=2, default=_plain)
    if folder.is_file():
        raise ArcTextError(f"{folder} is a file, and a run needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / MANIFEST).exists():
        read_manifest(folder)
    elif _visible(folder):
        raise ArcTextError(f"{folder} holds other files: choose a new or empty folder")
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ArcTextError(f"another process is writing to {folder}") from None
    with held:
        has_results = bool(_visible(folder) - {MANIFEST})
        if has_results:  # a run that failed before it wrote anything has nothing to lose
            _check_same(folder, read_manifest(folder), json.loads(text))
            for scratch in folder.glob(".*.partial*"):  # left by a kill
                scratch.unlink()
        else:
            write_text(folder / MANIFEST, text + "\n")
        yield


def _visible(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def _plain(setting: object) -> str:
    if inspect.isfunction(setting):  # whose own text holds an address that differs in each process
        return f"{setting.__module__}:{setting.__qualname__}"
    return str(setting.resolve() if isinstance(setting, Path) else setting)


def _check_same(folder: Path, *manifests: dict[str, Any]) -> None:
    old, new = ({**manifest["settings"], "producer": manifest["producer"]} for manifest in manifests)
    for key in ("producer", *new, *old):
        if old.get(key) != new.get(key):
            raise ArcTextError(
                f"{folder} holds another run (its {key} is {old.get(key)!r}, not {new.get(key)!r}): choose a new one"
            )

"""What a script did to the libraries, so that it can be undone before another network is loaded."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from arctext.pytorch.state.snapshot import Snapshot


class Registries:
    """The tables in which timm and torchvision keep their models' names."""

    def __init__(self) -> None:
        self._snapshots: dict[str, Snapshot] = {}

    def remember(self, module: str) -> None:
        if module in self._snapshots:
            return
        snapshot = self._snapshots[module] = Snapshot()
        for name, table in vars(sys.modules[module]).items():
            if isinstance(table, dict | set) and not name.startswith("__"):
                snapshot.add(table, depth=2)

    def restore(self) -> None:
        while self._snapshots:
            _, snapshot = self._snapshots.popitem()
            snapshot.restore()


class Patches:
    """What lines such as `resnet.BasicBlock.forward = mine` have replaced."""

    def __init__(self) -> None:
        self._undoing: list[Callable[[], None]] = []

    def __bool__(self) -> bool:
        return bool(self._undoing)

    def remember(self, owner: type | ModuleType, name: Any) -> None:
        if name in vars(owner):
            self._undoing.append(partial(setattr, owner, name, vars(owner)[name]))
        elif isinstance(owner, type) and isinstance(name, str) and hasattr(owner, name):
            self._undoing.append(partial(_inherit_again, owner, name))

    def undo(self) -> None:
        while self._undoing:
            self._undoing.pop()()


def _inherit_again(cls: type, name: str) -> None:
    if name in vars(cls):
        delattr(cls, name)

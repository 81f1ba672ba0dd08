"""What a script did to the libraries, so that it can be undone before another network is loaded."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType

from arctext.loading.script.ledger import Place, is_own
from arctext.pytorch.state.snapshot import Snapshot

_registries: dict[str, Snapshot] = {}
_patches: list[Callable[[], None]] = []


def before_registering(module: str) -> None:
    """Remembers the tables of the module in which timm or torchvision keeps its models' names."""
    if module not in _registries:
        _registries[module] = Snapshot()
        for name, table in vars(sys.modules[module]).items():
            if isinstance(table, dict | set) and not name.startswith("__"):
                _registries[module].add(table, depth=2)


def forget_registered_models() -> None:
    while _registries:
        _registries.popitem()[1].restore()


def before_patching(places: Iterable[Place]) -> None:
    """Remembers what a line such as `resnet.BasicBlock.forward = mine` is about to replace."""
    for owner, name in places:
        if isinstance(owner, type | ModuleType) and not is_own(owner) and owner is not sys:
            if name in vars(owner):
                _patches.append(partial(setattr, owner, name, vars(owner)[name]))
            elif isinstance(owner, type) and isinstance(name, str) and hasattr(owner, name):  # it was inherited
                _patches.append(partial(_uncover, owner, name))


def _uncover(cls: type, name: str) -> None:
    if name in vars(cls):
        delattr(cls, name)


def has_patches() -> bool:
    return bool(_patches)


def undo_patches() -> None:
    while _patches:
        _patches.pop()()

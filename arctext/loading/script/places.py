"""Variables, attributes and items. One that a skipped line may have changed is tainted by that line."""

import sys
from typing import Any, NamedTuple

import numpy as np
import torch

from arctext.loading.script.skips import Skip

ANY_KEY: Any = object()  # stands for every attribute or item of an object


class Place(NamedTuple):
    """An attribute or item of an object. A global variable is an item of its module's scope."""

    owner: Any
    key: Any

    @property
    def address(self) -> tuple[int, Any]:
        """A key for a dict, which the owner itself cannot be."""
        return _identity(self.owner), self.key


class Settings(NamedTuple):
    """The key of a library's global state."""

    package: str


def settings_of(package: str) -> Place:
    """They count as an attribute of `sys`, so that they can be tainted before the library is imported."""
    return Place(sys, Settings(package))


class TaintedPlaces:
    def __init__(self) -> None:
        self._by_owner: dict[int, dict[Any, Skip]] = {}
        self._owners: list[Any] = []  # kept alive, so that no other object gets their ids
        # What a skipped statement would have put in a place, as `effects` sees it, by the place's address.
        self.would_hold: dict[tuple[int, Any], set[Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def taint(self, place: Place, skip: Skip) -> None:
        self._owners.append(place.owner)
        self._by_owner.setdefault(_identity(place.owner), {}).setdefault(place.key, skip)

    def clear(self, place: Place) -> None:
        self.taints_in(place.owner).pop(place.key, None)
        self.would_hold.pop(place.address, None)

    def taints_in(self, owner: Any) -> dict[Any, Skip]:
        """An object's tainted keys."""
        return self._by_owner.get(_identity(owner), {})

    def taint_of(self, place: Place) -> Skip | None:
        """The skipped line that may have changed a place."""
        taints = self.taints_in(place.owner)
        if place.key is ANY_KEY:
            return next(iter(taints.values()), None)
        return taints.get(place.key) or taints.get(ANY_KEY)

    def carry(self, name: str, source: dict[str, Any], target: dict[str, Any]) -> None:
        """Copies a variable, or its taint, into the scope of another file."""
        old, new = Place(source, name), Place(target, name)
        skip = self.taint_of(old)
        if skip:
            target.pop(name, None)
            self.taint(new, skip)
            self.would_hold[new.address] = self.would_hold.get(old.address, set())
        elif name in source:
            target[name] = source[name]


def _identity(owner: Any) -> int:
    """One number for an object and for `vars` of it, and for an array and its views."""
    if isinstance(owner, torch.Tensor | np.ndarray):
        base = owner._base if isinstance(owner, torch.Tensor) else owner.base
        return id(owner if base is None else base)
    if isinstance(owner, dict | list | type) or not type(owner).__dictoffset__:
        return id(owner)
    return id(object.__getattribute__(owner, "__dict__"))

"""Writes the statements that keep a model's frozen parameters frozen."""

import re
from collections import defaultdict

_INDEXED = re.compile(r"(.*?)\.(\d+)((?:\..*)?)")


def freezing(is_frozen: dict[str, bool]) -> list[str]:
    """`is_frozen` has each parameter's key. A module whose parameters are all frozen takes one statement."""
    learning = {owner for key, frozen in is_frozen.items() if not frozen for owner in _owners(key)}
    wholes = dict.fromkeys(
        next(owner for owner in _owners(key) if owner not in learning) for key, frozen in is_frozen.items() if frozen
    )
    blocks: dict[str, set[str]] = defaultdict(set)  # the indices in each list
    for indexed in filter(None, map(_INDEXED.fullmatch, is_frozen)):
        blocks[indexed[1]].add(indexed[2])
    statements = []
    loops: dict[str, dict[str, None]] = defaultdict(dict)  # by list, what all its blocks freeze
    for path in wholes:
        match = _INDEXED.fullmatch(path)
        if match and match[3] and _all_blocks_have(match[1], blocks[match[1]], match[3], wholes):
            loops[match[1]][match[3]] = None
        else:
            statements.append(f"self{_attributes(path)}.requires_grad_(False)")
    for owner, paths in loops.items():
        statements.append(f"for block in self{_attributes(owner)}:")
        statements += [f"    block{_attributes(path)}.requires_grad_(False)" for path in paths]
    return statements


def _all_blocks_have(owner: str, indices: set[str], path: str, wholes: dict[str, None]) -> bool:
    has_no_gap = indices == set(map(str, range(len(indices))))
    return has_no_gap and all(f"{owner}.{index}{path}" in wholes for index in indices)


def _owners(key: str) -> list[str]:
    """The whole network, each module down to the parameter, and the parameter."""
    words = key.split(".")
    return [".".join(words[:depth]) for depth in range(len(words) + 1)]


def _attributes(path: str) -> str:
    """`blocks.0.fc` is `.blocks[0].fc`."""
    return "".join(f"[{word}]" if word.isdigit() else f".{word}" for word in path.split(".") if word)

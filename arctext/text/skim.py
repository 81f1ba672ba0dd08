"""Reads a text that is known to be canonical, without checking it or building its graph.

Lines repeat across networks, so a caller that caches by line is some thirty times faster than parsing.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from arctext.canon.fold import NULL
from arctext.graph.shapes import Shape
from arctext.graph.sorting import topological
from arctext.text.read import Body, read_body

LINE = re.compile(r"id:\d+(.*);connect_to:([^;\n]+)(.*)")
OPERANDS = re.compile(r";operands:([\d-]+)")
VALUES = re.compile(";values:[^;]*")
_SIZES = re.compile(r";(in|out)_size:([^;]*)")
_SIZE_FIELDS = re.compile(r";(?:in_size|out_size|padding|groups|input_mode|values|start|stop):[^;]*")
_read_body = lru_cache(maxsize=1024)(read_body)


class Skimmed(NamedTuple):
    lines: dict[int, str]  # by id, without the id, the connections and the numbers of a table
    operands: dict[int, list[int]]  # by id
    order: list[int]  # the ids, each after its operands


def skim(text: str) -> Skimmed:
    found = LINE.findall(text)
    lines: dict[int, str] = {}
    operands: dict[int, list[int]] = {unit: [] for unit in range(1, len(found) + 1)}
    for unit, (head, connect_to, tail) in enumerate(found, 1):
        lines[unit] = head + tail
        if connect_to != NULL:
            for target in connect_to.split("-"):
                operands[int(target)].append(unit)
    if ";values:" in text:
        lines = {unit: VALUES.sub(";values:0", line) for unit, line in lines.items()}
    if ";operands:" in text:
        for unit, line in lines.items():
            if listed := OPERANDS.search(line):
                operands[unit], lines[unit] = list(map(int, listed[1].split("-"))), line.replace(listed[0], "")
    return Skimmed(lines, operands, topological(lines, operands.__getitem__))


def read_line(line: str) -> tuple[Body, Shape | None, Shape | None]:
    """What a skimmed line says, and its in_size and out_size."""
    body, sizes = _read_body(_SIZES.sub("", line)), dict(_SIZES.findall(line))
    return body, body.read_in_size(sizes["in"]), body.read_out_size(sizes["out"])


def without_sizes(line: str) -> str:
    """A skimmed line without the fields that follow a network's width or its input size."""
    return _SIZE_FIELDS.sub("", line)[1:]

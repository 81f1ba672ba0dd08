"""Fuzzes the cell parsers. For a long run: python -m tests.cells.fuzz CASES [SEED]"""

import random
import re
import sys

from arctext import ArcTextError, cells
from arctext.cells.operations import DARTS
from arctext.cells.spaces import sample_space

PIECES = [
    *"()[]{},:;|+~'\"=#-/\\\n\r\t\x00\ufeff\ud800\u0663", "0", "1", "7", "-1", "1.5", "1e999", "9" * 30, "9" * 5000,
    "None", "True", "NaN", "range(", "range(2, 6)", "range(0, 5, 0)", "range(9999999999999999)", "Genotype(",
    "ModelSpec(", "input", "output", "none", "**", "*", "[]", "()", "{}", "''", "b''", "null", "Null", "cell:dag\n",
    "id:1;", "[" * 300,
]  # fmt: skip


def originals(chance):
    found = [sample_space(space, chance) for space in ("darts", "nasbench101", "nasbench201")]
    found.append(cells.parse({"nodes": ["in", {"k": 3}, None], "edges": [[0, 1, "conv"], [1, 2], [0, 2, 1]]}))
    found.append(cells.parse("Genotype([('skip_connect', 3, 0)], [2, 3], [[('none', 0)]], range(2, 3))"))
    compact = "0110/0001/0001/0000 input conv3x3-bn-relu maxpool3x3 output"
    return [compact, *map(str, found), *(cell.text for cell in found)]


def mutated(text, chance):
    tokens = re.findall(r"\w+|.", text, re.DOTALL)
    for _ in range(chance.choice((1, 1, 1, 2, 4))):
        start = chance.randrange(len(tokens) + 1)
        new = chance.choice(([], [chance.choice(PIECES)], chance.sample(tokens, min(1, len(tokens)))))
        tokens[start : start + chance.choice((0, 1, 1, 1, 3, 9))] = new
    return "".join(tokens)


def fuzz(cases, seed=0):
    """Every case is refused with an ArcTextError, or is a cell that parses back. Returns how many were cells."""
    chance, valid = random.Random(seed), 0
    texts = originals(chance)
    for _ in range(cases):
        text = mutated(chance.choice(texts), chance)
        try:
            cell = cells.parse(text)
        except ArcTextError:
            continue
        except Exception as error:
            raise AssertionError(repr(text[:2000])) from error
        valid += 1
        # A cell's text declares its own operations by naming them.
        names = (
            [edge.operation for block in (cell.normal, cell.reduce) for edge in block.edges]
            if hasattr(cell, "reduce")
            else []
        )
        own = set(names) - set(DARTS)
        assert cells.parse(str(cell), own) == cell, text
        if valid % 20 == 0 and cell.space != "dag" and not own:
            assert cell.network(channels=8, depth=2).parameters, text
    return valid


if __name__ == "__main__":
    print(f"{fuzz(*map(int, sys.argv[1:])):,} of {int(sys.argv[1]):,} cases were cells, and the rest were refused")

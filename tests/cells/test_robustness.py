import json
from pathlib import Path

import pytest

from arctext import ArcTextError, cells
from tests.cells.fuzz import fuzz
from tests.cells.tables import DARTS_V2

GOLDEN = Path(__file__).parents[1] / "golden" / "cells.jsonl"


def test_fuzzed_notations_are_cells_or_clear_errors():
    assert 100 < fuzz(3000) < 2000


@pytest.mark.parametrize(
    "notation", ["", "[" * 100_000, "(1" + "+1" * 200_000 + ")", "|" * 2_000_000, None, 3, b"|"], ids=range(7)
)
def test_hostile_input_is_refused(notation):
    with pytest.raises(ArcTextError):
        cells.parse(notation)


def test_a_text_cut_at_any_line_is_refused():
    lines = cells.parse(DARTS_V2).text.splitlines()
    for end in range(1, len(lines)):
        with pytest.raises(ArcTextError):
            cells.parse("\n".join(lines[:end]))


@pytest.mark.parametrize(
    "stored", [*map(json.loads, GOLDEN.read_text().splitlines())], ids=lambda stored: stored["name"]
)
def test_stored_texts_and_hashes_stay(stored):
    for cell in cells.parse(stored["cell"]), cells.parse(stored["text"]):
        assert (cell.text, cell.hash) == (stored["text"], stored["hash"])

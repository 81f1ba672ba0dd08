"""Where the public data lies. It is not in the repository: docs/data.md gives its sources and layout."""

import os
from pathlib import Path

import pytest

VARIABLE = "ARCTEXT_DATA"
DATA = Path(os.environ.get(VARIABLE) or Path(__file__).parents[2] / "shared" / "data").expanduser().absolute()


def data_file(name):
    """A file in the data folder. Without it, a test is skipped and a benchmark ends, and both say why."""
    if not (DATA / name).exists():
        reason = f"needs {name} in {DATA}; {VARIABLE} names another folder, and docs/data.md says what goes in it"
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip(reason)
        raise SystemExit(reason)
    return DATA / name

"""A clear message when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from arctext.collector import heavy_imports
from arctext.errors import ArcTextError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports that an extra provides."""
    try:
        with heavy_imports():
            yield
    except ModuleNotFoundError as error:
        raise ArcTextError(
            f"this needs {error.name}, which comes with the {extra} extra: "
            f"run pip install '.[{extra}]' in a clone of arctext"
        ) from None

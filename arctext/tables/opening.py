"""Opens a table or a list, which may be gzipped or come from stdin."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from arctext.errors import ArcTextError
from arctext.tables.rows import read_csv, read_json, read_json_lines

MAX_BYTES = 256 << 20
READERS = {"csv": read_csv, "tsv": read_csv, "json": read_json, "jsonl": read_json_lines, "ndjson": read_json_lines}


def form_of(path: str) -> str:
    """The suffix that says what a file holds: `csv` for `results.CSV.gz`."""
    return Path(path.lower().removesuffix(".gz")).suffix[1:]


@contextmanager
def opened(path: str) -> Iterator[BinaryIO | BufferedIOBase]:
    """The file's bytes; `-` is stdin. A fault in reading them is reported with the path."""
    try:
        if path == "-":
            yield sys.stdin.buffer
        else:
            with gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as file:
                yield file
    except (OSError, EOFError, zlib.error) as error:
        raise ArcTextError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None

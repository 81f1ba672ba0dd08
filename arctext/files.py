"""Reading users' text files and writing ours atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arctext.errors import ArcTextError

StrPath = str | os.PathLike[str]


def decode(data: bytes, source: str) -> str:
    """The text of a UTF-8 file, with or without a byte order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ArcTextError(
            f"{source} is not UTF-8 text (byte {error.start}). If it is UTF-16, as Windows PowerShell writes "
            "for `>`, save it as UTF-8 or write it with -o."
        ) from None


def read_text(path: StrPath) -> str:
    try:
        return decode(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise ArcTextError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A scratch path, with the same suffix, that takes the place of `path` only if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ArcTextError(f"cannot write {path}: it is not a regular file")
    scratch = target.with_name(f".{os.urandom(6).hex()}.partial{target.suffix}")
    try:
        scratch.touch()
        mode = (target if target.exists() else scratch).stat().st_mode
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.chmod(mode)  # a writer may have put a private file in its place
        scratch.replace(target)
    except OSError as error:
        raise ArcTextError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: StrPath, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())

"""Reading users' text files and writing ours atomically, never in the place of one that was read."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from arctext.errors import ArcTextError

StrPath = str | os.PathLike[str]

_STDIN = 0
# The files that were read within `protecting_inputs`: absolute paths, and the descriptor of stdin.
_inputs: ContextVar[set[str | int] | None] = ContextVar("inputs", default=None)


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
def protecting_inputs() -> Iterator[None]:
    """Within this, no output may replace a file that was read, by whatever code and under whatever name."""
    _listen_for_reads()
    token = _inputs.set(_inputs.get() or {_STDIN})
    try:
        yield
    finally:
        _inputs.reset(token)


@cache
def _listen_for_reads() -> None:
    sys.addaudithook(_note_opening)  # Python has no way to remove one


def _note_opening(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(args[0], int) and not args[2] & (os.O_WRONLY | os.O_TRUNC):
        note_read(os.fsdecode(args[0]))


def note_read(*paths: StrPath) -> None:
    """Python announces each file that it opens. One that native code opens must be noted with this."""
    inputs = _inputs.get()
    if inputs is not None:
        with suppress(OSError):  # the working folder is gone
            inputs.update(os.path.join(os.getcwd(), path) for path in paths)


def files_read() -> list[Path]:
    """Those that are protected so far."""
    return [Path(path) for path in _inputs.get() or () if isinstance(path, str)]


def allow_replacing(path: StrPath) -> None:
    """Forgets that a file was read so far, for a command that rewrites it on purpose."""
    inputs = _inputs.get()
    if inputs:
        inputs.difference_update([read for read in inputs if _is_same_file(read, path)])


def check_output(path: StrPath, *read: StrPath) -> None:
    """Refuses a path that leads to a protected input, or to one of the files that were `read` earlier."""
    inputs = [*(_inputs.get() or ()), *read]
    if os.path.isfile(path) and any(_is_same_file(source, path) for source in inputs):
        raise ArcTextError(f"{path} is the input, or a part of it, and would be lost: write to another file")


def _is_same_file(first: StrPath | int, second: StrPath) -> bool:
    try:
        return os.path.samestat(os.stat(first), os.stat(second))
    except (OSError, ValueError):
        return False


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A scratch path, with the same suffix, that takes the place of `path` only if the block succeeds."""
    check_output(path)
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

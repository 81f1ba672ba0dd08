"""Writing a producer's records as they come, and reading them back."""

import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from arctext.errors import ArcTextError
from arctext.files import StrPath, write_text
from arctext.producers.folder import claim, is_leader, read_manifest
from arctext.producers.protocol import Producer, Record

RECORDS = "records.jsonl"
LINE_ENDS = (b"\n", b"\r")


class StoredRecord(BaseModel):
    """A line of `records.jsonl`. Its network's text is at `network_path(folder, hash)`."""

    hash: str = Field(pattern="^[0-9a-f]{56}$")
    genotype: str | None = None
    metrics: dict[str, int | float] = {}
    provenance: dict[str, Any] = {}


def network_path(folder: StrPath, hash: str) -> Path:
    return Path(folder, "networks", f"{hash}.arc")


def read_run(folder: StrPath) -> Iterator[StoredRecord]:
    """A run's records, in order. A last line that a kill cut short is not one of them."""
    read_manifest(Path(folder))
    path = Path(folder, RECORDS)
    for number, line in enumerate(_lines(path), 1):
        try:
            if record := _parse(line):
                yield record
        except ValidationError as error:
            raise ArcTextError(f"{path}:{number}: not a record: {_cause(error)}") from None


def write_run(name: str, producer: Producer, folder: StrPath, settings: Mapping[str, Any]) -> Iterator[Record]:
    """Runs a producer into `folder`, or resumes it there, yielding each record once it is stored."""
    folder = Path(folder)
    with claim(folder, name, {key: value for key, value in settings.items() if key not in producer.adjustable}):
        records = producer.produce(folder, **settings)
        if not is_leader():
            deque(records, maxlen=0)
            return
        earlier = deque(stored.hash for stored in read_run(folder))
        _drop_cut_line(folder / RECORDS)
        for number, record in enumerate(records, 1):
            stored = _stored(name, record)
            replayed = bool(earlier)
            if replayed and earlier.popleft() != stored.hash:
                raise ArcTextError(
                    f"cannot resume {folder}: record {number} is now another network, so choose another folder"
                )
            if not (path := network_path(folder, stored.hash)).exists():
                path.parent.mkdir(exist_ok=True)
                write_text(path, record.architecture.text)
            if not replayed:
                _append(folder / RECORDS, stored)
            yield record


def _stored(name: str, record: Record) -> StoredRecord:
    try:
        stored = StoredRecord(
            hash=record.architecture.hash,
            genotype=record.genotype,
            metrics=dict(record.metrics),
            provenance=json.loads(json.dumps(dict(record.provenance), allow_nan=False)),
        )
    except (AttributeError, TypeError, ValueError) as error:
        cause = _cause(error) if isinstance(error, ValidationError) else error
        raise ArcTextError(f"producer {name!r} yielded something that is not a valid Record: {cause}") from None
    stored.metrics = {key: value for key, value in stored.metrics.items() if math.isfinite(value)}
    return stored


def _cause(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()


def _append(path: Path, stored: StoredRecord) -> None:
    try:
        with path.open("ab") as lines:
            lines.write(json.dumps(stored.model_dump()).encode() + b"\n")
    except OSError as error:
        raise ArcTextError(f"cannot write {path}: {error.strerror}") from None


def _lines(path: Path) -> Iterator[bytes]:
    """Each line with its own ending, be it LF, CRLF or CR."""
    if path.exists():
        with path.open("rb") as chunks:
            for chunk in chunks:
                yield from chunk.splitlines(keepends=True)


def _parse(line: bytes) -> StoredRecord | None:
    """None for a blank line, and for one that was cut short: it has no ending and is not yet JSON."""
    text = line.decode("utf-8-sig", "replace").strip()
    try:
        return StoredRecord.model_validate_json(text) if text else None
    except ValidationError as error:
        if line.endswith(LINE_ENDS) or error.errors()[0]["type"] != "json_invalid":
            raise
        return None


def _drop_cut_line(path: Path) -> None:
    last = b"".join(deque(_lines(path), maxlen=1))
    if last and not last.endswith(LINE_ENDS):
        with path.open("ab") as lines:
            if _parse(last):
                lines.write(b"\n")
            else:
                lines.truncate(lines.tell() - len(last))

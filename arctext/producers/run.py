"""Running a producer into a folder, and storing its records as they come."""

import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from arctext.errors import ArcTextError
from arctext.files import StrPath, write_text
from arctext.producers.protocol import Producer
from arctext.runs.folder import claim, is_leader
from arctext.runs.records import (
    Record,
    StoredRecord,
    append_record,
    first_fault,
    mend_last_line,
    network_path,
    read_run,
)


def write_run(name: str, producer: Producer, folder: StrPath, settings: Mapping[str, Any]) -> Iterator[Record]:
    """Runs a producer into `folder`, or resumes it there, yielding each record once it is stored."""
    folder = Path(folder)
    fixed_settings = {key: value for key, value in settings.items() if key not in producer.adjustable}
    with claim(folder, name, fixed_settings):
        records = producer.produce(folder, **settings)
        if not is_leader():
            for _ in records:  # this process does its share of the work, and stores nothing
                pass
            return
        earlier = deque(stored.hash for stored in read_run(folder))
        mend_last_line(folder)
        for number, record in enumerate(records, 1):
            stored = _stored(name, record)
            is_replayed = bool(earlier)
            if is_replayed and earlier.popleft() != stored.hash:
                raise ArcTextError(
                    f"cannot resume {folder}: record {number} is now another network, so choose another folder"
                )
            path = network_path(folder, stored.hash)
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                write_text(path, record.architecture.text)
            if not is_replayed:
                append_record(folder, stored)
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
        cause = first_fault(error) if isinstance(error, ValidationError) else error
        raise ArcTextError(f"producer {name!r} yielded something that is not a valid Record: {cause}") from None
    stored.metrics = {key: value for key, value in stored.metrics.items() if math.isfinite(value)}
    return stored

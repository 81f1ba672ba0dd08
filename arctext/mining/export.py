"""A corpus as JSON Lines, CSV or Parquet: one row a network."""

import csv
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from arctext.errors import ArcTextError
from arctext.extras import needs_extra
from arctext.files import StrPath, check_output, replacing
from arctext.mining.corpus import SIZES, Corpus
from arctext.mining.query import summary
from arctext.tables.rows import inert

FORMATS = ("jsonl", "csv", "parquet")
_ROW_GROUP = 2_000


def export(corpus: Corpus, path: StrPath, hashes: Sequence[str] | None = None, text: bool = True) -> None:
    """The suffix chooses the format. The file appears whole or not at all."""
    form = Path(path).suffix[1:].lower()
    if form not in FORMATS:
        raise ArcTextError(f"cannot tell a format from {path}: the name must end in .{', .'.join(FORMATS)}")
    check_output(path, corpus.path)
    hashes = list(corpus) if hashes is None else hashes
    metrics = corpus.metric_names()
    rows = _rows(corpus, hashes, metrics, text)
    with replacing(path) as scratch:
        if form == "parquet":
            _write_parquet(scratch, rows, metrics, text)
            return
        with scratch.open("w", encoding="utf-8", newline="") as file:
            if form == "csv":
                _write_csv(file, rows, ["hash", "names", "sources", *SIZES, *metrics, *["text"] * text])
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)


def _rows(corpus: Corpus, hashes: Sequence[str], metrics: Sequence[str], text: bool) -> Iterator[dict[str, Any]]:
    for digest in hashes:
        row = network_record(corpus, digest, metrics)
        if text:
            row["text"] = corpus[digest].text
        yield row


def network_record(corpus: Corpus, digest: str, metrics: Sequence[str] | None = None) -> dict[str, Any]:
    """All that the corpus knows of a network but its text. `metrics` are by default those that it has."""
    network, entries = summary(corpus, digest), corpus.entries(digest)
    return {
        "hash": digest,
        "names": network.names,
        "sources": list(dict.fromkeys(entry.source for entry in entries)),
        **{size: getattr(network, size) for size in SIZES},
        **{name: network.value(name) for name in metrics or network.metrics},
        "entries": [vars(entry) for entry in entries],
    }


def _write_csv(file: TextIO, rows: Iterator[dict[str, Any]], columns: list[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(map(inert, columns))
    for row in rows:
        values = (row[name] for name in columns)
        writer.writerow("\n".join(map(inert, value)) if isinstance(value, list) else value for value in values)


def _write_parquet(path: Path, rows: Iterator[dict[str, Any]], metrics: list[str], text: bool) -> None:
    with needs_extra("mining"):
        import pyarrow as arrow
        from pyarrow import parquet

    schema = arrow.schema(
        [
            ("hash", arrow.string()),
            *((name, arrow.list_(arrow.string())) for name in ("names", "sources")),
            *((name, arrow.int64()) for name in SIZES),
            *((name, arrow.float64()) for name in metrics),
            *[("text", arrow.string())] * text,
        ]
    )
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        while group := list(islice(rows, _ROW_GROUP)):
            try:
                writer.write_table(arrow.Table.from_pylist(group, schema))
            except (arrow.ArrowInvalid, OverflowError) as error:
                raise ArcTextError(f"a size is too large for Parquet: {error}") from None

"""A repository of architectures in one SQLite file, keyed by hash."""

from __future__ import annotations

import json
import math
import os
import re
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from arctext import limits
from arctext.architecture import Architecture
from arctext.errors import ArcTextError, suggestion
from arctext.files import StrPath
from arctext.mining.database import Database
from arctext.mining.fingerprint import sketches
from arctext.mining.inputs import checked
from arctext.mining.layers import layer_graph

if TYPE_CHECKING:
    from arctext.runs.records import Record, StoredRecord

SIZES = ("units", "parameters", "macs")
RESERVED = ("hash", "name", "names", "source", "sources", "text", "entries", *SIZES)
HASH_PREFIX = re.compile("[0-9a-f]{6,56}")
_PAGE = 5_000


class Packed(NamedTuple):
    """A network as it is stored, ready for a worker to send back."""

    hash: str
    sizes: tuple[float, ...]
    deflated: bytes
    sketch: bytes


@dataclass
class Entry:
    """One way in which a network came to be in the corpus. `repeat` tells apart rows of one source with one name."""

    name: str
    source: str
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    repeat: int | None = 0  # None takes the next that is free


class Addition(NamedTuple):
    network: Packed | str  # or the hash of one that is there already
    entry: Entry
    recipe: bytes | None = None  # a digest of all that decided the network, to skip making it again


def pack(architectures: Sequence[Architecture]) -> list[Packed]:
    if not architectures:
        return []
    graphs = [layer_graph(architecture.text) for architecture in architectures]
    packed = []
    for architecture, graph, sketch in zip(architectures, graphs, sketches(graphs)):
        # Lines read one by one would count twice what a layer computes once for two results.
        shares_work = "returns:Cell" in architecture.text or (
            "name:Attention" in architecture.text and "name:Softmax" in architecture.text
        )
        sizes = architecture.text.count("\n"), graph.parameters, architecture.macs if shares_work else graph.macs
        storable = tuple(size if size < 2**63 else float(size) for size in sizes)
        packed.append(Packed(architecture.hash, storable, zlib.compress(architecture.text.encode()), sketch.tobytes()))
    return packed


class Corpus:
    """Networks with their names and metrics, in one SQLite file. It maps each hash to its Architecture.

    Any number of processes may have one file open. Each thread needs a Corpus of its own.

    Args:
        path: The file.
        create: Whether a missing file is made. Otherwise that is an error.
    """

    def __init__(self, path: StrPath, create: bool = True) -> None:
        self.database = Database(path, create)
        self.path = self.database.path

    def close(self) -> None:
        """Closes the file. A `with` block does so at its end."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus, (self.path.absolute(), False)

    def __len__(self) -> int:
        return self.database.value("SELECT count(*) FROM networks")

    def __contains__(self, network: Architecture | str) -> bool:
        """For an Architecture or a whole hash."""
        digest = network if isinstance(network, str) else next(checked([network])).hash
        return bool(self.database.read("SELECT 1 FROM networks WHERE hash = ?", [storable(digest).lower()]))

    def __iter__(self) -> Iterator[str]:
        """The hashes, oldest first."""
        return (digest for _, digest in self.pages("SELECT id, hash FROM networks WHERE id > ? ORDER BY id"))

    def __getitem__(self, digest: str) -> Architecture:
        """By hash, or by six or more of its first digits."""
        digest = self.resolve(digest)
        deflated = self.database.value("SELECT deflated FROM texts, networks WHERE network = id AND hash = ?", [digest])
        try:
            text = zlib.decompressobj().decompress(deflated, limits.TEXT_BYTES).decode()
        except (zlib.error, TypeError, UnicodeDecodeError):
            text = ""
        architecture = Architecture.from_canonical(text)
        if architecture.hash != digest:
            raise ArcTextError(f"{self.path} is damaged: the text of {digest} does not have that hash")
        return architecture

    def pages(self, statement: str) -> Iterator[tuple[Any, ...]]:
        """The rows of a statement that pages by its first column, without holding the file's lock in between."""
        after = 0
        while rows := self.database.read(f"{statement} LIMIT {_PAGE}", [after]):
            yield from rows
            after = rows[-1][0]

    def resolve(self, prefix: str) -> str:
        """The whole hash that starts with `prefix`, which has six digits or more."""
        prefix = prefix.strip().lower()
        if not HASH_PREFIX.fullmatch(prefix):
            raise ArcTextError(f"a hash is 6 to 56 hexadecimal digits, not {prefix[:60]!r}")
        found = self.database.read(
            "SELECT hash FROM networks WHERE hash >= ?1 AND hash < ?2 LIMIT 2", [prefix, prefix + "g"]
        )
        if len(found) != 1:
            raise ArcTextError(
                f"{self.path} has {'several networks' if found else 'no network'} with the hash {prefix}"
            )
        return found[0][0]

    def entries(self, digest: str) -> list[Entry]:
        """Each name under which the network with the hash `digest` was added, with its source and metrics."""
        network = self.database.value("SELECT id FROM networks WHERE hash = ?", [self.resolve(digest)])
        rows = self.database.read(
            """SELECT id, e.name, source, details, repeat, m.name, value FROM entries e
            LEFT JOIN metrics m ON m.network = e.network AND entry = id WHERE e.network = ? ORDER BY id""",
            [network],
        )
        entries: dict[int, Entry] = {}
        for number, name, source, details, repeat, metric, value in rows:
            if number not in entries:
                entries[number] = Entry(name, source, {}, json.loads(details), repeat)
            if metric is not None:
                entries[number].metrics[metric] = value
        return list(entries.values())

    def metric_names(self) -> list[str]:
        """The name of every metric that some entry has."""
        return [name for (name,) in self.database.read("SELECT DISTINCT name FROM metrics ORDER BY name")]

    def quantity(self, name: str) -> tuple[str, list[str]]:
        """An SQL expression for a size or a metric of the network `n`, and the values that it binds."""
        name = storable(name).strip()
        if name.lower() in SIZES:
            return f"n.{name.lower()}", []
        if not self.database.read("SELECT 1 FROM metrics WHERE name = ? LIMIT 1", [name]):
            known = [*SIZES, *self.metric_names()]
            shown = ", ".join(map(repr, known[:30]))
            raise ArcTextError(f"{self.path} has no metric {name!r} (it has {shown}){suggestion(name, known)}")
        return "(SELECT avg(value) FROM metrics WHERE network = n.id AND name = ?)", [name]

    def scores(self, metric: str) -> dict[str, float]:
        """By hash, for each network that has the `metric`: the mean over its entries."""
        expression, values = self.quantity(metric)
        statement = f"SELECT hash, {expression} AS score FROM networks n WHERE score IS NOT NULL ORDER BY hash"
        return dict(self.database.read(statement, values))

    def add(
        self, architecture: Architecture, name: str = "", source: str = "", metrics: Mapping[str, float] | None = None
    ) -> bool:
        """Adds a network, and says whether it is new.

        Args:
            architecture: The network.
            name, source: What it is called, and where it comes from. The same two again update the metrics of that
                entry. Without a name, each call adds an entry.
            metrics: Numbers by name, such as {"accuracy": 91.2}.
        """
        numbers = checked_metrics(metrics or {})
        entry = Entry(str(name), str(source), numbers, repeat=None if numbers and not name else 0)
        return bool(self.store([Addition(pack(list(checked([architecture])))[0], entry)]))

    def add_records(self, records: Iterable[Record], source: StrPath) -> Iterator[Record]:
        """Stores a producer's `records`, yielding each once it is safe. `source` names the run."""
        with closing(Repeats()) as repeats:
            for record in records:
                entry = record_entry(record, os.path.abspath(source))
                entry.repeat = repeats.next(f"{record.architecture.hash} {entry.name}")
                self.store([Addition(pack([record.architecture])[0], entry)])
                yield record

    def remove(self, source: str) -> int:
        """Takes out the entries of a `source`, and the networks that then have none. Returns how many entries."""
        with self.database.writing() as connection:
            removed = connection.execute("DELETE FROM entries WHERE source = ?", [storable(source)]).rowcount
            connection.execute("DELETE FROM metrics WHERE entry NOT IN (SELECT id FROM entries)")
            for table, column in (
                ("texts", "network"),
                ("sketches", "network"),
                ("recipes", "network"),
                ("networks", "id"),
            ):
                connection.execute(f"DELETE FROM {table} WHERE {column} NOT IN (SELECT network FROM entries)")
        return removed

    def made_by(self, recipe: bytes) -> str | None:
        return self.database.value("SELECT hash FROM recipes, networks WHERE network = id AND digest = ?", [recipe])

    def store(self, additions: Iterable[Addition]) -> int:
        """One transaction. Returns how many networks were new."""
        new = 0
        with self.database.writing() as connection:
            for network, entry, recipe in additions:
                digest = network if isinstance(network, str) else network.hash
                number = self.database.value("SELECT id FROM networks WHERE hash = ?", [digest])
                if number is None and isinstance(network, Packed):
                    row = digest, *network.sizes
                    number = connection.execute("INSERT INTO networks VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
                    connection.execute("INSERT INTO texts VALUES (?, ?)", [number, network.deflated])
                    connection.execute("INSERT INTO sketches VALUES (?, ?)", [number, network.sketch])
                    new += 1
                if recipe:
                    connection.execute("INSERT OR IGNORE INTO recipes VALUES (?, ?)", [recipe, number])
                _store_entry(connection, number, entry)
        return new


def _store_entry(connection: sqlite3.Connection, network: int, entry: Entry) -> None:
    key = [network, storable(entry.name), storable(entry.source)]
    same = "network = ? AND name = ? AND source = ?"
    repeat = entry.repeat
    if repeat is None:
        (repeat,) = connection.execute(f"SELECT count(*) FROM entries WHERE {same}", key).fetchone()
    connection.execute(
        """INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)
        ON CONFLICT (network, name, source, repeat) DO UPDATE SET details = excluded.details""",
        [*key, repeat, json.dumps(entry.details, default=str)],
    )
    (number,) = connection.execute(f"SELECT id FROM entries WHERE {same} AND repeat = ?", [*key, repeat]).fetchone()
    for name, value in entry.metrics.items():
        metric = network, _metric_name(name), number
        if math.isfinite(value):
            connection.execute("INSERT OR REPLACE INTO metrics VALUES (?, ?, ?, ?)", [*metric, value])
        else:  # as when a value has been erased from a table
            connection.execute("DELETE FROM metrics WHERE network = ? AND name = ? AND entry = ?", metric)


def _metric_name(name: str) -> str:
    name = storable(name).strip()
    return f"reported_{name}" if name.lower() in RESERVED else name


def storable(text: str) -> str:
    """A file's name need not be valid Unicode, but SQLite's text must."""
    return text.encode(errors="backslashreplace").decode()


def checked_metrics(metrics: Mapping[str, Any]) -> dict[str, float]:
    """NaN and infinity, as from a run that diverged, count as not measured."""
    numbers = {}
    for name, value in metrics.items():
        try:
            numbers[str(name)] = float(value)
        except (TypeError, ValueError, OverflowError):
            raise ArcTextError(f"the metric {name!r} must be a number, not {value!r:.40}") from None
    return {name: value for name, value in numbers.items() if math.isfinite(value)}


def record_entry(record: Record | StoredRecord, source: str) -> Entry:
    name = record.genotype or os.path.basename(source)
    return Entry(name, source, checked_metrics(record.metrics), dict(record.provenance))


class Repeats:
    """How often each key came before. The counts spill to a temporary file, so memory stays flat."""

    def __init__(self) -> None:
        self._counts = sqlite3.connect("")
        self._counts.execute("CREATE TABLE counts (key INTEGER PRIMARY KEY, count INTEGER)")

    def next(self, key: str) -> int:
        number = [hash(key)]
        self._counts.execute(
            "INSERT INTO counts VALUES (?, 0) ON CONFLICT (key) DO UPDATE SET count = count + 1", number
        )
        return self._counts.execute("SELECT count FROM counts WHERE key = ?", number).fetchone()[0]

    def close(self) -> None:
        self._counts.close()

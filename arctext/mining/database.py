"""A corpus's SQLite file: its tables, its format version, and transactions.

The journal is SQLite's default rollback journal, not WAL: a committed add is then in the one file, even after a kill,
and no shared memory is needed. Readers hold up a writer, so every read is one short statement.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from arctext.errors import ArcTextError
from arctext.files import StrPath, note_read

FORMAT = 1
APPLICATION = int.from_bytes(b"ArcT")
WAIT_SECONDS = 120

TABLES = (
    """networks (id INTEGER PRIMARY KEY, hash TEXT NOT NULL UNIQUE,
        units INTEGER NOT NULL, parameters INTEGER NOT NULL, macs INTEGER NOT NULL)""",
    "texts (network INTEGER PRIMARY KEY REFERENCES networks, deflated BLOB NOT NULL)",
    "sketches (network INTEGER PRIMARY KEY REFERENCES networks, vector BLOB NOT NULL)",
    """entries (id INTEGER PRIMARY KEY, network INTEGER NOT NULL REFERENCES networks, name TEXT NOT NULL,
        source TEXT NOT NULL, repeat INTEGER NOT NULL, details TEXT NOT NULL,
        UNIQUE (network, name, source, repeat))""",
    """metrics (network INTEGER REFERENCES networks, name TEXT COLLATE NOCASE, entry INTEGER REFERENCES entries,
        value REAL NOT NULL, PRIMARY KEY (network, name, entry)) WITHOUT ROWID""",
    "recipes (digest BLOB PRIMARY KEY, network INTEGER NOT NULL REFERENCES networks) WITHOUT ROWID",
)


class Database:
    def __init__(self, path: StrPath, create: bool) -> None:
        self.path = Path(path)
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise ArcTextError(f"cannot open {path}: a corpus is a file in a folder that exists")
        if not (create or self.path.exists()):
            raise ArcTextError(f"there is no corpus at {path}: `arctext corpus add` makes one, and -c names it")
        note_read(path)
        address = f"{file_uri(self.path.absolute())}?mode={'rwc' if create else 'rw'}"
        with self._explaining():
            self._connection = sqlite3.connect(address, timeout=WAIT_SECONDS, isolation_level=None, uri=True)
        try:
            self.read("PRAGMA trusted_schema = OFF")
            if create and self._is_blank():
                self._lay_out()
            self._check_format()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def read(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._explaining():
            return self._connection.execute(statement, values).fetchall()

    def value(self, statement: str, values: Sequence[Any] = ()) -> Any:
        rows = self.read(statement, values)
        return rows[0][0] if rows else None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing. The write lock is taken first, since SQLite does not wait for one that a reader asks for."""
        with self._explaining(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def _is_blank(self) -> bool:
        return not self.value("SELECT count(*) FROM sqlite_master")

    def _lay_out(self) -> None:
        with self.writing() as connection:
            if self._is_blank():  # another process may have been first
                for table in TABLES:
                    connection.execute(f"CREATE TABLE {table}")
                connection.execute(f"PRAGMA application_id = {APPLICATION}")
                connection.execute(f"PRAGMA user_version = {FORMAT}")

    def _check_format(self) -> None:
        if self.value("PRAGMA application_id") != APPLICATION:
            what = "empty" if self._is_blank() else "another database"
            raise ArcTextError(f"{self.path} is not a corpus: it is {what}")
        found = self.value("PRAGMA user_version")
        if found != FORMAT:
            raise ArcTextError(f"{self.path} has format {found}, and this release reads {FORMAT}: upgrade arctext")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise ArcTextError(f"cannot use the corpus {self.path}: {error}") from None


def file_uri(path: PurePath) -> str:
    """SQLite takes no host in a URI, so the server of a UNC path goes into the URI's path."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)

"""JSON values by key, kept on disk so that memory does not grow with a dataset."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError


class DiskDict:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: str) -> Any:
        """The value, or None."""
        row = self._database.execute("select value from entries where key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def add(self, key: str, value: object) -> None:
        """Store a value, unless the key has one."""
        self._database.execute("insert or ignore into entries values (?, ?)", (key, json.dumps(value)))

    def put(self, key: str, value: object) -> None:
        """Store a value, in place of any that the key has."""
        self._database.execute("replace into entries values (?, ?)", (key, json.dumps(value)))


@contextlib.contextmanager
def open_disk_dict(file: Path | None = None) -> Iterator[DiskDict]:
    """The dict in `file`, which is begun again if it is damaged; or, with no file, a temporary one."""
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(_connect_or_begin_again(file)) as database:
            yield DiskDict(database)
    except sqlite3.OperationalError as error:
        raise SofakeError(f"Cannot write {file or 'a temporary file'}: {error}. Free some space.") from error


def _connect_or_begin_again(file: Path | None) -> sqlite3.Connection:
    try:
        return _connect(file)
    except sqlite3.OperationalError:  # a full disk or a lock is no damage, so the entries stay
        raise
    except sqlite3.DatabaseError:
        if file:
            file.unlink(missing_ok=True)
        return _connect(file)


def _connect(file: Path | None) -> sqlite3.Connection:
    # Each statement commits. Without waiting for the disk, that survives a killed process and costs little.
    database = sqlite3.connect(file or "", timeout=60, isolation_level=None, check_same_thread=False)
    database.execute("pragma synchronous = off")
    database.execute("create table if not exists entries (key text primary key, value text) without rowid")
    if database.execute("pragma quick_check").fetchone() != ("ok",):
        raise sqlite3.DatabaseError
    return database

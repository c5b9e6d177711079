"""Verdicts kept on disk as they are reached, so that a stopped run goes on from where it was."""

import contextlib
import json
import logging
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue

from sofake.core.errors import SofakeError

logger = logging.getLogger(__name__)


class Journal:
    """JSON values by key. What a panel stored is never given to another, or to the same one with other options."""

    def __init__(self, database: sqlite3.Connection, panel: str) -> None:
        self._database, self._panel = database, panel

    def get(self, key: str) -> JsonValue:
        """The stored value, or None."""
        row = self._database.execute("select value from entries where key = ?", (self._panel + key,)).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, key: str, value: JsonValue) -> None:
        self._database.execute("replace into entries values (?, ?)", (self._panel + key, json.dumps(value)))


@contextlib.contextmanager
def open_journal(file: Path, panel: str) -> Iterator[Journal]:
    """The journal in `file`, for the panel with that fingerprint. One that is damaged is begun again."""
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        database = _connect(file)
    except sqlite3.DatabaseError:
        logger.warning("%s is damaged, so its images are judged again.", file)
        file.unlink(missing_ok=True)
        database = _connect(file)
    with contextlib.closing(database):
        try:
            yield Journal(database, panel)
        except sqlite3.Error as error:
            raise SofakeError(f"Cannot write {file}: {error}. Free some space, and run the command again.") from error


def _connect(file: Path) -> sqlite3.Connection:
    # Each statement commits. Without waiting for the disk, that survives a killed process and costs little.
    database = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
    database.execute("pragma synchronous = off")
    database.execute("create table if not exists entries (key text primary key, value text)")
    if database.execute("pragma quick_check").fetchone() != ("ok",):
        raise sqlite3.DatabaseError
    return database

"""Tables that a job needs only while it runs, kept on disk so that memory does not grow with a dataset."""

import sqlite3
import weakref

from sofake.core.errors import SofakeError


class TemporaryDatabase:
    """SQLite removes its file once nothing refers to it."""

    def __init__(self, tables: str) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.executescript(tables)

    def execute(self, query: str, *parameters: object) -> sqlite3.Cursor:
        try:
            return self._connection.execute(query, parameters)
        except sqlite3.OperationalError as error:
            raise SofakeError(f"Cannot write a temporary file: {error}. Free some space.") from error

    def number(self, query: str, *parameters: object) -> int | None:
        """The first column of the first row, or None if there is no row."""
        return next((row[0] for row in self.execute(query, *parameters)), None)

    def text(self, query: str, *parameters: object) -> str | None:
        """As `number`."""
        return next((row[0] for row in self.execute(query, *parameters)), None)

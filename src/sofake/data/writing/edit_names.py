"""Finding the photograph that a tampered image was made from, by their file names."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from sofake.schema.labels import known_label
from sofake.storage.temporary_database import TemporaryDatabase

_WORD = re.compile(r"[^\W\d_]+|\d+")
_ORIGINAL_WORDS = {"real", "orig", "original", "originals", "authentic", "au", "pristine", "source", "src", "o"}
_CLASS_WORDS = _ORIGINAL_WORDS | {"edit", "edits", "edited", "forged", "tp", "sp"}
_CASIA_EDIT = re.compile(r"(?:tp|sp)_(?:[a-z]+_)+([a-z]{3})(\d+)_.*")
# A name that many rows share, such as `image.jpg`, says nothing of any of them.
_MOST_NAMESAKES = 4
_MOST_WORDS = 24


class EditNames:
    """The names of real and tampered rows, on disk. A row is known by its number."""

    def __init__(self) -> None:
        self._db = TemporaryDatabase("""
            create table originals (key text, row integer, primary key (key, row)) without rowid;
            create table edits (row integer primary key, name text, stem text, generator text);
        """)

    def add_original(self, row: int, name: str) -> None:
        path = PurePosixPath(name.casefold())
        words = _WORD.findall(path.stem)
        bare = [word for word in words if word not in _ORIGINAL_WORDS]
        for key in (*_keys(path, words), *_keys(path, bare), f"folder {path.parent}"):
            self._db.execute("insert or ignore into originals values (?, ?)", key, row)

    def add_edit(self, row: int, name: str, generator: str | None) -> None:
        name = name.casefold()
        self._db.execute("insert into edits values (?, ?, ?, ?)", row, name, PurePosixPath(name).stem, generator)

    def pairs(self) -> Iterator[tuple[int, int]]:
        """Each edit with its original, and with the edits of the same name that other editors made."""
        for edit, name in self._db.execute("select row, name from edits"):
            yield from ((edit, original) for original in self._originals(PurePosixPath(name)))
        yield from self._db.execute("""
            select row, first from edits join (
                select stem, min(row) as first from edits group by stem having count(distinct generator) = count(*)
            ) using (stem) where row != first
        """)

    def _originals(self, edit: PurePosixPath) -> list[int]:
        for words in _possible_originals(edit.stem):
            for key in _keys(edit, words):
                if rows := self._rows(key, _MOST_NAMESAKES):
                    return rows
        return self._rows(f"folder {edit.parent}", 1)  # as in `p1/before.jpg` and `p1/after.jpg`

    def _rows(self, key: str, most: int) -> list[int]:
        """No rows, if there are more than `most`."""
        rows = self._db.execute("select row from originals where key = ? limit ?", key, most + 1).fetchall()
        return [row for (row,) in rows] if len(rows) <= most else []


def _keys(path: PurePosixPath, words: list[str]) -> list[str]:
    """A name in its own folder, whatever the class; and then in any folder."""
    if not words:
        return []
    folders = [name for name in path.parent.parts if not known_label(name) and name not in _CLASS_WORDS]
    return [f"name {'/'.join(folders)}/{' '.join(words)}", f"anywhere {' '.join(words)}"]


def _possible_originals(stem: str) -> Iterator[list[str]]:
    """The words of the name itself, and then with ever more taken off one end: `p1_edit` and `fake_p1` give `p1`."""
    if casia := _CASIA_EDIT.fullmatch(stem):
        yield list(casia.groups())
    words = _WORD.findall(stem)
    yield words
    for cut in range(1, min(len(words), _MOST_WORDS)):
        yield words[:-cut]
        yield words[cut:]

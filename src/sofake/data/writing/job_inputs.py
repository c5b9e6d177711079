"""What a build or a pull is made from, listed in `runs/` so that a refusal can say what has changed since."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sofake.core.files import write_lines
from sofake.core.hashing import digest
from sofake.core.text import terminal_text
from sofake.data.versions import InputVersion
from sofake.storage.records import RecipeValues
from sofake.storage.temporary_database import TemporaryDatabase

_NAMES_SHOWN = 3
_CHANGES = {
    "changed": "new join old using (name) where new.content != old.content order by new.rowid",
    "new": "new where name not in (select name from old) order by rowid",
    "gone": "old where name not in (select name from new) order by rowid",
}


@dataclass(frozen=True)
class JobInputs:
    folder: Path
    """The config's folder in `runs/`."""
    settings: RecipeValues
    files: Callable[[], Iterable[InputVersion]]

    def store(self, fingerprint: str) -> None:
        write_lines(self._list(fingerprint), self._versions())

    def changes_since(self, fingerprint: str) -> str:
        """For a message, in brackets: how these differ from that job's inputs. Empty if its list cannot tell."""
        db = TemporaryDatabase("create table old (name unique, content); create table new (name unique, content)")
        try:
            with self._list(fingerprint).open("rb") as lines:
                for name, content in map(json.loads, lines):
                    db.execute("insert or ignore into old values (?, ?)", str(name), str(content))
            for name, content in self._versions():
                db.execute("insert or ignore into new values (?, ?)", name, str(content))
        except (OSError, ValueError, TypeError, RecursionError):
            return ""
        clauses = []
        for change, rows in _CHANGES.items():
            if count := db.number(f"select count(*) from {rows}"):
                names = [terminal_text(name) for (name,) in db.execute(f"select name from {rows} limit {_NAMES_SHOWN}")]
                more = f" and {count - len(names):,} more" if count > len(names) else ""
                clauses.append(f"{change}: {', '.join(names)}{more}")
        return f" ({'; '.join(clauses)})" if clauses else ""

    def _versions(self) -> Iterator[InputVersion]:
        for key, value in self.settings.items():
            yield InputVersion(f"the setting `{key}`", digest(value))
        yield from self.files()

    def _list(self, fingerprint: str) -> Path:
        return self.folder / "versions" / f"{fingerprint}.jsonl"

"""What a build or a pull is made from, listed in `runs/` so that a refusal can say what has changed since."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sofake.core.files import write_lines
from sofake.core.hashing import digest
from sofake.core.text import terminal_text
from sofake.data.versions import InputVersion
from sofake.storage.disk_dict import open_disk_dict
from sofake.storage.records import RecipeValues

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class JobInputs:
    folder: Path
    """The config's folder in `runs/`."""
    settings: RecipeValues
    files: Callable[[], Iterable[InputVersion]] = list

    def store(self, fingerprint: str) -> None:
        write_lines(self._list(fingerprint), self._versions())

    def changes_since(self, fingerprint: str) -> str | None:
        """How these differ from the inputs of the job with that fingerprint, or None if its list cannot tell."""
        examples: dict[str, list[str]] = defaultdict(list)
        counts: dict[str, int] = defaultdict(int)
        try:
            for change, name in self._changes(fingerprint):
                counts[change] += 1
                if counts[change] <= _NAMES_SHOWN:
                    examples[change].append(terminal_text(name))
        except (OSError, ValueError, TypeError, RecursionError):
            return None
        clauses = []
        for change, names in examples.items():
            more = f" and {counts[change] - len(names):,} more" if counts[change] > len(names) else ""
            clauses.append(f"{change}: {', '.join(names)}{more}")
        return "; ".join(clauses) or None

    def _changes(self, fingerprint: str) -> Iterator[tuple[str, str]]:
        with open_disk_dict() as before, open_disk_dict() as now:
            for version in self._stored(fingerprint):
                before.add(version.name, [version.content])
            for version in self._versions():
                if now.get(version.name):
                    continue
                now.add(version.name, True)
                earlier = before.get(version.name)
                if earlier != [version.content]:
                    yield "changed" if earlier else "new", version.name
            yield from (("gone", version.name) for version in self._stored(fingerprint) if not now.get(version.name))

    def _versions(self) -> Iterator[InputVersion]:
        for key, value in self.settings.items():
            yield InputVersion(f"the setting `{key}`", digest(value))
        yield from self.files()

    def _stored(self, fingerprint: str) -> Iterator[InputVersion]:
        with self._list(fingerprint).open("rb") as lines:
            for line in lines:
                yield InputVersion(*json.loads(line))

    def _list(self, fingerprint: str) -> Path:
        return self.folder / "versions" / f"{fingerprint}.jsonl"

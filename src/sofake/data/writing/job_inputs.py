"""What a build or a pull is made from, listed in `runs/` so that a refusal can say what has changed since."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sofake.core.files import write_lines
from sofake.core.hashing import digest
from sofake.core.text import terminal_text
from sofake.data.source import DatasetSource
from sofake.data.versions import InputVersion, LocalSource
from sofake.storage.disk_dict import open_disk_dict
from sofake.storage.records import RecipeValues

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class JobInputs:
    folder: Path
    """The config's folder in `runs/`."""
    settings: RecipeValues
    files: Callable[[], Iterable[InputVersion]] = list
    stamp_fingerprint: Callable[[], str | None] = lambda: None
    """The fingerprint that release 0.1.0 gave this job, from its files' sizes and times."""

    @classmethod
    def of_pull(
        cls,
        folder: Path,
        source: DatasetSource,
        settings: RecipeValues,
        conventions: Mapping[str, object],
        fingerprint: Callable[[str], str],
    ) -> "JobInputs":
        """The inputs of a pull.

        Args:
            folder: The config's folder in `runs/`.
            source: What is pulled.
            settings: Those that the config's record keeps.
            conventions: What the user said of masks and boxes, such as `mask_color`.
            fingerprint: Gives the pull's own for a version of its source.
        """
        given = {name: value for name, value in conventions.items() if value}
        if not isinstance(source, LocalSource):
            return cls(folder, settings | given, lambda: [InputVersion(source.name, source.version)])

        def stamp_fingerprint() -> str | None:
            if given.keys() - {"mask_color", "exif_frame"}:  # release 0.1.0 had no others
                return None
            version = source.stamp_version()
            if given:
                version = digest(version, given.get("mask_color"), given.get("exif_frame"))
            return fingerprint(replace(source, files_version=version).version)

        return cls(folder, settings | given, source.inputs, stamp_fingerprint)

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

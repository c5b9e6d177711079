"""What the models computed for each photograph, kept so that a resume or a rebuild need not compute it again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sofake.core.files import read_json, write_json
from sofake.core.hashing import digest


@dataclass(frozen=True)
class Cache:
    folder: Path

    def get(self, keys: Sequence[object], compute: Callable[[], list[Any]]) -> list[Any]:
        """One JSON value for each key. If any is missing, the batch is computed whole, as it was the first time."""
        paths = [self.folder / name[:2] / f"{name}.json" for name in map(digest, keys)]
        if not all(path.exists() for path in paths):
            for path, value in zip(paths, compute(), strict=True):
                if not path.exists():
                    write_json(path, value)
        return [read_json(path) for path in paths]

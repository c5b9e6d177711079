"""What the models computed for each photograph, kept so that a resume or a rebuild need not compute it again."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from sofake.core.files import write_json
from sofake.core.hashing import digest

Value = TypeVar("Value")


@dataclass(frozen=True)
class AnnotationCache:
    folder: Path

    def get(self, kind: TypeAdapter[Value], keys: Sequence[object], compute: Callable[[], list[Value]]) -> list[Value]:
        """One value for each key. If any is missing or damaged, the batch is computed whole, as it was at first."""
        paths = [self.folder / name[:2] / f"{name}.json" for name in map(digest, keys)]
        values = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError, ValueError):
                values[path] = kind.validate_json(path.read_bytes())
        if any(path not in values for path in paths):
            for path, value in zip(paths, compute(), strict=True):
                write_json(path, values.setdefault(path, value))
        return [values[path] for path in paths]

"""What the models computed for each photograph, kept so that a resume or a rebuild need not compute it again."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from sofake.core.files import write_json
from sofake.core.hashing import digest

T = TypeVar("T")


def cached(folder: Path, kind: TypeAdapter[T], keys: Sequence[object], compute: Callable[[], list[T]]) -> list[T]:
    """One value for each key. If any is missing or damaged, the batch is computed whole, as it was at first."""
    paths = [folder / name[:2] / f"{name}.json" for name in map(digest, keys)]
    values = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError, ValueError):
            values[path] = kind.validate_json(path.read_bytes())
    if any(path not in values for path in paths):
        for path, value in zip(paths, compute(), strict=True):
            write_json(path, values.setdefault(path, value))
    return [values[path] for path in paths]

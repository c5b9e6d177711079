"""Versions of local files by their content, so that touching, copying or moving a file changes nothing."""

import contextlib
import functools
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from sofake.core.errors import SofakeError
from sofake.core.folders import real_path
from sofake.core.hashing import digest, file_digest
from sofake.data.quick_hashes import quick_digest
from sofake.storage.disk_dict import DiskDict, open_disk_dict


class InputVersion(NamedTuple):
    name: str
    """What a message calls the input."""
    content: str | None
    """A hash, or None for a file that cannot be read."""


def combined(versions: Iterable[InputVersion]) -> str:
    return functools.reduce(digest, versions, "")


def file_versions(root: Path, files: Iterable[tuple[str, Path]], *, quick: bool = False) -> Iterator[InputVersion]:
    """Each named file's version. A file is read once, and again only after its size or one of its times has changed.

    Args:
        root: The folder or the table that the files belong to. Each has a cache of its own.
        files: Each file's name and path.
        quick: Skim the pictures, for a job that may use only a few of them.
    """
    with _open_cache(root) as cache:
        for name, path in tqdm(files, desc="Checking inputs", unit="file", leave=False, delay=2):
            yield InputVersion(name, _content(path, cache, quick))


@contextlib.contextmanager
def _open_cache(root: Path) -> Iterator[DiskDict]:
    """It is the user's and not a workspace's, as a dataset is also opened without one, and may be read-only."""
    from huggingface_hub import constants

    file = Path(constants.HF_ASSETS_CACHE, "sofake", "file-hashes", f"{digest(real_path(root))}.sqlite")
    with contextlib.ExitStack() as stack:
        try:
            cache = stack.enter_context(open_disk_dict(file))
        except (OSError, sqlite3.Error, SofakeError):  # a home that cannot be written costs only time
            cache = stack.enter_context(open_disk_dict())
        yield cache


def _content(path: Path, cache: DiskDict, quick: bool) -> str | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):  # a pipe or a device may never end
        return None
    key = digest(path.absolute(), quick)
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    cached = cache.get(key)
    if cached and cached["stamp"] == stamp:
        return str(cached["content"])
    try:
        content = quick_digest(path) if quick else file_digest(path)
    except OSError:
        return None
    with contextlib.suppress(sqlite3.OperationalError):  # as does a cache that is full or read-only
        cache.put(key, {"stamp": stamp, "content": content})
    return content

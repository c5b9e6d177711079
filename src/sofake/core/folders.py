"""Finding the images in a folder, and naming them."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from sofake.core.errors import SofakeError

logger = logging.getLogger(__name__)

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "license", "readme"}
_SIDECARS = {".txt", ".json", ".jsonl", ".xmp", ".xml", ".csv", ".tsv", ".md", ".yaml", ".yml", ".aae", ".html", ".log"}
_SIDECARS |= {".c2pa", ".pem", ".crt"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or Path(name).suffix.lower() in _SIDECARS


def image_files(folder: Path, *, quiet: bool = False) -> Iterator[Path]:
    """Every file below `folder` that is not known clutter, in name order. Whether it is an image shows on opening.

    A pipe, a broken link and a subfolder that cannot be listed are yielded too, so that opening them reports them.
    A link to a parent, or to a folder already read, is passed over, with a warning unless `quiet`.
    """
    seen = set()
    unlisted: list[OSError] = []
    for name, folders, files in os.walk(folder, onerror=unlisted.append, followlinks=True):
        parent = Path(name)
        if real_path(parent) in seen or (parent != folder and is_link_to_parent(parent)):
            if not quiet:
                logger.warning("Passed over %s: a link leads to it twice, or back up the tree.", printable(parent))
            folders.clear()
            continue
        seen.add(real_path(parent))
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (parent / name for name in sorted(files) if not is_clutter(name))
    yield from (Path(error.filename) for error in unlisted)


def all_files(folder: Path) -> Iterator[Path]:
    """As `image_files`, for masks and shards, of which none may be missing: an unreadable folder is refused."""
    for path in image_files(folder):
        if os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises where a parent may not be entered)
            raise SofakeError(f"The folder {printable(path)} cannot be read. Check its permissions, or move it.")
        yield path


def check_has_images(folder: Path) -> None:
    if not folder.is_dir():
        raise SofakeError(f"There is no folder {folder}. Check the path.")
    if next(image_files(folder, quiet=True), folder) == folder:
        raise SofakeError(f"The folder {folder} holds no images that can be read. Put some there, or name another.")


def is_link_to_parent(path: Path) -> bool:
    return path.is_symlink() and any(real_path(parent).is_relative_to(real_path(path)) for parent in path.parents)


def real_path(path: Path) -> Path:
    """As `Path.resolve`, which raises on a link to itself."""
    return Path(os.path.realpath(path))


def printable(path: Path | str) -> str:
    """A path as text that any file can hold, even where its bytes are not UTF-8."""
    return Path(path).as_posix().encode(errors="backslashreplace").decode()


def shareable_name(name: str) -> str:
    """A file's name without the folders that say where on someone's machine it lay."""
    name = name.replace("\\", "/")
    return name.rsplit("/", 1)[-1] if name.startswith(("/", "..", "~")) or re.match(r"[A-Za-z]:/|file:", name) else name

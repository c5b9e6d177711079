"""Finding the images in a folder, and naming them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sofake.core.errors import SofakeError

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "license", "readme"}
_SIDECARS = {".txt", ".json", ".jsonl", ".xmp", ".xml", ".csv", ".tsv", ".md", ".yaml", ".yml", ".aae", ".html", ".log"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or Path(name).suffix.lower() in _SIDECARS


def image_files(folder: Path) -> Iterator[Path]:
    """Every file below `folder` that is not known clutter, in name order. Whether it is an image shows on opening."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link back into the tree
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_clutter(name))


def check_has_images(folder: Path) -> None:
    if not folder.is_dir():
        raise SofakeError(f"There is no folder {folder}. Check the path.")
    if next(image_files(folder), None) is None:
        raise SofakeError(f"The folder {folder} holds no images. Put some there, or name another.")


def printable(path: Path | str) -> str:
    """A path as text that any file can hold, even where its bytes are not UTF-8."""
    return Path(path).as_posix().encode(errors="backslashreplace").decode()


def shareable_name(name: str) -> str:
    """A file's name without the folders that say where on someone's machine it lay."""
    name = name.replace("\\", "/")
    return name.rsplit("/", 1)[-1] if name.startswith(("/", "..", "~")) or re.match(r"[A-Za-z]:/|file:", name) else name

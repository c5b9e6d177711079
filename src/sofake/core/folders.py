"""Finding the images in a folder, and naming them."""

import itertools
import logging
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from sofake.core.errors import SofakeError
from sofake.core.text import some

logger = logging.getLogger(__name__)

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "license", "readme"}
_SIDECARS = {".txt", ".json", ".jsonl", ".xmp", ".xml", ".csv", ".tsv", ".md", ".yaml", ".yml", ".aae", ".html", ".log"}
_SIDECARS |= {".c2pa", ".pem", ".crt"}
_DATA_FILES = {".npy", ".npz", ".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".h5", ".mat", ".parquet", ".arrow"}
_DATA_FILES |= {".db", ".sqlite", ".cache", ".lock", ".ini", ".toml", ".md5", ".sha256", ".caption", ".pp3", ".dop"}
_DATA_FILES |= {".py", ".pyc", ".ipynb", ".sh", ".xls", ".xlsx"}
_MASK_WORDS = "mask|gt|gt_mask|ground_?truth|edgemask"
_MASK_NAME = re.compile(rf"(.+?)[_. -](?:{_MASK_WORDS})|(?:{_MASK_WORDS})[_-](.+)", re.IGNORECASE)
_OUTPUT_NAME = re.compile(
    r"(.+?)[_.-](?:heat_?map|overlay|pred|prediction|pred_mask|ela|(?:grad_?)?cam)", re.IGNORECASE
)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or Path(name).suffix.lower() in _SIDECARS


def mask_subject(stem: str) -> str | None:
    """The stem of the image that a file named like `a_gt` or `mask_a` is the mask of, or None."""
    found = _MASK_NAME.fullmatch(stem)
    return (found[1] or found[2]) if found else None


def is_by_product(path: Path, stems: Collection[str]) -> bool:
    """Whether a file is a program's data, or its picture of an image. `stems` are those of the files beside it."""
    output = _OUTPUT_NAME.fullmatch(path.stem)
    return path.suffix.lower() in _DATA_FILES or (output is not None and output[1] in stems)


def image_files(folder: Path, *, quiet: bool = False) -> Iterator[Path]:
    """As `listed_files`, without other tools' outputs and the masks that lie beside their images."""
    passed_over = []
    for _, beside in itertools.groupby(listed_files(folder, quiet=quiet), key=lambda path: path.parent):
        paths = list(beside)
        stems = {path.stem for path in paths}
        for path in paths:
            if is_by_product(path, stems) or mask_subject(path.stem) in stems:
                passed_over.append(printable(path))
            else:
                yield path
    if passed_over and not quiet:
        logger.warning("Passed over as masks or other tools' outputs: %s.", some(passed_over, "file"))


def listed_files(folder: Path, *, quiet: bool = False) -> Iterator[Path]:
    """Every file below `folder` that is not known clutter, in name order. Whether it is an image shows on opening.

    A pipe, a broken link and a subfolder that cannot be listed are yielded too, so that opening them reports them.
    A link to a parent, or to a folder already read, is passed over, with a warning unless `quiet`.
    """
    seen = set()
    unlisted: list[OSError] = []
    for name, folders, files in os.walk(folder, onerror=unlisted.append, followlinks=True):
        parent = Path(name)
        if real_path(parent) in seen or (parent != folder and _is_link_to_parent(parent)):
            if not quiet:
                logger.warning("Passed over %s: a link leads to it twice, or back up the tree.", printable(parent))
            folders.clear()
            continue
        seen.add(real_path(parent))
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (parent / name for name in sorted(files) if not is_clutter(name))
    yield from (Path(error.filename) for error in unlisted)


def all_files(folder: Path) -> Iterator[Path]:
    """As `listed_files`, for masks and shards, of which none may be missing: an unreadable folder is refused."""
    for path in listed_files(folder):
        check_listable(path)
        yield path


def check_listable(listed: Path) -> None:
    """Refuse one of `listed_files` that is a folder, which it yields only where it could not look inside."""
    if os.path.isdir(listed):  # noqa: PTH112 (`Path.is_dir` raises where a parent may not be entered)
        raise SofakeError(f"The folder {printable(listed)} cannot be read. Check its permissions, or move it.")


def check_has_images(folder: Path) -> None:
    if not folder.is_dir():
        raise SofakeError(f"There is no folder {folder}. Check the path.")
    if next(image_files(folder, quiet=True), folder) == folder:
        raise SofakeError(f"The folder {folder} holds no images that can be read. Put some there, or name another.")


def _is_link_to_parent(path: Path) -> bool:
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

"""What a repository needs to run sofake's code, which is not on PyPI: a copy of it, and its requirements."""

import importlib.metadata
import re
import tempfile
from pathlib import Path

from sofake.core.files import swap_in
from sofake.core.resources import PACKAGE
from sofake.hub.files import PublishedFiles, bytes_of, files_in, is_written

VENDOR_FOLDER = "vendor/sofake"

_FILES = ("**/*.py", "__init__.pyi", "detection/provenance/trust/*", "serving/pages/*")
_NOT_FOR_DETECTION = {
    "datasets",
    "diffusers",
    "evaluate",
    "matplotlib",
    "peft",
    "scikit-image",
    "scikit-learn",
    "trl",
}


def vendored_files() -> PublishedFiles:
    return {f"{VENDOR_FOLDER}/{name}": path for name, path in _package_files().items()}


def requirements() -> bytes:
    stated = [line for line in importlib.metadata.requires("sofake") or () if "extra ==" not in line]
    needed = [line for line in stated if re.split(r"[<>=!~; ]", line)[0] not in _NOT_FOR_DETECTION]
    return "".join(f"{line}\n" for line in needed).encode()


def write_vendor_folder(model: Path) -> None:
    """The copy is replaced whole: an earlier release's package, left there, would be imported in place of a module."""
    target, files = model / VENDOR_FOLDER, _package_files()
    present = {name for name in files_in(target) if "__pycache__/" not in name}
    if present == files.keys() and all(is_written(target / name, content) for name, content in files.items()):
        return
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=target.parent) as temporary:
        copy = Path(temporary, target.name)
        for name, content in files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(bytes_of(content))
        swap_in(copy, target)


def _package_files() -> PublishedFiles:
    found = sorted(path for pattern in _FILES for path in PACKAGE.glob(pattern))
    files = {path.relative_to(PACKAGE).as_posix(): path for path in found}
    return {name: path for name, path in files.items() if not name.startswith("bundled/")}

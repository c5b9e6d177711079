"""What a repository needs to run sofake's code, which is not on PyPI: a copy of it, and its requirements."""

import importlib.metadata
import re

from sofake.core.resources import PACKAGE
from sofake.hub.files import PublishedFiles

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
    found = sorted(path for pattern in _FILES for path in PACKAGE.glob(pattern))
    sources = {path.relative_to(PACKAGE): path for path in found}
    files = {f"vendor/sofake/{name.as_posix()}": path for name, path in sources.items() if name.parts[0] != "bundled"}
    stated = [line for line in importlib.metadata.requires("sofake") or () if "extra ==" not in line]
    needed = [line for line in stated if re.split(r"[<>=!~; ]", line)[0] not in _NOT_FOR_DETECTION]
    return {**files, "requirements.txt": "".join(f"{line}\n" for line in needed).encode()}

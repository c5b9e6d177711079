"""Importing what the user names, and what is optional."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError, first_line


def require(module: str, extra: str) -> Any:
    """Import an optional dependency."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SofakeError(
            f"This needs the package '{module}'. In the sofake checkout, run: pip install '.[{extra}]'"
        ) from error


def import_named(dotted: str, folder: Path = Path()) -> Any:
    """`package.module:name` or `package.module.name`, from the installed packages, `folder` or the current folder."""
    for place in (str(folder.resolve()), str(Path.cwd())):
        if place not in sys.path:
            sys.path.append(place)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(dotted)
    except Exception as error:  # importing runs the user's module, which may fail in any way
        raise SofakeError(f"Cannot import '{dotted}': {first_line(error)}. Check the dotted path.") from error


def import_callable(dotted: str) -> Any:
    """As `import_named`, for a function."""
    function = import_named(dotted)
    if not callable(function):
        raise SofakeError(f"'{dotted}' cannot be called. Name a function, as in package.module:function.")
    return function

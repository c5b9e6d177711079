"""The package's version, and the version of what it stores."""

from sofake.core.errors import SofakeError

__version__ = "0.2.0"

FORMAT_VERSION = 1


def check_format(stated: object, what: str) -> None:
    """Refuse a stored dataset, model, recipe or result that this release cannot read."""
    if not isinstance(stated, int) or stated < 1:
        raise SofakeError(f"{what} needs a whole number as its format_version, and has {stated!r}. Check the file.")
    if stated > FORMAT_VERSION:
        raise SofakeError(
            f"{what} has format version {stated}, and this release reads up to {FORMAT_VERSION}. Upgrade sofake."
        )

"""Whether a row's licence lets it be published. This is a guard against mistakes, and no legal advice."""

import re
from collections.abc import Collection, Mapping

from sofake.core.errors import SofakeError

_FORBIDDING = re.compile(r"\bnd\b|no ?deriv|all rights reserved|proprietary|\bnot?\b(?! known copyright| copyright)")
_ALLOWING = re.compile(
    r"cc ?0|cc by|attribution|creative commons attribution|public domain|pdm\b|no (known )?copyright restrictions"
    r"|mit\b|apache|bsd|cdla|odc by|odbl|united states government work"
)
_HUB_NAMES = {
    "cc0-1.0",
    "cc-by-2.0",
    "cc-by-4.0",
    "cc-by-sa-4.0",
    "cc-by-nc-4.0",
    "cc-by-nc-sa-4.0",
    "mit",
    "apache-2.0",
}


def may_publish(license: str) -> bool:
    """Only if every part is a licence known to allow sharing changed copies."""
    parts = [re.sub(r"[\W_]+", " ", part.lower()).strip() for part in re.split(r" AND |[,;]", license)]
    return all(_ALLOWING.match(part) and not _FORBIDDING.search(part) for part in parts)


def check_licenses(rows_by_license: Mapping[str, int]) -> None:
    if barred := {name: rows for name, rows in rows_by_license.items() if not may_publish(name)}:
        listed = ", ".join(f"{name} ({rows} rows)" for name, rows in list(barred.items())[:5])
        raise SofakeError(
            f"The dataset would be public, and these licences are missing or not known to allow that: {listed}. "
            "Keep it private, state the licences in its recipe, or pass --override-licenses if you hold the rights."
        )


def hub_license(licenses: Collection[str]) -> str:
    """The value for a card's metadata, where the Hub accepts only its own names."""
    names = {re.sub(r"\s+", "-", license.lower()) for license in licenses}
    return names.pop() if len(names) == 1 and names <= _HUB_NAMES | {"unknown"} else "other"

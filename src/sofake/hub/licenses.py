"""Whether a row's licence lets it be published. This is a guard against mistakes, and no legal advice."""

import re
from collections.abc import Collection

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


def hub_license(licenses: Collection[str]) -> str:
    """The value for a card's metadata, where the Hub accepts only its own names."""
    names = {re.sub(r"\s+", "-", license.lower()) for license in licenses}
    return names.pop() if len(names) == 1 and names <= _HUB_NAMES | {"unknown"} else "other"

"""Verdicts as lines for a person to read."""

from collections.abc import Iterator
from typing import Any


def verdict_lines(verdict: dict[str, Any]) -> Iterator[str]:
    label = verdict["label"]
    if label is None:
        yield f"{verdict['path']}: no verdict: {verdict['error']}"
        return
    chance = (verdict["scores"] or {}).get(label)
    details = [
        *([f"{chance:.0%}"] if chance is not None else []),
        *(["uncertain"] if verdict["uncertain"] else []),
        *(["region {:.0f},{:.0f} to {:.0f},{:.0f}".format(*verdict["bbox"])] if verdict["bbox"] else []),
    ]
    yield f"{verdict['path']}: {', '.join([label, *details])}"
    if verdict["explanation"]:
        yield f"    {verdict['explanation']}"

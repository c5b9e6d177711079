"""Verdicts as the rows of a JSON Lines or CSV file."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from sofake.core.text import csv_text
from sofake.imaging.boxes import CORNERS
from sofake.schema.labels import FAKE, LABELS

VerdictRow = dict[str, Any]
"""What `sofake.detect` yields: a file's `path`, and its verdict as `Verdict.to_dict` gives it."""

_SCORES = tuple(f"score_{label}" for label in (*LABELS, FAKE))
COLUMNS: tuple[str, ...] = ("path", "label", *_SCORES, "uncertain", *CORNERS, "mask", "explanation", "error", "note")
COLUMNS += ("status", "summary", "warnings")


def json_line(row: VerdictRow) -> str:
    """One line of JSON Lines."""
    return json.dumps(row) + "\n"


def csv_line(row: VerdictRow) -> str:
    """One record of CSV, without `evidence` and `answer`. No cell can run as a formula."""
    scores = {f"score_{label}": score for label, score in (row["scores"] or {}).items()}
    corners = dict(zip(CORNERS, row["bbox"] or (), strict=False))
    cells = row | scores | corners | {"warnings": " ".join(row["warnings"])}
    return csv_text([[cells.get(name) for name in COLUMNS]])


class TableFormat(NamedTuple):
    header: str
    line: Callable[[VerdictRow], str]


FORMATS = {"jsonl": TableFormat("", json_line), "csv": TableFormat(",".join(COLUMNS) + "\r\n", csv_line)}

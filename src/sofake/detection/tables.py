"""Verdicts as the rows of a JSON Lines or CSV file."""

import csv
import json
from typing import Any, TextIO

from sofake.core.boxes import CORNERS
from sofake.core.labels import FAKE, LABELS
from sofake.core.text import spreadsheet_text

VerdictRow = dict[str, Any]
"""What `sofake.detect` yields: a file's `path`, and its verdict as `Verdict.to_dict` gives it."""

_SCORES = tuple(f"score_{label}" for label in (*LABELS, FAKE))
_COLUMNS = ("path", "label", *_SCORES, "uncertain", *CORNERS, "mask", "explanation", "error", "note")
_COLUMNS += ("status", "summary", "warnings")


class JsonLinesTable:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def add(self, row: VerdictRow) -> None:
        self._file.write(json.dumps(row) + "\n")


class CsvTable:
    """It leaves out `evidence` and `answer`. No cell can run as a formula."""

    def __init__(self, file: TextIO) -> None:
        self._writer = csv.DictWriter(file, _COLUMNS, extrasaction="ignore")
        self._writer.writeheader()

    def add(self, row: VerdictRow) -> None:
        scores = {f"score_{label}": score for label, score in (row["scores"] or {}).items()}
        corners = dict(zip(CORNERS, row["bbox"] or (), strict=False))
        cells = row | scores | corners | {"warnings": " ".join(row["warnings"])}
        self._writer.writerow({name: spreadsheet_text(value) for name, value in cells.items()})


TABLES: dict[str, type[JsonLinesTable | CsvTable]] = {"jsonl": JsonLinesTable, "csv": CsvTable}

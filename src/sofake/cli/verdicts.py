"""Verdicts as lines for a person to read."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from sofake.core.text import terminal_text

if TYPE_CHECKING:
    from sofake.detection.tables import VerdictRow


def print_verdicts(rows: Iterable["VerdictRow"], as_json: bool, stdout: TextIO) -> int:
    """Print each verdict as it comes, and return the exit code."""
    failed, note, last_warnings = False, None, None
    for row in rows:
        lines = [json.dumps(row)] if as_json else map(terminal_text, _lines(row, row["warnings"] == last_warnings))
        print("\n".join(lines), file=stdout, flush=True)
        failed = failed or row["error"] is not None
        note, last_warnings = note or row["note"], row["warnings"]
    if note and not as_json:
        print(f"\n{terminal_text(note)}", file=stdout)
    return int(failed)


def _lines(row: "VerdictRow", same_warnings: bool) -> Iterator[str]:
    from sofake.schema.verdicts import HEADINGS  # not at the top, where it would cost `--help` the import of NumPy

    yield f"{HEADINGS[row['status']]}: {row['path']}"
    yield f"    {row['summary']}"
    if row["explanation"]:
        yield f"    {row['explanation']}"
    if row["bbox"]:
        yield "    Region: {:.0f},{:.0f} to {:.0f},{:.0f}".format(*row["bbox"])
    for evidence in row["evidence"]:
        if not evidence["error"] and evidence["summary"] != row["summary"]:
            yield f"    {evidence['source']}: {evidence['summary']}"
    if same_warnings and len(row["warnings"]) > 1:
        yield "    Warnings: as above."
    else:
        yield from (f"    Warning: {warning}" for warning in row["warnings"])

"""Verdicts on files and folders, and the output folder that keeps them."""

import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sofake.core.files import exclusive, file_stamp, write_file
from sofake.core.folders import image_files, printable
from sofake.core.hashing import digest
from sofake.core.images import encode, open_image, shrink
from sofake.core.masks import Mask, mask_png, overlay
from sofake.core.verdicts import Verdict
from sofake.detection.detector import Detector
from sofake.detection.journal import Journal, open_journal
from sofake.detection.tables import TABLES, VerdictRow

_MASKS, _OVERLAYS, _UNFINISHED = "masks", "overlays", ".unfinished"


def list_files(given: Sequence[Path], out: Path | None = None) -> Iterator[Path]:
    """Each file that is named, and the images below each folder, but not the pictures that a run wrote to `out`."""
    own = {os.path.realpath(out / name) for name in (_MASKS, _OVERLAYS)} if out else set()
    for path in given:
        if path.is_dir():
            yield from (file for file in image_files(path) if not own or os.path.realpath(file.parent) not in own)
        else:
            yield path


def judge_files(detector: Detector, files: Iterable[Path]) -> Iterator[tuple[Path, Verdict]]:
    names, images = itertools.tee(files)
    return zip(names, detector.stream(images), strict=True)


def verdict_row(path: Path, verdict: Verdict, mask: str | None = None) -> VerdictRow:
    return {"path": printable(path)} | verdict.to_dict(mask)


def judge_into(table: Path, detector: Detector, files: Iterable[Path]) -> Iterator[VerdictRow]:
    """Yield each file's row, and write them all to `table`, with the masks and overlays beside it.

    The table appears when the last row has been taken. Until then the rows are in a journal, and a later call for the
    same folder takes from it those of the files that have not changed.
    """
    work = table.parent / _UNFINISHED
    with exclusive(work), open_journal(work / "journal.sqlite", detector.panel.fingerprint) as journal:
        with (work / table.name).open("w", encoding="utf-8", errors="replace", newline="") as file:
            rows = TABLES[table.suffix[1:]](file)
            for row in _resumed(journal, detector, files, table.parent):
                rows.add(row)
                yield row
            file.flush()
            os.fsync(file.fileno())
        (work / table.name).replace(table)
    shutil.rmtree(work)


def _resumed(journal: Journal, detector: Detector, files: Iterable[Path], out: Path) -> Iterator[VerdictRow]:
    keyed = ((path, digest(printable(path), file_stamp(path))) for path in files)
    looked_up = ((path, key, _kept_row(journal, key, out)) for path, key in keyed)
    for is_new, stretch in itertools.groupby(looked_up, key=lambda found: found[2] is None):
        if not is_new:
            yield from (row for _, _, row in stretch if row)
            continue
        waiting, ahead = itertools.tee(stretch)
        for (path, key, _), verdict in zip(waiting, detector.stream(path for path, _, _ in ahead), strict=True):
            mask = None if verdict.mask is None else _save_pictures(path, verdict.mask, out)
            row = verdict_row(path, verdict, mask)
            if verdict.status and not any(evidence.failed for evidence in verdict.evidence):  # a failure may pass
                journal.put(key, row)
            yield row


def _kept_row(journal: Journal, key: str, out: Path) -> VerdictRow | None:
    row = journal.get(key)
    if not isinstance(row, dict) or (row["mask"] and not (out / str(row["mask"])).exists()):
        return None
    return row


def _save_pictures(path: Path, mask: Mask, out: Path) -> str:
    """Returns the mask's path in `out`."""
    name = f"{printable(path.stem)[:50]}-{digest(printable(path.resolve()))[:8]}"  # folders may share file names
    write_file(out / _MASKS / f"{name}.png", mask_png(mask))
    shown = overlay(shrink(open_image(path), 2048), mask)
    write_file(out / _OVERLAYS / f"{name}.jpg", encode(shown, "JPEG", quality=90))
    return f"{_MASKS}/{name}.png"

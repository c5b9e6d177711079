"""Verdicts on files and folders, and the output folder that keeps them."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sofake.core.files import exclusive, file_stamp, write_file
from sofake.core.folders import image_files, printable, real_path
from sofake.core.hashing import digest, file_digest
from sofake.detection.detector import Detector
from sofake.detection.tables import FORMATS, VerdictRow
from sofake.imaging.images import encode, open_image, shrink
from sofake.imaging.masks import Mask, mask_png, overlay, read_mask
from sofake.schema.verdicts import Verdict
from sofake.storage.disk_dict import DiskDict, open_disk_dict

_MASKS, _OVERLAYS, _UNFINISHED = "masks", "overlays", ".unfinished"


class FileVerdict(NamedTuple):
    path: Path
    row: VerdictRow
    mask: Mask | None


class _Lookup(NamedTuple):
    path: Path
    key: str
    stored: FileVerdict | None


def list_files(given: Sequence[Path], out: Path | None = None) -> Iterator[Path]:
    """Each file that is named, and the images below each folder, but not the pictures that a run wrote to `out`."""
    own = {real_path(out / name) for name in (_MASKS, _OVERLAYS)} if out else set()
    for path in given:
        if path.is_dir():
            yield from (file for file in image_files(path) if not own or real_path(file.parent) not in own)
        else:
            yield path


def judge_files(detector: Detector, files: Iterable[Path]) -> Iterator[FileVerdict]:
    """Judge each file, and keep nothing."""
    paths, images = itertools.tee(files)
    for path, verdict in zip(paths, detector.stream(images), strict=True):
        yield FileVerdict(path, _row(path, verdict, None), verdict.mask)


def judge_into(table: Path, detector: Detector, files: Iterable[Path]) -> Iterator[FileVerdict]:
    """Judge each file, and write all the rows to `table`, with the masks and overlays beside it.

    The table appears when the last row has been taken. Until then the rows are in a journal, and a later call for the
    same folder takes from it those of the files that have not changed.
    """
    work, table_format = table.parent / _UNFINISHED, FORMATS[table.suffix[1:]]
    with exclusive(work), open_disk_dict(work / "journal.sqlite") as journal:
        with (work / table.name).open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.write(table_format.header)
            for judged in _resumed(journal, detector, files, table.parent):
                file.write(table_format.line(judged.row))
                yield judged
            file.flush()
            os.fsync(file.fileno())
        (work / table.name).replace(table)
    shutil.rmtree(work)


def _row(path: Path, verdict: Verdict, mask: str | None) -> VerdictRow:
    return {"path": printable(path)} | verdict.to_dict(mask)


def _resumed(journal: DiskDict, detector: Detector, files: Iterable[Path], out: Path) -> Iterator[FileVerdict]:
    lookups = (_look_up(journal, detector, path, out) for path in files)
    for is_new, stretch in itertools.groupby(lookups, key=lambda lookup: lookup.stored is None):
        if not is_new:
            yield from (lookup.stored for lookup in stretch if lookup.stored)
            continue
        waiting, ahead = itertools.tee(stretch)
        for lookup, verdict in zip(waiting, detector.stream(each.path for each in ahead), strict=True):
            mask = None if verdict.mask is None else _save_pictures(lookup.path, verdict.mask, out)
            row = _row(lookup.path, verdict, mask)
            if verdict.status and not any(evidence.failed for evidence in verdict.evidence):  # a failure may pass
                journal.put(lookup.key, row)
            yield FileVerdict(lookup.path, row, verdict.mask)


def _look_up(journal: DiskDict, detector: Detector, path: Path, out: Path) -> _Lookup:
    key = digest(detector.fingerprint, printable(path), _version_of(path))
    row = journal.get(key)
    if not isinstance(row, dict) or (row["mask"] and not (out / row["mask"]).exists()):
        return _Lookup(path, key, None)
    return _Lookup(path, key, FileVerdict(path, row, row["mask"] and read_mask(out / row["mask"])))


def _version_of(path: Path) -> object:
    """A hash of the file's content. A pipe can be read only once, so it goes by its time."""
    with contextlib.suppress(OSError):
        if path.is_file():
            return file_digest(path)
    return file_stamp(path)


def _save_pictures(path: Path, mask: Mask, out: Path) -> str:
    """Returns the mask's path in `out`."""
    name = f"{printable(path.stem)[:50]}-{digest(printable(real_path(path)))[:8]}"  # folders may share file names
    write_file(out / _MASKS / f"{name}.png", mask_png(mask))
    shown = overlay(shrink(open_image(path), 2048), mask)
    write_file(out / _OVERLAYS / f"{name}.jpg", encode(shown, "JPEG", quality=90))
    return f"{_MASKS}/{name}.png"

"""The masks and overlays in the output folder of `sofake detect`."""

import contextlib
import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from sofake.core.files import write_file
from sofake.core.folders import printable, real_path
from sofake.core.hashing import digest, file_digest
from sofake.detection.tables import FORMATS
from sofake.imaging.images import encode, open_image, shrink
from sofake.imaging.masks import Mask, mask_png, overlay
from sofake.storage.disk_dict import open_disk_dict

MASKS, OVERLAYS = "masks", "overlays"

_OUR_MASK = re.compile(rf"{MASKS}/[^/]*-[0-9a-f]{{8}}\.png")


def save_pictures(image: Path, mask: Mask, out: Path, log: Path) -> str:
    """Returns the mask's path in `out`. That goes into `log` first, so a stopped run's pictures are known as ours."""
    name = f"{printable(image.stem)[:50]}-{digest(printable(real_path(image)))[:8]}"  # folders may share file names
    mask_name = f"{MASKS}/{name}.png"
    with log.open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps({"mask": mask_name}))  # the line before may have been cut short
    mask_file, overlay_file = _files_of(mask_name, out)
    write_file(mask_file, mask_png(mask))
    if not image.is_fifo():  # which cannot be read again
        shown = overlay(shrink(open_image(image), 2048), mask)
        write_file(overlay_file, encode(shown, "JPEG", quality=90))
    return mask_name


def picture_digests(mask_name: str | None, out: Path) -> list[str | None]:
    """Of a row's mask and its overlay. None stands for a file that is not there."""
    files = _files_of(mask_name, out) if mask_name else ()
    return [file_digest(file) if file.is_file() else None for file in files]


def remove_stale_pictures(table: Path, new_table: Path, log: Path) -> None:
    """Delete the pictures that `table` or `log` names, unless `new_table` or the table in another format does too.

    No other file is touched, whatever its name.
    """
    other_tables = {table.with_suffix(f".{format}") for format in FORMATS} - {table}
    with open_disk_dict() as in_use:
        for kept in (new_table, *other_tables):
            for mask_name in _masks_named_in(kept):
                in_use.add(mask_name, True)
        for earlier in (table, log):
            for mask_name in _masks_named_in(earlier):
                if not in_use.get(mask_name):
                    for file in _files_of(mask_name, table.parent):
                        file.unlink(missing_ok=True)


def _files_of(mask_name: str, out: Path) -> tuple[Path, Path]:
    return out / mask_name, out / OVERLAYS / f"{Path(mask_name).stem}.jpg"


def _masks_named_in(table: Path) -> Iterator[str]:
    """A user may have edited the table, so only names of the form that we give are taken from it."""
    if not table.is_file():
        return
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))  # or a long explanation would hide the rows after it
    with table.open(encoding="utf-8", errors="replace", newline="") as file, contextlib.suppress(csv.Error):
        rows = csv.DictReader(file) if table.suffix == ".csv" else map(_json_row, file)
        for row in rows:
            if isinstance(row, dict) and _OUR_MASK.fullmatch(str(row.get("mask"))):
                yield row["mask"]


def _json_row(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None

"""Verdicts on new images."""

import contextlib
import csv
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from sofake.core.boxes import CORNERS
from sofake.core.errors import SofakeError
from sofake.core.files import PathLike, atomic, check_absent, write_file
from sofake.core.folders import check_has_images, image_files, printable
from sofake.core.hashing import digest
from sofake.core.images import encode, open_image, shrink
from sofake.core.labels import FAKE, LABELS
from sofake.core.masks import mask_png, overlay
from sofake.core.names import POLICY
from sofake.core.text import spreadsheet_text
from sofake.core.verdicts import Verdict
from sofake.models.detectors.base import Detector
from sofake.models.detectors.spec import DetectorSpec

_CSV_COLUMNS = (
    "path",
    "label",
    *(f"score_{name}" for name in (*LABELS, FAKE)),
    "uncertain",
    *CORNERS,
    "mask",
    "explanation",
    "error",
    "note",
)


def load_detector(
    model: PathLike,
    *,
    explain: str = "always",
    false_alarm_rate: float | None = None,
    mask_from: str | None = None,
    device: str | None = None,
    endpoint: str | None = None,
    label_map: Mapping[str, str] | None = None,
) -> Detector:
    """A detector from a folder or a Hub id. Call it with a path, bytes, a PIL image, or a list of those.

    `explain` says when a guided model's language model runs: `never`, `flagged` or `always`. `false_alarm_rate` moves
    the head's threshold so that about that share of real images is flagged. `mask_from` is `sam2` or `heat_map`.
    """
    return DetectorSpec(
        str(model), device, explain, false_alarm_rate, mask_from, endpoint, label_map=label_map or {}
    ).load()


def detect(
    paths: PathLike | Iterable[PathLike],
    *,
    model: PathLike | Detector = POLICY,
    out: PathLike | None = None,
    format: str = "jsonl",
    replace: bool = False,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """Yield a verdict for each file, and for each image below each folder. `options` are `load_detector`'s.

    With `out`, that folder gets `masks/`, `overlays/` and, once the iterator is used up, `verdicts.jsonl` or `.csv`.
    """
    given = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]  # type: ignore[union-attr]
    for path in given:
        if path.is_dir():
            check_has_images(path)
    if not any(path.exists() for path in given):
        raise SofakeError(f"There is no file or folder {given[0] if given else 'to look at'}. Check the path.")
    if format not in ("jsonl", "csv"):
        raise SofakeError(f"Unknown format '{format}'. Choose jsonl or csv.")
    table = None if out is None else Path(out, f"verdicts.{format}")
    if table:
        check_absent(table, replace)
    detector = model if isinstance(model, Detector) else load_detector(model, **options)
    return _verdicts(detector, given, table)


def serve(model: PathLike = POLICY, *, port: int | None = None, block: bool = True, **options: Any) -> Any:
    """Serve the demo page on loopback, and return it. `options` are `load_detector`'s."""
    from sofake.hub.demo import launch

    return launch(load_detector(model, **options), port=port, block=block)


def _verdicts(detector: Detector, given: list[Path], table: Path | None) -> Iterator[dict[str, Any]]:
    # A run that writes inside a folder that it reads must not go on to examine its own overlays.
    own = [(table.parent / name).resolve() for name in ("masks", "overlays")] if table else []
    below = (file for path in given for file in (image_files(path) if path.is_dir() else [path]))
    names, sources = itertools.tee(file for file in below if file in given or file.resolve().parent not in own)
    with contextlib.ExitStack() as stack:
        write = None
        if table:
            partial = stack.enter_context(atomic(table))
            write = _writer(
                stack.enter_context(partial.open("w", encoding="utf-8", errors="replace", newline="")), table.suffix
            )
        for path, verdict in zip(names, detector.stream(sources), strict=True):
            record = {"path": printable(path)} | verdict.to_dict(
                _save_pictures(path, verdict, table.parent) if table else None
            )
            if write:
                write(record)
            yield record


def _save_pictures(path: Path, verdict: Verdict, folder: Path) -> str | None:
    if verdict.mask is None:
        return None
    name = f"{printable(path.stem)[:50]}-{digest(printable(path.resolve()))[:8]}"  # folders may share file names
    write_file(folder / "masks" / f"{name}.png", mask_png(verdict.mask))
    write_file(
        folder / "overlays" / f"{name}.jpg",
        encode(overlay(shrink(open_image(path), 2048), verdict.mask), "JPEG", quality=90),
    )
    return f"masks/{name}.png"


def _writer(file: TextIO, suffix: str) -> Callable[[dict[str, Any]], object]:
    if suffix == ".jsonl":
        return lambda record: file.write(json.dumps(record) + "\n")
    rows = csv.DictWriter(file, _CSV_COLUMNS, extrasaction="ignore")
    rows.writeheader()

    def write(record: dict[str, Any]) -> None:
        scores = {f"score_{name}": value for name, value in (record["scores"] or {}).items()}
        cells = record | scores | dict(zip(CORNERS, record["bbox"] or (), strict=False))
        rows.writerow({name: spreadsheet_text(value) for name, value in cells.items()})

    return write

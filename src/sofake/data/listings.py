"""Sources that list files: class folders and manifests."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sofake.core.errors import SofakeError
from sofake.core.files import file_stamp
from sofake.core.folders import (
    all_files,
    check_has_images,
    image_files,
    is_clutter,
    is_link_to_parent,
    printable,
    real_path,
)
from sofake.core.hashing import digest
from sofake.core.labels import FAKE, REAL, TAMPERED, known_label
from sofake.data.layout import NAME, PLACE, Layout, Mappings
from sofake.data.source import PART_ROWS, ListedPart, Source, known_split
from sofake.data.tables import Record, beside, read_table, refuse_repeats

logger = logging.getLogger(__name__)


def folder_source(root: Path, mappings: Mappings) -> Source:
    """`real/`, `full_synthetic/`, `tampered/` and `masks/`, with or without split folders above them."""
    check_has_images(root)
    folders = _subfolders(root)
    splits = [(name, _subfolders(folder)) for folder in folders if (name := known_split(folder.name))]
    for folder in folders:
        if splits and not known_split(folder.name) and any(image_files(folder)):
            raise SofakeError(
                f"{root} has '{folder.name}' beside its splits. Name it train, validation or test, or move it."
            )
    layout = Layout(("image", "label", "mask", "generator", "split"), replace(mappings, columns={}))
    records: list[Record] = []
    for split, class_folders in splits or [("test", folders)]:
        records += _class_records(root, class_folders, split, layout)
    if not records:
        raise SofakeError(
            f"{root} has no class folders. Put its images in real/, full_synthetic/ and tampered/, "
            "or list them in a manifest."
        )
    return _listed(root, layout, records)


def manifest_source(path: Path, mappings: Mappings) -> Source:
    records = list(read_manifest(path, mappings))
    if not records:
        raise SofakeError(f"{path} lists no images.")
    columns = dict.fromkeys(name for record in records for name in record if name not in (NAME, PLACE))
    layout = Layout(tuple(columns), mappings)
    layout.check(path)
    refuse_repeats(path, ((layout.text(row, "split"), name) for row in records if (name := layout.text(row, "id"))))
    return _listed(path, layout, records)


def read_manifest(path: Path, mappings: Mappings) -> Iterator[Record]:
    """A manifest's rows, with the names of their images and masks turned into paths."""
    for number, record in enumerate(read_table(path, {*mappings.names("image"), *mappings.names("label")})):
        layout = Layout(tuple(record), mappings)
        name = layout.text(record, "image")
        for column in layout.columns_for("image", "mask"):
            if isinstance(record[column], str):
                record[column] = beside(path, record[column])
        yield record | {NAME: name, PLACE: f"{number}:{name}"}


def _subfolders(parent: Path) -> list[Path]:
    folders = []
    for path in sorted(path for path in parent.iterdir() if not is_clutter(path.name)):
        if is_link_to_parent(path) or not path.exists():
            logger.warning("Passed over %s: it is a link to a parent, or to nothing.", printable(path))
        elif path.is_dir():
            folders.append(path)
    return folders


def _class_records(root: Path, folders: list[Path], split: str, layout: Layout) -> Iterator[Record]:
    mask_folders = [folder for folder in folders if folder.name.lower() in ("mask", "masks")]
    classes = [folder for folder in folders if folder not in mask_folders]
    if not layout.mappings.labels and not any(known_label(folder.name) or folder.name.isdigit() for folder in classes):
        return
    masks = {
        (path.parent.relative_to(folder), path.stem.removesuffix("_mask")): real_path(path)
        for folder in mask_folders
        for path in all_files(folder)
    }
    for folder in classes:
        label = layout.label({"label": folder.name})
        for path in image_files(folder):
            inner, name = path.relative_to(folder), printable(path.relative_to(root))
            # Generators' folders may share file names, so a mask in a subfolder serves that subfolder alone.
            places = (inner.parent, folder.name / inner.parent, Path())
            mask = next((masks[place, path.stem] for place in places if (place, path.stem) in masks), None)
            yield {
                "image": real_path(path),
                "label": folder.name,
                "mask": mask if label in (TAMPERED, FAKE) else None,
                NAME: name,
                "generator": printable(inner.parts[0]) if len(inner.parts) > 1 and label != REAL else None,
                "split": split,
                PLACE: name,
            }


def _listed(path: Path, layout: Layout, records: list[Record]) -> Source:
    by_split: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        split = layout.text(record, "split") or "test"
        if known_split(split) is None:
            raise SofakeError(f"{path} names the split '{split}'. Use train, validation or test.")
        by_split[known_split(split) or split].append(record)
    parts = [
        ListedPart(f"{split}-{start}", split, layout, rows[start : start + PART_ROWS])
        for split, rows in by_split.items()
        for start in range(0, len(rows), PART_ROWS)
    ]
    stamps = [[file_stamp(value) if isinstance(value, Path) else value for value in row.values()] for row in records]
    return Source(printable(path.resolve().name), parts, digest(stamps, dict(layout.mappings.labels)))

"""Sources that list files: class folders and manifests."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sofake.core.errors import SofakeError
from sofake.core.files import file_stamp
from sofake.core.folders import check_has_images, image_files, is_clutter, printable
from sofake.core.hashing import digest
from sofake.core.labels import FAKE, REAL, TAMPERED, known_label
from sofake.data.layout import Layout, Mappings
from sofake.data.source import PART_ROWS, ListedPart, Source, known_split
from sofake.data.tables import Record, beside, read_table, refuse_repeats


def folder_source(root: Path, mappings: Mappings) -> Source:
    """`real/`, `full_synthetic/`, `tampered/` and `masks/`, with or without split folders above them."""
    check_has_images(root)
    splits = [(name, folder) for folder in _folders(root) if (name := known_split(folder.name))]
    if splits and (others := [f.name for f in _folders(root) if not known_split(f.name) and any(image_files(f))]):
        raise SofakeError(f"{root} has '{others[0]}' beside its splits. Name it train, validation or test, or move it.")
    splits = splits or [("test", root)]
    layout = Layout(("image", "label", "mask", "generator", "split"), replace(mappings, columns={}))
    records = [record for split, folder in splits for record in _class_records(root, folder, split, layout)]
    if not records:
        raise SofakeError(
            f"{root} has no class folders. Put its images in real/, full_synthetic/ and tampered/, "
            "or list them in a manifest."
        )
    return _listed(root, layout, records)


def manifest_source(path: Path, mappings: Mappings) -> Source:
    records = list(read_table(path, {*mappings.names("image"), *mappings.names("label")}))
    if not records:
        raise SofakeError(f"{path} lists no images.")
    layout = Layout(tuple(dict.fromkeys(name for record in records for name in record)), mappings)
    layout.check(path)
    refuse_repeats(path, ((layout.text(row, "split"), name) for row in records if (name := layout.text(row, "id"))))
    for number, record in enumerate(records):
        name = layout.text(record, "image")
        for column in layout.columns_for("image", "mask"):
            if isinstance(record.get(column), str):
                record[column] = beside(path, record[column])
        record |= {"_name": name, "_place": f"{number}:{name}"}
    return _listed(path, layout, records)


def _folders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not is_clutter(path.name))


def _class_records(root: Path, parent: Path, split: str, layout: Layout) -> Iterator[Record]:
    folders = _folders(parent)
    mask_folders = [folder for folder in folders if folder.name.lower() in ("mask", "masks")]
    classes = [folder for folder in folders if folder not in mask_folders]
    if not layout.mappings.labels and not any(known_label(folder.name) or folder.name.isdigit() for folder in classes):
        return
    masks = {
        (path.parent.relative_to(folder), path.stem.removesuffix("_mask")): path.resolve()
        for folder in mask_folders
        for path in image_files(folder)
    }
    for folder in classes:
        label = layout.label({"label": folder.name})
        for path in image_files(folder):
            inner, name = path.relative_to(folder), printable(path.relative_to(root))
            # Generators' folders may share file names, so a mask in a subfolder serves that subfolder alone.
            places = (inner.parent, folder.name / inner.parent, Path())
            mask = next((masks[place, path.stem] for place in places if (place, path.stem) in masks), None)
            yield {
                "image": path.resolve(),
                "label": folder.name,
                "mask": mask if label in (TAMPERED, FAKE) else None,
                "_name": name,
                "generator": inner.parts[0] if len(inner.parts) > 1 and label != REAL else None,
                "split": split,
                "_place": name,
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
    return Source(path.resolve().name, parts, digest(stamps, dict(layout.mappings.labels)))

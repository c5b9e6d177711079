"""How a source's columns and labels map onto ours."""

import functools
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

from sofake.core.errors import BadInput, SofakeError, suggest
from sofake.core.folders import shareable_name
from sofake.core.hashing import digest
from sofake.data.parquet_schema import TEXT_COLUMNS
from sofake.imaging.boxes import read_box
from sofake.imaging.conventions import Conventions, OptionNames
from sofake.imaging.images import read_bytes
from sofake.imaging.jpeg import with_end_marker
from sofake.schema.labels import FAKE, LABELS, REAL, TAMPERED, read_label
from sofake.schema.sample import Provenance, Sample

TableRow = dict[str, Any]
"""A row of a table, by column name, as Arrow or the user's file gives it."""
ClassNames = dict[str, tuple[str, ...]]
"""For each `ClassLabel` column, by its `column_name`, the names of its integers."""

# Columns that the readers of folders and manifests add: the image's name as listed, the row's place, and its subset.
NAME = "_name"
PLACE = "_place"
SUBSET = "_subset"

# For each field, the columns that may hold it, in order of preference.
_COLUMNS: dict[str, tuple[str, ...]] = {
    "image": ("image", "path", "image_path", "file", "file_name", "filename", "image_file_name"),
    "label": ("label",),
    "mask": ("mask", "mask_path", "mask_file_name"),
    "subset": (SUBSET,),
    "id": ("id", "img_id"),
    "file": ("filename", "file_name", "file", "path", "image_path", "image"),
    "split": ("split",),
    **{name: (name,) for name in (*TEXT_COLUMNS, "group", "bbox", "editor", "provenance")},
    **{name: (name,) for name in ("platform", "community", "url", "post_id", "text")},
    "source": ("source", "source_platform", "source_name", "platform"),
    "license": ("license", "licence"),
}
_SID_COLUMNS = {"img_id", "image", "mask", "width", "height", "label"}
_OUR_COLUMNS = {"id", "image", "label", "mask", "bbox", "group", "provenance"}


def column_name(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


@dataclass(frozen=True)
class ReadOptions:
    """What the user said: `columns` from our field to their column, `labels` from their label to ours."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    allow_fake: bool = False
    """Whether a row may be labelled just `fake`, as in two-class data. Its label is then `FAKE`."""
    conventions: Conventions = field(default_factory=Conventions)
    option_names: OptionNames = field(default_factory=OptionNames)
    label_flag: str = "--label-map"
    """How the command in hand takes `labels`, for the advice in errors."""
    columns_flag: str = "--columns"

    def __post_init__(self) -> None:
        for name in self.columns:
            if name not in _COLUMNS:
                raise SofakeError(f"A column is named for the unknown field '{name}'. {suggest(name, _COLUMNS)}")

    def version_of(self, files_version: str) -> str:
        """The version of the rows that these files give, since what is said of masks and boxes changes them."""
        stated = self.conventions
        if stated.mask_color or stated.exif_frame:
            files_version = digest(files_version, stated.mask_color, stated.exif_frame)
        return digest(files_version, stated.box_frame) if stated.box_frame else files_version

    def names(self, field: str) -> tuple[str, ...]:
        return (column_name(self.columns[field]),) if field in self.columns else _COLUMNS[field]


@dataclass(frozen=True)
class ColumnMap:
    """One table's schema. `class_names` are the names of its integer labels, where it states them."""

    columns: Collection[str]
    read_options: ReadOptions = field(default_factory=ReadOptions)
    class_names: tuple[str, ...] = ()

    @classmethod
    def checked(cls, name: object, columns: Iterable[str], class_names: ClassNames, read_options: ReadOptions) -> Self:
        """The schema of a table, which is refused if it lacks an image, a label or a column that the user named."""
        column_map = cls(tuple(columns), read_options)
        for wanted in ("image", "label", *read_options.columns):
            if not column_map.columns_for(wanted):
                raise SofakeError(
                    f"{name} has no column for '{wanted}'. Its columns are: {', '.join(column_map.columns)}. "
                    f"Name the right one with {read_options.columns_flag} {wanted}=NAME."
                )
        label_column = column_name(column_map.columns_for("label")[0])
        return replace(column_map, class_names=class_names.get(label_column, ()))

    @functools.cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {column_name(column): column for column in self.columns}

    def columns_for(self, *fields: str) -> list[str]:
        """The table's columns that may hold these fields, the preferred ones first."""
        names = (name for field in fields for name in self.read_options.names(field))
        return [self._by_plain_name[name] for name in names if name in self._by_plain_name]

    def value(self, record: TableRow, field: str) -> Any:
        return next((record[name] for name in self.columns_for(field) if record.get(name) is not None), None)

    def text(self, record: TableRow, field: str) -> str | None:
        """A field as text. Of a list, such as an image's captions, the first."""
        for column in self.columns_for(field):
            value = record.get(column)
            value = value[0] if value and isinstance(value, list) else value
            if isinstance(value, str | int | float) and str(value) not in ("", "nan"):
                return str(value)
        return None

    def label(self, record: TableRow) -> str:
        value = self.value(record, "label")
        names = self.class_names
        if not names and not self.read_options.labels and set(self.columns) == _SID_COLUMNS:
            names = LABELS
        if names and isinstance(value, int) and str(value) not in self.read_options.labels:
            value = names[value] if 0 <= value < len(names) else None
        if value is None:
            raise BadInput("the row has no label")
        read_options = self.read_options
        label = read_label(value, read_options.labels, allow_fake=read_options.allow_fake, flag=read_options.label_flag)
        return TAMPERED if label == FAKE and _has_content(self.value(record, "mask")) else label

    def generator(self, record: TableRow, label: str) -> str | None:
        if label == REAL:
            return None
        editor = self.text(record, "editor") if label == TAMPERED else None
        return editor or self.text(record, "generator")

    def sample(self, record: TableRow, place: str) -> Sample:
        """The record in our terms, with its image and mask as they came. `place` is unique within the source."""
        label, image, mask = self.label(record), self.value(record, "image"), self.value(record, "mask")
        if image is None:
            raise BadInput("the row has no image")
        if _is_link(record.get(NAME) or image):
            raise BadInput("the row has a link for an image, and no link is followed; download it and name the file")
        data = read_bytes(image)
        upstream_id = self.text(record, "id")
        if upstream_id and set(self.columns) >= _OUR_COLUMNS:
            row_id, provenance = upstream_id, _stored_provenance(self.value(record, "provenance"))
        else:
            row_id, provenance = digest(place, data), Provenance()
            if upstream_id:
                provenance["upstream_id"] = shareable_name(upstream_id)
            if file := self.file_name(record):
                provenance["file"] = file
            if subset := self.text(record, "subset"):
                provenance["subset"] = subset
        texts = {name: self.text(record, name) for name in TEXT_COLUMNS}
        return Sample(
            id=row_id,
            image=with_end_marker(data),
            label=label,
            group=self.text(record, "group") or row_id,
            mask=None if mask is None else _mask_bytes(mask),
            bbox=read_box(self.value(record, "bbox")),
            provenance=provenance,
            **texts | {"generator": self.generator(record, label)},
        )

    def file_name(self, record: TableRow) -> str | None:
        image = self.value(record, "image")
        name = record.get(NAME) or self.text(record, "file")
        name = name or (image.get("path") if isinstance(image, dict) else None)
        return shareable_name(name) if name else None


def _is_link(image: object) -> bool:
    name = image.get("path") if isinstance(image, dict) and not image.get("bytes") else image
    return isinstance(name, str) and "://" in name


def _has_content(cell: object) -> bool:
    """Whether a cell holds a file or names one. In Parquet a missing picture may also be empty, or a pair of nulls."""
    return any(cell.values()) if isinstance(cell, dict) else bool(cell)


def _mask_bytes(mask: Any) -> bytes:
    """A mask that is not there is passed on as an empty file, to be reported with the other faulty masks."""
    try:
        return read_bytes(mask)
    except BadInput:
        return b""


def _stored_provenance(text: object) -> Provenance:
    try:
        value = json.loads(str(text))
    except (ValueError, RecursionError):
        return {}
    return cast(Provenance, value) if isinstance(value, dict) else {}

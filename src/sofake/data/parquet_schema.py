"""A row as Parquet holds it."""

import json
from typing import Any

from sofake.core.hashing import digest
from sofake.schema.labels import LABELS
from sofake.schema.sample import Sample

ParquetRow = dict[str, Any]
"""A row as pyarrow takes and gives it."""

TEXT_COLUMNS = ("generator", "source", "category", "caption", "explanation", "license")


def features() -> Any:
    import datasets

    text = datasets.Value("string")
    return datasets.Features(
        id=text,
        image=datasets.Image(),
        label=datasets.ClassLabel(names=list(LABELS)),
        mask=datasets.Image(),
        bbox=datasets.List(datasets.Value("float64")),
        **dict.fromkeys((*TEXT_COLUMNS, "group", "provenance"), text),
    )


def stored_image(data: bytes | None) -> dict[str, Any] | None:
    return None if data is None else {"bytes": data, "path": None}  # a path could name the label


def to_row(sample: Sample) -> ParquetRow:
    return vars(sample) | {
        "image": stored_image(sample.image),
        "label": LABELS.index(sample.label),
        "mask": stored_image(sample.mask),
        "bbox": list(sample.bbox) if sample.bbox else None,
        "provenance": json.dumps(sample.provenance, sort_keys=True, default=str),
    }


def hash_with_row(earlier: str, row: ParquetRow) -> str:
    """The hash of a shard's rows so far, given that of the rows before this one."""
    mask = row["mask"]["bytes"] if row["mask"] else b""
    return digest(earlier, row["image"]["bytes"], mask, row | {"image": None, "mask": None})


def hash_with_shards(earlier: str | None, shards: list[tuple[str, str]]) -> str:
    """A config's content hash, given what it was before these shards were added, and each one's name and hash."""
    return digest(earlier, shards) if earlier else digest(shards)

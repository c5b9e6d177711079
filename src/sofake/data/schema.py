"""A row as Parquet holds it."""

import json
from typing import Any

from sofake.core.labels import LABELS
from sofake.core.records import Sample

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


def to_row(sample: Sample) -> dict[str, Any]:
    return vars(sample) | {
        "image": stored_image(sample.image),
        "label": LABELS.index(sample.label),
        "mask": stored_image(sample.mask),
        "bbox": list(sample.bbox) if sample.bbox else None,
        "provenance": json.dumps(sample.provenance, sort_keys=True, default=str),
    }

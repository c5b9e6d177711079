"""Small repositories laid out as the published datasets are."""

import io

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from sofake.imaging.images import encode
from sofake.schema.labels import LABELS
from support.pictures import block, photo
from support.servers.hub import Repo

SCHEMAS = {
    "set": ("saberzl/So-Fake-Set", "validation"),
    "ood": ("saberzl/So-Fake-OOD", "test_image"),
    "ood-first": ("saberzl/So-Fake-OOD", "test"),
    "ood-second": ("saberzl/So-Fake-OOD", "test"),
    "sid": ("saberzl/SID_Set", "validation"),
}
_ORDERS = {"ood-first": ["full_synthetic", "real", "tampered"], "ood-second": ["tampered", "full_synthetic", "real"]}


def pictures(count, size=(160, 128)):
    rng, mask = np.random.default_rng(0), encode(Image.fromarray(block().astype(np.uint8) * 128).resize(size))
    labels = [LABELS[index % 3] for index in rng.permutation(count)]
    return [
        {
            "image": encode(photo(index, size), "JPEG", quality=95),
            "mask": mask if label == "tampered" else None,
            "label": label,
            "generator": None if label == "real" else f"maker-{min(rng.geometric(0.4), 5)}",
            "filename": f"{label}_{index}.png",
        }
        for index, label in enumerate(labels)
    ]


def _record(schema, row):
    record = row | {name: row[name] and {"bytes": row[name], "path": None} for name in ("image", "mask")}
    if schema == "ood":
        tools = {"generator": None, "editor": row["generator"]} if row["label"] == "tampered" else {"editor": None}
        return (
            record
            | tools
            | {"id": row["filename"], "label": row["label"].upper(), "source_platform": "reddit", "post_id": "1"}
        )
    if schema == "sid":
        sizes = {"width": 160, "height": 128}
        return {
            "img_id": row["filename"],
            "image": record["image"],
            "mask": record["mask"],
            **sizes,
            "label": LABELS.index(row["label"]),
        }
    if schema == "ood-first":
        del record["generator"]
    return record | ({"label": _ORDERS[schema].index(row["label"])} if schema in _ORDERS else {})


def repository(schema, rows, files=2, group_rows=5):
    split, card = SCHEMAS[schema][1], "---\nlicense: cc-by-nc-4.0\n---\n"
    records = [_record(schema, row) for row in rows]
    kinds = {
        name: datasets.Value("int64" if isinstance(value, int) else "string") for name, value in records[0].items()
    }
    kinds |= {"image": datasets.Image(), "mask": datasets.Image()}
    kinds |= {"label": datasets.ClassLabel(names=_ORDERS[schema])} if schema in _ORDERS else {}
    repo = Repo({"README.md": card.encode()})
    for number in range(files):
        table = pa.Table.from_pylist(records[number::files], datasets.Features(kinds).arrow_schema)
        pq.write_table(table, sink := io.BytesIO(), row_group_size=group_rows)
        repo.files[f"data/{split}-{number:05}-of-{files:05}.parquet"] = sink.getvalue()
    return repo


def publish(hub, schema, rows, **layout):
    hub.repos["dataset", SCHEMAS[schema][0]] = repo = repository(schema, rows, **layout)
    return repo

"""Writing one shard, as Parquet and as a WebDataset archive."""

import io
import json
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sofake.core.files import atomic
from sofake.core.images import opened
from sofake.data.tables import Record

# The Hub's viewer reads whole row groups, and gives up on large ones.
_GROUP_ROWS = 64
_GROUP_BYTES = 32 << 20


def write_parquet(path: Path, rows: Iterable[Record], schema: Any) -> None:
    """Write rows that have an `image`, holding one row group in memory at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with atomic(path) as partial, pq.ParquetWriter(partial, schema, write_page_index=True) as writer:
        for group in _row_groups(rows):
            writer.write_table(pa.Table.from_pylist(group, schema))


def read_parquet(path: Path) -> Iterator[Record]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as parquet:
        for index in range(parquet.num_row_groups):
            yield from parquet.read_row_group(index, use_threads=False).to_pylist()


def write_webdataset(path: Path, rows: Iterable[Record]) -> None:
    """Each row as `<id>.jpg` (or its own format), `<id>.cls`, `<id>.json` and, if it has a mask, `<id>.mask.png`."""
    with atomic(path) as partial, tarfile.open(partial, "w") as archive:
        for row in rows:
            image, mask = row.pop("image")["bytes"], row.pop("mask")
            with opened(image) as header:
                extension = "jpg" if header.format == "JPEG" else str(header.format).lower()
            members = {extension: image, "cls": str(row["label"]).encode(), "json": json.dumps(row).encode()}
            for suffix, data in (members | ({"mask.png": mask["bytes"]} if mask else {})).items():
                member = tarfile.TarInfo(f"{row['id']}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def _row_groups(rows: Iterable[Record]) -> Iterator[list[Record]]:
    group: list[Record] = []
    size = 0
    for row in rows:
        group.append(row)
        size += len(row["image"]["bytes"])
        if len(group) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group

"""Parquet files, on disk or on the Hub, one row group at a time."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError, first_line
from sofake.data.columns import ColumnMap, ReadOptions, TableRow
from sofake.data.readers.hub_files import HubFile
from sofake.data.source import Part


@dataclass(frozen=True)
class ParquetFile:
    file: Path | HubFile
    name: str
    split: str
    read_options: ReadOptions

    def parts(self) -> Sequence[Part]:
        with _opened(self.file) as parquet:
            schema, metadata = parquet.schema_arrow, parquet.metadata
            stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        column_map = ColumnMap.of_features(
            self.name, schema.names, stated.get("info", {}).get("features") or {}, self.read_options
        )
        return [
            RowGroup(
                self.file, index, f"{self.name}#{index}", self.split, metadata.row_group(index).num_rows, column_map
            )
            for index in range(metadata.num_row_groups)
        ]


@dataclass(frozen=True)
class RowGroup:
    file: Path | HubFile
    index: int
    name: str
    split: str
    rows: int
    column_map: ColumnMap

    def read(self, columns: Sequence[str] | None = None) -> Iterator[TableRow]:
        with _opened(self.file) as parquet:
            table = parquet.read_row_group(self.index, columns=columns, use_threads=False)
        for batch in table.to_batches(max_chunksize=8):
            yield from batch.to_pylist()


@contextlib.contextmanager
def _opened(file: Path | HubFile) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    name = file.path if isinstance(file, HubFile) else file
    try:
        if isinstance(file, Path) and file.is_fifo():
            raise OSError("it is a pipe")
        with file.open("rb") as stream:
            footer = _footer(file) if isinstance(file, HubFile) else None
            yield pq.ParquetFile(stream, metadata=footer, pre_buffer=False)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, RecursionError) as error:
        raise SofakeError(f"{name} is not readable as Parquet: {first_line(error)}. Fetch it again.") from error


@functools.lru_cache(maxsize=64)
def _footer(file: HubFile) -> Any:
    import pyarrow.parquet as pq

    with file.open() as stream:
        return pq.read_metadata(stream)

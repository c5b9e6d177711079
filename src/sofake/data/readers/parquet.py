"""Parquet files, on disk or on the Hub, one row group at a time."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sofake.core.errors import SofakeError, first_line
from sofake.core.files import file_stamp
from sofake.data.columns import ClassNames, ColumnMap, ReadOptions, TableRow, column_name
from sofake.data.readers.hub_files import HubFile
from sofake.data.source import Part


@dataclass(frozen=True)
class ParquetFile:
    file: Path | HubFile
    name: str
    split: str
    read_options: ReadOptions
    stamp: tuple[int, int] | None = field(init=False)
    """Of a local file, when its dataset was opened. A file on the Hub is read at one commit, and cannot change."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "stamp", file_stamp(self.file) if isinstance(self.file, Path) else None)

    def parts(self) -> Sequence[Part]:
        with _opened(self.file, self.stamp) as parquet:
            schema, footer = parquet.schema_arrow, parquet.metadata
        column_map = ColumnMap.checked(self.name, schema.names, schema_class_names(schema), self.read_options)
        sizes = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        return [
            RowGroup(f"{self.name}#{index}", self.split, rows, column_map, self.file, index, self.stamp)
            for index, rows in enumerate(sizes)
        ]


@dataclass(frozen=True)
class RowGroup(Part):
    file: Path | HubFile
    index: int
    stamp: tuple[int, int] | None

    def read(self, columns: Sequence[str] | None = None) -> Iterator[TableRow]:
        with _opened(self.file, self.stamp) as parquet:
            table = parquet.read_row_group(self.index, columns=columns, use_threads=False)
        for batch in table.to_batches(max_chunksize=8):
            yield from batch.to_pylist()


def read_schema(path: Path) -> pa.Schema | None:
    """None if the file is not readable as Parquet."""
    with contextlib.suppress(SofakeError), _opened(path) as parquet:
        return parquet.schema_arrow
    return None


def class_names(path: Path) -> ClassNames:
    """Those of a table in any format. Only Parquet that `datasets` wrote states any."""
    return schema_class_names(read_schema(path) or pa.schema([]))


def schema_class_names(schema: pa.Schema) -> ClassNames:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {column_name(name): tuple(each["names"]) for name, each in features.items() if "names" in each}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


@contextlib.contextmanager
def _opened(file: Path | HubFile, stamp: tuple[int, int] | None = None) -> Iterator[pq.ParquetFile]:
    name = file.path if isinstance(file, HubFile) else file
    try:
        if isinstance(file, Path) and file.exists() and not file.is_file():
            raise OSError("it is a pipe, a device or a folder")
        with file.open("rb") as stream:
            _check_unchanged(file, stamp)  # once it is open, a replacement no longer matters
            footer = _footer(file) if isinstance(file, HubFile) else None
            yield pq.ParquetFile(stream, metadata=footer, pre_buffer=False)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, RecursionError) as error:
        _check_unchanged(file, stamp)
        raise SofakeError(f"{name} is not readable as Parquet: {first_line(error)}. Fetch it again.") from error


def _check_unchanged(file: Path | HubFile, stamp: tuple[int, int] | None) -> None:
    """A config that is replaced keeps the names of its shards, so a long job would go on in the new rows."""
    if stamp and isinstance(file, Path) and file_stamp(file) != stamp:
        raise SofakeError(f"The dataset changed while it was being read: {file} is not as it was. Run this again.")


@functools.lru_cache(maxsize=64)
def _footer(file: HubFile) -> pq.FileMetaData:
    with file.open() as stream:
        return pq.read_metadata(stream)

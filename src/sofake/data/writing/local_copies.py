"""Keeping rows from the Hub on disk, for a job that reads them more than once."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sofake.core.errors import SofakeError, first_line
from sofake.core.files import atomic
from sofake.core.hashing import digest
from sofake.data.readers.hub_files import HubFile
from sofake.data.readers.parquet import RowGroup
from sofake.data.source import Selection


def with_local_copies(selections: Iterable[Selection], folder: Path) -> Iterator[Selection]:
    """The same rows, with each row group on the Hub fetched into `folder`, unless it is there already."""
    for file, of_file in itertools.groupby(selections, key=_hub_file):
        if file is None:
            yield from of_file
            continue
        chosen = [(each, each.part) for each in of_file if isinstance(each.part, RowGroup)]
        paths = {part.index: folder / f"{digest(part.split, part.name)}.parquet" for _, part in chosen}
        if missing := {index: path for index, path in paths.items() if not path.exists()}:
            _fetch(file, missing)
        for selection, part in chosen:
            yield Selection(replace(part, file=paths[part.index], index=0), selection.only)


def _hub_file(selection: Selection) -> HubFile | None:
    part = selection.part
    return part.file if isinstance(part, RowGroup) and isinstance(part.file, HubFile) and part.rows else None


def _fetch(file: HubFile, paths: dict[int, Path]) -> None:
    """Write each row group, given by its number, as a file of its own."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open() as stream:
        parquet = pq.ParquetFile(stream, pre_buffer=False)
        for index, path in paths.items():
            try:
                table = parquet.read_row_group(index, use_threads=False)
            except MemoryError:
                raise
            except (pa.ArrowException, OSError) as error:
                raise SofakeError(f"{file.path} is not readable as Parquet: {first_line(error)}.") from error
            with atomic(path) as partial, partial.open("wb") as copy:
                pq.write_table(table, copy, row_group_size=table.num_rows)

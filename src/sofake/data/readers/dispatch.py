"""Opening a dataset by whatever names it."""

import functools
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from sofake.core.errors import SofakeError
from sofake.core.files import MARKER, PathLike
from sofake.core.folders import image_files, listed_files, printable
from sofake.data.columns import ReadOptions
from sofake.data.published import with_credit
from sofake.data.readers.listings import folder_source, manifest_source
from sofake.data.readers.parquet import ParquetFile, read_schema
from sofake.data.readers.repositories import hub_repository, local_repository
from sofake.data.source import DatasetSource, known_split
from sofake.data.versions import combined, file_versions

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def open_source(
    name: PathLike, config: str | None = None, *, revision: str | None = None, read_options: ReadOptions | None = None
) -> DatasetSource:
    """List a labelled dataset, and check nothing of its rows. A command opens a user's with `open_dataset`.

    Args:
        name: A workspace's dataset, a Hub id or a copy of a repository, class folders, a Parquet file or a manifest.
        config: Which config, where there are several. The default is `set`, or the card's own.
        revision: A commit, tag or branch on the Hub.
        read_options: The user's names for columns and labels.
    """
    read_options = read_options or ReadOptions()
    source = with_credit(_open(name, config, revision, read_options))
    return replace(source, files_version=read_options.version_of(source.files_version))


def _open(name: PathLike, config: str | None, revision: str | None, read_options: ReadOptions) -> DatasetSource:
    path = Path(name)
    if path.is_dir() and _is_repository(path):
        return local_repository(path, config, read_options)
    if path.is_dir():
        return folder_source(path, read_options)
    if path.is_file():
        reader = _parquet_source if _holds_images(path, read_options) else manifest_source
        return reader(path, read_options)
    if _HUB_ID.fullmatch(str(name)) and not path.parent.is_dir():
        return hub_repository(str(name), revision, config, read_options)
    raise SofakeError(f"There is no dataset at {name}. Give a folder, a manifest, or a Hub id such as owner/name.")


def _parquet_source(path: Path, read_options: ReadOptions) -> DatasetSource:
    split = known_split(re.split(r"[^a-zA-Z]", path.name)[0]) or "test"
    file = ParquetFile(path.resolve(), printable(path.name), split, read_options)
    inputs = functools.partial(file_versions, path, [(file.name, path)], quick=True)
    return DatasetSource(file.name, [file], combined(inputs()), inputs=inputs)


def _is_repository(folder: Path) -> bool:
    """Whether the rows are in Parquet files. Among image files, one that holds no images is only a sidecar."""
    if any(folder.glob(f"[!.]*/{MARKER}")):
        return True
    tables = [path for path in listed_files(folder, quiet=True) if path.suffix == ".parquet"]
    if not tables:
        return False
    return next(image_files(folder, quiet=True), None) is None or any(_binary_columns(path) != [] for path in tables)


def _holds_images(path: Path, read_options: ReadOptions) -> bool:
    """Whether this is Parquet with the images inside, as against a manifest that points at them."""
    return any(column.lower() in read_options.names("image") for column in _binary_columns(path) or ())


def _binary_columns(path: Path) -> list[str] | None:
    """The columns that could hold images. None if the file is not readable as Parquet."""
    if (schema := read_schema(path)) is None:
        return None
    kinds = (pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary)
    return [column.name for column in schema if any(is_kind(column.type) for is_kind in kinds)]

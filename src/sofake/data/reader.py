"""Opening a dataset by whatever names it."""

import re
from pathlib import Path

from sofake.core.errors import SofakeError
from sofake.core.files import MARKER, PathLike, file_stamp
from sofake.core.folders import image_files, printable
from sofake.data.layout import Mappings
from sofake.data.listings import folder_source, manifest_source
from sofake.data.parquet import ParquetFile
from sofake.data.repositories import hub_repository, local_repository
from sofake.data.source import Source, known_split

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def open_source(
    name: PathLike, config: str | None = None, *, revision: str | None = None, mappings: Mappings | None = None
) -> Source:
    """Open a labelled dataset, without reading its images.

    Args:
        name: A workspace's dataset, a Hub id or a copy of a repository, class folders, a Parquet file or a manifest.
        config: Which config, where there are several. The default is `set`, or the card's own.
        revision: A commit, tag or branch on the Hub.
        mappings: The user's names for columns and labels.
    """
    path, mappings = Path(name), mappings or Mappings()
    if path.is_dir():
        if any(path.glob(f"[!.]*/{MARKER}")) or any(f.suffix == ".parquet" for f in image_files(path, quiet=True)):
            return local_repository(path, config, mappings)
        return folder_source(path, mappings)
    if path.is_file():
        if _holds_images(path, mappings):
            split = known_split(re.split(r"[^a-zA-Z]", path.name)[0]) or "test"
            file = ParquetFile(path.resolve(), printable(path.name), split, mappings)
            return Source(file.name, [file], str(file_stamp(path)))
        return manifest_source(path, mappings)
    if _HUB_ID.fullmatch(str(name)) and not path.parent.is_dir():
        return hub_repository(str(name), revision, config, mappings)
    raise SofakeError(f"There is no dataset at {name}. Give a folder, a manifest, or a Hub id such as owner/name.")


def _holds_images(path: Path, mappings: Mappings) -> bool:
    """Whether this is Parquet with the images inside, as against a manifest that points at them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            schema = pq.read_schema(file)
    except (pa.ArrowException, OSError):
        return False
    inside = (pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary)
    return any(
        column.name.lower() in mappings.names("image") and is_kind(column.type)
        for column in schema
        for is_kind in inside
    )

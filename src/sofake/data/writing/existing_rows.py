"""What a config already has, which `--add` must neither repeat nor contradict."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError
from sofake.core.files import MARKER
from sofake.core.hashing import digest
from sofake.data.audit.leaks import source_files
from sofake.data.generators import generator_key
from sofake.data.levelling import Levelling
from sofake.data.shards import read_parquet
from sofake.storage.configs import ConfigRecord
from sofake.storage.shard_names import ShardName
from sofake.storage.temporary_database import TemporaryDatabase

_TABLES = """
create table rows (id text primary key, file text, image_hash text);
create index rows_by_file on rows (file);
create index rows_by_image on rows (image_hash);
create table inputs ("group" text, file text, split text, step integer, primary key ("group", file)) without rowid;
create table counterpart ("group" text, image_hash text, config text, primary key ("group", image_hash));
create index counterpart_by_image on counterpart (image_hash);
"""


class ExistingRows:
    """An index of a config's rows and of the inputs they were made from, and of its counterpart's rows.

    A step is 0 for the config's first build or pull, 1 for the first addition, and so on.
    """

    def __init__(self) -> None:
        self._db = TemporaryDatabase(_TABLES)

    def load(self, folder: Path, *, images: bool = False) -> None:
        """Read the config in `folder`. Only with `images` is more than its text read."""
        for step, split, row in _stored_rows(folder, images):
            provenance = json.loads(row["provenance"])
            file = str(provenance.get("file") or "")
            self._db.execute("insert or ignore into rows values (?, ?, ?)", row["id"], file, _image_hash(row))
            for group, source_file in source_files(row["group"], provenance).items():
                self.add_input(group, str(source_file), split, step)
        if other := counterpart(folder):
            query = "insert or ignore into counterpart values (?, ?, ?)"
            for _, _, row in _stored_rows(other, images):
                self._db.execute(query, row["group"], _image_hash(row), other.name)

    def add_input(self, group: str, file: str, split: str, step: int) -> None:
        self._db.execute("insert or ignore into inputs values (?, ?, ?, ?)", group, file, split, step)

    def has_id(self, row_id: str) -> bool:
        return bool(self._db.number("select 1 from rows where id = ?", row_id))

    def has_image(self, image: bytes) -> bool:
        return bool(self._db.number("select 1 from rows where image_hash = ?", digest(image)))

    def id_of(self, file: str) -> str | None:
        """That of the first row that came from this file."""
        return self._db.text("select id from rows where file = ? order by rowid", file)

    def split_of(self, group: str) -> str | None:
        return self._db.text('select split from inputs where "group" = ?', group)

    def first_step_with(self, group: str, file: str | None) -> int | None:
        """With no file, any input of the group counts."""
        if file is None:
            return self._db.number('select min(step) from inputs where "group" = ?', group)
        return self._db.number('select step from inputs where "group" = ? and file = ?', group, file)

    def other_config_with(self, group: str, image: bytes = b"") -> str | None:
        """The counterpart's name, if it has the group or the image."""
        return self._db.text('select config from counterpart where "group" = ? or image_hash = ?', group, digest(image))


def _stored_rows(folder: Path, images: bool) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each row after its step and its split, oldest first."""
    columns = ["id", "group", "provenance", *(["image"] if images else [])]
    for number, step in enumerate(ConfigRecord.read(folder).steps):
        for shard in step.files:
            for row in read_parquet(folder / shard, columns):
                yield number, ShardName.parse(shard).split, row


def _image_hash(row: dict[str, Any]) -> str:
    return digest(row["image"]["bytes"]) if "image" in row else ""


def levelling_of(config: ConfigRecord) -> Levelling | None:
    """How the config's rows were levelled, if they were."""
    encoding = config.recipe.get("encoding")
    return Levelling.model_validate(encoding or {}) if encoding or config.origin == "built" else None


def counterpart(folder: Path) -> Path | None:
    """For `set` the folder of `ood`, and the other way round, if it is there."""
    other = {"set": "ood", "ood": "set"}.get(folder.name)
    return folder.with_name(other) if other and (folder.with_name(other) / MARKER).exists() else None


def check_ood_apart(folder: Path, generators: Iterable[str]) -> None:
    """Refuse to give the config in `folder` a generator or an editor that its counterpart has."""
    if (other := counterpart(folder)) is None:
        return
    theirs = set(map(generator_key, ConfigRecord.read(other).generators))
    for name in generators:
        if generator_key(name) in theirs:
            raise SofakeError(
                f"'{name}' already made rows of the config '{other.name}', and `ood` must test generators and "
                "editors that `set` never shows. Leave it out of one of them."
            )

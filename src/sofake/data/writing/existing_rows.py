"""What a config already holds, which `--add` must neither repeat nor contradict."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sofake.core.errors import SofakeError
from sofake.core.files import MARKER
from sofake.core.hashing import digest
from sofake.data.generators import generator_key
from sofake.data.levelling import Levelling
from sofake.data.shards import read_parquet
from sofake.storage.configs import ConfigRecord
from sofake.storage.shard_names import ShardName


class ExistingRow(NamedTuple):
    id: str
    group: str
    split: str
    step: int
    """0 for the first build or pull, 1 for the first addition, and so on."""
    file: str | None
    donor: dict[str, str] | None
    image_hash: str | None


def existing_rows(folder: Path, *, images: bool = False) -> Iterator[ExistingRow]:
    """The rows of the config in `folder`, oldest first. Only with `images` is more than their text read."""
    columns = ["id", "group", "provenance", *(["image"] if images else [])]
    for number, step in enumerate(ConfigRecord.read(folder).steps):
        for shard in step.files:
            for row in read_parquet(folder / shard, columns):
                provenance = json.loads(row["provenance"])
                image_hash = digest(row["image"]["bytes"]) if images else None
                split = ShardName.parse(shard).split
                donor = provenance.get("donor")
                if not (isinstance(donor, dict) and donor.keys() >= {"group", "file"}):  # a pulled row may say anything
                    donor = None
                yield ExistingRow(row["id"], row["group"], split, number, provenance.get("file"), donor, image_hash)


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

"""The copy of a dataset that is published: whole in itself, and without metadata, credentials or local paths."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sofake.core.errors import BadInput, SofakeError
from sofake.core.files import link, write_file
from sofake.core.hashing import digest
from sofake.core.names import PREVIEW_FILE
from sofake.core.secrets import without_secrets
from sofake.data.parquet_schema import TEXT_COLUMNS, ParquetRow, stored_image
from sofake.data.shards import read_parquet, write_parquet, write_webdataset
from sofake.data.writing.store import check_content, content_hash_of
from sofake.hub.cleaning.images import without_metadata
from sofake.schema.sample import Provenance
from sofake.storage.configs import ConfigRecord, RowCounts
from sofake.storage.records import Counts
from sofake.storage.steps import finish, is_intact

_AUDIT_REMARK = "The audit read the rows before their metadata was removed for publishing."


def copy_config(config: ConfigRecord, folder: Path, copy: Path) -> None:
    """Write the config in `folder` to `copy`. A file with nothing to remove is linked, and takes no room."""
    check_content(config, folder)
    shards = [file for step in config.steps for file in step.files]
    changed = [_copy_shard(folder, copy, shard) for shard in shards]
    record = _clean_record(config)
    # The preview has the generators' names drawn on it.
    if is_intact(folder / PREVIEW_FILE) and record.generators == config.generators:
        write_file(copy / PREVIEW_FILE, without_metadata((folder / PREVIEW_FILE).read_bytes()))
    if not any(changed):
        record.write(copy)
        return
    audit = record.audit and record.audit.model_copy(update={"remarks": [*record.audit.remarks, _AUDIT_REMARK]})
    finish(record.model_copy(update={"content_hash": content_hash_of(config, copy), "audit": audit}), copy)


def _copy_shard(folder: Path, copy: Path, shard: str) -> bool:
    """Returns whether any row had to change."""
    import pyarrow.parquet as pq

    archive = f"webdataset/{Path(shard).stem}.tar"
    has_archive = is_intact(folder / archive)
    if all(cleaned == row for row, cleaned in _rows_and_cleaned(folder / shard)):
        for file in (shard, archive) if has_archive else (shard,):
            link((folder / file).resolve(), copy / file)
        return False
    with (folder / shard).open("rb") as stream:  # Arrow cannot open a path that is not UTF-8
        schema = pq.read_schema(stream)
    write_parquet(copy / shard, (cleaned for _, cleaned in _rows_and_cleaned(folder / shard)), schema)
    if has_archive:
        write_webdataset(copy / archive, read_parquet(copy / shard))
    return True


def _rows_and_cleaned(shard: Path) -> Iterator[tuple[ParquetRow, ParquetRow]]:
    for row in read_parquet(shard):
        try:
            yield row, _clean_row(row)
        except BadInput as error:
            raise SofakeError(
                f"The row {row['id']} of {shard} has an image whose metadata cannot be removed: {error}. "
                "Make the config again with --replace."
            ) from error


def _clean_row(row: ParquetRow) -> ParquetRow:
    return {
        **row,
        **{name: stored_image(row[name] and without_metadata(row[name]["bytes"])) for name in ("image", "mask")},
        **{name: without_secrets(row[name]) for name in TEXT_COLUMNS},
        "id": _clean_identifier(row["id"]),
        "group": _clean_identifier(row["group"]),
        "provenance": _clean_provenance(row["provenance"]),
    }


def _clean_identifier(name: str) -> str:
    """One that holds a secret becomes a hash. Cutting it short could make two rows or two groups one."""
    return name if without_secrets(name) == name else digest(name)


def _clean_provenance(text: str) -> str:
    """A pulled row brings its provenance along, which may have any keys. Only ours are published."""
    stored = json.loads(text)
    cleaned = without_secrets({key: value for key, value in stored.items() if key in Provenance.__annotations__})
    if isinstance(donor := stored.get("donor"), dict) and "group" in donor:
        cleaned["donor"]["group"] = _clean_identifier(donor["group"])
    return text if cleaned == stored else json.dumps(cleaned, sort_keys=True)


def _clean_record(config: ConfigRecord) -> ConfigRecord:
    values = without_secrets(config.model_dump())
    values |= {name: _clean_counts(getattr(config, name)) for name in RowCounts.model_fields}
    if audit := config.audit:
        values["audit"] |= {
            "categories": _clean_counts(audit.categories),
            "generators": _clean_counts(audit.generators),
            "examples": {fault: list(map(_clean_identifier, ids)) for fault, ids in audit.examples.items()},
        }
    return ConfigRecord.model_validate(values)


def _clean_counts(counts: Counts) -> Counts:
    """Their keys are the rows' texts: a category may well be called `key`, and two texts may become one."""
    cleaned: Counter[str] = Counter()
    for name, count in counts.items():
        cleaned[without_secrets(name)] += count
    return dict(cleaned)

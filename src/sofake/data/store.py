"""The dataset folder of a workspace: one subfolder for each config, described by its `sofake.json`."""

import functools
import logging
import re
from pathlib import Path

from sofake.core.errors import Damaged, SofakeError
from sofake.core.files import MARKER, exclusive
from sofake.core.hashing import digest
from sofake.data.schema import hash_with_row
from sofake.data.shards import read_parquet
from sofake.storage.configs import AuditReport, ConfigRecord
from sofake.storage.steps import check_outputs, finished

logger = logging.getLogger(__name__)


def finished_config(dataset: Path, config: str, fingerprint: str, *, replace: bool) -> ConfigRecord | None:
    """As `finished`, after checking that the config may be written here."""
    if not re.fullmatch(r"[a-zA-Z0-9][\w-]*", config):
        raise SofakeError(f"'{config}' cannot name a config. Use letters, digits, '-' and '_'.")
    card = dataset / "README.md"
    has_configs = any(dataset.glob(f"*/{MARKER}"))
    if not has_configs and card.exists() and "content hash" not in card.read_text(errors="replace"):
        raise SofakeError(f"{card} was not written by sofake. Move it, or choose another --out.")
    return finished(ConfigRecord, dataset / config, fingerprint, replace=replace)


def check_content(config: ConfigRecord, folder: Path) -> None:
    """Read a config through, and raise `Damaged` unless it holds what was written."""
    check_outputs(config, folder, content=True)
    if config.checksums:
        return
    # Release 0.1.0 stored no checksums, so its content hash is worked out again from the rows.
    shards = [folder / file for split in config.splits.values() for file in split.files]
    cause = "its shards do not hold the rows that were written"
    try:
        hashes = [(shard.stem, functools.reduce(hash_with_row, read_parquet(shard), "")) for shard in shards]
    except (OSError, ValueError, KeyError) as error:
        raise Damaged(folder, cause, config.mend) from error
    if digest(hashes) != config.content_hash:
        raise Damaged(folder, cause, config.mend)


def store_audit(report: AuditReport, content_hash: str, folder: Path, staging: Path) -> None:
    """Add the report to the config's record as it now is, unless its rows are no longer those that were audited."""
    try:
        with exclusive(staging):  # a build or a pull holds this while it replaces the config
            config = ConfigRecord.read(folder)
            if config.content_hash != content_hash:
                raise SofakeError(f"{folder} was replaced meanwhile. Run `sofake audit` again.")
            config.model_copy(update={"audit": report}).write(folder)
    except SofakeError as error:
        logger.warning("The audit of '%s' is not stored: %s", folder.name, error)

"""The dataset folder of a workspace: one subfolder for each config, described by its `sofake.json`."""

import re
from pathlib import Path

from sofake.core.errors import Conflict, SofakeError
from sofake.core.files import MARKER, check_ours, read_json
from sofake.core.version import check_format
from sofake.data.tables import Record


def read_configs(dataset: Path) -> dict[str, Record]:
    """Each config's description, `set` first."""
    configs = {}
    for path in sorted(dataset.glob(f"[!.]*/{MARKER}"), key=lambda path: (path.parent.name != "set", path)):
        configs[path.parent.name] = description = read_json(path)
        check_format(description.get("format_version"), str(path.parent))
    return configs


def finished_config(dataset: Path, config: str, fingerprint: str, *, replace: bool) -> Record | None:
    """The config, if this very job already made it. One that another job made is given up only with `replace`."""
    if not re.fullmatch(r"[a-zA-Z0-9][\w-]*", config):
        raise SofakeError(f"'{config}' cannot name a config. Use letters, digits, '-' and '_'.")
    check_ours(dataset / config)
    configs = read_configs(dataset)
    card = dataset / "README.md"
    if not configs and card.exists() and "content hash" not in card.read_text(errors="replace"):
        raise SofakeError(f"{card} was not written by sofake. Move it, or choose another --out.")
    existing = configs.get(config)
    if existing is None or replace:
        return None
    if existing["fingerprint"] != fingerprint:
        raise Conflict(
            f"{dataset} already has a {existing['origin']} config '{config}', made from other settings or inputs. "
            "Pass --replace to replace it, or choose another --out."
        )
    return existing

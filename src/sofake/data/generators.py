"""The generators that the paper used, under every spelling of their names."""

import functools
import re
from typing import cast

from sofake.core.config import read_yaml
from sofake.core.resources import bundled
from sofake.storage.records import RecipeValues


@functools.cache
def catalogue() -> dict[str, RecipeValues]:
    """Each generator's settings, as a recipe would state them, and its `aliases`."""
    return read_yaml(bundled("dataset_scripts/generators.yaml"))


def catalogue_name(name: str) -> str | None:
    return _spellings().get(_plain(name))


def generator_key(name: str) -> str:
    """Equal for two spellings of one generator."""
    return _plain(catalogue_name(name) or name)


@functools.cache
def _spellings() -> dict[str, str]:
    aliases = {name: cast(list[str], entry.get("aliases", [])) for name, entry in catalogue().items()}
    return {_plain(alias): name for name in aliases for alias in (name, *aliases[name])}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())

"""From a recipe to an installed config."""

import functools
from pathlib import Path
from typing import Any

from sofake.core.errors import SofakeError
from sofake.core.execute import Executor
from sofake.core.files import MARKER, exclusive
from sofake.core.hashing import digest
from sofake.data.catalogue import generator_key
from sofake.data.photos import folder_version, source_version
from sofake.data.staging import Staging
from sofake.data.store import finished_config
from sofake.forge.backends import fitted_folder
from sofake.forge.index import PHOTOGRAPH, Index
from sofake.forge.plan import missing
from sofake.forge.recipe import BuildRecipe
from sofake.forge.worker import ShardMaker
from sofake.storage.configs import ConfigRecord
from sofake.storage.steps import is_whole

_INPUT_DROPS = "inputs-00000"
_FITTED_FILES = ("config.json", "diffusion_pytorch_model.safetensors")


def build_config(recipe: BuildRecipe, dataset: Path, runs: Path, executor: Executor, *, replace: bool) -> ConfigRecord:
    """Build the recipe's config in `dataset`, or finish building it, and return its description."""
    if lacking := missing(recipe):
        more = f" And {len(lacking) - 1} more: --dry-run lists them." if len(lacking) > 1 else ""
        raise SofakeError(lacking[0] + more)
    imported = [Path(maker.path) for maker in recipe.generators if maker.path]
    fingerprint = digest(recipe.portable(), [*map(source_version, recipe.sources), *map(folder_version, imported)])
    if description := finished_config(dataset, recipe.config, fingerprint, replace=replace):
        return description
    _keep_ood_apart(recipe, imported, dataset)
    staging = Staging((runs / "data" / recipe.config).absolute(), recipe.webdataset)
    with exclusive(staging.folder):
        staging.begin(fingerprint, restart=replace)
        index = Index(staging.work)
        index.fill(recipe)
        if not staging.is_done(_INPUT_DROPS):
            staging.write(_INPUT_DROPS, index.drops())
        shards = index.shards()
        _fit_toys(recipe, index, shards)
        start = functools.partial(ShardMaker, _anchored(recipe), staging, (runs / "cache").absolute())
        executor.run(start, [shard for shard in shards if not staging.is_done(shard)], f"Building {recipe.config}")
        return staging.make_config([_INPUT_DROPS, *shards], dataset / recipe.config, recipe.portable())


def _keep_ood_apart(recipe: BuildRecipe, imported: list[Path], dataset: Path) -> None:
    other = {"set": "ood", "ood": "set"}.get(recipe.config)
    if other is None or not (dataset / other / MARKER).exists():
        return
    names = [maker.name for maker in (*recipe.generators, *recipe.editors)]
    names += [path.name for folder in imported for path in folder.iterdir() if path.is_dir()]
    theirs = set(map(generator_key, ConfigRecord.read(dataset / other).generators))
    if shared := [name for name in names if generator_key(name) in theirs]:
        raise SofakeError(
            f"'{shared[0]}' already made rows of the config '{other}', and `ood` must test generators and editors "
            "that `set` never shows. Take it out of one recipe."
        )


def _fit_toys(recipe: BuildRecipe, index: Index, shards: list[str]) -> None:
    for maker in (*recipe.generators, *recipe.editors):
        folder = fitted_folder(maker, index.folder)
        if maker.fit and not maker.model and not all(is_whole(folder / name) for name in _FITTED_FILES):
            from sofake.forge.autoencoders import fit_autoencoder

            shard = next((name for name in shards if name.startswith("train")), shards[0])
            photographs = [item for item in index.items(shard) if item.origin == PHOTOGRAPH][:96]
            fit_autoencoder(maker.fit, maker.fit_steps, (item.open() for item in photographs), recipe.seed, folder)


def _anchored(recipe: BuildRecipe) -> BuildRecipe:
    """With local models named by absolute path, since a cluster's workers start in other folders."""

    def anchor(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: anchor(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [anchor(inner) for inner in value]
        local = key in ("model", "edit_model", "detector", "segmenter") and value and Path(value).exists()
        return str(Path(value).absolute()) if local else value

    return BuildRecipe.parse(anchor(recipe.model_dump()))

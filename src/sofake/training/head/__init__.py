"""Training the evidence head. `steps.py` has the whole course; this module imports no torch."""

from collections.abc import Sequence
from pathlib import Path

from sofake.core.hashing import digest
from sofake.models.checkpoints import local_version, portable_model
from sofake.storage.head import HeadRecord
from sofake.storage.records import RecipeValues
from sofake.storage.steps import finished
from sofake.training.corpus import Corpus
from sofake.training.head.recipe import HeadRecipe, Pairs

__all__ = ["HeadRecipe", "train_head"]

_PLACEMENT = {"output", "device", "workers", "executor"}
# Fingerprints have always held these. Any other key enters only once it is set, so that finished heads stay finished.
_ALWAYS_RECORDED = {
    *("format_version", "task", "data", "backbone", "layers", "image_size", "augment", "width", "folds", "epochs"),
    *("batch_size", "learning_rate", "weight_decay", "leave_out", "seed"),
}


def train_head(recipe: HeadRecipe, workspace: Path, *, replace: bool) -> HeadRecord:
    """Train the head that the recipe describes, unless it is already there, and return its record."""
    corpora = [data.open(workspace, allow_fake=True) for data in recipe.data]
    photographs = recipe.tuning.data.open(workspace, allow_fake=True) if recipe.tuning else None
    settings = _portable_settings(recipe, corpora, photographs)
    versions: list[object] = [corpus.source.files_version for corpus in (*corpora, photographs) if corpus]
    versions.append(local_version(recipe.backbone))
    for pairs in (recipe.pairs, recipe.tuning and recipe.tuning.pairs):
        if pairs and pairs.autoencoder:
            versions.append(local_version(pairs.autoencoder))
    fingerprint = digest(settings, *versions)
    if record := finished(HeadRecord, workspace / recipe.output, fingerprint, replace=replace):
        return record

    from sofake.training.head.steps import make_head

    return make_head(recipe, corpora, photographs, workspace, settings, fingerprint)


def _portable_settings(recipe: HeadRecipe, corpora: Sequence[Corpus], photographs: Corpus | None) -> RecipeValues:
    """What decides the result, without any path of this machine."""
    changed = set(recipe.model_dump(exclude_defaults=True))
    settings = recipe.model_dump(mode="json", include=(_ALWAYS_RECORDED | changed) - _PLACEMENT)
    settings["backbone"] = portable_model(recipe.backbone)
    for entry, corpus in zip(settings["data"], corpora, strict=True):
        entry["dataset"] = corpus.source.name
        if entry["weight"] == 1:
            del entry["weight"]
    if len(corpora) == 1:
        settings["data"] = settings["data"][0]
    if recipe.pairs:
        settings["pairs"] = _portable_pairs(recipe.pairs)
    if recipe.tuning and photographs:
        settings["tuning"]["data"]["dataset"] = photographs.source.name
        settings["tuning"]["pairs"] = _portable_pairs(recipe.tuning.pairs)
    return settings


def _portable_pairs(pairs: Pairs) -> RecipeValues:
    return pairs.model_dump(mode="json") | {"autoencoder": pairs.autoencoder and portable_model(pairs.autoencoder)}

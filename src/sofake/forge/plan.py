"""What a recipe would make and what it still lacks, found without loading a model or calling a service."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from sofake.core.errors import SofakeError
from sofake.core.folders import check_has_images, image_files
from sofake.data.photos import PhotoSource, read_photos
from sofake.forge.recipe import BuildRecipe, Maker
from sofake.storage.records import Record


class PlannedRows(Record):
    name: str
    backend: str
    rows: int | None


class Plan(Record):
    """What `--dry-run` shows. A count is None where it cannot be known without reading a stream."""

    config: str
    photographs: int | None
    real_rows: int | None
    generators: list[PlannedRows]
    editors: list[PlannedRows]
    max_requests: int | None
    downloads: list[str]
    missing: list[str]


def missing(recipe: BuildRecipe) -> list[str]:
    """Everything that would stop the build, each with its mend."""
    return list(dict.fromkeys(_missing(recipe)))


def plan(recipe: BuildRecipe) -> Plan:
    counts = [_count(source) for source in recipe.sources]
    photographs = sum(count or 0 for count in counts) if None not in counts else None
    if recipe.limit:
        photographs = min(photographs or recipe.limit, recipe.limit)
    copies = 1 + (recipe.train_copies - 1) * recipe.splits.get("train", 0) / sum(recipe.splits.values())

    def expected(makers: list[Maker], rate: float) -> Iterator[PlannedRows]:
        total = sum(maker.weight or 1 for maker in makers if maker.backend != "folder" or maker.weight)
        for maker in makers:
            rows = None if photographs is None or not total else photographs * rate * (maker.weight or 1) / total
            if maker.backend == "folder" and maker.path:
                held = sum(path.is_file() for path in image_files(Path(maker.path)))
                rows = min(held, rows) if maker.weight and rows is not None else held
                rows *= maker.copies
            yield PlannedRows(
                name=maker.name, backend=maker.backend, rows=None if rows is None else round(rows * copies)
            )

    return Plan(
        config=recipe.config,
        photographs=photographs,
        real_rows=photographs and round(photographs * recipe.rows.real * copies),
        generators=list(expected(recipe.generators, recipe.rows.full_synthetic)),
        editors=list(expected(recipe.editors, recipe.rows.tampered)),
        max_requests=recipe.max_requests,
        downloads=[name for name in dict.fromkeys(_weights(recipe)) if not _is_here(name)],
        missing=missing(recipe),
    )


def _count(source: PhotoSource) -> int | None:
    if source.kind in ("hub", "webdataset") or any(_missing_source(source)):
        return None
    return sum(1 for _ in read_photos(source))


def _weights(recipe: BuildRecipe) -> Iterator[str]:
    yield from (settings.model for settings in (recipe.describer, recipe.teacher) if settings and not settings.base_url)
    yield from recipe.masker.models if recipe.masker else ()
    for editing, makers in ((False, recipe.generators), (True, recipe.editors)):
        local = (maker.model_for(editing) for maker in makers if maker.backend in ("diffusers", "autoencoder"))
        yield from filter(None, local)


def _is_here(name: str) -> bool:
    from sofake.models.loading import revision_of

    return Path(name).exists() or revision_of(name) is not None


def _missing(recipe: BuildRecipe) -> Iterator[str]:
    from huggingface_hub import get_token

    for source in recipe.sources:
        yield from _missing_source(source)
    makers = [*recipe.generators, *recipe.editors]
    for maker in makers:
        if maker.backend == "folder" and maker.path is None:
            yield f"{maker.name} is imported from a folder. Give its `path`, or take it out of the recipe."
        elif maker.backend == "folder":
            yield from _missing_folder(Path(maker.path or ""))
        elif maker.backend in ("openai", "inference"):
            logged_in = maker.backend == "inference" and get_token()
            if not (maker.base_url or os.environ.get(maker.key_name) or logged_in):
                yield f"{maker.name} needs a key. Set {maker.key_name} in the environment."
    endpoints = any(settings and settings.base_url for settings in (recipe.describer, recipe.teacher))
    if (endpoints or any(maker.backend == "openai" for maker in makers)) and not importlib.util.find_spec("openai"):
        yield "The package 'openai' is not installed. In the sofake checkout, run: pip install '.[openai]'"
    if recipe.masker and recipe.masker.kind == "lang_sam" and not importlib.util.find_spec("lang_sam"):
        yield "The package 'lang_sam' is not installed. Install it from git, or use `kind: language_sam`."
    if recipe.masker and recipe.masker.kind == "annotations" and all(s.kind != "coco" for s in recipe.sources):
        yield "The masker 'annotations' needs a source of the kind 'coco'. Add one, or choose another masker."


def _missing_source(source: PhotoSource) -> Iterator[str]:
    if source.kind in ("folder", "coco"):
        yield from _missing_folder(Path(source.path))
    files = (source.path if source.kind in ("manifest", "webdataset") else None, source.annotations, source.captions)
    yield from (f"There is no {name}. Check the path." for name in files if name and not Path(name).exists())


def _missing_folder(folder: Path) -> Iterator[str]:
    try:
        check_has_images(folder)
    except SofakeError as error:
        yield str(error)

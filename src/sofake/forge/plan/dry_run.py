"""What a recipe would make and what it still lacks, found without loading a model or calling a service."""

import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path

from sofake.core.folders import image_files
from sofake.data.readers.photos import PhotoSource, read_photos
from sofake.forge.backends.base import GeneratorConfig
from sofake.forge.backends.folder import Folder, missing_images
from sofake.forge.backends.openai import missing_sdk
from sofake.forge.recipe import BuildRecipe
from sofake.schema.labels import LABELS
from sofake.storage.records import Record


class PlannedRows(Record):
    name: str
    backend: str
    rows: int | None


class BuildPlan(Record):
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


def missing_inputs(recipe: BuildRecipe) -> Iterator[str]:
    """The part of `missing` that even a finished build needs, to know that it is finished."""
    for source in recipe.sources:
        yield from _missing_source(source)
    for folder in recipe.imported:
        yield from missing_images(folder)


def plan(
    recipe: BuildRecipe, photographs: int | None = None, rows_of: Callable[[GeneratorConfig | None], int] | None = None
) -> BuildPlan:
    """The plan. Its rows are worked out from the recipe's shares, unless `rows_of` has counted each maker's."""
    if rows_of is None:
        counts = [_count(source) for source in recipe.sources]
        photographs = sum(count or 0 for count in counts) if None not in counts else None
        if recipe.limit:
            photographs = min(photographs or recipe.limit, recipe.limit)

    def rows(maker: GeneratorConfig | None) -> int | None:
        return rows_of(maker) if rows_of else _expected_rows(recipe, maker, photographs)

    def planned(makers: list[GeneratorConfig]) -> list[PlannedRows]:
        return [PlannedRows(name=maker.name, backend=maker.backend, rows=rows(maker)) for maker in makers]

    return BuildPlan(
        config=recipe.config,
        photographs=photographs,
        real_rows=rows(None),
        generators=planned(recipe.generators),
        editors=planned(recipe.editors),
        max_requests=recipe.max_requests,
        downloads=[name for name in dict.fromkeys(_weights(recipe)) if not _is_here(name)],
        missing=missing(recipe),
    )


def _expected_rows(recipe: BuildRecipe, maker: GeneratorConfig | None, photographs: int | None) -> int | None:
    rate = next((rate for label in LABELS for each, rate in recipe.shares(label) if each is maker), None)
    rows = None if photographs is None or rate is None else photographs * rate
    if isinstance(maker, Folder) and maker.path:
        held = sum(path.is_file() for path in image_files(Path(maker.path)))
        rows = maker.copies * (held if rows is None else min(held, rows))
    copies = 1 + (recipe.train_copies - 1) * recipe.splits.get("train", 0) / sum(recipe.splits.values())
    return None if rows is None else round(rows * copies)


def _count(source: PhotoSource) -> int | None:
    if source.kind in ("hub", "webdataset") or any(_missing_source(source)):
        return None
    return sum(1 for _ in read_photos(source))


def _weights(recipe: BuildRecipe) -> Iterator[str]:
    yield from (settings.model for settings in (recipe.describer, recipe.teacher) if settings and not settings.base_url)
    yield from recipe.masker.models if recipe.masker else ()
    yield from filter(None, (maker.weights(editing) for maker, editing in recipe.makers))


def _is_here(name: str) -> bool:
    from sofake.models.loading import revision_of

    return Path(name).exists() or revision_of(name) is not None


def _missing(recipe: BuildRecipe) -> Iterator[str]:
    yield from missing_inputs(recipe)
    for maker, editing in recipe.makers:
        yield from maker.missing(editing)
    if any(settings and settings.base_url for settings in (recipe.describer, recipe.teacher)):
        yield from missing_sdk()
    if recipe.masker and recipe.masker.kind == "lang_sam" and not importlib.util.find_spec("lang_sam"):
        yield "The package 'lang_sam' is not installed. Install it from git, or use `kind: language_sam`."
    if recipe.masker and recipe.masker.kind == "annotations" and all(s.kind != "coco" for s in recipe.sources):
        yield "The masker 'annotations' needs a source of the kind 'coco'. Add one, or choose another masker."


def _missing_source(source: PhotoSource) -> Iterator[str]:
    if source.kind in ("folder", "coco"):
        yield from missing_images(Path(source.path))
    files = (source.path if source.kind in ("manifest", "webdataset") else None, source.annotations, source.captions)
    yield from (f"There is no {name}. Check the path." for name in files if name and not Path(name).exists())

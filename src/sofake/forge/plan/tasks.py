"""Which rows a shard holds."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from sofake.core.errors import BadInput
from sofake.core.hashing import digest, seeded
from sofake.core.text import terminal_text
from sofake.data.readers.photos import PhotoDetails
from sofake.forge.backends.base import GeneratorConfig
from sofake.forge.backends.folder import Folder
from sofake.forge.recipe import BuildRecipe
from sofake.imaging.images import open_image, read_bytes, shrink
from sofake.schema.labels import FULL_SYNTHETIC, LABELS, TAMPERED
from sofake.storage.shard_names import ShardName

PHOTOGRAPH = -1
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class IndexedImage:
    """A usable input: a photograph, or an image imported for the generator numbered `origin`."""

    origin: int
    key: str
    name: str
    path: Path
    group: str
    details: PhotoDetails

    def open(self) -> Image.Image:
        """Its id, its split and its cached caption follow from its content, so other content is refused."""
        data = None
        with contextlib.suppress(BadInput):
            data = read_bytes(self.path)
        if data is None or digest(data) != self.key:
            raise BadInput(f"{terminal_text(self.name)} was changed or removed during the build")
        return shrink(open_image(data), 4096)


@dataclass(frozen=True)
class RowTask:
    """One row to make."""

    id: str
    label: str
    item: IndexedImage
    generator: GeneratorConfig | None = None

    @property
    def editing(self) -> bool:
        return self.label == TAMPERED


def plan_tasks(recipe: BuildRecipe, shard: str, items: Sequence[IndexedImage]) -> Iterator[RowTask]:
    """The recipe's rows for inputs that are new to the config, spread evenly over them and over the generators."""
    split = ShardName.parse(shard).split
    photographs = [item for item in items if item.origin == PHOTOGRAPH]
    for label in LABELS:
        if not (generators := [generator for generator, _ in recipe.shares(label)]):
            continue
        rate = getattr(recipe.rows, label) * recipe.copies(split)
        offset, first_turn = seeded(recipe.seed, shard, label).random(2)
        turns = _by_weight(generators, first_turn)
        for position, item in enumerate(photographs):
            rows = math.floor((position + 1) * rate + offset) - math.floor(position * rate + offset)
            for number, generator in enumerate(itertools.islice(turns, rows)):
                if not isinstance(generator, Folder):  # it takes its share from its own images
                    yield RowTask(digest(recipe.seed, item.key, label, number), label, item, generator)
    for item in items:
        if item.origin != PHOTOGRAPH:
            yield from imported_tasks(recipe, item, split)


def imported_tasks(recipe: BuildRecipe, item: IndexedImage, split: str) -> Iterator[RowTask]:
    generator = recipe.generators[item.origin]
    assert isinstance(generator, Folder)
    for number in range(generator.copies * recipe.copies(split)):
        yield RowTask(digest(recipe.seed, item.key, "imported", number), FULL_SYNTHETIC, item, generator)


def _by_weight(generators: Sequence[GeneratorConfig | None], start: float) -> Iterator[GeneratorConfig | None]:
    """The generators in proportion to their weights, evenly enough that a few rows already show each of them."""
    edges = np.cumsum([(generator and generator.weight) or 1 for generator in generators])
    for turn in itertools.count():
        yield generators[int(np.searchsorted(edges, (start + turn * _GOLDEN) % 1 * edges[-1]))]

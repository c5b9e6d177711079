"""From a dataset's rows to the images that the head is trained on. A row may give several."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from PIL import Image

from sofake.core.hashing import seeded
from sofake.imaging.degradations import AnnotatedImage, random_chain
from sofake.imaging.images import shrink
from sofake.imaging.masks import Mask
from sofake.schema.labels import FAKE, REAL, TAMPERED
from sofake.schema.sample import Sample
from sofake.training.corpus import picture_of
from sofake.training.head.augmentation import LEVELLED_SIDES, level, restyle
from sofake.training.head.pairs import SMALLEST_SIDE, Forger, find_subject
from sofake.training.head.recipe import HeadRecipe

Item = TypeVar("Item")
Result = TypeVar("Result")
Variant = Literal["plain", "propagated", "restyled", "paired"]

_READERS = 4
_WORKING_SIDE = 2 * LEVELLED_SIDES[1]


@dataclass(frozen=True)
class ExampleInfo:
    """What is known of one training image, besides its pixels."""

    label: str
    group: str
    generator: str | None
    collection: str
    dataset: int
    """Its place in the recipe's `data`."""
    variant: Variant
    outline: Literal["edit", "subject"] | None
    """What its mask marks, if it has one."""

    @property
    def edits_known(self) -> bool:
        """Whether it is known of every pixel if it was edited."""
        return self.outline == "edit" or self.label not in (TAMPERED, FAKE)


class TrainingExample(NamedTuple):
    image: Image.Image
    mask: Mask | None
    row: ExampleInfo


class Original(NamedTuple):
    """A dataset's row, and where it is from."""

    sample: Sample
    donor: Sample
    """A photograph of the same collection, to splice from."""
    collection: str
    dataset: int


class ExampleMaker:
    """Its choices depend on a row's id alone, so every seed and worker gets the same examples."""

    def __init__(self, recipe: HeadRecipe, device: str) -> None:
        self._recipe = recipe
        self._forger = Forger(recipe.pairs, device) if recipe.pairs else None

    def examples(self, original: Original) -> Iterator[TrainingExample]:
        sample, recipe = original.sample, self._recipe
        picture = picture_of(sample)
        if picture is None:
            return
        plain = self._levelled(picture, sample.id)
        yield self._example(original, plain, "plain")
        rng = seeded("augment", sample.id)
        if rng.random() < recipe.augment:
            yield self._example(original, random_chain(plain, rng), "propagated")
        rng = seeded("restyle", sample.id)
        if sample.label != TAMPERED and rng.random() < recipe.restyle:
            restyled = AnnotatedImage(restyle(shrink(picture.image, _WORKING_SIDE), rng))
            yield self._example(original, self._levelled(restyled, "restyled", sample.id), "restyled")
        yield from self._twin(original, picture.image)

    def _twin(self, original: Original, photograph: Image.Image) -> Iterator[TrainingExample]:
        sample, pairs = original.sample, self._recipe.pairs
        rng = seeded("pair", sample.id)
        if not (pairs and self._forger) or sample.label != REAL or rng.random() >= pairs.share:
            return
        if self._recipe.level:
            photograph = shrink(photograph, _WORKING_SIDE)
        donor = picture_of(original.donor)
        if donor is None or min(photograph.size) < SMALLEST_SIDE:
            return
        forgery = self._forger.forge(photograph, donor.image, rng)
        if forgery is None:
            return
        picture = self._levelled(forgery.picture, sample.id)  # the photograph's own crop, size and quality
        outline: Literal["edit"] | None = None if picture.mask is None else "edit"
        row = ExampleInfo(
            forgery.label, sample.group, forgery.editor, original.collection, original.dataset, "paired", outline
        )
        yield TrainingExample(picture.image, picture.mask, row)

    def _levelled(self, picture: AnnotatedImage, *seed: str) -> AnnotatedImage:
        return level(picture, seeded("level", *seed)) if self._recipe.level else picture

    def _example(self, original: Original, picture: AnnotatedImage, variant: Variant) -> TrainingExample:
        sample, mask = original.sample, picture.mask
        outline: Literal["edit", "subject"] | None = None if mask is None else "edit"
        if self._recipe.subject_prior and sample.label != TAMPERED and variant == "plain":
            mask = find_subject(picture.image)
            outline = None if mask is None else "subject"
        row = ExampleInfo(
            sample.label, sample.group, sample.generator, original.collection, original.dataset, variant, outline
        )
        return TrainingExample(picture.image, mask, row)


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, with threads that stay a few items ahead of the caller, and no more."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_readers().submit(work, item))
            if len(pending) > 4 * _READERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for unwanted in pending:
            unwanted.cancel()


@functools.cache
def _readers() -> ThreadPoolExecutor:
    """One pool for the process. Each new thread may get a heap of its own, so a pool for each shard adds memory."""
    return ThreadPoolExecutor(_READERS)

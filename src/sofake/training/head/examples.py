"""From a dataset's rows to the head's training images: each row, its augmented copies, and a forged twin."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from sofake.core.hashing import seeded
from sofake.forge.backends.base import Request
from sofake.forge.backends.built_in import edit
from sofake.forge.stages.blend import paste_back
from sofake.imaging.boxes import Box
from sofake.imaging.degradations import AnnotatedImage, random_chain
from sofake.imaging.images import recompress, shrink
from sofake.imaging.masks import Mask, mask_image
from sofake.imaging.regions import free_form, grow, move_onto, without_specks
from sofake.models.autoencoders import Redrawer
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, REAL, TAMPERED
from sofake.schema.sample import Sample
from sofake.training.corpus import picture_of
from sofake.training.head.recipe import HeadRecipe, Pairs

Variant = Literal["plain", "propagated", "restyled", "paired"]
MaskKind = Literal["edit", "subject"] | None

_LEVELLED_SIDES = (288, 576)
WORKING_SIDE = 2 * _LEVELLED_SIDES[1]
"""A larger photograph is shrunk to this before any costly change, if it is to be levelled afterwards."""
_QUALITIES = (65, 95)
_SQUARE_SHARE = 0.4
_MOST_ELONGATED = 1.5
_SUBJECT_GRID = 64
_REGION_AREA = (0.04, 0.5)
SMALLEST_SIDE = 96
"""A smaller photograph has no room for an edit."""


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
    outline: MaskKind
    """What its mask marks, if it has one."""

    @property
    def edits_known(self) -> bool:
        """Whether every pixel has a label: the image has the mask of its edit, or has no edit."""
        return self.outline == "edit" or self.label not in (TAMPERED, FAKE)


class TrainingExample(NamedTuple):
    picture: AnnotatedImage
    row: ExampleInfo


class SourceRow(NamedTuple):
    sample: Sample
    donor: Sample
    """A photograph of the same collection, to splice from."""
    collection: str
    dataset: int


class ExampleMaker:
    """Its choices depend on a row's id alone, so every seed and worker gets the same examples."""

    def __init__(self, recipe: HeadRecipe, device: str) -> None:
        self._recipe = recipe
        self._pairs = PairGenerator(recipe.pairs, device) if recipe.pairs else None

    def examples(self, source: SourceRow) -> Iterator[TrainingExample]:
        sample, recipe = source.sample, self._recipe
        picture = picture_of(sample)
        if picture is None:
            return
        plain = self._levelled(picture, sample.id)
        yield self._example(source, plain, "plain")
        rng = seeded("augment", sample.id)
        if rng.random() < recipe.augment:
            yield self._example(source, random_chain(plain, rng), "propagated")
        rng = seeded("restyle", sample.id)
        if sample.label != TAMPERED and rng.random() < recipe.restyle:
            restyled = AnnotatedImage(restyle(shrink(picture.image, WORKING_SIDE), rng))
            yield self._example(source, self._levelled(restyled, "restyled", sample.id), "restyled")
        rng = seeded("pair", sample.id)
        if self._pairs and sample.label == REAL and rng.random() < self._pairs.share:
            photograph = shrink(picture.image, WORKING_SIDE) if recipe.level else picture.image
            if twin := self._pairs.forge(photograph, source.donor, rng):
                forged = source._replace(sample=replace(sample, label=twin.label, generator=twin.editor))
                # The same seed gives it the photograph's own crop, size and quality.
                yield self._example(forged, self._levelled(twin.picture, sample.id), "paired")

    def _levelled(self, picture: AnnotatedImage, *seed: str) -> AnnotatedImage:
        return level(picture, seeded("level", *seed)) if self._recipe.level else picture

    def _example(self, source: SourceRow, picture: AnnotatedImage, variant: Variant) -> TrainingExample:
        sample = source.sample
        outline: MaskKind = None if picture.mask is None else "edit"
        if self._recipe.subject_prior and sample.label != TAMPERED and variant == "plain":
            picture = AnnotatedImage(picture.image, find_subject(picture.image))
            outline = None if picture.mask is None else "subject"
        row = ExampleInfo(
            sample.label, sample.group, sample.generator, source.collection, source.dataset, variant, outline
        )
        return TrainingExample(picture, row)


# Augmentation: changes that say nothing of an image's class, and are therefore made to every class alike.


def level(picture: AnnotatedImage, rng: np.random.Generator) -> AnnotatedImage:
    """The picture at a shape, size and JPEG quality that are drawn without regard to its own."""
    stretch = _MOST_ELONGATED ** rng.uniform(-1, 1)
    aspect = 1 if rng.random() < _SQUARE_SHARE else stretch
    side = rng.uniform(*_LEVELLED_SIDES)
    size = round(side * math.sqrt(aspect)), round(side / math.sqrt(aspect))
    crop = _crop_box(picture.image, aspect, rng.uniform(0.88, 1), rng.uniform(0.25, 0.75, 2))
    mask = None
    if picture.mask is not None:
        whole = mask_image(picture.mask)
        if np.count_nonzero(np.asarray(whole.crop(crop))) <= picture.mask.sum() / 2:
            crop = (0, 0, *picture.image.size)  # the crop would lose the edit
        mask = np.asarray(whole.resize(size, Image.Resampling.BILINEAR, crop)) > 127
    image = picture.image.resize(size, Image.Resampling.BICUBIC, crop)
    return AnnotatedImage(recompress(image, "JPEG", int(rng.integers(*_QUALITIES, endpoint=True))), mask)


def restyle(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The image as people post it: cropped, captioned, in panels or filtered.

    Galleries of AI images are full of such things and collections of photographs are not, so a head that never saw
    them on photographs would take them for signs of forgery.
    """
    styles = (_zoom, _zoom, _caption, _panels, _filter)
    return styles[rng.integers(len(styles))](image, rng)


def _crop_box(image: Image.Image, aspect: float, scale: float, place: np.ndarray) -> Box:
    """`scale` times the largest box of this aspect. `place` says, from 0 to 1, how far right and down it lies."""
    width = min(image.width, image.height * aspect) * scale
    height = width / aspect
    left, top = (image.width - width) * place[0], (image.height - height) * place[1]
    return left, top, left + width, top + height


def _zoom(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    left, top, right, bottom = _crop_box(image, image.width / image.height, rng.uniform(0.45, 0.7), rng.random(2))
    return image.crop((int(left), int(top), math.ceil(right), math.ceil(bottom)))


def _caption(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    captioned = image.copy()
    draw = ImageDraw.Draw(captioned)
    words = " ".join("".join(rng.choice(list("ETAOINSHRDLU"), rng.integers(2, 7))) for _ in range(3))
    place, font = (image.width / 2, image.height * 0.13), ImageFont.load_default(max(image.width / 12, 8))
    if rng.random() < 0.5:
        draw.rectangle((0, 0, image.width, image.height * 0.22), "white")
        draw.text(place, words, "black", font, "mm")
    else:
        draw.text(place, words, "white", font, "mm", stroke_width=2, stroke_fill="black")
    return captioned


def _panels(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = _LEVELLED_SIDES[1]
    columns, rows = ((1, 2), (2, 1), (2, 2))[rng.integers(3)]
    width, height, gap = side // columns, side // rows, int(rng.integers(8))
    canvas = Image.new("RGB", (side, side), "white")
    for row, column in np.ndindex(rows, columns):
        panel = _zoom(image, rng) if row or column else image
        canvas.paste(ImageOps.fit(panel, (width - gap, height - gap)), (column * width, row * height))
    return canvas


def _filter(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    draw = rng.random()
    if draw < 0.25:
        return image.convert("L").convert("RGB")
    if draw < 0.55:
        return ImageEnhance.Contrast(ImageEnhance.Color(image).enhance(1.6)).enhance(1.2)
    flat = image.filter(ImageFilter.MedianFilter(5))
    return flat.quantize(int(rng.integers(6, 16)), dither=Image.Dither.NONE).convert("RGB")


# Aligned pairs: a forgery made from a photograph shares its subject, so only the forgery tells the two apart.


class Forgery(NamedTuple):
    picture: AnnotatedImage
    label: str
    editor: str


class PairGenerator:
    """Makes a photograph's forged twin, with one of a recipe's editors."""

    def __init__(self, pairs: Pairs, device: str) -> None:
        self.share, self._editors = pairs.share, pairs.editors
        if pairs.autoencoder:
            self._redraw = Redrawer(pairs.autoencoder, device, pairs.subfolder, None)

    def forge(self, photograph: Image.Image, donor_row: Sample, rng: np.random.Generator) -> Forgery | None:
        """The twin, at the photograph's size. A splice takes its subject from `donor_row`, another photograph.

        There is none if the photograph is too small, the donor is unreadable, or the editor finds no subject.
        """
        donor = picture_of(donor_row)
        if donor is None or min(photograph.size) < SMALLEST_SIDE:
            return None
        editor = self._editors[rng.integers(len(self._editors))]
        if editor == "redraw":
            return Forgery(AnnotatedImage(self._redraw(photograph)), FULL_SYNTHETIC, editor)
        edited = _splice(photograph, donor.image, rng) if editor == "splice" else self._edit(editor, photograph, rng)
        if edited is None or edited.mask is None:
            return None
        return Forgery(AnnotatedImage(paste_back(photograph, edited.image, edited.mask), edited.mask), TAMPERED, editor)

    def _edit(self, editor: str, photograph: Image.Image, rng: np.random.Generator) -> AnnotatedImage | None:
        """An edited image, and the region of it that is to be kept."""
        seed = int(rng.integers(2**31))
        if editor == "retouch":
            subject = find_subject(photograph)
            return None if subject is None else AnnotatedImage(_retouch(photograph, rng), grow(subject, 6))
        mask = free_form(photograph.size, rng, _REGION_AREA)
        if editor == "redraw-region":
            return AnnotatedImage(self._redraw(photograph), mask)
        return AnnotatedImage(edit(editor, Request(photograph, photograph.size, seed, mask=mask_image(mask))), mask)


def find_subject(image: Image.Image) -> Mask | None:
    """A rough outline of what stands out from the image's border, by GrabCut; None where nothing of fair size does."""
    side, margin = _SUBJECT_GRID, _SUBJECT_GRID // 12
    pixels = np.array(image.resize((side, side), Image.Resampling.BOX))
    classes = np.zeros((side, side), dtype=np.uint8)
    cv2.setRNGSeed(0)
    inner = (margin, margin, side - 2 * margin, side - 3 * margin // 2)
    cv2.grabCut(pixels, classes, inner, None, None, 2, cv2.GC_INIT_WITH_RECT)
    foreground = cv2.GaussianBlur((classes == cv2.GC_PR_FGD).astype(np.float32), (0, 0), 0.8)
    mask = without_specks(cv2.resize(foreground, image.size) > 0.5)
    return mask if _REGION_AREA[0] < mask.mean() < _REGION_AREA[1] else None


def _splice(photograph: Image.Image, donor: Image.Image, rng: np.random.Generator) -> AnnotatedImage | None:
    donor = ImageOps.fit(donor, photograph.size)
    subject = find_subject(donor)
    moved = None if subject is None else move_onto(photograph, donor, subject, rng, same_image=False)
    if moved is None:
        return None
    layer, mask = moved
    request = Request(photograph, photograph.size, seed=0, mask=mask_image(mask), layer=layer)
    return AnnotatedImage(edit("splice", request), mask)


def _retouch(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Resampled, sharpened and regraded: the same scene with a little of a redrawn one's finish."""
    scale = rng.uniform(0.4, 0.9)
    small = image.resize((round(image.width * scale), round(image.height * scale)))
    sharpened = small.resize(image.size, Image.Resampling.LANCZOS).filter(
        ImageFilter.UnsharpMask(2, int(rng.integers(120)), 0)
    )
    coloured = ImageEnhance.Color(sharpened).enhance(rng.uniform(0.8, 1.4))
    return ImageEnhance.Contrast(coloured).enhance(rng.uniform(0.95, 1.2))

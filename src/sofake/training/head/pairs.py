"""Aligned pairs: a forgery made from a photograph shares its subject, so only the forgery tells the two apart."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from sofake.forge.backends.base import Request
from sofake.forge.backends.built_in import edit
from sofake.forge.stages.blend import paste_back
from sofake.imaging.degradations import AnnotatedImage
from sofake.imaging.masks import Mask, mask_image
from sofake.imaging.regions import free_form, grow, move_onto, without_specks
from sofake.models.autoencoders import Redrawer
from sofake.schema.labels import FULL_SYNTHETIC, TAMPERED
from sofake.training.head.recipe import Pairs

_SUBJECT_GRID = 64
_REGION_AREA = (0.04, 0.5)
SMALLEST_SIDE = 96
"""A smaller photograph has no room for an edit."""


class Forgery(NamedTuple):
    picture: AnnotatedImage
    label: str
    editor: str


class Forger:
    """Makes a photograph's forged twin, with one of a recipe's editors."""

    def __init__(self, pairs: Pairs, device: str) -> None:
        self._editors = pairs.editors
        if pairs.autoencoder:
            self._redraw = Redrawer(pairs.autoencoder, device, pairs.subfolder, None)

    def forge(self, photograph: Image.Image, donor: Image.Image, rng: np.random.Generator) -> Forgery | None:
        """The twin, at the photograph's size, or None if the editor needs a subject and finds none.

        `donor` is another photograph, from which a splice takes its subject.
        """
        editor = self._editors[rng.integers(len(self._editors))]
        if editor == "redraw":
            return Forgery(AnnotatedImage(self._redraw(photograph)), FULL_SYNTHETIC, editor)
        edited = _splice(photograph, donor, rng) if editor == "splice" else self._edit(editor, photograph, rng)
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

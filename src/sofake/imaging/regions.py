"""Where an edit goes: an object's outline, a free-form shape, or a place to paste something."""

import cv2
import numpy as np
from PIL import Image

from sofake.imaging.boxes import Size
from sofake.imaging.images import resize
from sofake.imaging.masks import Mask, mask_box, resize_mask


def grow(mask: Mask, pixels: int) -> Mask:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * pixels + 1, 2 * pixels + 1))
    return np.asarray(cv2.dilate(mask.astype(np.uint8), disc) > 0)


def without_specks(mask: Mask) -> Mask:
    """The pieces of the mask that are at least a fifth of the size of its largest."""
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    return mask if count < 3 else np.isin(pieces, 1 + np.flatnonzero(areas >= areas.max() / 5))


def free_form(size: Size, rng: np.random.Generator, area: tuple[float, float]) -> Mask:
    """One irregular blob, as a brush would leave it, whose share of the image lies within `area`."""
    y, x = np.mgrid[0:1:64j, 0:1:64j]
    centre, stretch, angle = rng.uniform(0.15, 0.85, 2), rng.uniform(1, 2), rng.uniform(0, np.pi)
    along = (x - centre[0]) * np.cos(angle) + (y - centre[1]) * np.sin(angle)
    across = (y - centre[1]) * np.cos(angle) - (x - centre[0]) * np.sin(angle)
    wobble = cv2.resize(rng.standard_normal((6, 6)), (64, 64), interpolation=cv2.INTER_CUBIC)
    distance = np.hypot(along / stretch, across) * np.exp(0.25 * wobble)
    level = np.quantile(distance, np.exp(rng.uniform(*np.log(area))))
    return without_specks(cv2.resize(distance, size, interpolation=cv2.INTER_CUBIC) < level)


def move_onto(
    canvas: Image.Image, source: Image.Image, mask: Mask, rng: np.random.Generator, *, same_image: bool
) -> tuple[Image.Image, Mask] | None:
    """The canvas with the masked part of `source` and its surroundings laid over it, and where that part now lies."""
    if (box := mask_box(mask)) is None:
        return None
    x1, y1, x2, y2 = map(int, box)
    piece, shape = source.crop((x1, y1, x2, y2)), mask[y1:y2, x1:x2]
    scale = 1.0 if same_image else float(np.clip(np.sqrt(rng.uniform(0.04, 0.2) / mask.mean()), 0.5, 1.3))
    room = 0.55 if same_image else 0.9  # a clone needs room beside its original
    scale = min(scale, room * canvas.width / piece.width, room * canvas.height / piece.height)
    size = max(round(piece.width * scale), 1), max(round(piece.height * scale), 1)
    piece, shape = resize(piece, size), resize_mask(shape, size)
    if rng.random() < 0.5:
        piece, shape = piece.transpose(Image.Transpose.FLIP_LEFT_RIGHT), shape[:, ::-1]
    places = rng.integers(0, (canvas.width - size[0] + 1, canvas.height - size[1] + 1), (12, 2))

    def misfit(place: tuple[int, int]) -> float:
        x, y = place
        if same_image:
            return float((mask[y : y + size[1], x : x + size[0]] & shape).sum())
        under = np.asarray(canvas.crop((x, y, x + size[0], y + size[1])).resize((8, 8), Image.Resampling.BOX), float)
        return float(np.abs(under - np.asarray(piece.resize((8, 8), Image.Resampling.BOX))).mean())

    x, y = min(((int(x), int(y)) for x, y in places), key=misfit)
    laid, placed = canvas.copy(), np.zeros((canvas.height, canvas.width), dtype=bool)
    laid.paste(piece, (x, y))
    placed[y : y + size[1], x : x + size[0]] = shape
    return laid, placed

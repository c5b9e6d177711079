"""Keeping an edit inside its mask, and hiding its seam."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sofake.imaging.masks import Mask

Pixels = NDArray[Any]


def paste_back(original: Image.Image, edited: Image.Image, mask: Mask) -> Image.Image:
    """The edit inside the mask, feathered inwards, so that every pixel outside it is the original's."""
    depth = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)
    alpha = np.clip(depth / max(min(mask.shape) / 128, 2), 0, 1)
    return Image.composite(edited, original, Image.fromarray(np.rint(alpha * 255).astype(np.uint8)))


def match_colours(original: Image.Image, redrawn: Image.Image) -> Image.Image:
    """The redrawn detail on the original's broad colours, which hides the seam."""
    pixels = as_floats(redrawn)
    return as_image(pixels + cv2.GaussianBlur(as_floats(original) - pixels, (0, 0), 6))


def as_floats(image: Image.Image) -> Pixels:
    return np.asarray(image, dtype=np.float32)


def as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(np.clip(np.rint(pixels), 0, 255).astype(np.uint8))

"""Keeping an edit inside its mask, and hiding its seam."""

import cv2
import numpy as np
from PIL import Image

from sofake.imaging.masks import Mask


def paste_back(original: Image.Image, edited: Image.Image, mask: Mask) -> Image.Image:
    """The edit inside the mask, feathered inwards, so that every pixel outside it is the original's."""
    depth = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)
    alpha = np.clip(depth / max(min(mask.shape) / 128, 2), 0, 1)
    return Image.composite(edited, original, Image.fromarray(np.rint(alpha * 255).astype(np.uint8)))

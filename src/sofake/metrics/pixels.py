"""How well a heat map ranks the pixels of one image."""

import numpy as np
from PIL import Image

from sofake.imaging.masks import Mask, mask_size
from sofake.metrics.ranking import Array

_PIXELS_AT_ONCE = 1 << 20


def pixel_auroc(heat: Array, edited: Mask) -> float:
    """The chance that an edited pixel is hotter than an untouched one, with a tie counted as half.

    Args:
        heat: at any size. It is stretched over the mask, bilinearly.
        edited: the true mask, which must have pixels of both kinds.
    """
    if heat.shape != edited.shape:
        heat = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(mask_size(edited), Image.Resampling.BILINEAR))
    inside, outside = np.sort(heat[edited]), np.sort(heat[~edited])
    half_wins = 0
    for start in range(0, len(inside), _PIXELS_AT_ONCE):
        values = inside[start : start + _PIXELS_AT_ONCE]
        half_wins += int(outside.searchsorted(values, "left").sum() + outside.searchsorted(values, "right").sum())
    return half_wins / (2 * len(inside) * len(outside))

"""Which pixels of a mask's picture are marked. Datasets mark them in white, black, colours or numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MASK_COLORS = ("white", "black", "red", "green", "blue", "nonzero")
"""What a user may say marks the region."""

_CHANNELS = ("red", "green", "blue")
_HIGHEST_REGION_NUMBER = 63
_MOST_FLAT_LEVELS = 16
_LEAST_COLOURFUL = 48


def marked(values: NDArray[Any], color: str | None = None, *, lossy: bool = False) -> NDArray[np.bool_]:
    """The marked pixels of a picture of integers.

    Args:
        values: Rows, columns and perhaps up to four channels.
        color: One of `MASK_COLORS`, or None to go by the picture.
        lossy: The picture was a JPEG, whose faint values are ringing and not regions.
    """
    levels = one_channel(values)
    bright = np.asarray(levels > max(int(levels.max()), 0) // 2)
    if color in _CHANNELS:
        return _of_colour(values, _CHANNELS.index(color))
    if color == "nonzero":
        return np.asarray(levels > 0)
    if color == "white" and _is_coloured(values):
        return np.asarray(bright & (values[..., :3].min(axis=2) > levels // 2))
    if color is not None:
        return bright if color == "white" else ~bright
    if _has_coloured_ground(values, levels):
        distance = np.abs(values[..., :3].astype(np.int32) - _ground(values)).max(axis=2)
        return np.asarray(distance > distance.max() // 2)
    has_regions = levels.max() <= _HIGHEST_REGION_NUMBER or (_is_coloured(values) and _is_flat(levels))
    return np.asarray(levels > 0) if has_regions and not lossy and levels.min() == 0 else bright


def marking_doubt(values: NDArray[Any], *, lossy: bool = False) -> str | None:
    """Why `marked` may be wrong without a `color`, with the colours to choose from. None if the marking is plain."""
    levels, region = one_channel(values), marked(values, lossy=lossy)
    if region.all():
        return "mark the whole image. If that is meant, pass --mask-color white"
    if _has_coloured_ground(values, levels):
        return (
            "have two colours, and the one that does not fill the border is taken as the edit. "
            "Name the edit's colour with --mask-color, such as --mask-color green"
        )
    if region.mean() > 0.5 and _border(region).mean() > 0.9:
        return (
            "look black on white, and the white is taken as the edit. "
            "Pass --mask-color black if the black is the edit, or else --mask-color white"
        )
    if not lossy and levels.min() == 0 and _has_solid_part((levels > 0) & ~region) and _is_flat(levels):
        return (
            "have regions in several greys, and the darker ones are left out. "
            "Pass --mask-color nonzero if all are edits, or else --mask-color white"
        )
    return None


def one_channel(values: NDArray[Any]) -> NDArray[Any]:
    """Each pixel's brightest channel, or its alpha where only that varies."""
    if values.ndim == 2:
        return values
    if values.shape[2] in (1, 3):
        return np.asarray(values.max(axis=2))
    colour, alpha = values[..., :-1].max(axis=2), values[..., -1]
    if alpha.min() == alpha.max():
        return np.asarray(colour if alpha.any() or colour.min() != colour.max() else alpha)
    visible = np.where(alpha > alpha.max() / 2, colour, 0)
    return np.asarray(visible if visible.any() else alpha)


def _is_coloured(values: NDArray[Any]) -> bool:
    if values.ndim == 2 or values.shape[2] < 3:
        return False
    if np.array_equal(values[..., 0], values[..., 1]) and np.array_equal(values[..., 1], values[..., 2]):
        return False
    red, green, blue = (values[..., channel].astype(np.int32) for channel in range(3))
    return bool(max(np.abs(red - green).max(), np.abs(green - blue).max()) >= _LEAST_COLOURFUL)


def _has_coloured_ground(values: NDArray[Any], levels: NDArray[Any]) -> bool:
    """Whether a colour is drawn on white or on another colour, so that brightness cannot tell them apart."""
    if values.ndim == 2:
        return False
    # Where two colours meet, a JPEG has a thin darker line.
    has_dark = levels.min() < _LEAST_COLOURFUL or (levels <= int(levels.max()) // 2).mean() > 0.02
    return not has_dark and _is_coloured(values) and np.ptp(values[..., :3], axis=(0, 1)).max() >= _LEAST_COLOURFUL


def _of_colour(values: NDArray[Any], channel: int) -> NDArray[np.bool_]:
    if not _is_coloured(values):
        return np.zeros(values.shape[:2], dtype=bool)
    colours = values[..., :3].astype(np.int32)
    lead = colours[..., channel] - np.delete(colours, channel, axis=2).max(axis=2)
    return np.asarray((lead >= _LEAST_COLOURFUL) & (one_channel(values) > 0))


def _ground(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.quantile(_border(values[..., :3]), 0.5, axis=0, method="nearest"))


def _border(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _is_flat(levels: NDArray[Any]) -> bool:
    """Whether the picture has a few flat areas, as against soft edges."""
    return len(np.unique(levels)) <= _MOST_FLAT_LEVELS


def _has_solid_part(pixels: NDArray[np.bool_]) -> bool:
    """Whether some pixels are more than the thin line of a smoothed edge."""
    return bool((pixels[:-3, :-3] & pixels[3:, :-3] & pixels[:-3, 3:] & pixels[3:, 3:] & pixels[1:-2, 1:-2]).any())

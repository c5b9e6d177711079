"""The one place where a mask is read. Inside the library a mask is a boolean array, rows first."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from sofake.core.boxes import Box, Size, iou
from sofake.core.errors import BadInput
from sofake.core.images import encode, opened, upright

Mask = NDArray[np.bool_]


def read_mask(source: Any, *, heat_map: bool = False) -> Mask:
    """A binary mask from a file, an image or an array.

    Integers are cut at half their own maximum, which also keeps JPEG ringing out, and floats at 0.5.
    With `heat_map`, integers are probabilities from 0 to 255 and are cut in the middle of that range.
    """
    if isinstance(source, str | os.PathLike | bytes | Mapping | Image.Image):
        with opened(source) as image:
            plain = image.mode.startswith(("1", "I", "F")) or image.mode in ("L", "LA", "RGB", "RGBA")
            values = np.asarray(upright(image) if plain else upright(image).convert("RGBA"))
    else:
        try:
            values = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
        except ValueError as error:
            raise BadInput("a mask's rows must all have the same length") from error
    if values.ndim == 3 and values.shape[0] == 1 and values.shape[2] > 4:
        values = values[0]
    if values.ndim == 3 and values.shape[2] <= 4:
        values = _one_channel(values)
    if values.ndim != 2 or values.size == 0 or values.dtype.kind not in "biuf":
        raise BadInput(f"a mask is a two-dimensional array of numbers, but this has the shape {values.shape}")
    if values.dtype.kind == "b":
        # Pillow's one-bit images store True as 255, which breaks counting by bytes.
        return np.asarray(values.view(np.uint8) != 0)
    if values.dtype.kind == "f":
        return np.asarray(values > 0.5)
    return np.asarray(values > (127 if heat_map else max(int(values.max()), 0) // 2))


def _one_channel(values: NDArray[Any]) -> NDArray[Any]:
    if values.shape[2] in (1, 3):
        return np.asarray(values.max(axis=2))
    colour, alpha = values[..., :-1].max(axis=2), values[..., -1]
    if alpha.min() == alpha.max():
        return np.asarray(colour if alpha.any() or colour.min() != colour.max() else alpha)
    visible = np.where(alpha > alpha.max() / 2, colour, 0)
    return np.asarray(visible if visible.any() else alpha)


def mask_size(mask: Mask) -> Size:
    return mask.shape[1], mask.shape[0]


def fit_mask(mask: Mask, size: Size) -> Mask:
    """The mask at an image's size. A mask of another shape is refused, never stretched."""
    (width, height), (new_width, new_height) = mask_size(mask), size
    # Rounding either picture's sides to whole pixels may skew the two products by this much.
    slack = max(width + height, new_width + new_height) / 2 + 0.01 * width * new_height
    if abs(width * new_height - height * new_width) > slack:
        raise BadInput(
            f"the mask is {width}x{height} and its image {new_width}x{new_height}, which is another shape; "
            "export the mask in the image's shape"
        )
    return resize_mask(mask, size)


def resize_mask(mask: Mask, size: Size) -> Mask:
    if mask_size(mask) == size:
        return mask
    return np.asarray(mask_image(mask).resize(size, Image.Resampling.NEAREST)) > 0


def mask_image(mask: Mask) -> Image.Image:
    return Image.fromarray(mask.astype(np.uint8) * 255)


def mask_png(mask: Mask) -> bytes:
    return encode(mask_image(mask))


def mask_box(mask: Mask) -> Box | None:
    columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return None
    return float(columns[0]), float(rows[0]), float(columns[-1] + 1), float(rows[-1] + 1)


def overlap(a: Mask, b: Mask) -> tuple[int, int, int]:
    """Pixels in both masks, in the first and in the second."""
    return int(np.count_nonzero(a & b)), int(np.count_nonzero(a)), int(np.count_nonzero(b))


def mask_iou(a: Mask, b: Mask) -> float:
    return iou(*overlap(a, b))


def overlay(image: Image.Image, mask: Mask | None, colour: str = "#ff2d55") -> Image.Image:
    """The image with the mask tinted and outlined."""
    if mask is None:
        return image
    inside = mask_image(resize_mask(mask, image.size))
    paint = Image.new("RGB", image.size, colour)
    tinted = Image.composite(Image.blend(image, paint, 0.35), image, inside)
    return Image.composite(paint, tinted, inside.filter(ImageFilter.FIND_EDGES).filter(ImageFilter.MaxFilter(3)))

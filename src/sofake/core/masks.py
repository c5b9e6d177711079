"""The one place where a mask is read. Inside the library a mask is a boolean array, rows first."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from sofake.core.boxes import Box, Size, iou
from sofake.core.errors import BadInput, first_line
from sofake.core.images import encode, opened, read_bytes, upright
from sofake.core.markings import marked, marking_doubt, one_channel

Mask = NDArray[np.bool_]


def read_mask(source: Any, *, heat_map: bool = False, color: str | None = None) -> Mask:
    """A binary mask from an image, an array, or a file of either.

    Integers are cut at half their own maximum, which also keeps JPEG ringing out, and floats at 0.5. Numbered or
    coloured regions on black all count, and of two colours the one that fills the border is the background.

    Args:
        source: A path, bytes, a PIL image, a `datasets` image, or an array or tensor.
        heat_map: Integers are probabilities, as `read_heat` takes them.
        color: What marks the region, from `MASK_COLORS`, where the picture alone does not say.
    """
    values, lossy = _read_values(source)
    if values.dtype.kind == "b":
        # Pillow's one-bit images store True as 255, which breaks counting by bytes.
        region = np.asarray(one_channel(values).view(np.uint8) != 0)
    elif values.dtype.kind == "f":
        region = np.asarray(one_channel(values) > 0.5)
    elif heat_map:
        region = np.asarray(one_channel(values) > _full_scale(values) // 2)
    else:
        return marked(values, color, lossy=lossy)
    return ~region if color == "black" else region


def read_heat(source: Any, *, heat_map: bool = True) -> NDArray[np.float32] | None:
    """Each pixel's probability, from what `read_mask` takes: floats as they are, 8 or 16 bits over their range.

    Without `heat_map`, only floats are probabilities, and any other mask gives None. So do values outside 0 to 1.
    """
    values = one_channel(_read_values(source)[0])
    if values.dtype.kind == "b" or not (heat_map or values.dtype.kind == "f"):
        return None
    heat: NDArray[np.float32] = np.divide(values, 1 if values.dtype.kind == "f" else _full_scale(values)).astype(
        np.float32
    )
    return heat if heat.min() >= 0 and heat.max() <= 1 else None


def mask_doubt(source: Any) -> str | None:
    """What is ambiguous about how a mask is marked, as the end of a sentence that starts with "masks"."""
    values, lossy = _read_values(source)
    if values.dtype.kind in "bf":
        values = read_mask(values).astype(np.uint8)
    return marking_doubt(values, lossy=lossy)


def _full_scale(values: NDArray[Any]) -> int:
    return 65535 if values.dtype.kind == "u" and values.itemsize == 2 and values.max() > 255 else 255


def _read_values(source: Any) -> tuple[NDArray[Any], bool]:
    """The numbers, as rows, columns and perhaps channels, and whether they were saved as JPEG."""
    lossy = False
    if isinstance(source, str | os.PathLike | Mapping):
        source = read_bytes(source)
    if isinstance(source, bytes) and source.startswith(np.lib.format.MAGIC_PREFIX):
        values = _read_npy(source)
    elif isinstance(source, bytes | Image.Image):
        with opened(source) as image:
            lossy = image.format == "JPEG"
            plain = image.mode.startswith(("1", "I", "F")) or image.mode in ("L", "LA", "RGB", "RGBA")
            values = np.asarray(upright(image) if plain else upright(image).convert("RGBA"))
    else:
        try:
            values = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
        except ValueError as error:
            raise BadInput("a mask's rows must all have the same length") from error
    while values.ndim > 2 and values.shape[0] == 1 and values.shape[-1] > 4:  # a batch or a channel of one
        values = values[0]
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_picture or values.size == 0 or values.dtype.kind not in "biuf":
        raise BadInput(f"a mask is a two-dimensional array of numbers, but this has the shape {values.shape}")
    return values, lossy


def _read_npy(data: bytes) -> NDArray[Any]:
    try:
        return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))
    except Exception as error:  # a damaged header raises many kinds, and may ask for any amount of memory
        raise BadInput(f"not a readable array of numbers ({first_line(error)}); save it again") from error


def mask_size(mask: Mask) -> Size:
    return mask.shape[1], mask.shape[0]


def is_same_shape(size: Size, other: Size) -> bool:
    (width, height), (other_width, other_height) = size, other
    # Rounding either picture's sides to whole pixels may skew the two products by this much.
    slack = max(width + height, other_width + other_height) / 2 + 0.01 * width * other_height
    return abs(width * other_height - height * other_width) <= slack


def fit_mask(mask: Mask, size: Size) -> Mask:
    """The mask at an image's size. A mask of another shape is refused, never stretched."""
    if not is_same_shape(mask_size(mask), size):
        raise BadInput(
            "the mask is {}x{} and its image {}x{}, which is another shape; ".format(*mask_size(mask), *size)
            + "export the mask in the image's shape"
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

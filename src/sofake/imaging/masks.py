"""The one place where a mask is read. Inside the library a mask is a boolean array, rows first."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from sofake.core.errors import BadInput, first_line
from sofake.imaging.binarize import binarize_mask, has_ignore_band, level_cues, marking_cues, one_channel
from sofake.imaging.boxes import Box, Size, iou
from sofake.imaging.conventions import Cue
from sofake.imaging.images import as_array, channels_last, encode, opened, orientation, read_bytes, upright

Mask = NDArray[np.bool_]
HeatMap = NDArray[np.float32]
"""Each place's chance of having been edited. It has any size and shape, and is stretched over the whole image."""


@dataclass(frozen=True, eq=False)
class MaskPicture:
    """A mask's numbers as they were saved: rows, columns and perhaps channels."""

    values: NDArray[Any]
    lossy: bool = False
    has_own_orientation: bool = False
    """Its file has an EXIF tag, by which it has been turned upright."""

    @classmethod
    def read(cls, source: Any) -> Self:
        """From a path, bytes, a PIL image, a `datasets` image, or an array or tensor."""
        if isinstance(source, cls):
            return source
        if isinstance(source, str | os.PathLike | Mapping):
            source = read_bytes(source)
        if isinstance(source, bytes) and source.startswith(np.lib.format.MAGIC_PREFIX):
            source = _read_npy(source)
        if not isinstance(source, bytes | Image.Image):
            return cls(_checked(as_array(source)))
        with opened(source) as image:
            lossy, is_turned = image.format == "JPEG", orientation(image) != 1
            return cls(_checked(_image_values(upright(image))), lossy, is_turned)

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    def mask(self, color: str | None = None) -> Mask:
        """Floats are cut at 0.5. `color`, from `MASK_COLORS`, says what marks the region."""
        if not self.is_float:
            return binarize_mask(self.values, color, lossy=self.lossy)
        region = np.asarray(one_channel(self.values) > 0.5)
        return ~region if color == "black" else region

    def heat(self) -> HeatMap | None:
        """Each pixel's probability: floats as they are, and 8 or 16 bits over their range. None if they are none."""
        scale = 1 if self.is_float else self._full_scale
        heat: HeatMap = np.divide(one_channel(self.values), scale).astype(np.float32)
        return heat if heat.min() >= 0 and heat.max() <= 1 else None

    def marking_cues(self, region: Mask) -> list[Cue]:
        return marking_cues(region.astype(np.uint8) if self.is_float else self.values, region)

    def level_cues(self) -> list[Cue]:
        return [] if self.is_float else level_cues(self.values, self._full_scale)

    @property
    def _full_scale(self) -> int:
        return 65535 if self.values.dtype == np.uint16 or self.values.max() > 255 else 255


def read_mask(source: Any, *, color: str | None = None) -> Mask:
    """A binary mask from whatever `MaskPicture.read` takes."""
    return MaskPicture.read(source).mask(color)


def cut_heat(heat: HeatMap, size: Size) -> Mask:
    """Where a heat map, stretched over an image of `size`, is above a half."""
    return np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR)) > 0.5


def _image_values(image: Image.Image) -> NDArray[Any]:
    is_plain = image.mode.startswith(("1", "I", "F")) or image.mode in ("L", "LA", "RGB", "RGBA")
    if is_plain or (image.mode == "P" and has_ignore_band(np.asarray(image))):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))


def _checked(values: NDArray[Any]) -> NDArray[Any]:
    values = channels_last(values)
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)
    if not is_picture or values.size == 0 or values.dtype.kind not in "biuf":
        raise BadInput(f"a mask is a two-dimensional array of numbers, but this has the shape {values.shape}")
    if values.dtype.kind == "b":
        # Pillow's one-bit images store True as 255, which breaks counting by bytes.
        return np.asarray(values.view(np.uint8) != 0).view(np.uint8)
    if values.dtype.kind == "f" and _holds_levels(values):
        return values.round().astype(np.uint8)
    return values


def _holds_levels(floats: NDArray[Any]) -> bool:
    """Whether these are the levels of an 8-bit picture, and no probabilities."""
    if not (floats.min() >= 0 and 2 <= floats.max() <= 255):
        return False
    return bool(floats.max() > 127 or (floats.min() == 0 and (floats == floats.round()).all()))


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

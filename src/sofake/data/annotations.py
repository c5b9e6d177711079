"""A dataset's masks and boxes as their makers drew them: in which colour, and in which frame of a turned photograph."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sofake.core.boxes import Box, Size, turn_box
from sofake.core.errors import BadInput
from sofake.core.images import ImageSource, image_size, opened, orientation, turned
from sofake.core.masks import is_same_shape, mask_doubt, mask_png, mask_size, read_mask
from sofake.core.records import Sample

UPRIGHT, STORED = "upright", "stored"
EXIF_FRAMES = (UPRIGHT, STORED)


def as_meant(sample: Sample, mask_color: str | None, exif_frame: str | None) -> Sample:
    """The sample with a white mask and a box in the upright frame, given how the user says that they were drawn."""
    if (mask_color is None and exif_frame != STORED) or not (sample.mask or sample.bbox):
        return sample
    turn = orientation_of(sample.image) if exif_frame == STORED else 1
    mask, box = sample.mask, sample.bbox
    if mask and (mask_color or turn != 1):
        with contextlib.suppress(BadInput):  # it is reported with the other faulty masks
            mask = mask_png(upright_map(read_mask(mask, color=mask_color), turn if orientation_of(mask) == 1 else 1))
    if box and turn != 1:
        box = upright_box(box, turn, image_size(sample.image))
    return replace(sample, mask=mask, bbox=box)


def doubts(sample: Sample, mask_color: str | None, exif_frame: str | None) -> Iterator[str]:
    """What is ambiguous in a tampered row that the user has not settled. Each reads on from a number of rows."""
    with contextlib.suppress(BadInput):
        if exif_frame is None and may_be_in_stored_frame(sample.image, sample.mask, sample.bbox):
            yield frame_doubt("--exif-frame")
    yield from marking_doubts(sample.mask, mask_color)


def marking_doubts(mask: ImageSource | None, mask_color: str | None) -> Iterator[str]:
    with contextlib.suppress(BadInput):  # it is reported with the other faulty masks
        if mask_color is None and mask and (doubt := mask_doubt(mask)):
            yield f"masks {doubt}"


def frame_doubt(flag: str) -> str:
    return (
        "masks or boxes belong to a photograph that its EXIF tag turns, and are taken to be drawn on it upright. "
        f"Pass {flag} stored if they follow its stored pixels, or else {flag} upright"
    )


def may_be_in_stored_frame(image: ImageSource, mask: ImageSource | None, box: Box | None) -> bool:
    """Whether the photograph is turned, and neither its mask's own tag nor its mask's shape settles the frame."""
    turn = orientation_of(image) if mask or box else 1
    if turn == 1 or not mask:
        return turn != 1
    fits_stored = is_same_shape(mask_size(read_mask(mask)), stored_size(image_size(image), turn))
    return fits_stored and orientation_of(mask) == 1


def orientation_of(source: ImageSource) -> int:
    """The EXIF orientation. It is 1 for what is no image, such as a saved array."""
    try:
        with opened(source) as image:
            return orientation(image)
    except BadInput:
        return 1


def upright_map(values: NDArray[Any], turn: int) -> NDArray[Any]:
    """A mask or a heat map in a photograph's stored frame, in its upright one."""
    return values if turn == 1 else np.asarray(turned(Image.fromarray(values.astype(np.float32)), turn), values.dtype)


def upright_box(box: Box, turn: int, size: Size) -> Box:
    """A box in the stored pixels of a photograph whose upright size is `size`, in its upright pixels."""
    return turn_box(box, turn, stored_size(size, turn))


def stored_size(size: Size, turn: int) -> Size:
    return (size[1], size[0]) if turn >= 5 else size

"""What can be checked about an image. Rationales are written from these facts, and scored against them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from sofake.imaging.boxes import Box, Size, box_area, convert_box
from sofake.schema.labels import TAMPERED

UNIT: Size = (1, 1)
"""The frame of the boxes here, which are in fractions of the image."""

SIZES = {"small": (0.0, 0.1), "medium": (0.1, 0.3), "large": (0.3, 1.0)}
"""The share of the image that a region's box takes up."""

# Hue in degrees, then saturation and value from 0 to 1. Neighbours overlap, as people's names for colours do.
_COLOURS = {
    "black": ((0, 360), (0, 1), (0, 0.2)),
    "white": ((0, 360), (0, 0.15), (0.8, 1)),
    "grey": ((0, 360), (0, 0.17), (0.2, 0.82)),
    "beige": ((18, 60), (0.12, 0.4), (0.6, 1)),
    "brown": ((8, 48), (0.22, 1), (0.18, 0.65)),
    "red": ((342, 372), (0.5, 1), (0.25, 1)),
    "orange": ((14, 42), (0.5, 1), (0.65, 1)),
    "yellow": ((42, 66), (0.4, 1), (0.6, 1)),
    "green": ((62, 175), (0.17, 1), (0.15, 1)),
    "blue": ((175, 255), (0.17, 1), (0.2, 1)),
    "purple": ((255, 315), (0.17, 1), (0.2, 1)),
    "pink": ((310, 372), (0.15, 0.55), (0.6, 1)),
}
COLOURS = tuple(_COLOURS)
MUCH = 0.2
"""The share of pixels from which "much of it" has a colour."""
_WORTH_SAYING = 0.3
_SAMPLED_SIDE = 48


@dataclass(frozen=True)
class HeadFinding:
    """What a guided policy was told of the evidence head's finding."""

    label: str
    confidence: float
    box: Box | None = None
    colours: dict[str, float] | None = None
    """Inside the box."""


@dataclass(frozen=True)
class ImageFacts:
    """All that is known of one image. A claim about something that is None here cannot be checked."""

    label: str
    box: Box | None = None
    """Around the edit."""
    colours: dict[str, float] | None = None
    """The share of the picture that each colour takes."""
    box_colours: dict[str, float] | None = None
    caption: str | None = None
    subject: str | None = None
    """The object that was edited."""
    generator: str | None = None
    told: HeadFinding | None = None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "ImageFacts":
        """The inverse of `dataclasses.asdict`."""
        told = values.get("told")
        return cls(**{**values, "told": told and HeadFinding(**told)})


def measure_truth(
    label: str, image: Image.Image | None, box: Box | None, size: Size | None, **known: Any
) -> ImageFacts:
    """The facts of an image.

    Args:
        label: its true class.
        image: its pixels, at any size; without them no colour is known.
        box, size: the edit, and the width and height that the box is measured in.
        known: any of the fields `caption`, `subject`, `generator` and `told`.
    """
    edit = convert_box(box, size, UNIT) if box and size and label == TAMPERED else None
    if image is None:
        return ImageFacts(label, edit, **known)
    return ImageFacts(label, edit, colour_shares(image), colour_shares(image, edit) if edit else None, **known)


def measure_finding(label: str, confidence: float, box: Box | None, image: Image.Image) -> HeadFinding:
    """A finding whose box is in the image's pixels, with the colours that lie in that box."""
    if box is None:
        return HeadFinding(label, confidence)
    region = convert_box(box, image.size, UNIT)
    return HeadFinding(label, confidence, region, colour_shares(image, region))


def colour_shares(image: Image.Image, box: Box | None = None) -> dict[str, float]:
    """For each colour that is there, its share of the image, or of a box that is given in fractions."""
    inside = np.clip(box or (0, 0, 1, 1), 0, 1) * np.tile(image.size, 2)
    sample = image.resize((_SAMPLED_SIDE,) * 2, Image.Resampling.NEAREST, tuple(inside))
    hue, saturation, value = np.asarray(sample.convert("RGB").convert("HSV")).reshape(-1, 3).T / 255
    shares = {}
    for name, (hues, saturations, values) in _COLOURS.items():
        matches = (hue * 360 - hues[0]) % 360 <= hues[1] - hues[0]
        matches &= (saturations[0] <= saturation) & (saturation <= saturations[1])
        matches &= (values[0] <= value) & (value <= values[1])
        if matches.any():
            shares[name] = round(float(matches.mean()), 3)
    return shares


def main_colour(shares: Mapping[str, float] | None) -> str | None:
    """The commonest colour, or None where none stands out."""
    plentiful = {name: share for name, share in (shares or {}).items() if share >= _WORTH_SAYING}
    return max(plentiful, key=plentiful.__getitem__, default=None)


def size_name(box: Box) -> str:
    """Small, medium or large, for a box in fractions of the image."""
    return next((name for name, (_, most) in SIZES.items() if box_area(box) < most), "large")

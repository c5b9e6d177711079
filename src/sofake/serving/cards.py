"""One file's entry in a review, in a moderator's words. The page and the report both show these."""

import hashlib
from dataclasses import dataclass

from PIL import ImageDraw

from sofake.core.errors import BadInput
from sofake.core.resources import render
from sofake.core.text import data_uri, terminal_text
from sofake.detection.fusion import forgery_chance
from sofake.detection.tables import VerdictRow, csv_line
from sofake.imaging.boxes import Box, Size, convert_box
from sofake.imaging.images import encode, open_image, shrink
from sofake.imaging.masks import Mask, overlay
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, REAL, TAMPERED
from sofake.schema.verdicts import HEADINGS, Evidence

_PICTURE_SIDE = 640
_RED = "#ff2d55"
# An unreadable file comes before "no sign": nothing has looked at it.
_RISKS = {"declared": 8, "likely_forged": 6, "inconclusive": 4, None: 2, "no_sign": 0}
_CLASS_NAMES = {FULL_SYNTHETIC: "AI-generated", TAMPERED: "Edited", FAKE: "Generated or edited", REAL: "Neither"}


@dataclass(frozen=True)
class ReviewCard:
    html: str
    csv: str
    """Its line in a table of verdicts."""
    status: str | None
    heading: str
    risk: float
    """For sorting: by status, and within one by the chance of forgery."""


@dataclass(frozen=True)
class _Picture:
    uri: str
    size: Size


def card(row: VerdictRow, data: bytes | None, mask: Mask | None, threshold: float | None) -> ReviewCard:
    """Describe one verdict.

    Args:
        row: the verdict, with the file's name.
        data: the file's bytes, or None where they could not be read.
        mask: the region to outline.
        threshold: the chance of forgery above which the panel flags an image.
    """
    chance = forgery_chance(Evidence(scores=row["scores"])) if row["scores"] else None
    marks = [evidence for evidence in row["evidence"] if "content_credentials" in evidence["details"]]
    html = render(
        "card.html",
        row=row,
        name=terminal_text(row["path"]),  # which also drops the marks that reverse a name's direction
        heading=HEADINGS[row["status"]],
        picture=_picture(data, mask, row["bbox"]) if data and row["status"] else None,
        sha256=None if data is None else hashlib.sha256(data).hexdigest(),
        chance=chance,
        threshold=threshold,
        classes={name: row["scores"][label] for label, name in _CLASS_NAMES.items() if label in (row["scores"] or ())},
        marks=marks,
        models=[evidence for evidence in row["evidence"] if evidence not in marks],
    )
    risk = _RISKS[row["status"]] + (chance or 0)
    return ReviewCard(html, csv_line(row), row["status"], HEADINGS[row["status"]], risk)


def _picture(data: bytes, mask: Mask | None, box: Box | None) -> _Picture | None:
    """A small copy, without the file's metadata."""
    try:
        image = open_image(data)
    except BadInput:
        return None
    small = overlay(shrink(image, _PICTURE_SIDE), mask, _RED)
    if box and mask is None:
        ImageDraw.Draw(small).rectangle(convert_box(box, image.size, small.size), outline=_RED, width=3)
    return _Picture(data_uri("image/jpeg", encode(small, "JPEG", quality=80)), small.size)

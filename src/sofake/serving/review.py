"""The review, in a moderator's words: a card for each file, on the server's page or in a report.

The page is one file, which loads nothing from any other host. The report holds no script either.
"""

import base64
import datetime
import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup
from PIL import Image, ImageDraw
from starlette.responses import HTMLResponse

from sofake.core.errors import BadInput
from sofake.core.files import atomic
from sofake.core.resources import SERVER_PAGES, render
from sofake.core.text import data_uri, terminal_text
from sofake.core.version import __version__
from sofake.detection.detector import Detector
from sofake.detection.files import FileVerdict
from sofake.detection.fusion import forgery_chance
from sofake.detection.tables import COLUMNS, VerdictRow, csv_line
from sofake.imaging.boxes import Box, convert_box
from sofake.imaging.images import encode, open_image, read_bytes, shrink
from sofake.imaging.masks import Mask, overlay
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, REAL, TAMPERED
from sofake.schema.verdicts import HEADINGS, Evidence
from sofake.storage.temporary_database import TemporaryDatabase

_CARDS = "<!-- cards -->"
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
    picture = _marked_copy(data, mask, row["bbox"]) if data and row["status"] else None
    html = render(
        "card.html",
        row=row,
        name=terminal_text(row["path"]),  # which also drops the marks that reverse a name's direction
        heading=HEADINGS[row["status"]],
        picture=picture,
        picture_uri=picture and data_uri("image/jpeg", encode(picture, "JPEG", quality=80)),
        sha256=None if data is None else hashlib.sha256(data).hexdigest(),
        chance=chance,
        threshold=threshold,
        classes={name: row["scores"][label] for label, name in _CLASS_NAMES.items() if label in (row["scores"] or ())},
        marks=marks,
        models=[evidence for evidence in row["evidence"] if evidence not in marks],
    )
    risk = _RISKS[row["status"]] + (chance or 0)
    return ReviewCard(html, csv_line(row), row["status"], HEADINGS[row["status"]], risk)


def _marked_copy(data: bytes, mask: Mask | None, box: Box | None) -> Image.Image | None:
    """A small copy, without the file's metadata."""
    try:
        image = open_image(data)
    except BadInput:
        return None
    small = overlay(shrink(image, _PICTURE_SIDE), mask, _RED)
    if box and mask is None:
        ImageDraw.Draw(small).rectangle(convert_box(box, image.size, small.size), outline=_RED, width=3)
    return small


def page_response(status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    page, policy = _page()
    return HTMLResponse(page, status, {"Content-Security-Policy": policy, **(headers or {})})


@functools.cache
def _page() -> tuple[str, str]:
    """The page, and a policy under which no script can run but its own."""
    script = (SERVER_PAGES / "review.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; connect-src 'self'; "
    policy += f"script-src 'sha256-{script_hash}'"
    return render("review.html", script=Markup(script), csv_header=",".join(COLUMNS)), policy


def report_frame(detector: Detector, tally: str) -> tuple[str, str]:
    """What stands before the cards, with the date and the sources' revisions, and what stands after them."""
    date = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")
    report = render("report.html", panel=detector, date=date, version=__version__, tally=tally)
    before, after = report.split(_CARDS)
    return before, after


def with_report(judged: Iterable[FileVerdict], detector: Detector, target: Path) -> Iterator[FileVerdict]:
    """Pass the verdicts on, and write their report to `target` once the last has been taken."""
    cards = TemporaryDatabase("create table cards (risk real, heading text, html text)")
    for each in judged:
        made = card(each.row, _bytes_of(each.path), each.mask, detector.threshold)
        cards.execute("insert into cards values (?, ?, ?)", made.risk, made.heading, made.html)
        yield each
    counts = cards.execute("select heading, count(*) from cards group by heading order by max(risk) desc")
    before, after = report_frame(detector, " · ".join(f"{heading}: {count}" for heading, count in counts))
    with atomic(target) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(before)
        file.writelines(html for [html] in cards.execute("select html from cards order by risk desc, rowid"))
        file.write(after)


def _bytes_of(path: Path) -> bytes | None:
    try:
        return read_bytes(path)
    except BadInput:
        return None

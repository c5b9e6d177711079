"""The report: the review page's list as one file, which holds no script and loads nothing."""

import contextlib
import datetime
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from sofake.core.errors import BadInput
from sofake.core.files import atomic
from sofake.core.resources import render
from sofake.core.version import __version__
from sofake.detection.detector import Detector
from sofake.detection.files import FileVerdict
from sofake.imaging.images import read_bytes
from sofake.serving.cards import card

_CARDS = "<!-- cards -->"


def report_frame(detector: Detector, tally: str) -> tuple[str, str]:
    """What stands before the cards, with the date and the sources' revisions, and what stands after them."""
    date = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")
    before, after = render("report.html", panel=detector, date=date, version=__version__, tally=tally).split(_CARDS)
    return before, after


def with_report(judged: Iterable[FileVerdict], detector: Detector, target: Path) -> Iterator[FileVerdict]:
    """Pass the verdicts on, and write their report to `target` once the last has been taken."""
    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as cards:  # on disk, however many there are
        cards.execute("create table cards (risk real, heading text, html text)")
        for each in judged:
            made = card(each.row, _bytes_of(each.path), each.mask(), detector.threshold)
            cards.execute("insert into cards values (?, ?, ?)", (made.risk, made.heading, made.html))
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

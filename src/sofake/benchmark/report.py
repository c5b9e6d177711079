"""One self-contained HTML page for one or more results."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sofake.benchmark.baselines import comparable_baselines, headline
from sofake.benchmark.outcomes import CLEAN, CleanOutcome, Outcomes, VerdictLine
from sofake.benchmark.plots import result_plots, training_plots
from sofake.benchmark.wording import ENOUGH_GROUPS, MEANINGS, key_findings
from sofake.core.errors import BadInput
from sofake.core.resources import render
from sofake.core.text import data_uri
from sofake.imaging.boxes import iou
from sofake.imaging.images import encode, open_image, shrink
from sofake.imaging.masks import fit_mask, overlay, read_mask
from sofake.metrics.ranking import Array
from sofake.metrics.scores import ALL_KEYS
from sofake.metrics.table import FAKE_CODE, REAL_CODE, TAMPERED_CODE, UNPARSED_CODE, Table
from sofake.schema.labels import FAKE, TAMPERED
from sofake.schema.sample import Sample
from sofake.storage.models import History
from sofake.storage.records import Record, Stored
from sofake.storage.results import Result, ResultSummary

_SHOWN = 6
_UNUSED_MASK = (
    "The region is where the detector found the image most suspect, though it did not call the image tampered. "
    "It is no finding, and earns nothing in iou."
)


class ReportExample(Record):
    label: str
    generator: str | None
    reference: str | None
    prediction: VerdictLine
    pictures: dict[str, str]
    """Data URIs, by caption."""
    file: str | None = None
    """The image's file, where its id is something else."""
    chance: float | None = None
    """The chance of forgery that it was given."""
    remark: str | None = None


class ReportSection(Stored):
    """All that the page shows of one result. It is kept in the result's folder."""

    result: ResultSummary
    headline: str
    plots: dict[str, str]
    examples: dict[str, list[ReportExample]]

    file_name = "parts/section.json"


def report_section(result: Result, table: Table, outcomes: Outcomes) -> ReportSection:
    """The part of the page for one result. `table` and `outcomes` are those that it was compiled from."""
    chosen = {
        "The most confident mistakes": _mistakes(table),
        "The worst masks on images that were rightly flagged": _worst_masks(table),
        "The first images of each class": _first_of_each_class(table),
    }
    examples = dict(_examples(outcomes, {row for rows in chosen.values() for row in rows}))
    return ReportSection(
        result=result.summary(),
        headline=headline(result.scores),
        plots=result_plots(result),
        examples={title: [examples[row] for row in rows if row in examples] for title, rows in chosen.items()},
    )


def render_report(sections: Sequence[ReportSection], history: History | None = None) -> str:
    """The page for these results, with the curves of the training that led to them."""
    return render(
        "evaluation/pages/report.html",
        sections=sections,
        keys=ALL_KEYS,
        meanings=MEANINGS,
        key_findings=key_findings,
        comparable_baselines=comparable_baselines,
        enough_groups=ENOUGH_GROUPS,
        training=training_plots(history or {}),
    )


def _wrong(table: Table) -> Array:
    """Where either side says only `fake`, any kind of forgery on the other is right."""
    true, predicted = table["true"], table["predicted"]
    both_forged = (true != REAL_CODE) & (predicted != REAL_CODE) & (predicted != UNPARSED_CODE)
    return np.asarray((predicted != true) & ~(both_forged & ((predicted == FAKE_CODE) | (true == FAKE_CODE))))


def _mistakes(table: Table) -> list[int]:
    """The wrong labels whose chance of forgery is furthest from the truth. Unreadable answers come last."""
    distance = np.nan_to_num(np.abs(table["forged"] - (table["true"] != REAL_CODE)), nan=0.5)
    return _highest(np.where(table["predicted"] == UNPARSED_CODE, -1, distance), among=_wrong(table))


def _worst_masks(table: Table) -> list[int]:
    overlap = iou(table["shared"], table["found"], table["wanted"])
    return _highest(-overlap, among=~_wrong(table) & table["has_mask"] & (overlap < 0.5))[: _SHOWN // 2]


def _highest(values: Array, among: Array) -> list[int]:
    rows = np.flatnonzero(among)
    return [int(row) for row in rows[np.argsort(-values[rows], kind="stable")[:_SHOWN]]]


def _first_of_each_class(table: Table) -> list[int]:
    """Good or bad, with more of those that have a region to show."""
    classes = np.unique(table["true"])[::-1]
    firsts = (np.flatnonzero(table["true"] == code)[: 4 if code == TAMPERED_CODE else 1] for code in classes)
    return [int(row) for rows in firsts for row in rows]


def _examples(outcomes: Outcomes, rows: set[int]) -> Iterator[tuple[int, ReportExample]]:
    """The examples at these rows of the table. Only the parts of the dataset that hold one are read.

    An image that has been deleted or damaged since it was scored gives none.
    """
    row_numbers = itertools.count()
    for chunk in outcomes.chunks:
        scored = [line for line in outcomes.read_chunk(chunk, CLEAN) if isinstance(line, CleanOutcome)]
        wanted = {line.id: (row, line) for line, row in zip(scored, row_numbers, strict=False) if row in rows}
        for sample in chunk.samples() if wanted else ():
            if isinstance(sample, Sample) and sample.id in wanted:
                row, outcome = wanted[sample.id]
                with contextlib.suppress(BadInput):
                    yield row, _example(sample, outcome, outcomes.folder)


def _example(sample: Sample, outcome: CleanOutcome, folder: Path) -> ReportExample:
    image, prediction = open_image(sample.image), outcome.prediction
    pictures, remark = {"image": _picture(image, None, "")}, None
    if sample.mask:
        pictures["true mask"] = _picture(image, sample.mask, "#12b76a")
    if prediction.mask and outcome.comparison.marked:
        if prediction.label in (TAMPERED, FAKE):
            pictures["predicted mask"] = _picture(image, folder / prediction.mask, "#ff2d55")
        elif sample.mask:  # it shows whether a missed edit was nearly found
            pictures["most suspect region"] = _picture(image, folder / prediction.mask, "#f5a623")
            remark = _UNUSED_MASK
    file = sample.provenance.get("file")
    return ReportExample(
        label=sample.label,
        generator=sample.generator,
        reference=sample.explanation,
        prediction=prediction,
        pictures=pictures,
        file=None if file == sample.id else file,
        chance=outcome.comparison.forged,
        remark=remark,
    )


def _picture(image: Image.Image, mask: Any, colour: str) -> str:
    small = shrink(image, 256)
    with contextlib.suppress(BadInput):  # the result's notes already count faulty masks
        small = overlay(small, fit_mask(read_mask(mask), image.size), colour) if mask else small
    return data_uri("image/jpeg", encode(small, "JPEG", quality=85))

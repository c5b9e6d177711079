"""One self-contained HTML page for one or more results."""

import base64
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sofake.benchmark.outcomes import CLEAN, CleanOutcome, Outcomes, Prediction
from sofake.benchmark.plots import result_plots, training_plots
from sofake.benchmark.results import headline
from sofake.core.boxes import iou
from sofake.core.errors import BadInput
from sofake.core.images import encode, open_image, shrink
from sofake.core.masks import fit_mask, overlay, read_mask
from sofake.core.records import Sample
from sofake.core.resources import render
from sofake.metrics.scores import KEYS
from sofake.metrics.table import CODES, Table
from sofake.storage.models import History
from sofake.storage.records import Record, Stored
from sofake.storage.results import Result, Summary

_SHOWN = 6


class Example(Record):
    label: str
    generator: str | None
    reference: str | None
    prediction: Prediction
    pictures: dict[str, str]
    """Data URIs, by caption."""


class Section(Stored):
    """All that the page shows of one result. It is kept in the result's folder."""

    result: Summary
    headline: str
    plots: dict[str, str]
    examples: dict[str, list[Example]]

    file_name = "parts/section.json"


def section(result: Result, table: Table, outcomes: Outcomes) -> Section:
    worst, typical = _choose(table)
    examples = dict(_examples(outcomes, {*worst, *typical}))
    return Section(
        result=result.summary(),
        headline=headline(result.scores),
        plots=result_plots(result),
        examples={"Examples": [examples[row] for row in typical], "Worst errors": [examples[row] for row in worst]},
    )


def render_report(sections: Sequence[Section], history: History | None = None) -> str:
    return render("evaluation/pages/report.html", sections=sections, parts=KEYS, training=training_plots(history or {}))


def _choose(table: Table) -> tuple[list[int], list[int]]:
    """The most confident wrong labels, then the worst masks; and the first rows of each class, good or bad."""
    true, predicted = table["true"], table["predicted"]
    wrong = (predicted != true) & ~((predicted == CODES.index("fake")) & (true != 0))
    confidence = np.nan_to_num(np.abs(table["forged"] - (true != 0)), nan=0.5)
    missed = np.nan_to_num(0.5 - iou(table["shared"], table["found"], table["wanted"])) * table["has_mask"]
    badness = np.where(wrong, 1 + confidence, missed)
    worst = [int(row) for row in np.argsort(-badness, kind="stable")[:_SHOWN] if badness[row] > 0]
    return worst, [int(row) for code, count in ((2, 4), (1, 1), (0, 1)) for row in np.flatnonzero(true == code)[:count]]


def _examples(outcomes: Outcomes, rows: set[int]) -> Iterator[tuple[int, Example]]:
    """The examples at these rows of the table. Only the parts of the dataset that hold one are read."""
    row_numbers = itertools.count()
    for piece in outcomes.pieces:
        scored = [line for line in outcomes.lines(piece, CLEAN) if isinstance(line, CleanOutcome)]
        wanted = {
            line.id: (row, line.prediction) for line, row in zip(scored, row_numbers, strict=False) if row in rows
        }
        for sample in piece.samples() if wanted else ():
            if isinstance(sample, Sample) and sample.id in wanted:
                row, prediction = wanted[sample.id]
                yield row, _example(sample, prediction, outcomes.folder)


def _example(sample: Sample, prediction: Prediction, folder: Path) -> Example:
    image = open_image(sample.image)
    pictures = {
        "image": _picture(image, None, ""),
        "true mask": _picture(image, sample.mask, "#12b76a"),
        "predicted mask": _picture(image, prediction.mask and folder / prediction.mask, "#ff2d55"),
    }
    return Example(
        label=sample.label,
        generator=sample.generator,
        reference=sample.explanation,
        prediction=prediction,
        pictures=pictures,
    )


def _picture(image: Image.Image, mask: Any, colour: str) -> str:
    small = shrink(image, 256)
    with contextlib.suppress(BadInput):  # the result's notes already count faulty masks
        small = overlay(small, fit_mask(read_mask(mask), image.size), colour) if mask else small
    return f"data:image/jpeg;base64,{base64.b64encode(encode(small, 'JPEG', quality=85)).decode()}"

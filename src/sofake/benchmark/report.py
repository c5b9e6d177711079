"""One self-contained HTML page for one or more results."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from sofake.benchmark.outcomes import Outcomes
from sofake.benchmark.plots import result_plots, training_plots
from sofake.benchmark.results import Scored, headline
from sofake.core.boxes import iou
from sofake.core.errors import BadInput
from sofake.core.images import encode, open_image, shrink
from sofake.core.masks import fit_mask, overlay, read_mask
from sofake.core.records import Sample
from sofake.core.resources import render
from sofake.metrics.scores import KEYS
from sofake.metrics.table import CODES, Table

_SHOWN = 6


def section(scored: Scored, outcomes: Outcomes) -> dict[str, Any]:
    """All that the page shows of one result."""
    worst, typical = _choose(scored.table)
    examples = dict(_examples(outcomes, {*worst, *typical}))
    return {
        "result": scored.result,
        "headline": headline(scored.result["scores"]),
        "plots": result_plots(scored.result),
        "examples": {"Examples": [examples[row] for row in typical], "Worst errors": [examples[row] for row in worst]},
    }


def render_report(sections: Sequence[dict[str, Any]], history: dict[str, Any] | None = None) -> str:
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


def _examples(outcomes: Outcomes, rows: set[int]) -> Iterator[tuple[int, dict[str, Any]]]:
    wanted = {outcome["prediction"]["id"]: (row, outcome) for row, outcome in enumerate(outcomes.read()) if row in rows}
    for number in sorted({outcome["piece"] for _, outcome in wanted.values()}):
        for sample in outcomes.pieces[number].samples():
            if isinstance(sample, Sample) and sample.id in wanted:
                row, outcome = wanted[sample.id]
                image, prediction = open_image(sample.image), outcome["prediction"]
                predicted_mask = prediction["mask"] and outcomes.folder / prediction["mask"]
                yield (
                    row,
                    {
                        "label": sample.label,
                        "generator": sample.generator,
                        "reference": sample.explanation,
                        "prediction": prediction,
                        "pictures": {
                            "image": _picture(image, None, ""),
                            "true mask": _picture(image, sample.mask, "#12b76a"),
                            "predicted mask": _picture(image, predicted_mask, "#ff2d55"),
                        },
                    },
                )


def _picture(image: Image.Image, mask: Any, colour: str) -> str:
    small = shrink(image, 256)
    with contextlib.suppress(BadInput):  # the result's notes already count faulty masks
        small = overlay(small, fit_mask(read_mask(mask), image.size), colour) if mask else small
    return f"data:image/jpeg;base64,{base64.b64encode(encode(small, 'JPEG', quality=85)).decode()}"

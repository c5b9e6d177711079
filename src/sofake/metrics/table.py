"""Comparisons as a table of numbers, one row an image, from which any subset can be scored quickly."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sofake.core.batching import batched
from sofake.imaging.boxes import box_area, box_iou
from sofake.metrics.comparison import Comparison
from sofake.metrics.explanation.embedding import MODEL, load_similarity
from sofake.metrics.explanation.faithfulness import COLUMNS as CLAIM_COLUMNS
from sofake.metrics.explanation.faithfulness import count_claims
from sofake.metrics.explanation.rouge import rouge_l
from sofake.schema.claims import agrees, points_at
from sofake.schema.facts import ImageFacts, measure_truth
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, LABELS, TAMPERED

Table = NDArray[Any]
"""A structured array. NaN stands where a row has no part in a score."""

CODES = (*LABELS, FAKE, None)
_FLAGS = ("two_class", "has_mask", "has_box", "has_text", "has_heat")
_NUMBERS = (
    *("forged", "shared", "found", "wanted", "area", "marked", "pixel_auroc", "box_iou", "true_box_area"),
    *("rouge_l", "css", "consistency", "grounding"),
)
_ROW = np.dtype(
    [
        *((name, "i1") for name in ("true", "predicted")),
        *((name, "?") for name in _FLAGS),
        *((name, "f8") for name in _NUMBERS),
        *((name, "u2") for name in CLAIM_COLUMNS),
    ]
)
_LABEL_ALONE: dict[str | None, ImageFacts] = {label: ImageFacts(label) for label in (*LABELS, FAKE)}


def tabulate(comparisons: Iterable[Comparison], *, css_model: str | None = MODEL) -> Table:
    """`css_model` is loaded only if some row has an explanation on both sides."""
    chunks = [np.empty(0, _ROW)]
    explanations: list[str] = []
    truths: list[ImageFacts] = []
    for batch in batched(comparisons, 64):
        chunk = np.array([_row(comparison) for comparison in batch], _ROW)
        _fill_css(chunk, batch, css_model)
        chunks.append(chunk)
        explanations += [comparison.predicted.explanation or "" for comparison in batch]
        truths += map(_truth, batch)
    table = np.concatenate(chunks)
    _find_three_classes(table)
    if any(explanations):  # all at once, because one baseline shuffles the texts among all the images
        for column, counts in zip(CLAIM_COLUMNS, count_claims(explanations, truths).T, strict=True):
            table[column] = counts
    return table


def leave_regions_out(table: Table, rows: list[int]) -> None:
    """Take these rows out of every score that compares a region with the true one."""
    for column in ("shared", "found", "wanted", "pixel_auroc", "box_iou", "true_box_area", "grounding"):
        table[column][rows] = math.nan


def _find_three_classes(table: Table) -> None:
    """A detector that names the kind of forgery has three classes, even if it gives one chance for both kinds."""
    fake = CODES.index(FAKE)
    names_kinds = np.isin(table["predicted"], [CODES.index(FULL_SYNTHETIC), CODES.index(TAMPERED)]).any()
    if names_kinds and fake not in table["predicted"] and fake not in table["true"]:
        table["two_class"] = False


def _fill_css(chunk: Table, batch: list[Comparison], css_model: str | None) -> None:
    """Minus infinity marks a pair of texts that there is no model to compare."""
    texts = {row: (each.predicted.explanation, each.true.explanation) for row, each in enumerate(batch)}
    pairs = {row: (ours, theirs) for row, (ours, theirs) in texts.items() if ours and theirs}
    if pairs:
        similarity = load_similarity(css_model) if css_model else None
        chunk["css"][list(pairs)] = similarity(*zip(*pairs.values(), strict=True)) if similarity else -math.inf


def _truth(comparison: Comparison) -> ImageFacts:
    """For a row without an explanation, only the label and the box are known."""
    true = comparison.true
    if comparison.truth is None and true.box is None:
        return _LABEL_ALONE[true.label]
    return comparison.truth or measure_truth(str(true.label), None, true.box, comparison.size)


def _row(comparison: Comparison) -> tuple[Any, ...]:
    predicted, true, size = comparison.predicted, comparison.true, comparison.size
    text = predicted.explanation or ""
    ours, theirs = predicted.box, true.box
    overlap = grounding = math.nan
    if theirs:
        overlap = box_iou(ours, theirs) if ours and predicted.label in (TAMPERED, FAKE) else 0
        grounding = (points_at(text, theirs, size) or 0) if size else math.nan
    return (
        CODES.index(true.label),
        CODES.index(predicted.label),
        comparison.two_class,
        comparison.has_mask,
        bool(predicted.box),
        bool(text),
        comparison.has_heat,
        math.nan if comparison.forged is None else comparison.forged,
        *(comparison.pixels or (math.nan,) * 3),
        size[0] * size[1] if size else math.nan,
        comparison.marked,
        math.nan if comparison.pixel_auroc is None else comparison.pixel_auroc,
        overlap,
        box_area(theirs) if theirs else math.nan,
        rouge_l(text, true.explanation) if true.explanation else math.nan,
        0 if true.explanation else math.nan,
        agrees(text, predicted.label) if text else 0,
        grounding,
        *(0,) * len(CLAIM_COLUMNS),
    )

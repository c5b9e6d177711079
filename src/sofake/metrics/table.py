"""Comparisons as a table of numbers, one row an image, from which any subset can be scored quickly."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sofake.core.boxes import Box, Size, box_area, box_in_image, box_iou
from sofake.core.claims import agrees, points_at
from sofake.core.errors import SofakeError
from sofake.core.labels import FAKE, LABELS, TAMPERED
from sofake.metrics.comparison import Comparison, Side
from sofake.metrics.embedding import MODEL, load_similarity
from sofake.metrics.text import rouge_l

Table = NDArray[Any]
"""A structured array. NaN stands where a row has no part in a score."""

CODES = (*LABELS, FAKE, None)
_FLAGS = ("two_class", "has_mask", "has_box", "has_text", "has_heat")
_NUMBERS = (
    *("forged", "shared", "found", "wanted", "area", "marked", "pixel_auroc", "box_iou", "true_box_area"),
    *("rouge_l", "css", "consistency", "grounding"),
)
_ROW = np.dtype([("true", "i1"), ("predicted", "i1"), *((f, "?") for f in _FLAGS), *((n, "f8") for n in _NUMBERS)])


def tabulate(
    comparisons: Iterable[Comparison], *, box_frame: Size | None = None, css_model: str | None = MODEL
) -> Table:
    """`css_model` is loaded only if some row has an explanation on both sides."""
    chunks, stream = [np.empty(0, _ROW)], iter(comparisons)
    while batch := list(itertools.islice(stream, 64)):
        chunk = np.array([_row(comparison, box_frame) for comparison in batch], _ROW)
        texts = {i: (c.predicted.explanation, c.true.explanation) for i, c in enumerate(batch)}
        pairs = {index: (ours, theirs) for index, (ours, theirs) in texts.items() if ours and theirs}
        if pairs:
            similarity = load_similarity(css_model) if css_model else None
            chunk["css"][list(pairs)] = similarity(*zip(*pairs.values(), strict=True)) if similarity else -math.inf
        chunks.append(chunk)
    return np.concatenate(chunks)


def _row(comparison: Comparison, frame: Size | None) -> tuple[Any, ...]:
    predicted, true, size = comparison.predicted, comparison.true, comparison.size
    text = predicted.explanation or ""
    if size is None and frame and true.label == TAMPERED and (predicted.framed_box or true.framed_box):
        if (predicted.framed_box and true.box) or (true.framed_box and predicted.box):
            raise SofakeError(
                "To place an answer's box, the reference needs its `image`, `mask`, or `width` and `height`."
            )
        size = frame
    ours, theirs = _box(predicted, frame, size), _box(true, frame, size) if true.label == TAMPERED else None
    overlap = grounding = math.nan
    if theirs:
        overlap = box_iou(ours, theirs) if ours and predicted.label in (TAMPERED, FAKE) else 0
        grounding = (points_at(text, theirs, size) or 0) if size else math.nan
    return (
        CODES.index(true.label),
        CODES.index(predicted.label),
        comparison.two_class,
        comparison.has_mask,
        bool(predicted.box or (frame and predicted.framed_box)),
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
    )


def _box(side: Side, frame: Size | None, size: Size | None) -> Box | None:
    return side.box or (box_in_image(side.framed_box, frame, size) if frame and size else None)

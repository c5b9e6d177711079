"""One prediction against its reference, boiled down to a few numbers, so that no mask need be kept."""

import contextlib
import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from sofake.core.boxes import Box, Size
from sofake.core.errors import BadInput, SofakeError
from sofake.core.facts import Truth, measure_truth
from sofake.core.images import open_image
from sofake.core.labels import FAKE, REAL, TAMPERED
from sofake.core.masks import Mask, fit_mask, mask_box, mask_size, overlap, read_heat, read_mask
from sofake.core.verdicts import Verdict
from sofake.metrics.inputs import Entry, cut_heat, read_entry
from sofake.metrics.pixels import pixel_auroc


@dataclass(frozen=True)
class Side:
    label: str | None
    box: Box | None
    framed_box: Box | None
    explanation: str | None


@dataclass(frozen=True)
class Comparison:
    predicted: Side
    true: Side
    size: Size | None
    forged: float | None
    """The predicted chance that the image is not real."""
    two_class: bool
    has_mask: bool
    pixels: tuple[int, int, int] | None
    """In both masks, in the predicted one and in the true one; None unless there is a true mask to find."""
    marked: float
    """The share of the image that the predicted mask covers."""
    notes: list[str] = field(default_factory=list)
    has_heat: bool = False
    pixel_auroc: float | None = None
    """None unless the true mask has both edited and untouched pixels."""
    truth: Truth | None = None
    """What the predicted explanation is checked against; None where there is no explanation."""

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str) -> "Comparison":
        values = json.loads(text)
        sides = {name: Side(**values[name]) for name in ("predicted", "true")}
        return cls(**values | sides | {"truth": values["truth"] and Truth.from_dict(values["truth"])})


def compare(prediction: Any, reference: Any, *, heat_maps: bool = False) -> Comparison:
    """Compare anything that `read_entry` takes. With `heat_maps`, an integer mask is probabilities from 0 to 255."""
    predicted, true = read_entry(prediction), read_entry(reference)
    if true.label is None:
        raise SofakeError(f"Every reference needs a label, but this has none that can be read: {str(reference)[:80]!r}")
    notes = list(predicted.notes)
    true_mask = _mask(true, "reference", true.size, notes) if true.label == TAMPERED else None
    size = true.size or (None if true_mask is None else mask_size(true_mask))
    if true_mask is not None and not true_mask.any():
        notes.append("tampered references have an empty mask, and are left out of the mask scores")
        true_mask = None
    mask = _mask(predicted, "predicted", size, notes, heat_maps)
    if heat_maps and predicted.heat is None and mask is not None:
        predicted = replace(predicted, heat=read_heat(predicted.mask))
    # A verdict's mask has been decided, even where it is none.
    if predicted.mask is None and predicted.heat is not None and not isinstance(prediction, Verdict):
        mask = cut_heat(predicted.heat, size or predicted.heat.shape[::-1])
    pixels = ranking = None
    if true_mask is not None:
        pixels = (0, 0, int(true_mask.sum())) if mask is None else overlap(mask, true_mask)
        ranking = _pixel_ranking(predicted, true_mask, pixels)
    scores = predicted.scores or {}
    true_side = _side(true, true_mask)
    return Comparison(
        predicted=_side(predicted, mask),
        true=true_side,
        size=size,
        forged=min(max(1 - scores[REAL] if REAL in scores else sum(scores.values()), 0), 1) if scores else None,
        two_class=FAKE in (predicted.label, true.label, *scores),
        has_mask=predicted.mask is not None or mask is not None,
        pixels=pixels,
        marked=0.0 if mask is None else (pixels[1] if pixels else int(mask.sum())) / mask.size,
        notes=notes,
        has_heat=predicted.heat is not None,
        pixel_auroc=ranking,
        truth=_truth(predicted, true, true_side.box, size) if predicted.explanation else None,
    )


def _truth(predicted: Entry, true: Entry, box: Box | None, size: Size | None) -> Truth:
    known, image = true.background, None
    if known.image is not None:
        # Without pixels that can be read, claims about colour go uncounted.
        with contextlib.suppress(BadInput, TypeError):
            is_array = hasattr(known.image, "shape")
            image = open_image(Image.fromarray(np.asarray(known.image)) if is_array else known.image)
    texts = {"caption": known.caption, "subject": known.subject, "generator": known.generator}
    return measure_truth(str(true.label), image, box, size, told=predicted.told, **texts)


def _pixel_ranking(predicted: Entry, true_mask: Mask, pixels: tuple[int, int, int]) -> float | None:
    """The AUROC of the heat map. Without one, the mask stands in as a map of two levels, and no mask as a flat map."""
    shared, found, wanted = pixels
    untouched = true_mask.size - wanted
    if not untouched:
        return None
    if predicted.heat is not None:
        return pixel_auroc(predicted.heat, true_mask)
    if predicted.label is None:
        return 0.0
    return (1 + shared / wanted - (found - shared) / untouched) / 2


def _mask(entry: Entry, side: str, size: Size | None, notes: list[str], heat_map: bool = False) -> Mask | None:
    if entry.mask is None:
        return None
    fate = "are left out of the mask scores" if side == "reference" else "count as empty"
    try:
        mask = read_mask(entry.mask, heat_map=heat_map)
    except BadInput:
        notes.append(f"{side} masks cannot be read, and {fate}")
        return None
    if size is None or size == mask_size(mask):
        return mask
    try:
        mask = fit_mask(mask, size)
    except BadInput:
        notes.append(f"{side} masks have another shape than their image, and {fate}")
        return None
    notes.append(f"{side} masks were resized to their image")
    return mask


def _side(entry: Entry, mask: Mask | None) -> Side:
    derived = None if entry.box or entry.framed_box or mask is None else mask_box(mask)
    return Side(entry.label, entry.box or derived, entry.framed_box, entry.explanation)

"""Reading a prediction or a reference: a label, a raw answer, a dict, a dataset row or a `Verdict`."""

import contextlib
import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from sofake.core.answers import parse_answer, parse_chance
from sofake.core.boxes import Box, Frame, Size, box_in_image, frame_size, read_box, tidy_box
from sofake.core.errors import BadInput, SofakeError
from sofake.core.facts import Told
from sofake.core.images import image_size
from sofake.core.labels import FAKE, LABELS, REAL, known_label, schema_label
from sofake.core.masks import Mask, fit_mask, read_mask
from sofake.core.verdicts import FRACTIONAL_BOX, MISSHAPEN_MASK, UNREADABLE, HeatMap, Verdict, box_warnings

_HEAT_KEYS = ("heat", "heat_map", "heatmap")
# The warnings of a verdict that a result counts, each as it reads after a number.
_NOTES = {
    FRACTIONAL_BOX: "answers have corners from 0 to 1. If those are fractions of the image, pass --box-frame 1",
    MISSHAPEN_MASK: "predicted masks are unreadable or have another shape than their image, and count as empty. "
    "Return a heat map at the model's own size under `heat_map`",
}


@dataclass(frozen=True, eq=False)
class Background:
    """What else a reference says of its image. An explanation's claims are checked against it."""

    image: Any = None
    """As it was given: a file, an image or an array."""
    caption: str | None = None
    generator: str | None = None
    subject: str | None = None
    """The object that was edited."""


@dataclass(frozen=True, eq=False)
class Entry:
    label: str | None = None
    scores: dict[str, float] | None = None
    box: Box | None = None
    """In the image's pixels."""
    framed_box: Box | None = None
    """From a raw answer, in a frame that the answer does not name."""
    mask: Any = None
    """As it was given: a file, an image or an array."""
    explanation: str | None = None
    size: Size | None = None
    error: str | None = None
    uncertain: bool = False
    heat: HeatMap | None = None
    notes: tuple[str, ...] = ()
    """What a result should say of this entry, after the number of entries that it holds for."""
    background: Background = Background()
    told: Told | None = None
    """What a guided policy was told before it wrote its explanation."""

    def verdict(self, box_frame: Frame | None, size: Size) -> Verdict:
        """The entry as a verdict on an image of `size`. `box_frame` is that of a box in a raw answer."""
        frame = frame_size(box_frame, size)
        box = self.box or (box_in_image(self.framed_box, frame, size) if frame else None)
        mask, warnings = self._mask(size), box_warnings(self.framed_box, frame)
        if mask is None and self.mask is not None:
            warnings.append(MISSHAPEN_MASK)
        error = None if self.label else self.error or UNREADABLE
        return Verdict(
            self.label,
            self.scores,
            box,
            mask,
            self.explanation,
            error,
            self.uncertain,
            warnings=warnings,
            heat=self.heat,
        )

    def _mask(self, size: Size) -> Mask | None:
        if self.mask is not None:
            with contextlib.suppress(BadInput):
                return fit_mask(read_mask(self.mask), size)
        return None if self.heat is None else cut_heat(self.heat, size)


def cut_heat(heat: HeatMap, size: Size) -> Mask:
    """Where a heat map, stretched over an image of `size`, is above a half."""
    return np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR)) > 0.5


def read_entry(value: Any) -> Entry:
    """Read whatever a detector returned, or a reference.

    Args:
        value: a label or its number; a raw answer; the chance of forgery; a heat map; a pair of a chance or a label
            and a heat map; a `Verdict`; or a dict with the fields of a verdict, `probability` or `heat_map`.
    """
    if isinstance(value, Verdict):
        notes = tuple(_NOTES[warning] for warning in value.warnings if warning in _NOTES)
        return replace(_from_fields(vars(value) | {"answer": None}), notes=notes)
    if hasattr(value, "shape"):  # from NumPy or torch
        value = value.item() if math.prod(value.shape) == 1 else {"heat": value}
    if value is None:
        return Entry()
    if isinstance(value, Mapping):
        return _from_fields(value)
    if isinstance(value, tuple) and len(value) == 2 and hasattr(value[1], "shape"):
        return _from_fields({"label": value[0], "mask": value[1]})
    if isinstance(value, float):
        return _from_chance(value)
    if isinstance(value, str) and known_label(value) is None:
        return _from_text(value)
    return Entry(schema_label(value, allow_fake=True))


def _from_text(text: str) -> Entry:
    chance = parse_chance(text)
    if chance is not None:
        return _from_chance(chance)
    answer = parse_answer(text)
    return Entry(answer.label, framed_box=answer.box, explanation=answer.reasoning)


def _from_chance(chance: float) -> Entry:
    if not 0 <= chance <= 1:
        raise BadInput(f"A chance of forgery is from 0 to 1, but this is {chance}. Apply a sigmoid first.")
    return Entry(FAKE if chance > 0.5 else REAL, {REAL: 1 - chance, FAKE: chance})


def _from_fields(fields: Mapping[str, Any]) -> Entry:
    heat = _read_heat(fields)
    entry = _judgement(fields, heat)
    box = read_box(fields.get("bbox"))
    return replace(
        entry,
        box=box and tidy_box(box),
        mask=fields.get("mask"),
        heat=heat,
        explanation=str(fields.get("explanation") or "").strip() or entry.explanation,
        size=_image_size(fields),
        error=fields.get("error"),
        uncertain=bool(fields.get("uncertain")),
        background=_background(fields),
        told=_told(fields.get("evidence")),
    )


def _background(fields: Mapping[str, Any]) -> Background:
    provenance = fields.get("provenance")
    if isinstance(provenance, str):  # as a stored row holds it
        with contextlib.suppress(ValueError, RecursionError):
            provenance = json.loads(provenance)
    subject = provenance.get("object") if isinstance(provenance, Mapping) else None
    texts = (fields.get("caption"), fields.get("generator"), subject)
    return Background(fields.get("image"), *(text if isinstance(text, str) else None for text in texts))


def _told(evidence: object) -> Told | None:
    """From a verdict's evidence, as objects or as JSON holds them."""
    for each in evidence if isinstance(evidence, list) else ():
        details = each.get("details") if isinstance(each, Mapping) else getattr(each, "details", None)
        if isinstance(details, Mapping) and "told" in details:
            with contextlib.suppress(TypeError):  # another source may use that key for something else
                return Told(**details["told"])
    return None


def _judgement(fields: Mapping[str, Any], heat: HeatMap | None) -> Entry:
    """The label and the scores, from the most explicit field that there is."""
    scores = _read_scores(fields.get("scores"))
    if scores is None and fields.get("probability") is not None:
        scores = _from_chance(float(fields["probability"])).scores
    if "label" in fields or fields.get("answer") is not None:
        label = fields.get("label")
        entry = read_entry(fields.get("answer") if label is None else label)
        return replace(entry, scores=scores or entry.scores)
    if scores:
        opposite = {FAKE if REAL in scores else REAL: 1 - sum(scores.values())}  # a lone score implies it
        chances = opposite | scores
        return Entry(max(chances, key=chances.__getitem__), scores)
    if fields.get("score") is not None:  # beside a label it might be that label's, and so is not read
        return _from_chance(float(fields["score"]))
    if heat is not None:  # a localiser's image is as suspect as its most suspect place
        return _from_chance(float(heat.max()))
    if {"answer", "scores", "error"} & fields.keys():
        return Entry()
    raise SofakeError(f"A row needs a `label`, an `answer` or `scores`, but this has: {', '.join(map(str, fields))}.")


def _read_heat(fields: Mapping[str, Any]) -> HeatMap | None:
    """A heat map under one of its names, or else a `mask` that is an array of probabilities."""
    named = next((fields[key] for key in _HEAT_KEYS if fields.get(key) is not None), None)
    given: Any = fields.get("mask") if named is None else named
    if named is None and "float" not in str(getattr(given, "dtype", "")):
        return None
    heat = np.asarray(given.detach().cpu().float() if hasattr(given, "detach") else given, dtype=np.float32).squeeze()
    if heat.ndim == 2 and heat.size and heat.min() >= 0 and heat.max() <= 1:
        return heat
    if named is None:
        return None
    raise BadInput("A heat map is a two-dimensional array of probabilities from 0 to 1. Apply a sigmoid first.")


def _image_size(fields: Mapping[str, Any]) -> Size | None:
    image = fields.get("image")
    if image is not None:
        return (image.shape[1], image.shape[0]) if hasattr(image, "shape") else image_size(image)
    if fields.get("width") and fields.get("height"):
        return int(fields["width"]), int(fields["height"])
    return None


def _read_scores(scores: Any) -> dict[str, float] | None:
    if scores is None:
        return None
    if not isinstance(scores, Mapping):
        if isinstance(scores, str | numbers.Number) or len(scores) != len(LABELS):
            raise SofakeError("`scores` are probabilities keyed by class name, such as {'real': 0.2, 'tampered': 0.8}.")
        scores = dict(zip(LABELS, scores, strict=True))
    read = {schema_label(name, allow_fake=True): float(value) for name, value in scores.items() if value is not None}
    if not all(math.isfinite(value) and -1e-6 <= value <= 1 + 1e-6 for value in read.values()):
        raise SofakeError(f"`scores` are probabilities from 0 to 1, but these are {read}. Apply a softmax first.")
    return read or None

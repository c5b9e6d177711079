"""Reading a prediction or a reference: a label, a raw answer, a dict, a dataset row or a `Verdict`."""

import contextlib
import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sofake.core.errors import BadInput, SofakeError
from sofake.imaging.boxes import Box, read_box
from sofake.imaging.conventions import ALREADY_PLACED, Conventions, Cue
from sofake.imaging.images import image_of_array
from sofake.imaging.masks import HeatMap, MaskPicture, mask_box
from sofake.imaging.placement import Canvas, PlacedMask, WrittenBox, place_box, place_predicted_mask
from sofake.schema.answers import parse_answer, parse_chance
from sofake.schema.facts import HeadFinding
from sofake.schema.labels import FAKE, LABELS, REAL, known_label, schema_label
from sofake.schema.verdicts import HEADINGS, UNREADABLE, Verdict

_HEAT_KEYS = ("heat", "heat_map", "heatmap")
_UNREADABLE_MASK = "The mask cannot be read, so it is left out."
UNREADABLE_MASKS = "predicted masks cannot be read, and count as empty"


@dataclass(frozen=True, eq=False)
class Background:
    """What else a reference says of its image. An explanation's claims are checked against it."""

    image: Any = None
    """A file or an image."""
    caption: str | None = None
    generator: str | None = None
    subject: str | None = None
    """The object that was edited."""


@dataclass(frozen=True, eq=False)
class RawPrediction:
    label: str | None = None
    scores: dict[str, float] | None = None
    box: Box | None = None
    """As a table or a dict gave it."""
    framed_box: Box | None = None
    """From a raw answer, in a frame that the answer does not name."""
    mask: Any = None
    """As it was given: a file, an image or an array."""
    explanation: str | None = None
    canvas: Canvas | None = None
    error: str | None = None
    uncertain: bool = False
    heat: HeatMap | None = None
    notes: tuple[str, ...] = ()
    """What a result should say of this entry, after the number of entries that it holds for."""
    background: Background = Background()
    told: HeadFinding | None = None
    """What a guided policy was told before it wrote its explanation."""
    cues: tuple[Cue, ...] = ()
    """What its region showed when it was placed, if it has been."""
    is_placed: bool = False
    """It is a verdict of sofake's own, so nothing need be asked about how its region is drawn."""

    @property
    def written_box(self) -> WrittenBox | None:
        if self.box:
            return WrittenBox(self.box)
        return self.framed_box and WrittenBox(self.framed_box, in_answer=True)

    def conventions(self, said: Conventions) -> Conventions:
        return ALREADY_PLACED if self.is_placed else said

    def predicted_mask(self, canvas: Canvas | None, said: Conventions) -> PlacedMask | None:
        """Its mask on the image; or else what its heat map gives. Raises `BadInput` if the mask cannot be read."""
        conventions = self.conventions(said)
        if self.mask is None:
            return self._placed_heat(canvas, conventions)
        placed = place_predicted_mask(MaskPicture.read(self.mask), canvas, conventions)
        if self.heat is None:
            return placed
        is_turned = canvas is not None and canvas.orientation != 1
        from_heat = self._placed_heat(canvas, conventions) if is_turned else None
        return placed._replace(heat=from_heat.heat if from_heat else self.heat)

    def _placed_heat(self, canvas: Canvas | None, conventions: Conventions) -> PlacedMask | None:
        if self.heat is None:
            return None
        as_heat_map = replace(conventions, heat_maps=True, mask_color=None)
        return place_predicted_mask(MaskPicture(self.heat), canvas, as_heat_map)

    def verdict(self, canvas: Canvas, said: Conventions) -> Verdict:
        """The entry as a verdict on the upright image."""
        mask, heat, box = None, None, None
        cues, warnings = list(self.cues), []
        try:
            if placed := self.predicted_mask(canvas, said):
                mask, heat = placed.mask, placed.heat
                cues += placed.cues
        except BadInput:
            warnings.append(_UNREADABLE_MASK)
        if written := self.written_box:
            bounds = None if mask is None else mask_box(mask)
            box, box_cues = place_box(written, canvas, self.conventions(said), bounds)
            cues += box_cues
        return Verdict(
            label=self.label,
            scores=self.scores,
            bbox=box,
            mask=mask,
            explanation=self.explanation,
            error=None if self.label else self.error or UNREADABLE,
            uncertain=self.uncertain,
            warnings=warnings,
            heat=heat,
            cues=tuple(cues),
        )


def parse_prediction(value: Any) -> RawPrediction:
    """Read whatever a detector returned, or a reference.

    Args:
        value: a label or its number; a raw answer; the chance of forgery; a heat map; a pair of a chance or a label
            and a heat map; a `Verdict`; or a dict with the fields of a verdict, `probability` or `heat_map`.
    """
    if isinstance(value, Verdict):
        notes = (UNREADABLE_MASKS,) if _UNREADABLE_MASK in value.warnings else ()
        cues = (*value.cues, *(cue for evidence in value.evidence for cue in evidence.cues))
        return replace(_from_fields(vars(value) | {"answer": None}), notes=notes, cues=cues)
    if hasattr(value, "shape"):  # from NumPy or torch
        value = value.item() if math.prod(value.shape) == 1 else {"heat": value}
    if value is None:
        return RawPrediction()
    if isinstance(value, Mapping):
        return _from_fields(value)
    if isinstance(value, tuple) and len(value) == 2 and hasattr(value[1], "shape"):
        return _from_fields({"label": value[0], "mask": value[1]})
    if isinstance(value, float):
        return _from_chance(value)
    if isinstance(value, str) and known_label(value) is None:
        return _from_text(value)
    return RawPrediction(schema_label(value, allow_fake=True))


def _from_text(text: str) -> RawPrediction:
    chance = parse_chance(text)
    if chance is not None:
        return _from_chance(chance)
    answer = parse_answer(text)
    return RawPrediction(answer.label, framed_box=answer.box, explanation=answer.reasoning)


def _from_chance(chance: float) -> RawPrediction:
    if math.isnan(chance):  # a blank cell, as pandas reads it
        return RawPrediction()
    if not 0 <= chance <= 1:
        raise BadInput(f"A chance of forgery is from 0 to 1, but this is {chance}. Apply a sigmoid first.")
    return RawPrediction(FAKE if chance > 0.5 else REAL, {REAL: 1 - chance, FAKE: chance})


def _from_fields(fields: Mapping[str, Any]) -> RawPrediction:
    named_heat = next((fields[key] for key in _HEAT_KEYS if fields.get(key) is not None), None)
    heat = None if named_heat is None else read_heat_map(named_heat)
    entry = _judgement(fields, heat)
    image = fields.get("image")
    if hasattr(image, "shape"):
        image = image_of_array(image)
    status = fields.get("status")
    return replace(
        entry,
        box=read_box(fields.get("bbox")),
        mask=fields.get("mask"),
        heat=heat,
        explanation=str(fields.get("explanation") or "").strip() or entry.explanation,
        canvas=_canvas(image, fields),
        error=fields.get("error"),
        uncertain=bool(fields.get("uncertain")),
        is_placed=isinstance(status, str) and status in HEADINGS,
        background=_background(image, fields),
        told=_told(fields.get("evidence")),
    )


def _background(image: Any, fields: Mapping[str, Any]) -> Background:
    provenance = fields.get("provenance")
    if isinstance(provenance, str):  # as a stored row holds it
        with contextlib.suppress(ValueError, RecursionError):
            provenance = json.loads(provenance)
    subject = provenance.get("object") if isinstance(provenance, Mapping) else None
    texts = (fields.get("caption"), fields.get("generator"), subject)
    return Background(image, *(text if isinstance(text, str) else None for text in texts))


def _told(evidence: object) -> HeadFinding | None:
    """From a verdict's evidence, as objects or as JSON holds them."""
    for each in evidence if isinstance(evidence, list) else ():
        details = each.get("details") if isinstance(each, Mapping) else getattr(each, "details", None)
        if isinstance(details, Mapping) and "told" in details:
            with contextlib.suppress(TypeError):  # another source may use that key for something else
                return HeadFinding(**details["told"])
    return None


def _judgement(fields: Mapping[str, Any], heat: HeatMap | None) -> RawPrediction:
    """The label and the scores, from the most explicit field that there is."""
    scores = _read_scores(fields.get("scores"))
    if scores is None and fields.get("probability") is not None:
        scores = _from_chance(float(fields["probability"])).scores
    if "label" in fields or fields.get("answer") is not None:
        label = fields.get("label")
        entry = parse_prediction(fields.get("answer") if label is None else label)
        return replace(entry, scores=scores or entry.scores)
    if scores:
        opposite = {FAKE if REAL in scores else REAL: 1 - sum(scores.values())}  # a lone score implies it
        chances = opposite | scores
        return RawPrediction(max(chances, key=chances.__getitem__), scores)
    if fields.get("score") is not None:  # beside a label it might be that label's, and so is not read
        return _from_chance(float(fields["score"]))
    if heat is None and "float" in str(getattr(fields.get("mask"), "dtype", "")):
        heat = MaskPicture.read(fields["mask"]).heat()
    if heat is not None:  # a localiser's image is as suspect as its most suspect place
        return _from_chance(float(heat.max()))
    if {"answer", "scores", "error"} & fields.keys():
        return RawPrediction()
    raise SofakeError(f"A row needs a `label`, an `answer` or `scores`, but this has: {', '.join(map(str, fields))}.")


def read_heat_map(source: Any) -> HeatMap:
    heat = MaskPicture.read(source).heat()
    if heat is None:
        raise BadInput("A heat map holds probabilities from 0 to 1. Apply a sigmoid first.")
    return heat


def _canvas(image: Any, fields: Mapping[str, Any]) -> Canvas | None:
    if image is not None:
        return Canvas.of(image)
    if fields.get("width") and fields.get("height"):
        return Canvas((int(fields["width"]), int(fields["height"])))
    return None


def _read_scores(scores: Any) -> dict[str, float] | None:
    if scores is None:
        return None
    if not isinstance(scores, Mapping):
        if isinstance(scores, str | numbers.Number) or len(scores) != len(LABELS):
            raise SofakeError("`scores` are probabilities keyed by class name, such as {'real': 0.2, 'tampered': 0.8}.")
        scores = dict(zip(LABELS, scores, strict=True))
    read = {schema_label(name, allow_fake=True): float(value) for name, value in scores.items() if value is not None}
    if any(map(math.isnan, read.values())):  # blank cells, as pandas reads them
        return None
    if not all(-1e-6 <= value <= 1 + 1e-6 for value in read.values()):
        raise SofakeError(f"`scores` are probabilities from 0 to 1, but these are {read}. Apply a softmax first.")
    return read or None

"""Reading a prediction or a reference: a label, a raw answer, a dict, a dataset row or a `Verdict`."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sofake.core.answers import parse_answer
from sofake.core.boxes import Box, Size, box_in_image, read_box, tidy_box
from sofake.core.errors import SofakeError
from sofake.core.images import image_size
from sofake.core.labels import FAKE, LABELS, REAL, known_label, schema_label
from sofake.core.masks import fit_mask, read_mask
from sofake.core.verdicts import UNREADABLE, Verdict


@dataclass(frozen=True, eq=False)
class Entry:
    label: str | None = None
    scores: dict[str, float] | None = None
    box: Box | None = None
    """In the image's pixels."""
    framed_box: Box | None = None
    """From a raw answer, in a frame that the answer does not name."""
    mask: Any = None
    explanation: str | None = None
    size: Size | None = None
    error: str | None = None
    uncertain: bool = False

    def verdict(self, frame: Size | None, size: Size) -> Verdict:
        box = self.box or (box_in_image(self.framed_box, frame, size) if frame else None)
        mask = None if self.mask is None else fit_mask(read_mask(self.mask), size)
        error = None if self.label else self.error or UNREADABLE
        return Verdict(self.label, self.scores, box, mask, self.explanation, error, self.uncertain)


def read_entry(value: Any) -> Entry:
    if isinstance(value, Verdict):
        value = vars(value) | {"answer": None}
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
        value = value.item()
    if value is None:
        return Entry()
    if isinstance(value, Mapping):
        return _from_fields(value)
    if isinstance(value, str) and known_label(value) is None:
        answer = parse_answer(value)
        return Entry(answer.label, framed_box=answer.box, explanation=answer.reasoning)
    return Entry(schema_label(value, allow_fake=True))


def _from_fields(fields: Mapping[str, Any]) -> Entry:
    if not {"label", "answer", "scores", "error"} & set(fields):
        raise SofakeError(
            f"A row needs a `label`, an `answer` or `scores`, but this has: {', '.join(map(str, fields))}."
        )
    label, scores = fields.get("label"), _read_scores(fields.get("scores"))
    if label is None and "label" not in fields and fields.get("answer") is None and scores:
        rest = {FAKE if REAL in scores else REAL: 1 - sum(scores.values())}  # a lone score implies its opposite
        label = max((rest | scores).items(), key=lambda chance: chance[1])[0]
    entry = read_entry(fields.get("answer") if label is None else label)
    box, size = read_box(fields.get("bbox")), None
    if (image := fields.get("image")) is not None:
        size = (image.shape[1], image.shape[0]) if hasattr(image, "shape") else image_size(image)
    elif fields.get("width") and fields.get("height"):
        size = int(fields["width"]), int(fields["height"])
    explanation = str(fields.get("explanation") or "").strip() or entry.explanation
    return replace(
        entry,
        scores=scores,
        box=box and tidy_box(box),
        mask=fields.get("mask"),
        explanation=explanation,
        size=size,
        error=fields.get("error"),
        uncertain=bool(fields.get("uncertain")),
    )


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

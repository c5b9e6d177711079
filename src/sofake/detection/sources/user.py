"""A user's own code on the panel: a function of one image, or an `EvidenceSource`. What either returns is checked."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from PIL import Image

from sofake.core.boxes import Size
from sofake.core.verdicts import Evidence
from sofake.detection.inputs import Input
from sofake.detection.sources.base import EvidenceSource, Source
from sofake.metrics.inputs import read_entry


class FunctionSource(Source):
    """Calls a function with one PIL image. It may return an `Evidence`, or anything that `read_entry` reads."""

    def __init__(
        self, name: str, revision: str | None, function: Callable[[Image.Image], object], box_frame: Size | None
    ) -> None:
        self.name, self.revision = name, revision
        self._function, self._box_frame = function, box_frame

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        return [self._ask(entry) for entry in inputs]

    def _ask(self, entry: Input) -> Evidence:
        returned = self._function(entry.image.copy())  # a copy, since `thumbnail` and its like work in place
        if isinstance(returned, Evidence):
            return _checked(returned, entry)
        return Evidence.from_verdict(read_entry(returned).verdict(self._box_frame, entry.image.size))


class UserSource(Source):
    """A user's `EvidenceSource`. Its `revision`, `note` and `batch_size` are used if it has them."""

    def __init__(self, name: str, revision: str | None, source: EvidenceSource) -> None:
        self.name = name
        self.revision = getattr(source, "revision", revision)
        self.note = getattr(source, "note", None)
        self.batch_size = getattr(source, "batch_size", 8)
        self._source = source

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        found = list(self._source.examine(inputs))
        if len(found) != len(inputs) or not all(isinstance(evidence, Evidence) for evidence in found):
            raise TypeError("`examine` must return one sofake.Evidence for each input")
        return [_checked(evidence, entry) for evidence, entry in zip(found, inputs, strict=True)]


def _checked(evidence: Evidence, entry: Input) -> Evidence:
    """The evidence with its label, scores and region in our own terms. It raises where they make no sense."""
    fields = {"scores": evidence.scores, "bbox": evidence.bbox, "mask": evidence.mask, "heat": evidence.heat}
    label = {} if evidence.label is None else {"label": evidence.label}
    said = read_entry(fields | label).verdict(None, entry.image.size)
    if evidence.label is not None and said.label is None:
        raise ValueError(f"{evidence.label!r} is not a label; use real, full_synthetic, tampered or fake")
    warnings = [evidence.warnings] if isinstance(evidence.warnings, str) else evidence.warnings
    return replace(
        evidence,
        label=said.label,
        scores=said.scores,
        bbox=said.bbox,
        mask=said.mask,
        heat=said.heat,
        uncertain=bool(evidence.uncertain),
        details=json.loads(json.dumps(dict(evidence.details), default=str, allow_nan=False)),
        warnings=(*warnings, *said.warnings),
    )

"""A user's own code on the panel: a function of one image, or an `EvidenceSource`. What either returns is checked."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from PIL import Image

from sofake.detection.inputs import Input
from sofake.detection.sources.base import EvidenceSource, PanelSource
from sofake.detection.spec import SourceSpec
from sofake.imaging.conventions import Conventions
from sofake.imaging.placement import Canvas
from sofake.metrics.parsing import parse_prediction
from sofake.schema.verdicts import Evidence


class FunctionSource(PanelSource):
    """Calls a function with one PIL image. It may return an `Evidence`, or anything that `parse_prediction` reads."""

    def __init__(self, spec: SourceSpec, function: Callable[[Image.Image], object]) -> None:
        self.name, self.revision = spec.name, spec.revision()
        self._function, self._conventions = function, spec.entry.conventions

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        return [self._ask(entry) for entry in inputs]

    def _ask(self, entry: Input) -> Evidence:
        returned = self._function(entry.image.copy())  # a copy, since `thumbnail` and its like work in place
        if isinstance(returned, Evidence):
            return _checked(returned, entry, self._conventions)
        return Evidence.from_verdict(parse_prediction(returned).verdict(Canvas(entry.image.size), self._conventions))


class UserSource(PanelSource):
    """A user's `EvidenceSource`. Its `revision`, `note` and `batch_size` are used if it has them."""

    def __init__(self, spec: SourceSpec, source: EvidenceSource) -> None:
        self.name = spec.name
        self.revision = str(getattr(source, "revision", None) or spec.revision() or "") or None
        self.note = str(getattr(source, "note", None) or "") or None
        self.batch_size = max(int(getattr(source, "batch_size", None) or 8), 1)
        self._source, self._conventions = source, spec.entry.conventions

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        found = list(self._source.examine(inputs))
        if len(found) != len(inputs) or not all(isinstance(evidence, Evidence) for evidence in found):
            raise TypeError("`examine` must return one sofake.Evidence for each input")
        return [_checked(evidence, entry, self._conventions) for evidence, entry in zip(found, inputs, strict=True)]


def _checked(evidence: Evidence, entry: Input, conventions: Conventions) -> Evidence:
    """The evidence with its label, scores and region in our own terms. It raises where they make no sense."""
    fields = {name: getattr(evidence, name) for name in ("scores", "bbox", "mask", "heat", "explanation")}
    label = {} if evidence.label is None else {"label": evidence.label}
    said = parse_prediction(fields | label).verdict(Canvas(entry.image.size), conventions)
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
        cues=said.cues,
        summary=evidence.summary and str(evidence.summary),
        explanation=said.explanation,
        error=evidence.error and str(evidence.error),
        uncertain=bool(evidence.uncertain),
        details=json.loads(json.dumps(dict(evidence.details), default=str, allow_nan=False)),
        warnings=(*map(str, warnings), *said.warnings),
    )

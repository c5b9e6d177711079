"""Our evidence head."""

from collections.abc import Sequence

from sofake.detection.inputs import Input
from sofake.detection.sources.base import PanelSource
from sofake.models.head.predictor import Finding, HeadInput, HeadPredictor
from sofake.schema.verdicts import Evidence

_UNFAMILIAR = "The image is unlike those that the head was trained on, so its scores mean little."


class HeadSource(PanelSource):
    def __init__(self, name: str, revision: str, note: str, head: HeadPredictor) -> None:
        self.name, self.revision, self.note = name, revision, note
        self.batch_size, self.threshold = head.batch_size, head.threshold
        self._head = head

    def prepare(self, entry: Input) -> HeadInput:
        return self._head.prepare(entry.image)

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        findings = self._head.find([entry.derive(self.prepare) for entry in inputs])
        return [_evidence(finding) for finding in findings]


def _evidence(finding: Finding) -> Evidence:
    return Evidence(
        label=finding.label,
        scores=finding.scores,
        mask=finding.mask,
        heat=finding.heat,
        bbox=finding.box,
        uncertain=finding.uncertain or finding.unfamiliar,
        warnings=(_UNFAMILIAR,) if finding.unfamiliar else (),
    )

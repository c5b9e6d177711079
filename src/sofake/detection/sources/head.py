"""Our evidence head."""

from collections.abc import Sequence

from sofake.detection.inputs import Input
from sofake.detection.sources.base import PanelSource
from sofake.models.head.predictor import HeadInput, HeadPredictor
from sofake.schema.verdicts import Evidence


class HeadSource(PanelSource):
    def __init__(self, name: str, revision: str, note: str, head: HeadPredictor) -> None:
        self.name, self.revision, self.note = name, revision, note
        self.batch_size, self.threshold = head.batch_size, head.threshold
        self._head = head

    def prepare(self, entry: Input) -> HeadInput:
        return self._head.prepare(entry.image)

    def examine(self, inputs: Sequence[Input]) -> list[Evidence]:
        return self._head.find([entry.derive(self.prepare) for entry in inputs])

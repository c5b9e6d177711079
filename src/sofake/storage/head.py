"""The record of an evidence head. A new field needs a default, so that heads stored without it still open."""

from typing import Literal

from sofake.storage.models import ModelRecord, TrainingData
from sofake.storage.records import OrAbsent, Record


class HeldOutScores(Record):
    rows: int
    balanced_accuracy: float
    recall_real: OrAbsent[float] = None
    recall_full_synthetic: OrAbsent[float] = None
    recall_tampered: OrAbsent[float] = None
    iou: float | None


class HeldOut(HeldOutScores):
    """Scores on the groups that each member of the head never saw."""

    propagated: HeldOutScores | None
    by_generator: dict[str, HeldOutScores]


class HeadRecord(ModelRecord):
    kind: Literal["evidence"] = "evidence"
    trained_on: TrainingData
    held_out: HeldOut

"""Which rows GRPO spends its rollouts on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sofake.core.hashing import seeded
from sofake.imaging.boxes import box_iou
from sofake.schema.facts import ImageFacts
from sofake.storage.models import CurriculumRecord

PRIORITY = "priority"
"""The view's column. A view without it is trained on row by row, as in stock TRL."""

_EASY = 0.25
_AFTER_EQUAL_REWARDS = 0.1


def priority(truth: ImageFacts) -> float:
    """How much there is to learn from a row before it has been tried: more where the head is wrong or in doubt.

    A row that the head gets right and is sure of keeps a share, or the policy would learn to distrust the head.
    """
    told = truth.told
    if told is None or told.label != truth.label:
        return 1.0
    doubt = min(2 * (1 - told.confidence), 1)
    missed = 1 - box_iou(told.box, truth.box) if told.box and truth.box else 0.0
    return _EASY + (1 - _EASY) * max(doubt, missed)


class Curriculum:
    """Draws rows by priority, and by what became of them when they were last drawn."""

    def __init__(self, priorities: Sequence[float], seed: int) -> None:
        self._priorities, self._seed = np.asarray(priorities, dtype=float), seed
        self._unequal: dict[int, bool] = {}
        self.skipped = 0
        """How many groups were sampled and not trained on."""

    def draw(self, count: int, *moment: int) -> list[int]:
        """Row numbers. They depend on `moment` and on the groups seen, so every process draws the same."""
        weights = self._priorities.copy()
        for row, unequal in self._unequal.items():
            weights[row] = 1 if unequal else weights[row] * _AFTER_EQUAL_REWARDS
        rng = seeded(self._seed, *moment)
        rows = rng.choice(len(weights), count, replace=count > len(weights), p=weights / weights.sum())
        return [int(row) for row in rows]

    def note(self, rows: Sequence[int], unequal: Sequence[bool]) -> None:
        """Unequal rewards mean that the policy gets a row partly right."""
        self._unequal |= zip(rows, unequal, strict=True)

    def save(self, checkpoint: Path) -> None:
        CurriculumRecord(unequal=self._unequal, skipped=self.skipped).write(checkpoint)

    def restore(self, checkpoint: Path) -> None:
        if (checkpoint / CurriculumRecord.file_name).exists():  # the stock `trl` command writes none
            record = CurriculumRecord.read(checkpoint)
            self._unequal, self.skipped = dict(record.unequal), record.skipped

"""Which rows GRPO spends its rollouts on."""

from collections.abc import Mapping, Sequence

import numpy as np

from sofake.imaging.boxes import box_iou
from sofake.schema.facts import ImageFacts

PRIORITY = "priority"
"""The view's column. A view without it is trained on row by row, as in stock TRL."""

_EASY = 0.25
_AFTER_EQUAL_REWARDS = 0.1


def priority(facts: ImageFacts) -> float:
    """How much there is to learn from a row before it has been tried: more where the head is wrong or in doubt.

    A row that the head gets right and is sure of keeps a share, or the policy would learn to distrust the head.
    """
    finding = facts.told
    if finding is None or finding.label != facts.label:
        return 1.0
    doubt = min(2 * (1 - finding.confidence), 1)
    missed = 1 - box_iou(finding.box, facts.box) if finding.box and facts.box else 0.0
    return _EASY + (1 - _EASY) * max(doubt, missed)


def draw_rows(
    priorities: Sequence[float], tried: Mapping[str, bool], count: int, rng: np.random.Generator
) -> list[int]:
    """Row numbers, drawn by priority and by how each row fared when it was last `tried`.

    `tried` is true for a row whose rewards were unequal, which means that the policy gets it partly right. Its keys
    are text, as in the JSON of a checkpoint.
    """
    weights = np.array(priorities, dtype=float)
    for row, unequal in tried.items():
        weights[int(row)] = 1 if unequal else weights[int(row)] * _AFTER_EQUAL_REWARDS
    rows = rng.choice(len(weights), count, replace=count > len(weights), p=weights / weights.sum())
    return [int(row) for row in rows]

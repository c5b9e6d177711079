"""So-Fake scores for localization."""

import evaluate

from sofake.metrics.module import Scoring


class SofakeLocalization(Scoring, evaluate.Metric):
    """Whether a detector finds the edited region."""

    parts = ("localization",)

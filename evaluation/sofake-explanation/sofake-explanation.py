"""So-Fake scores for explanation."""

import evaluate

from sofake.metrics.module import Scoring


class SofakeExplanation(Scoring, evaluate.Metric):
    """Whether a detector's explanations fit the reference, the verdict and the edited region."""

    parts = ("explanation",)

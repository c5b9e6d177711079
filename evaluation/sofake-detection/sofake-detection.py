"""So-Fake scores for detection."""

import evaluate

from sofake.metrics.module import Scoring


class SofakeDetection(Scoring, evaluate.Metric):
    """Whether a detector tells real, fully synthetic and tampered images apart."""

    parts = ("detection",)

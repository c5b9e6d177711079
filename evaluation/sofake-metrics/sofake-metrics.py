"""So-Fake scores for detection, localization and explanation."""

import evaluate

from sofake.metrics.module import Scoring


class SofakeMetrics(Scoring, evaluate.Metric):
    """Every score for a forgery detector: detection, localization and explanation."""

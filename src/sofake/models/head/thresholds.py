"""From class probabilities to a label, at a chosen rate of false alarms or at none."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sofake.core.errors import SofakeError
from sofake.schema.labels import REAL

_CLOSE = 0.2


class ThresholdedLabel(NamedTuple):
    """A label, and whether it was a close call."""

    label: str
    uncertain: bool


def call_label(scores: Mapping[str, float], threshold: float | None = None) -> ThresholdedLabel:
    """Choose a label.

    Args:
        scores: probabilities of `real` and of at least one other class.
        threshold: the probability of forgery above which an image is flagged. Without one, the likeliest class wins.

    Returns:
        The label. It is uncertain when the runner-up is close, or the probability is close to the threshold.
    """
    if threshold is None:
        return _likeliest(scores)
    forged = 1 - scores[REAL]
    near = abs(forged - threshold) < _CLOSE * min(threshold, 1 - threshold)
    if forged <= threshold:
        return ThresholdedLabel(REAL, near)
    kind = _likeliest({label: score for label, score in scores.items() if label != REAL})
    return ThresholdedLabel(kind.label, near or kind.uncertain)


def call_with_doubt(scores: Mapping[str, float], sure_threshold: float) -> ThresholdedLabel:
    """The likeliest class. A forgery is uncertain unless the probability of forgery is above `sure_threshold`."""
    likeliest = _likeliest(scores)
    if likeliest.label == REAL:
        return likeliest
    return ThresholdedLabel(likeliest.label, uncertain=1 - scores[REAL] <= sure_threshold)


def threshold_for(real_scores: Sequence[float], false_alarm_rate: float) -> float:
    """The probability of forgery that a new real image exceeds no more often than `false_alarm_rate`.

    Args:
        real_scores: real images' probabilities of forgery, in rising order.
        false_alarm_rate: the share of real images that may be flagged.
    """
    count = len(real_scores)
    lowest_rate = 1 / (count + 1)
    if not lowest_rate <= false_alarm_rate < 1:
        raise SofakeError(
            f"A threshold calibrated on {count} real images can offer false-alarm rates from {lowest_rate:.4f} to "
            "below 1. Choose one of those, or use more real images."
        )
    rank = min(math.ceil((count + 1) * (1 - false_alarm_rate)), count)
    return float(real_scores[rank - 1])


def _likeliest(scores: Mapping[str, float]) -> ThresholdedLabel:
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    return ThresholdedLabel(best, any(scores[best] - scores[other] < _CLOSE for other in others))
